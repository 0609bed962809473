//! Events: Helm 2 shows no admission warnings, so this is where its users read what we did.

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};

use crate::names::PRODUCT;

pub struct Notice<'a> {
    pub about: ObjectReference,
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: &'a str,
    /// Tells this occurrence from others with the same words. Replicas that see the same one leave one Event.
    pub occurrence: &'a str,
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
    let identity = format!("{:?} {} {}", notice.about.name, notice.message, notice.occurrence);
    let name = format!("{PRODUCT}.{}", hex::encode(&digest(&SHA256, identity.as_bytes()).as_ref()[..12]));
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
    match Api::namespaced(client.clone(), &namespace).create(&PostParams::default(), &event).await {
        Ok(_) => {}
        Err(kube::Error::Api(status)) if status.is_already_exists() => {}
        Err(error) => tracing::warn!(namespace, reason = notice.reason, %error, "could not leave an Event"),
    }
}
