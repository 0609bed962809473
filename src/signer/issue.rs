//! The one function that issues client certificates, whichever door a request came through.

use std::time::Duration;

use anyhow::Result;
use jiff::{Timestamp, Unit};

use super::authorities::NamespaceId;
use super::front_proxy::User;
use super::record::{Door, FORMAT, Record};
use crate::pki::{Lineage, Profile, VerifiedRequest, bundle};

/// Where rights are checked and state is kept: a cluster, or the folder of `dev`.
pub trait Backend: Send + Sync + 'static {
    fn profile(&self) -> &Profile;
    fn is_allowed(&self, user: &User, verb: &str, namespace: &str) -> impl Future<Output = Result<bool>> + Send;
    fn namespace(&self, name: &str) -> impl Future<Output = Result<Option<NamespaceId>>> + Send;
    fn lineage(&self, namespace: &NamespaceId) -> impl Future<Output = Result<Option<Lineage>>> + Send;
    fn lineage_or_new(&self, namespace: &NamespaceId) -> impl Future<Output = Result<Lineage>> + Send;
    fn record(&self, namespace: &NamespaceId, record: &Record) -> impl Future<Output = Result<()>> + Send;
}

/// A request that has been authenticated, authorized and verified.
pub struct Order<'a> {
    pub namespace: &'a NamespaceId,
    pub username: &'a str,
    pub request: &'a VerifiedRequest,
    pub lifetime: Option<Duration>,
    pub name: Option<&'a str>,
    pub door: Door,
}

pub struct Issued {
    pub record: Record,
    /// What verifies Tiller, in PEM.
    pub authorities: String,
}

/// Returns the certificate only once it is recorded: one with no record could never be revoked.
pub async fn issue(backend: &impl Backend, order: &Order<'_>) -> Result<Issued> {
    let profile = backend.profile();
    let lineage = backend.lineage_or_new(order.namespace).await?;
    let lifetime = order.lifetime.unwrap_or(profile.client_lifetime).min(profile.max_client_lifetime);
    let now = Timestamp::now();
    let certificate = lineage.client_issuer().sign_request(order.request, order.username, lifetime, profile, now)?;
    let serial = certificate.serial();
    let record = Record {
        format: FORMAT,
        name: order.name.unwrap_or(&serial).to_owned(),
        namespace: order.namespace.name.clone(),
        username: order.username.to_owned(),
        serial,
        issued: now.round(Unit::Second)?,
        not_after: certificate.not_after,
        door: order.door,
        certificate: certificate.pem(),
    };
    backend.record(order.namespace, &record).await?;
    tracing::info!(
        namespace = record.namespace,
        user = record.username,
        serial = record.serial,
        not_after = %record.not_after,
        door = %record.door,
        "issued a certificate"
    );
    Ok(Issued { record, authorities: bundle(lineage.server_authorities()) })
}
