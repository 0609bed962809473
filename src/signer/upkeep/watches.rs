//! What the watches show of each namespace.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::PartialObjectMeta;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};

use super::hardened_pod::HardenedPod;
use crate::ledger::namespace::{KIND_LABEL, NAMESPACE_LABEL};
use crate::names::{HARDENED_LABEL, SYSTEM_NAMESPACE, TLS_SECRET};
use crate::pki::{Certificate, Lineage};
use crate::server::{Mirror, named, secret};
use crate::signer::in_cluster::{InCluster, RecordSummary};

/// A namespace is visited again when this changes.
#[derive(Clone, Default, PartialEq)]
pub struct Observed {
    pub pods: Vec<HardenedPod>,
    secret_version: Option<String>,
    pub ca_versions: Vec<String>,
    /// The records that shape Tiller's trust, and whether each is revoked. One from a trusted CA changes nothing.
    exceptions: BTreeMap<String, bool>,
    are_records_listed: bool,
}

impl Observed {
    /// Whether every record is known to be unrevoked, and from a CA that this version of the CAs' Secret trusts.
    pub fn has_no_exception_under(&self, authorities: &Secret) -> bool {
        self.are_records_listed
            && self.exceptions.is_empty()
            && authorities.resource_version().is_some_and(|version| self.ca_versions.contains(&version))
    }

    pub fn has_waiting_tiller(&self) -> bool {
        self.secret_version.is_none() && self.pods.iter().any(|pod| pod.uses_our_certificates)
    }
}

#[derive(PartialEq)]
struct AuthoritySummary {
    namespace: String,
    version: String,
    trusted_keys: Vec<String>,
}

pub struct Watches {
    pods: Mirror<HardenedPod>,
    secrets: Mirror<String>,
    authorities: Mirror<AuthoritySummary>,
    records: Mirror<RecordSummary>,
}

impl Watches {
    pub fn spawn(signer: &InCluster) -> Self {
        let client = &signer.client;
        let labelled = |selector: String| Config::default().labels(&selector);
        let tiller_secrets = Api::<PartialObjectMeta<Secret>>::all(client.clone());
        Self {
            records: signer.summaries.clone(),
            pods: Mirror::spawn(
                "pods",
                Api::<Pod>::all(client.clone()),
                labelled(format!("{HARDENED_LABEL}=true")),
                HardenedPod::confirm,
            ),
            secrets: Mirror::spawn("tiller-secrets", tiller_secrets, named(TLS_SECRET), ResourceExt::resource_version),
            authorities: Mirror::spawn(
                "cas",
                Api::<Secret>::namespaced(client.clone(), SYSTEM_NAMESPACE),
                labelled(format!("{KIND_LABEL}=ca")),
                |stored| {
                    let lineage = Lineage::from_files(&secret::files(stored));
                    Some(AuthoritySummary {
                        namespace: stored.labels().get(NAMESPACE_LABEL)?.clone(),
                        version: stored.resource_version()?,
                        trusted_keys: lineage
                            .iter()
                            .flat_map(Lineage::client_authorities)
                            .map(Certificate::key_id)
                            .collect(),
                    })
                },
            ),
        }
    }

    pub async fn synced(&self) {
        tokio::join!(self.pods.synced(), self.secrets.synced(), self.authorities.synced(), self.records.synced());
    }

    pub async fn changed(&mut self) {
        tokio::select! {
            () = self.pods.changed() => {}
            () = self.secrets.changed() => {}
            () = self.authorities.changed() => {}
            () = self.records.changed() => {}
        }
    }

    pub fn observe(&self) -> BTreeMap<String, Observed> {
        let mut namespaces: BTreeMap<String, Observed> = BTreeMap::new();
        let mut trusted: BTreeSet<String> = BTreeSet::new();
        self.pods.each(|(namespace, _), pod| namespaces.entry(namespace.clone()).or_default().pods.push(pod.clone()));
        self.secrets.each(|(namespace, _), version| {
            namespaces.entry(namespace.clone()).or_default().secret_version = Some(version.clone())
        });
        self.authorities.each(|_, authority| {
            namespaces.entry(authority.namespace.clone()).or_default().ca_versions.push(authority.version.clone());
            trusted.extend(authority.trusted_keys.iter().cloned());
        });
        let are_records_listed = self.records.read(|_| ()).is_some();
        for observed in namespaces.values_mut() {
            observed.are_records_listed = are_records_listed;
        }
        self.records.each(|(_, name), record| {
            if (record.is_revoked || !trusted.contains(&record.issuer))
                && let Some(observed) = namespaces.get_mut(&record.namespace.name)
            {
                observed.exceptions.insert(name.clone(), record.is_revoked);
            }
        });
        namespaces
    }
}
