//! Which Tillers write to which records.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

use crate::cluster::inventory::{Inventory, TillerWorkload, storage_of};
use crate::cluster::{Cluster, kinds, label};
use crate::names::MODE_LABEL;
use crate::policy::Mode;
use crate::release::record::Medium;

/// Where the Tillers of `namespace` keep their releases.
pub fn store_of(tillers: &[TillerWorkload], namespace: &str) -> Result<String> {
    let store = |tiller: &TillerWorkload| {
        tiller.release_namespace().with_context(|| {
            format!(
                "{} takes TILLER_NAMESPACE from a source that can't be seen: write it into its env",
                tiller.describe()
            )
        })
    };
    let mut stores = Vec::from_iter(tillers.iter().map(store).collect::<Result<BTreeSet<_>>>()?);
    ensure!(
        stores.len() <= 1,
        "the Tillers in {namespace} keep releases in different namespaces ({}): give each a namespace of its own",
        stores.join(", ")
    );
    Ok(stores.pop().unwrap_or_else(|| namespace.to_owned()))
}

/// The Tiller pods outside `namespace` that keep their releases in `store`. `None` if they can't be listed.
pub async fn outside_writers(cluster: &Cluster, namespace: &str, store: &str) -> Option<Vec<TillerWorkload>> {
    let Inventory { mut tillers, errors } = Inventory::of_kinds(cluster, "", &[kinds::POD]).await;
    tillers.retain(|tiller| tiller.namespace() != namespace && tiller.release_namespace().as_deref() == Some(store));
    errors.is_empty().then_some(tillers)
}

/// What the Tillers of `namespace` read, or what its mode would make the next one read. `None` if nothing says.
pub async fn medium_in_use(cluster: &Cluster, namespace: &str) -> Result<Option<Medium>> {
    let object = cluster.get(kinds::NAMESPACE, "", namespace).await?;
    let object = object.with_context(|| format!("namespace {namespace} does not exist: create it first"))?;
    let is_repaired = label(&object, MODE_LABEL) == Mode::Repair.to_string();
    let mut read = BTreeSet::new();
    for tiller in Inventory::take(cluster, namespace).await?.complete(namespace)? {
        let medium = storage_of(tiller.pods.first().unwrap_or(tiller.template())).and_then(Medium::of);
        let medium = medium.with_context(|| format!("{} reads neither ConfigMaps nor Secrets", tiller.describe()))?;
        read.insert(if tiller.pods.is_empty() && is_repaired { Medium::Secret } else { medium });
    }
    ensure!(
        read.len() <= 1,
        "one Tiller in {namespace} reads ConfigMaps and another Secrets: delete one of them first"
    );
    Ok(read.pop_first().or(is_repaired.then_some(Medium::Secret)))
}
