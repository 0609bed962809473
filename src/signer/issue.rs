//! The one function that issues client certificates, whichever door a request came through.

use std::time::Duration;

use anyhow::Result;
use axum::http::StatusCode;
use jiff::Timestamp;
use kube::api::ObjectMeta;

use super::front_proxy::User;
use crate::cluster::kinds::Kind;
use crate::ledger::journal::{Entry, Journal};
use crate::ledger::namespace::NamespaceId;
use crate::ledger::pending_restart::PendingRestart;
use crate::ledger::record::{FORMAT, Origin, Record, whole_second};
use crate::ledger::resource::Access;
use crate::pki::{Lineage, Profile, Serial, Terms, VerifiedRequest, bundle, later};
use crate::server::METRICS;
use crate::server::Refusal;

/// What a user wants to do with one of our kinds. An empty namespace or name means all.
#[derive(Clone, Copy)]
pub struct AccessQuery<'a> {
    pub verb: &'static str,
    pub kind: Kind,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> AccessQuery<'a> {
    /// The right that stands for `access` to the Tiller of a namespace.
    pub fn to_log_in(access: Access, namespace: &'a str) -> Self {
        Self { verb: "create", kind: access.kind(), namespace, name: "" }
    }
}

/// Where rights are checked and state is kept: a cluster, or the folder of `dev`.
pub trait Backend: Send + Sync + 'static {
    fn profile(&self) -> &Profile;
    fn is_allowed(&self, user: &User, access: AccessQuery<'_>) -> impl Future<Output = Result<bool>> + Send;
    /// `None` when the namespace is gone or going.
    fn namespace(&self, name: &str) -> impl Future<Output = Result<Option<NamespaceId>>> + Send;
    fn lineage(&self, namespace: &NamespaceId) -> impl Future<Output = Result<Option<Lineage>>> + Send;
    fn lineage_or_new(&self, namespace: &NamespaceId) -> impl Future<Output = Result<Lineage>> + Send;
    /// Oldest first. With `None`, those of every namespace that there has been.
    fn records(&self, namespace: Option<&NamespaceId>) -> impl Future<Output = Result<Vec<Record>>> + Send;
    fn record(&self, namespace: &NamespaceId, serial: &str) -> impl Future<Output = Result<Option<Record>>> + Send;
    /// Returns the record that is stored, which is an earlier one if that has the same serial.
    fn add_record(&self, record: Record) -> impl Future<Output = Result<Record>> + Send;
    fn revoke(&self, record: Record, by: &str) -> impl Future<Output = Result<Record>> + Send;
    /// Returns whether a place was freed. It fails if the certificate is not this user's.
    fn log_out(
        &self,
        namespace: &NamespaceId,
        serial: &str,
        username: &str,
    ) -> impl Future<Output = Result<bool>> + Send;
    /// The restart that Tiller needs in order to trust other clients. Until then it may refuse a new certificate.
    fn pending_restart(&self, namespace: &NamespaceId) -> impl Future<Output = Option<PendingRestart>> + Send;
    fn journal(&self, namespace: &NamespaceId) -> impl Future<Output = Result<Journal>> + Send;
    fn journal_entry(&self, namespace: &NamespaceId, id: &str) -> impl Future<Output = Result<Option<Entry>>> + Send;
    fn append_to_journal(&self, namespace: &NamespaceId, entry: Entry) -> impl Future<Output = Result<()>> + Send;
}

/// A request that has been authenticated, authorized and verified.
pub struct Order<'a> {
    pub namespace: &'a NamespaceId,
    pub user: &'a User,
    pub request: &'a VerifiedRequest,
    pub lifetime: Option<Duration>,
    pub serial: Serial,
    pub name: Option<&'a str>,
    pub door: Origin,
    pub access: Access,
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
    let now = whole_second(Timestamp::now());
    let terms =
        Terms { name: &order.user.name, serial: order.serial, now, not_after: lineage.end().min(later(now, lifetime)) };
    let issuer = lineage.client_issuer();
    let certificate = match order.access {
        Access::Full => issuer.sign_request(order.request, terms, profile)?,
        Access::View => issuer.sign_viewers_request(order.request, terms, profile)?,
    };
    let is_reviewed = passes_the_gates_review(backend, order).await?;
    let serial = certificate.serial();
    let record = Record {
        format: FORMAT,
        name: order.name.unwrap_or(&serial).to_owned(),
        namespace: order.namespace.clone(),
        username: order.user.name.clone(),
        groups: order.user.groups.clone(),
        serial,
        issuer: issuer.certificate.key_id(),
        issued: now,
        not_after: certificate.not_after,
        door: order.door,
        certificate: certificate.pem(),
        fingerprint: None,
        revoked: None,
        reviewed: (is_reviewed != (order.door == Origin::Api)).then_some(is_reviewed),
    };
    let record = backend.add_record(record).await?;
    METRICS.issued.get_or_create(&[("door", record.door.into())]).inc();
    tracing::info!(
        namespace = record.namespace.name,
        user = record.username,
        serial = record.serial,
        not_after = %record.not_after,
        door = %record.door,
        "issued a certificate"
    );
    Ok(Issued { record, authorities: bundle(lineage.server_authorities()) })
}

/// The gate will know only the name and the groups, which need not be what got this request through.
async fn passes_the_gates_review(backend: &impl Backend, order: &Order<'_>) -> Result<bool> {
    let recorded = User::recorded(&order.user.name, &order.user.groups);
    Ok((order.door == Origin::Api && recorded == *order.user)
        || backend.is_allowed(&recorded, AccessQuery::to_log_in(order.access, &order.namespace.name)).await?)
}

/// A backup tool sends an old request again under its own name, and the key's holder would get in as that tool.
pub fn refuse_restored(metadata: &ObjectMeta) -> Result<(), Refusal> {
    if metadata.labels.as_ref().is_some_and(|labels| labels.contains_key("velero.io/restore-name")) {
        return Err(Refusal::bad_request(
            "no certificate is issued for a request that is restored from a backup: its holder can run tillerguard login",
        ));
    }
    Ok(())
}

pub async fn existing_namespace(backend: &impl Backend, name: &str) -> Result<NamespaceId> {
    let gone = || Refusal::new(StatusCode::NOT_FOUND, format!("namespace {name} does not exist, or is being deleted"));
    Ok(backend.namespace(name).await?.ok_or_else(gone)?)
}
