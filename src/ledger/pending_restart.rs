//! The note on Tiller's Secret that says which pods must still restart to read it.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cluster::inventory::has_ended;
use crate::cluster::{Cluster, kinds, parse};
use crate::json::items;
use crate::names::TLS_SECRET;
use crate::pki::later;
use crate::policy::gate;

pub const RESTART_ANNOTATION: &str = "tillerguard.dev/restart";

/// An annotation on Tiller's Secret, kept for as long as a pod may run with older files.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingRestart {
    pub since: Timestamp,
    /// When we stop waiting for calls in flight.
    pub deadline: Timestamp,
    /// The UIDs of the stale pods. `None` until they have been listed.
    pub pods: Option<Vec<String>>,
    /// Why the stale pods can't be evicted.
    pub blocked: Option<String>,
    /// Whether they trust other clients than they should, and don't only have an older certificate of their own.
    /// An older replica does not say, and then we must assume so.
    #[serde(default = "assumed")]
    pub changes_trust: bool,
    /// The calls in flight that we are waiting for, if they can be counted and the trust has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls: Option<u64>,
    /// Set by a command that sees a release being changed, for where the calls can't be counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_use_until: Option<Timestamp>,
}

fn assumed() -> bool {
    true
}

impl PendingRestart {
    pub fn read(annotation: &str) -> Option<Self> {
        serde_json::from_str(annotation).ok()
    }

    pub fn after_change(secret: &Secret, longest_wait: Duration, changes_trust: bool) -> Self {
        let since = Timestamp::now();
        let earlier = Self::of(secret).unwrap_or(Self { deadline: Timestamp::MAX, ..Self::default() });
        Self {
            since,
            deadline: earlier.deadline.min(later(since, longest_wait)),
            changes_trust: changes_trust || earlier.changes_trust,
            in_use_until: earlier.in_use_until,
            ..Self::default()
        }
    }

    /// Whether the pod with this UID must restart.
    pub fn awaits(&self, uid: &str) -> bool {
        self.pods.as_ref().is_none_or(|uids| uids.iter().any(|stale| stale == uid))
    }

    /// With no stale pod left, this takes the annotation away.
    pub fn write_to(&self, secret: &mut Secret) {
        if self.pods.as_ref().is_some_and(Vec::is_empty) {
            secret.annotations_mut().remove(RESTART_ANNOTATION);
        } else {
            secret.annotations_mut().insert(RESTART_ANNOTATION.into(), json!(self).to_string());
        }
    }

    pub fn of(secret: &Secret) -> Option<Self> {
        Self::read(secret.annotations().get(RESTART_ANNOTATION)?)
    }
}

/// Every pod that mounts Tiller's Secret and has not ended, whatever its labels. One with the gate is left out, since
/// it never needs a restart.
pub async fn pods_with_our_secret(cluster: &Cluster, namespace: &str) -> Result<Vec<Value>> {
    let is_ours = |volume: &Value| {
        volume["secret"]["secretName"] == TLS_SECRET
            || items(&volume["projected"]["sources"]).iter().any(|source| source["secret"]["name"] == TLS_SECRET)
    };
    let mut pods = Vec::new();
    let visit = |json: &str| {
        let pod = json.contains(TLS_SECRET).then(|| parse(json)).transpose()?;
        let pod = pod.filter(|pod| !has_ended(pod) && !gate::is_in(pod));
        pods.extend(pod.filter(|pod| items(&pod["spec"]["volumes"]).iter().any(is_ours)));
        Ok(())
    };
    cluster.for_each(kinds::POD.all_in(namespace), visit).await?;
    Ok(pods)
}
