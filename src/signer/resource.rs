//! The `ClientCertificate` object, as the signer and `login` exchange it.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

pub const GROUP: &str = "tillerguard.dev";
pub const API_VERSION: &str = "tillerguard.dev/v1";
pub const KIND: &str = "ClientCertificate";
pub const PLURAL: &str = "clientcertificates";

/// kubectl has no schema for this kind, so unknown fields are refused here.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClientCertificate {
    pub api_version: String,
    pub kind: String,
    #[serde(default)]
    pub metadata: ObjectMeta,
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Spec {
    /// The base64 of a PEM certificate request.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub request: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expiration_seconds: Option<i64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate: Option<ByteString>,
    /// What verifies Tiller: Helm's `ca.pem`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<ByteString>,
    pub username: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub serial: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_after: Option<Timestamp>,
    pub revoked: bool,
}

impl ClientCertificate {
    pub fn new(namespace: &str, spec: Spec) -> Self {
        Self {
            api_version: API_VERSION.into(),
            kind: KIND.into(),
            metadata: ObjectMeta { namespace: Some(namespace.into()), ..ObjectMeta::default() },
            spec,
            status: Status::default(),
        }
    }
}

impl Spec {
    pub fn for_request(pem: &str, expiration_seconds: Option<i64>) -> Self {
        Self { request: BASE64_STANDARD.encode(pem), expiration_seconds }
    }

    /// `base64` wraps its lines unless told not to, so white space is passed over.
    pub fn request_pem(&self) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(self.request.split_ascii_whitespace().collect::<String>()).ok()
    }
}

pub fn collection_path(namespace: &str) -> String {
    format!("/apis/{API_VERSION}/namespaces/{namespace}/{PLURAL}")
}
