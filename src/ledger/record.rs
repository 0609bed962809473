//! The record of an issued certificate, and the ConfigMap that stores it.

use anyhow::{Context, Result, ensure};
use jiff::{Timestamp, Unit};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::namespace::NamespaceId;
use crate::names::SYSTEM_NAMESPACE;
use crate::pki::{Certificate, Clients};

const FILE: &str = "record.json";
pub const FORMAT: u32 = 1;
pub const REVOKED_LABEL: &str = "tillerguard.dev/revoked";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format: u32,
    /// The name of the `ClientCertificate`: the requester's choice, or else the serial.
    pub name: String,
    pub namespace: NamespaceId,
    pub username: String,
    /// The user's groups at the time of the request. They tell `revoke` whether the person can simply ask again.
    pub groups: Vec<String>,
    pub serial: String,
    /// The id of the key that signed it.
    pub issuer: String,
    pub issued: Timestamp,
    pub not_after: Timestamp,
    pub door: Origin,
    /// The certificate in PEM, or empty once it is logged out.
    pub certificate: String,
    /// The fingerprint of a logged-out certificate that Tiller's `ca.crt` may still hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    pub revoked: Option<Revocation>,
    /// Whether the name and groups alone had the right at issue. Stored only where the door suggests otherwise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reviewed: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revocation {
    pub at: Timestamp,
    pub by: String,
}

/// How a certificate came to be. Records, JSON, logs and metrics call it `door`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Origin {
    #[default]
    Api,
    Csr,
    /// Not one certificate, but all that an imported CA signed before we had it.
    Import,
}

impl Record {
    /// Stands for an imported CA's earlier clients, so that they can be listed and cut off like any other.
    pub fn for_earlier_clients(namespace: &NamespaceId, authority: &Certificate, now: Timestamp) -> Self {
        let serial = earlier_clients_serial(authority);
        Self {
            format: FORMAT,
            name: serial.clone(),
            namespace: namespace.clone(),
            username: "(clients signed before the import)".into(),
            groups: Vec::new(),
            serial,
            issuer: authority.key_id(),
            issued: whole_second(now),
            not_after: authority.not_after,
            door: Origin::Import,
            certificate: String::new(),
            fingerprint: None,
            revoked: None,
            reviewed: None,
        }
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        self.revoked.is_none() && now <= self.not_after
    }

    /// Whether the gate checks its holder's right at each call. It can't for a request that was approved by hand, or
    /// where the authorizer needs more than a name and groups.
    pub fn is_reviewed(&self) -> bool {
        self.reviewed.unwrap_or(self.door == Origin::Api)
    }

    pub fn revoked_by(self, user: &str) -> Self {
        let revocation = Revocation { at: whole_second(Timestamp::now()), by: user.to_owned() };
        Self { revoked: self.revoked.or(Some(revocation)), ..self }
    }

    /// Whether `other`, a record of the same serial, knows of a revocation or a later end.
    pub fn lacks_news_of(&self, other: &Self) -> bool {
        (self.revoked.is_none() && other.revoked.is_some()) || self.not_after < other.not_after
    }

    /// Takes over the revocation or later end of `other`. The order in which two records meet makes no difference.
    pub fn absorb(&mut self, other: &Self) {
        self.revoked = self.revoked.take().or_else(|| other.revoked.clone());
        if self.not_after < other.not_after {
            (self.issued, self.not_after, self.groups) = (other.issued, other.not_after, other.groups.clone());
        }
    }

    /// This record as a ConfigMap that replaces `stored`, if that is still as it was read.
    pub fn in_place_of(&self, stored: ConfigMap) -> Result<ConfigMap> {
        let mut next = self.to_config_map()?;
        (next.metadata.uid, next.metadata.resource_version) = (stored.metadata.uid, stored.metadata.resource_version);
        Ok(next)
    }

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
    pub fn to_config_map(&self) -> Result<ConfigMap> {
        let mut metadata = self.namespace.metadata("certificate", &self.namespace.record_name(&self.serial));
        if self.revoked.is_some() {
            metadata.labels.get_or_insert_default().insert(REVOKED_LABEL.into(), "true".into());
        }
        Ok(ConfigMap {
            metadata,
            data: Some([(FILE.to_owned(), serde_json::to_string(self)?)].into()),
            ..ConfigMap::default()
        })
    }
}

/// The serial of the record that stands for an imported CA's earlier clients.
pub fn earlier_clients_serial(authority: &Certificate) -> String {
    format!("earlier-{}", authority.key_id())
}

pub fn clients(records: &[Record], now: Timestamp) -> Clients {
    let mut clients = Clients::default();
    for record in records.iter().filter(|record| now <= record.not_after) {
        if record.revoked.is_some() {
            clients.revoked_issuers.insert(record.issuer.clone());
        } else if !record.is_logged_out() {
            clients
                .live_issuers
                .extend(Certificate::from_pem(&record.certificate).map(|certificate| certificate.issuer()));
            clients.last_end = clients.last_end.max(Some(record.not_after));
        }
    }
    clients
}

/// Rounds a time down to the second, as Kubernetes writes its times.
pub fn whole_second(time: Timestamp) -> Timestamp {
    time.round(jiff::TimestampRound::new().smallest(Unit::Second).mode(jiff::RoundMode::Floor)).unwrap_or(time)
}
