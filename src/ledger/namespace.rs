//! Which namespace a CA or a record belongs to, and the labels and names that say so.

use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::names::SYSTEM_NAMESPACE;
use crate::server::secret;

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
    /// The metadata of an object that we store for this namespace, with `kind` as its `KIND_LABEL`.
    pub fn metadata(&self, kind: &str, name: &str) -> ObjectMeta {
        let labels = [(KIND_LABEL, kind), (NAMESPACE_LABEL, &self.name), (UID_LABEL, &self.uid)];
        ObjectMeta { namespace: Some(SYSTEM_NAMESPACE.into()), ..secret::stored(name, &labels) }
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
