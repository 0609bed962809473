//! Events: Helm 2 shows no admission warnings, so this is where its users read what we did.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};

use crate::ledger::record::{Origin, Record};
use crate::ledger::resource::{API_VERSION, KIND};
use crate::names::PRODUCT;
use crate::pki::fingerprint;
use crate::server::within_timeout;

pub struct Notice<'a> {
    pub about: ObjectReference,
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: &'a str,
    /// Tells this occurrence from others with the same words. Replicas that see the same one leave one Event.
    pub occurrence: &'a str,
}

impl<'a> Notice<'a> {
    pub fn normal(about: ObjectReference, reason: &'static str, message: &'a str) -> Self {
        Self { about, is_warning: false, reason, message, occurrence: "" }
    }

    pub fn warning(about: ObjectReference, reason: &'static str, message: &'a str) -> Self {
        Self { is_warning: true, ..Self::normal(about, reason, message) }
    }
}

/// Leaves an Event that says that a certificate was issued, or revoked if its record says so.
pub async fn about_certificate(client: &Client, record: &Record) {
    let Record { serial, username, not_after, door, .. } = record;
    let way = if *door == Origin::Csr { "a CertificateSigningRequest" } else { "the ClientCertificate API" };
    let (reason, message) = match &record.revoked {
        None => ("Issued", format!("Certificate {serial} was issued to {username:?} until {not_after}, through {way}")),
        Some(revoked) => ("Revoked", format!("Certificate {serial} of {username:?} was revoked by {:?}", revoked.by)),
    };
    let about = ObjectReference {
        api_version: Some(API_VERSION.into()),
        ..reference(KIND, &record.namespace.name, &record.name, None)
    };
    publish(client, Notice::normal(about, reason, &message)).await;
}

pub fn reference(kind: &str, namespace: &str, name: &str, uid: Option<String>) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some(kind.into()),
        namespace: Some(namespace.into()),
        name: Some(name.into()),
        uid,
        ..ObjectReference::default()
    }
}

/// A failure is only logged: no work waits on an Event.
pub async fn publish(client: &Client, notice: Notice<'_>) {
    let namespace = notice.about.namespace.clone().unwrap_or_default();
    let identity = format!("{:?} {} {}", notice.about, notice.message, notice.occurrence);
    let name = format!("{PRODUCT}.{}", hex::encode(fingerprint(identity.as_bytes())));
    let now = Some(Time(Timestamp::now()));
    let event = Event {
        metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
        involved_object: notice.about,
        type_: Some(if notice.is_warning { "Warning" } else { "Normal" }.into()),
        reason: Some(notice.reason.into()),
        message: Some(notice.message.into()),
        source: Some(EventSource { component: Some(PRODUCT.into()), host: None }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    };
    let api = Api::namespaced(client.clone(), &namespace);
    match within_timeout(async { Ok(api.create(&PostParams::default(), &event).await?) }).await {
        Err(error) if !crate::ledger::client::is_conflict(&error) => {
            tracing::warn!(namespace, reason = notice.reason, %error, "could not leave an Event")
        }
        _ => {}
    }
}
