//! The record of an issued certificate, and the ConfigMap that stores it.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::authorities::{KIND_LABEL, NamespaceId};
use crate::names::SYSTEM_NAMESPACE;
use crate::server::secret;

const FILE: &str = "record.json";
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format: u32,
    /// Of the `ClientCertificate`: the requester's choice, or else the serial.
    pub name: String,
    pub namespace: String,
    pub username: String,
    pub serial: String,
    pub issued: Timestamp,
    pub not_after: Timestamp,
    pub door: Door,
    /// In PEM.
    pub certificate: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Door {
    Api,
}

impl Record {
    pub fn from_config_map(stored: &ConfigMap) -> Result<Self> {
        let read = || {
            let text =
                stored.data.as_ref().and_then(|data| data.get(FILE)).with_context(|| format!("{FILE} is missing"))?;
            let record: Self = serde_json::from_str(text)?;
            ensure!(record.format == FORMAT, "it has format {}, which needs a newer tillerguard", record.format);
            Ok(record)
        };
        read().with_context(|| {
            format!("the certificate record in ConfigMap {SYSTEM_NAMESPACE}/{} can't be read", stored.name_any())
        })
    }

    /// One object for each certificate, so that two replicas never write the same one.
    pub fn to_config_map(&self, namespace: &NamespaceId) -> Result<ConfigMap> {
        let labels = [[(KIND_LABEL, "certificate")].as_slice(), &namespace.labels()].concat();
        Ok(ConfigMap {
            metadata: secret::stored(&format!("certificate.{}.{}", namespace.uid, self.serial), &labels),
            data: Some([(FILE.to_owned(), serde_json::to_string(self)?)].into()),
            ..ConfigMap::default()
        })
    }
}
