//! Where a Tiller's releases deploy to, and the rights that they need.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::cluster::discovery::discover;
use crate::cluster::{Cluster, NamespaceLabels, rbac};
use crate::names::is_dns_label;
use crate::release::helm2::Status;
use crate::release::record::ReleaseRecord;
use crate::release::rights::{Claims, Needs, RbacIndex, may_have_failed};
use crate::release::served::Served;
use crate::store::StoreSnapshot;
use crate::text::explain;

const POD_SECURITY_LABEL: &str = "pod-security.kubernetes.io/enforce";

#[derive(Default)]
pub struct ReleaseNeeds {
    /// The releases of each namespace, failed and deleted ones included.
    pub namespaces: BTreeMap<String, BTreeSet<String>>,
    /// The namespaces in which a revision that was deployed has an object.
    pub with_objects: BTreeSet<String>,
    /// The namespaces that a release was installed to. Any Helm client can have a failed one stored, for any namespace.
    pub deployed_to: BTreeSet<String>,
    /// Those of `with_objects` in which a label keeps privileged pods out.
    pub with_pod_security: BTreeSet<String>,
    /// The rights that each release needs, by its name.
    pub needs: BTreeMap<String, Needs>,
    /// Why a release cannot be read, by its name.
    pub unreadable: BTreeMap<String, String>,
    /// Why the live Roles and bindings are unknown, so that none in a record is confirmed.
    pub rbac_fault: Option<String>,
}

impl ReleaseNeeds {
    pub async fn read(cluster: &Cluster, stores: &[&StoreSnapshot]) -> Result<Self> {
        Self::read_with(cluster, &discover(cluster).await?, &NamespaceLabels::default(), stores).await
    }

    pub async fn read_with(
        cluster: &Cluster,
        served: &Served,
        namespaces: &NamespaceLabels,
        stores: &[&StoreSnapshot],
    ) -> Result<Self> {
        let mut release_needs = Self::default();
        let mut releases: BTreeMap<String, Claims> = BTreeMap::new();
        for records in stores {
            let add = |record: ReleaseRecord| {
                let (header, name) = (&record.header, record.header.release());
                if let Err(error) = release_needs.add(&record, releases.entry(name.to_owned()).or_default(), served) {
                    release_needs.unreadable.insert(name.to_owned(), format!("{}: {}", header.name, explain(&error)));
                }
            };
            records.for_each_live(cluster, add).await?;
        }
        releases.retain(|name, _| {
            let newest = stores.iter().filter_map(|records| records.history(name)?.live.last());
            newest.max_by_key(|header| header.revision()).is_none_or(|header| header.status() != Status::Deleted)
        });

        for (name, claims) in &releases {
            for namespace in claims.namespaces() {
                release_needs.namespaces.entry(namespace.to_owned()).or_default().insert(name.clone());
                release_needs.with_objects.insert(namespace.to_owned());
            }
            release_needs.deployed_to.extend(claims.homes.iter().cloned());
        }
        let mut gone = BTreeSet::new();
        for namespace in &release_needs.with_objects {
            match namespaces.of(cluster, namespace).await {
                Ok(None) => _ = gone.insert(namespace.clone()),
                Ok(Some(labels)) if labels.get(POD_SECURITY_LABEL).is_none_or(|level| level == "privileged") => {}
                // One that the user may not read counts as there, and as guarded.
                _ => _ = release_needs.with_pod_security.insert(namespace.clone()),
            }
        }
        for claims in releases.values_mut() {
            claims.leave_out(&gone);
        }

        let scopes = releases.values().flat_map(Claims::rbac_scopes).collect();
        let live = rbac::read_scopes(cluster, &scopes).await.unwrap_or_else(|error| {
            release_needs.rbac_fault = Some(explain(&error));
            RbacIndex::default()
        });
        let needs = |(name, claims): (String, Claims)| (name, Needs::of(&claims, &live));
        release_needs.needs = releases.into_iter().map(needs).collect();
        Ok(release_needs)
    }

    fn add(&mut self, record: &ReleaseRecord, claims: &mut Claims, served: &Served) -> Result<()> {
        let release = match record.release() {
            // Tiller can't roll back to it either.
            Err(_) if record.header.status() != Status::Deployed => return Ok(()),
            read => read?,
        };
        match record.header.status() {
            Status::Superseded if may_have_failed(&release) => {}
            status @ (Status::Deployed | Status::Superseded) => {
                claims.add(&release, status == Status::Deployed, served)?
            }
            _ if is_dns_label(&release.namespace) => {
                self.namespaces.entry(release.namespace).or_default().insert(record.header.release().to_owned());
            }
            _ => {}
        }
        Ok(())
    }
}
