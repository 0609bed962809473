//! Which namespace a CA or a record belongs to, and the labels and names that say so.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};
use serde::{Deserialize, Serialize};

pub const KIND_LABEL: &str = "tillerguard.dev/kind";
pub const NAMESPACE_LABEL: &str = "tillerguard.dev/namespace";
pub const UID_LABEL: &str = "tillerguard.dev/namespace-uid";

/// A namespace that is deleted and made again may have new owners, so it counts as another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NamespaceId {
    pub name: String,
    pub uid: String,
}

impl NamespaceId {
    /// Looks a namespace up by its name. `None` when it is gone or being deleted.
    pub async fn find(client: &Client, name: &str) -> Result<Option<Self>> {
        let found = Api::<Namespace>::all(client.clone()).get_metadata_opt(name).await;
        let found = found.with_context(|| format!("could not read Namespace {name}"))?;
        let metadata =
            found.map(|namespace| namespace.metadata).filter(|metadata| metadata.deletion_timestamp.is_none());
        Ok(metadata.and_then(|metadata| Some(Self { name: name.to_owned(), uid: metadata.uid? })))
    }

    pub fn labels(&self) -> [(&str, &str); 2] {
        [(NAMESPACE_LABEL, &self.name), (UID_LABEL, &self.uid)]
    }

    /// The label selector for this namespace's CAs and records.
    pub fn selector(&self) -> String {
        format!("{UID_LABEL}={}", self.uid)
    }

    pub fn secret_name(&self) -> String {
        format!("ca.{}.{}", self.name, self.uid)
    }

    pub fn record_name(&self, serial: &str) -> String {
        format!("certificate.{}.{serial}", self.uid)
    }
}
