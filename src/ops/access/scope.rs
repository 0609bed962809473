//! Which namespaces a command is about.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use crate::cluster::inventory::{Inventory, TillerWorkload};
use crate::cluster::{Cluster, Namespaces, kinds, namespace_of};
use crate::ledger::resource::ClientCertificate;

/// Marks what `grant` made.
pub const GRANT_LABEL: &str = "tillerguard.dev/grant";

/// The two parts of `[NAMESPACE/]NAME`.
pub fn namespaced<'a>(reference: &'a str, default_namespace: &'a str) -> (&'a str, &'a str) {
    reference.split_once('/').unwrap_or((default_namespace, reference))
}

/// Every namespace with a Tiller's pod, a grant or one of `certificates`.
pub async fn every_namespace(cluster: &Cluster, certificates: &[ClientCertificate]) -> Result<BTreeSet<String>> {
    const ADVICE: &str = "could not find every Tiller; name one with -n";
    let Inventory { tillers, errors } = Inventory::of_kinds(cluster, Namespaces::All, &[kinds::POD]).await;
    errors.into_iter().next().map_or(Ok(()), Err).context(ADVICE)?;
    let grants = cluster
        .list(kinds::ROLE_BINDING.all_in(Namespaces::All).labelled(GRANT_LABEL).metadata())
        .await
        .context(ADVICE)?;
    let homes = tillers.iter().map(TillerWorkload::namespace).chain(grants.iter().map(namespace_of));
    Ok(homes.chain(certificates.iter().map(ClientCertificate::namespace)).map(str::to_owned).collect())
}
