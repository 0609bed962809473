//! Which Tillers write to which records.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

use crate::cluster::inventory::{Inventory, TillerWorkload};
use crate::cluster::{Cluster, kinds};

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
