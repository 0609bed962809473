//! The `ClientCertificate` object, as the signer and `login` exchange it.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::record::{Origin, REVOKED_LABEL, Record};
use crate::cluster::kinds::{self, Kind};
use crate::pki::Certificate;
use crate::text::printable;

pub const GROUP: &str = "tillerguard.dev";
pub const API_VERSION: &str = "tillerguard.dev/v1";
pub const KIND: &str = "ClientCertificate";
pub const PLURAL: &str = "clientcertificates";
/// With a namespace after it, the `signerName` of a CertificateSigningRequest.
pub const SIGNER_PREFIX: &str = "tillerguard.dev/";
/// Velero leaves out what has this label set to `true`.
pub const NO_BACKUP_LABEL: &str = "velero.io/exclude-from-backup";
pub const COLUMNS: [&str; 7] = ["NAME", "USER", "SERIAL", "ISSUED", "ENDS", "REVOKED", "VIA"];

/// What a person may do with a Tiller. RBAC gives it as the right to create one of two kinds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Access {
    #[default]
    Full,
    /// `helm list`, `status` and `history`, through the gate.
    View,
}

impl Access {
    /// Strongest first.
    pub const ALL: [Self; 2] = [Self::Full, Self::View];

    pub fn of(certificate: &Certificate) -> Self {
        if certificate.is_for_viewing() { Self::View } else { Self::Full }
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Full => kinds::CLIENT_CERTIFICATE,
            Self::View => kinds::VIEWER_CERTIFICATE,
        }
    }
}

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
    pub status: CertificateStatus,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Spec {
    /// The base64 of a PEM certificate request.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub request: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expiration_seconds: Option<i64>,
    /// In place of a request: the serial of one of the caller's own certificates, whose place is given up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logout: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a field of the API")]
pub struct CertificateStatus {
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
    pub door: Origin,
    /// The id of the key that signed it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub issuer: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// The gate does not check its holder's right, so only a revocation, a logout or its end stops it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unreviewed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub view_only: bool,
    /// In a dry run: until Tiller has restarted, it may refuse a new certificate.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restart_pending: bool,
    /// Why the signer can't restart Tiller.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_blocked: Option<String>,
}

impl CertificateStatus {
    /// Whether a certificate in a list from the signer has been logged out.
    pub fn is_logged_out(&self) -> bool {
        self.door != Origin::Import && self.certificate.is_none()
    }
}

impl From<Record> for ClientCertificate {
    fn from(record: Record) -> Self {
        let mut object = Self::new(&record.namespace.name, Spec::default());
        let unreviewed = !record.is_reviewed();
        let view_only = Certificate::from_pem(&record.certificate).is_ok_and(|issued| issued.is_for_viewing());
        object.metadata.name = Some(record.name);
        object.metadata.uid = Some(record.serial.clone());
        object.metadata.creation_timestamp = Some(Time(record.issued));
        let labels = [NO_BACKUP_LABEL].into_iter().chain(record.revoked.as_ref().map(|_| REVOKED_LABEL));
        object.metadata.labels = Some(labels.map(|label| (label.to_owned(), "true".to_owned())).collect());
        object.status = CertificateStatus {
            certificate: Some(record.certificate).filter(|pem| !pem.is_empty()).map(|pem| ByteString(pem.into())),
            ca: None,
            username: record.username,
            serial: record.serial,
            not_after: Some(record.not_after),
            revoked: record.revoked.is_some(),
            door: record.door,
            issuer: record.issuer,
            groups: record.groups,
            unreviewed,
            view_only,
            restart_pending: false,
            restart_blocked: None,
        };
        object
    }
}

impl ClientCertificate {
    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// Its row under `COLUMNS`.
    pub fn cells(&self) -> [String; 7] {
        let time = |time: Option<Timestamp>| time.map(|time| time.to_string()).unwrap_or_default();
        let note = match &self.status {
            status if status.is_logged_out() => ", logged out",
            status if status.view_only => ", view only",
            _ => "",
        };
        [
            self.metadata.name.clone().unwrap_or_default(),
            printable(&self.status.username),
            self.status.serial.clone(),
            time(self.metadata.creation_timestamp.as_ref().map(|created| created.0)),
            time(self.status.not_after),
            self.status.revoked.to_string(),
            format!("{}{note}", self.status.door),
        ]
    }

    pub fn new(namespace: &str, spec: Spec) -> Self {
        Self {
            api_version: API_VERSION.into(),
            kind: KIND.into(),
            metadata: ObjectMeta { namespace: Some(namespace.into()), ..ObjectMeta::default() },
            spec,
            status: CertificateStatus::default(),
        }
    }
}

impl Spec {
    pub fn for_request(pem: &str, expiration_seconds: Option<i64>) -> Self {
        Self { request: BASE64_STANDARD.encode(pem), expiration_seconds, logout: None }
    }

    pub fn for_logout(serial: String) -> Self {
        Self { logout: Some(serial), ..Self::default() }
    }

    /// `base64` wraps its lines unless told not to, so white space is passed over.
    pub fn request_pem(&self) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(self.request.split_ascii_whitespace().collect::<String>()).ok()
    }
}

pub fn collection_path(namespace: &str) -> String {
    format!("/apis/{API_VERSION}/namespaces/{namespace}/{PLURAL}")
}
