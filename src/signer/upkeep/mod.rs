//! The loop that looks after each namespace with a hardened Tiller or a CA.

mod hardened_pod;
mod restart;
mod tiller_secret;
mod visit;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::PartialObjectMeta;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};

use self::hardened_pod::HardenedPod;
pub use self::restart::{RESTART_ANNOTATION, Restart, pods_with_our_secret};
use super::in_cluster::InCluster;
use super::store::{KIND_LABEL, NAMESPACE_LABEL};
use crate::names::{HARDENED_LABEL, TLS_SECRET};
use crate::pki::{Certificate, Lineage};
use crate::server::{METRICS, Mirror, named, secret, within_timeout};
use crate::text::explain;

const TICK: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 8;
/// How long a record is kept after its certificate has ended.
const RECORD_RETENTION: Duration = Duration::from_hours(7 * 24);
const PRUNE_EVERY: Duration = Duration::from_mins(10);

/// What the watches show of one namespace. It is visited again when this changes.
#[derive(Clone, Default, PartialEq)]
struct Observed {
    pods: Vec<HardenedPod>,
    secret_version: Option<String>,
    ca_versions: Vec<String>,
    /// The records that shape Tiller's trust, and whether each is revoked. One from a trusted CA changes nothing.
    exceptions: BTreeMap<String, bool>,
}

#[derive(PartialEq)]
struct AuthoritySummary {
    namespace: String,
    version: String,
    trusted_keys: Vec<String>,
}

struct Watches {
    pods: Mirror<HardenedPod>,
    secrets: Mirror<String>,
    authorities: Mirror<AuthoritySummary>,
}

/// Never returns.
pub async fn maintain(signer: Arc<InCluster>) {
    let mut watches = Watches::spawn(&signer);
    let mut records = signer.summaries.clone();
    let mut visits: BTreeMap<String, visit::Visit> = BTreeMap::new();
    let mut namespaces: BTreeMap<String, Observed> = BTreeMap::new();
    loop {
        let now = Timestamp::now();
        let mut work = Vec::new();
        for (namespace, observed) in &namespaces {
            if visits.get(namespace).is_none_or(|last| last.observed != *observed || last.next <= now) {
                work.push(visit::visit(&signer, namespace.clone(), observed.clone(), visits.remove(namespace)));
            }
        }
        visits.extend(futures::stream::iter(work).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await);
        METRICS.failing_namespaces.set(visits.values().map(|visit| i64::from(!visit.failure.is_empty())).sum());
        tokio::select! {
            () = watches.pods.changed() => {}
            () = watches.secrets.changed() => {}
            () = watches.authorities.changed() => {}
            () = records.changed() => {}
            () = tokio::time::sleep(TICK) => continue,
        }
        namespaces = watches.observe(&signer);
        for (gone, _) in visits.extract_if(.., |namespace, _| !namespaces.contains_key(namespace)) {
            METRICS.forget_ends(&gone);
        }
    }
}

/// Never returns.
pub async fn prune_records(signer: Arc<InCluster>) {
    signer.summaries.synced().await;
    loop {
        let cutoff = Timestamp::now() - RECORD_RETENTION;
        let old = signer.summaries.read(|all| {
            all.iter()
                .filter(|(_, held)| held.not_after < cutoff)
                .map(|((_, name), _)| name.clone())
                .collect::<Vec<_>>()
        });
        for name in old.unwrap_or_default() {
            if let Err(error) = within_timeout(signer.store.delete_record(&name)).await {
                tracing::warn!(error = explain(&error), "could not delete an old record");
                break;
            }
        }
        tokio::time::sleep(PRUNE_EVERY).await;
    }
}

impl Watches {
    fn spawn(signer: &InCluster) -> Self {
        let client = &signer.client;
        let labelled = |selector: String| Config::default().labels(&selector);
        let tiller_secrets = Api::<PartialObjectMeta<Secret>>::all(client.clone());
        Self {
            pods: Mirror::spawn(
                "pods",
                Api::<Pod>::all(client.clone()),
                labelled(format!("{HARDENED_LABEL}=true")),
                HardenedPod::confirm,
            ),
            secrets: Mirror::spawn("tiller-secrets", tiller_secrets, named(TLS_SECRET), ResourceExt::resource_version),
            authorities: Mirror::spawn("cas", signer.store.secrets(), labelled(format!("{KIND_LABEL}=ca")), |stored| {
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
            }),
        }
    }

    fn observe(&self, signer: &InCluster) -> BTreeMap<String, Observed> {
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
        signer.summaries.each(|(_, name), record| {
            if (record.is_revoked || !trusted.contains(&record.issuer))
                && let Some(observed) = namespaces.get_mut(&record.namespace.name)
            {
                observed.exceptions.insert(name.clone(), record.is_revoked);
            }
        });
        namespaces
    }
}
