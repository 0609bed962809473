//! The record of an issued certificate, and the ConfigMap that stores it.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};

use super::authorities::{KIND_LABEL, NamespaceId};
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
