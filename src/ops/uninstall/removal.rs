//! Deleting what `manifests` printed, all but the namespace.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde_json::{Value, json};

use crate::cluster::kinds::{self, Kind};
use crate::cluster::objects::describe;
use crate::cluster::{Cluster, Right, name_of, namespace_of, unless_untestable};
use crate::names::SYSTEM_NAMESPACE;
use crate::plan::objects::stale_on_conflict;
use crate::plan::{Run, Step};
use crate::survey::manifests::{ManifestOptions, OLDEST_SERVER};

const WEBHOOKS: [Kind; 2] = [kinds::VALIDATING_WEBHOOKS, kinds::MUTATING_WEBHOOKS];
/// In the order of their removal. An APIService that outlived its pods would keep every namespace from being deleted.
const REST: [Kind; 11] = [
    kinds::API_SERVICE,
    kinds::DEPLOYMENT,
    kinds::SERVICE,
    kinds::POD_DISRUPTION_BUDGET,
    kinds::POD_DISRUPTION_BUDGET_BEFORE_1_21,
    kinds::POD_SECURITY_POLICY,
    kinds::CLUSTER_ROLE_BINDING,
    kinds::ROLE_BINDING,
    kinds::CLUSTER_ROLE,
    kinds::ROLE,
    kinds::SERVICE_ACCOUNT,
];

pub struct Installed {
    pub webhooks: Vec<Remove>,
    pub rest: Vec<Remove>,
    pub has_namespace: bool,
}

impl Installed {
    /// The cluster may have been upgraded since the install, so it also looks for what the oldest servers get.
    pub async fn read(cluster: &Cluster) -> Result<Self> {
        let versions = [cluster.minor_version().await?, OLDEST_SERVER];
        let printed = versions.map(|version| ManifestOptions::default().objects(version));
        let printed = printed.into_iter().collect::<Result<Vec<_>>>()?.concat();
        let (mut seen, mut found) = (BTreeSet::new(), Vec::new());
        for kind in WEBHOOKS.into_iter().chain(REST) {
            for object in printed.iter().filter(|object| is_of(kind, object)) {
                if seen.insert(describe(kind, object)) {
                    let stored = cluster.get(kind, namespace_of(object), name_of(object)).await;
                    let stored = stored.context("nothing was changed; uninstall is for cluster administrators")?;
                    found.extend(stored.map(|object| Remove { kind, object }));
                }
            }
        }
        let (webhooks, rest) = found.into_iter().partition(|step| WEBHOOKS.contains(&step.kind));
        let has_namespace = cluster.get_metadata(kinds::NAMESPACE, "", SYSTEM_NAMESPACE).await?.is_some();
        Ok(Self { webhooks, rest, has_namespace })
    }
}

fn is_of(kind: Kind, object: &Value) -> bool {
    object["kind"] == kind.name && object["apiVersion"] == kind.api_version
}

/// Controllers write to these objects all the time, so only the UID must be as it was read.
pub struct Remove {
    kind: Kind,
    object: Value,
}

impl Remove {
    async fn delete(&self, cluster: &Cluster) -> Result<()> {
        let mut object = self.object.clone();
        object["metadata"]["resourceVersion"] = json!(null);
        cluster.delete(self.kind, &object).await
    }
}

#[async_trait(?Send)]
impl Step for Remove {
    fn describe(&self) -> Vec<String> {
        vec![format!("delete {}", describe(self.kind, &self.object))]
    }

    fn rights(&self) -> Vec<Right> {
        Right::each(&["delete"], self.kind, namespace_of(&self.object), name_of(&self.object))
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        stale_on_conflict(unless_untestable(self.delete(&cluster.dry()).await), self.kind, &self.object)
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        stale_on_conflict(self.delete(&run.cluster).await, self.kind, &self.object)
    }

    async fn recover(&self, _: &Run<'_>) -> Option<String> {
        Some("tillerguard is not wholly removed; run this again to finish".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_that_is_installed_is_removed() {
        for version in OLDEST_SERVER..40 {
            for object in ManifestOptions::default().objects(version).unwrap() {
                let mut known = WEBHOOKS.into_iter().chain(REST).chain([kinds::NAMESPACE]);
                assert!(known.any(|kind| is_of(kind, &object)), "{object}");
            }
        }
    }
}
