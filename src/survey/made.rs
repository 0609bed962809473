//! Finding what `setup` made for a Tiller.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;

use crate::cluster::kinds::{self, Kind};
use crate::cluster::{Cluster, Namespaces, label, refusal_code};
use crate::names::{GATE_TRIAL_POD, MANAGED_BY, PRODUCT};

/// Marks what `setup` made. Its value is the Tiller's namespace.
pub const SETUP_LABEL: &str = "tillerguard.dev/setup";
/// The kinds, in the order of their removal. Namespaces stay, since they hold other people's work by now.
const KINDS: [Kind; 5] =
    [kinds::CLUSTER_ROLE_BINDING, kinds::ROLE_BINDING, kinds::CLUSTER_ROLE, kinds::ROLE, kinds::SERVICE_ACCOUNT];

pub fn object_name(tiller_namespace: &str, purpose: &str) -> String {
    format!("tiller-{tiller_namespace}-{purpose}")
}

/// The pod that a `setup` has left if it was killed while it tried the gate's image.
pub async fn left_trial_pod(cluster: &Cluster, namespace: &str) -> Result<Option<Value>> {
    match cluster.get_metadata(kinds::POD, namespace, GATE_TRIAL_POD).await {
        Err(error) if refusal_code(&error) == Some(403) => Ok(None),
        found => Ok(found?.filter(|pod| label(pod, MANAGED_BY) == PRODUCT)),
    }
}

#[derive(Default)]
pub struct MadeObjects {
    pub objects: Vec<(Kind, Value)>,
    pub warnings: Vec<String>,
}

impl MadeObjects {
    /// For someone who may not list the whole cluster, it looks in Tiller's namespace and in `others`.
    pub async fn read<'a>(
        cluster: &Cluster,
        tiller: &'a str,
        others: impl Iterator<Item = &'a String>,
    ) -> Result<Self> {
        let namespaces: BTreeSet<&str> = others.map(String::as_str).chain([tiller]).collect();
        let (selector, mut made) = (format!("{SETUP_LABEL}={tiller}"), Self::default());
        made.objects.extend(left_trial_pod(cluster, tiller).await?.map(|pod| (kinds::POD, pod)));
        let mut forbidden = Vec::new();
        for kind in KINDS {
            let list = async |namespace: Namespaces<'_>| {
                cluster.list(kind.all_in(namespace).labelled(&selector).metadata()).await
            };
            let found = match list(Namespaces::All).await {
                Err(error) if refusal_code(&error) == Some(403) => {
                    forbidden.push(kind.plural);
                    let mut found = Vec::new();
                    for namespace in namespaces
                        .iter()
                        .filter(|_| ![kinds::CLUSTER_ROLE_BINDING, kinds::CLUSTER_ROLE].contains(&kind))
                    {
                        found.extend(list(Namespaces::One(namespace)).await.unwrap_or_default());
                    }
                    found
                }
                found => found?,
            };
            made.objects.extend(found.into_iter().map(|object| (kind, object)));
        }
        if !forbidden.is_empty() {
            let kinds = forbidden.join(", ");
            made.warnings.push(format!("you may not list {kinds} cluster-wide, so some may be left behind"));
        }
        Ok(made)
    }
}
