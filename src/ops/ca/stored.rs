//! Finding a namespace's CAs.

use anyhow::{Context, Result};

use crate::cluster::{Cluster, refusal_code};
use crate::ledger::backup::Backup;
use crate::ledger::client::LedgerClient;
use crate::ledger::namespace::NamespaceId;
use crate::pki::Lineage;

pub async fn open(cluster: &Cluster, name: &str) -> Result<(LedgerClient, NamespaceId)> {
    let ledger = LedgerClient::new(cluster);
    let namespace = ledger.namespace(name).await?;
    Ok((ledger, namespace.with_context(|| format!("namespace {name} does not exist"))?))
}

pub async fn lineage(cluster: &Cluster, name: &str) -> Result<Lineage> {
    let (ledger, namespace) = open(cluster, name).await?;
    let absent =
        || format!("{name} has no CA: the first hardened Tiller or login makes one, and ca import brings yours");
    Ok(ledger.lineage(&namespace).await?.with_context(absent)?.lineage)
}

pub async fn backup(cluster: &Cluster, name: &str) -> Result<Backup> {
    let files = lineage(cluster, name).await?.to_files();
    let (ledger, namespace) = open(cluster, name).await?;
    Backup::of(&ledger, &namespace, files).await
}

/// Adds what to do about the API server's refusal, if that is what the error is.
pub fn advise(error: anyhow::Error) -> anyhow::Error {
    match refusal_code(&error) {
        Some(403) => {
            error.context("the ca commands are for cluster administrators, since the CAs are in tillerguard-system")
        }
        _ => error,
    }
}
