//! The certificate records and the journal, through the signer or, for a cluster administrator, without it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use axum::http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::client::LedgerClient;
use super::journal::Journal;
use super::record::{REVOKED_LABEL, Record};
use super::resource::ClientCertificate;
use crate::cluster::{Cluster, Namespaces, Query, Right, if_found, kinds, refusal_code};
use crate::json::items;

const NEEDS_ADMINISTRATOR: &str =
    "the signer's API is not installed or not available, and without it this takes a cluster administrator";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LedgerRoute {
    Signer,
    Direct,
}

/// Lists those of one namespace or of all. `warn` hears of each record that can't be read.
pub async fn certificates(
    cluster: &Cluster,
    namespace: Option<&str>,
    warn: impl Fn(&str),
) -> Result<Vec<ClientCertificate>> {
    if let Some(namespace) = namespace {
        cluster.ensure_namespace(namespace).await?;
    }
    LedgerRoute::open(cluster).await?.list(cluster, Namespaces::one_or_all(namespace), warn).await
}

impl LedgerRoute {
    pub async fn open(cluster: &Cluster) -> Result<Self> {
        match cluster.get_path(&format!("/apis/{}", kinds::CLIENT_CERTIFICATE.api_version)).await {
            Err(error) if matches!(refusal_code(&error), Some(404 | 503)) => Ok(Self::Direct),
            served => ensure_current(&served?).map(|()| Self::Signer),
        }
    }

    /// The live certificates and the revoked ones, by namespace and then oldest first.
    pub async fn list(
        self,
        cluster: &Cluster,
        namespace: impl Into<Namespaces<'_>>,
        warn: impl Fn(&str),
    ) -> Result<Vec<ClientCertificate>> {
        let namespace = namespace.into();
        let mut all: Vec<ClientCertificate> = match self {
            Self::Signer => {
                let mut by_serial = BTreeMap::new();
                // One that is revoked between the two lists is in both, and the later counts.
                for labels in [String::new(), format!("{REVOKED_LABEL}=true")] {
                    // In one piece: between two pages, a logout could move a certificate out of sight.
                    let query = Query { page_size: 0, ..kinds::CLIENT_CERTIFICATE.all_in(namespace).labelled(&labels) };
                    for found in cluster.list(query).await? {
                        let found: ClientCertificate = serde_json::from_value(found)?;
                        by_serial.insert((found.namespace().to_owned(), found.status.serial.clone()), found);
                    }
                }
                by_serial.into_values().collect()
            }
            Self::Direct => {
                let is_shown = |record: &Record| record.revoked.is_some() || record.is_live(Timestamp::now());
                stored(cluster, namespace, warn).await?.into_iter().filter(is_shown).map(Into::into).collect()
            }
        };
        all.sort_by_cached_key(|found| (found.namespace().to_owned(), found.metadata.creation_timestamp.clone()));
        Ok(all)
    }

    pub async fn journal(self, cluster: &Cluster, namespace: &str) -> Result<Journal> {
        match self {
            Self::Signer => {
                let path = kinds::CLIENT_CERTIFICATE.path(namespace, "") + "?journal=true";
                let reply = cluster.get_path(&path).await;
                let mut reply = reply.with_context(|| format!("could not read the history of {namespace}"))?;
                Ok(serde_json::from_value(reply["journal"].take())?)
            }
            Self::Direct => {
                let ledger = LedgerClient::new(cluster);
                let found = ledger.namespace(namespace).await.context(NEEDS_ADMINISTRATOR)?;
                let found = found.with_context(|| format!("namespace {namespace} does not exist"))?;
                ledger.journal(&found).await.context(NEEDS_ADMINISTRATOR)
            }
        }
    }

    /// The rights that `revoke` needs. An empty serial means any certificate of the namespace.
    pub fn rights_to_revoke(self, namespace: &str, serial: &str) -> Vec<Right> {
        match self {
            Self::Signer => Right::each(&["delete"], kinds::CLIENT_CERTIFICATE, namespace, serial),
            Self::Direct => LedgerClient::rights_to_merge(),
        }
    }

    /// Revokes the certificate with this serial. One that is no longer live is passed over.
    pub async fn revoke(self, cluster: &Cluster, namespace: &str, serial: &str) -> Result<()> {
        match self {
            Self::Signer => {
                let (path, options) = (kinds::CLIENT_CERTIFICATE.path(namespace, serial), json!({}));
                if_found(cluster.call(Method::DELETE, &path, &options).await)?;
            }
            Self::Direct => {
                let ledger = LedgerClient::new(cluster);
                let records = stored(cluster, namespace.into(), |_| ()).await?;
                for record in records.into_iter().filter(|record| record.serial == serial) {
                    ledger.revoke(record, "a cluster administrator").await.context(NEEDS_ADMINISTRATOR)?;
                }
            }
        }
        Ok(())
    }
}

/// `served` is what the signer lists. Viewers are the newest part of its API that we need.
fn ensure_current(served: &Value) -> Result<()> {
    ensure!(
        items(&served["resources"]).iter().any(|resource| resource["name"] == kinds::VIEWER_CERTIFICATE.plural),
        "this cluster's signer is too old for this command line: upgrade tillerguard there, and run this again"
    );
    Ok(())
}

/// The stored records, without those of a namespace that has since been deleted or made again.
async fn stored(cluster: &Cluster, namespace: Namespaces<'_>, warn: impl Fn(&str)) -> Result<Vec<Record>> {
    let (ledger, mut current) = (LedgerClient::new(cluster), BTreeMap::new());
    let mut selector = String::new();
    if let Namespaces::One(namespace) = namespace {
        let found = ledger.namespace(namespace).await?;
        selector = found.as_ref().with_context(|| format!("namespace {namespace} does not exist"))?.selector();
        current.insert(namespace.to_owned(), found);
    }
    let listing = ledger.listing(&selector).await.context(NEEDS_ADMINISTRATOR)?;
    listing.unreadable.iter().for_each(|record| warn(&record.fault));
    let mut records = Vec::new();
    for record in listing.records {
        let name = &record.namespace.name;
        if !current.contains_key(name) {
            current.insert(name.clone(), ledger.namespace(name).await?);
        }
        if current[name].as_ref() == Some(&record.namespace) {
            records.push(record);
        }
    }
    Ok(records)
}
