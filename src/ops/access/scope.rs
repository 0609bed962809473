//! Which namespaces a command is about.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use crate::cluster::{Cluster, kinds, namespace_of};
use crate::ledger::resource::ClientCertificate;
use crate::names::HARDENED_LABEL;

/// Marks what `grant` made.
pub const GRANT_LABEL: &str = "tillerguard.dev/grant";

/// The two parts of `[NAMESPACE/]NAME`.
pub fn namespaced<'a>(reference: &'a str, default_namespace: &'a str) -> (&'a str, &'a str) {
    reference.split_once('/').unwrap_or((default_namespace, reference))
}

/// Every namespace with a hardened Tiller, a grant or one of `certificates`.
pub async fn every_namespace(cluster: &Cluster, certificates: &[ClientCertificate]) -> Result<BTreeSet<String>> {
    let mut namespaces: BTreeSet<String> = certificates.iter().map(|found| found.namespace().to_owned()).collect();
    for (kind, label) in [(kinds::POD, HARDENED_LABEL), (kinds::ROLE_BINDING, GRANT_LABEL)] {
        let marked = cluster.list(kind.all_in("").labelled(label).metadata()).await;
        let marked = marked.context("could not find every Tiller; name one with -n")?;
        namespaces.extend(marked.iter().map(|object| namespace_of(object).to_owned()));
    }
    Ok(namespaces)
}
