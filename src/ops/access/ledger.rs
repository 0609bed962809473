//! A namespace's certificate records, through the signer or, for a cluster administrator, without it.

use anyhow::{Context, Result};
use axum::http::Method;
use jiff::Timestamp;
use serde_json::json;

use crate::cluster::{Cluster, if_found, kinds, refusal_code};
use crate::ledger::namespace::NamespaceId;
use crate::ledger::record::REVOKED_LABEL;
use crate::ledger::resource::ClientCertificate;
use crate::ledger::store::Store;

/// The live certificates of a namespace and the revoked ones, oldest first.
pub async fn certificates(cluster: &Cluster, namespace: &str) -> Result<Vec<ClientCertificate>> {
    Ledger::open(cluster, namespace).await?.list().await
}

pub enum Ledger {
    Signer(Cluster, String),
    Direct(Store, NamespaceId),
}

impl Ledger {
    pub async fn open(cluster: &Cluster, namespace: &str) -> Result<Self> {
        match cluster.get_path(&format!("/apis/{}", kinds::CLIENT_CERTIFICATE.api_version)).await {
            Err(error) if matches!(refusal_code(&error), Some(404 | 503)) => {
                let found = NamespaceId::find(&cluster.client, namespace).await?;
                Ok(Self::Direct(
                    Store(cluster.client.clone()),
                    found.with_context(|| format!("namespace {namespace} does not exist"))?,
                ))
            }
            served => served.map(|_| Self::Signer(cluster.clone(), namespace.to_owned())),
        }
    }

    /// The live certificates and the revoked ones, oldest first.
    pub async fn list(&self) -> Result<Vec<ClientCertificate>> {
        let mut all: Vec<ClientCertificate> = Vec::new();
        match self {
            Self::Signer(cluster, namespace) => {
                for labels in [String::new(), format!("{REVOKED_LABEL}=true")] {
                    let found = cluster.list(kinds::CLIENT_CERTIFICATE.all_in(namespace).labelled(&labels)).await?;
                    all.extend(serde_json::from_value::<Vec<ClientCertificate>>(found.into())?);
                }
            }
            Self::Direct(store, namespace) => {
                let records = store.records(namespace).await.context(NEEDS_ADMINISTRATOR)?;
                all.extend(
                    records
                        .into_iter()
                        .filter(|record| record.revoked.is_some() || record.is_live(Timestamp::now()))
                        .map(Into::into),
                );
            }
        }
        all.sort_by_key(|certificate| certificate.metadata.creation_timestamp.clone());
        Ok(all)
    }

    pub async fn revoke(&self, serial: &str) -> Result<()> {
        match self {
            Self::Signer(cluster, namespace) => {
                if_found(
                    cluster.call(Method::DELETE, &kinds::CLIENT_CERTIFICATE.path(namespace, serial), &json!({})).await,
                )?;
            }
            Self::Direct(store, namespace) => {
                for record in store.records(namespace).await?.into_iter().filter(|record| record.serial == serial) {
                    store.revoke(record, "a cluster administrator").await.context(NEEDS_ADMINISTRATOR)?;
                }
            }
        }
        Ok(())
    }
}

const NEEDS_ADMINISTRATOR: &str =
    "the signer's API is not installed or not available, and without it this takes a cluster administrator";
