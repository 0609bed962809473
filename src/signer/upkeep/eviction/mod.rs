//! Tiller reads its files only at start, so each change to its Secret is followed by one eviction of its pod.
//!
//! Which pods are stale is decided by order, not by clocks: they are listed after the Secret was written, so a pod
//! that is not on the list was created later.

mod calls;
mod replacement;

use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::Method;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::PostParams;
use serde_json::{Value, json};

use crate::cluster::inventory::{is_leaving, is_ready};
use crate::cluster::{Cluster, kinds, name_of, refusal_code};
use crate::json::{items, text};
use crate::ledger::pending_restart::{PendingRestart, pods_with_our_secret};
use crate::names::TLS_SECRET;
use crate::pki::later;
use crate::signer::events::{self, Notice};
use crate::signer::in_cluster::InCluster;

/// Changes that follow each other this closely, as when a user's certificates are revoked, share one restart.
const QUIET: Duration = Duration::from_secs(2);
const MAX_CLOCK_LEAD: Duration = Duration::from_mins(5);
const POLL: Duration = Duration::from_secs(1);
const POLL_WHEN_BLOCKED: Duration = Duration::from_secs(5);

/// For a Secret that is about to be created. A pod that is still waiting for it has read nothing.
pub async fn after_loss(signer: &InCluster, namespace: &str) -> Result<PendingRestart> {
    let pods = pods_with_our_secret(&Cluster::new(signer.client.clone()), namespace).await?;
    let started = pods.iter().filter(|pod| has_started(pod)).map(uid).collect();
    let since = Timestamp::now();
    Ok(PendingRestart {
        since,
        deadline: later(since, signer.settings.short_wait()),
        pods: Some(started),
        changes_trust: true,
        ..PendingRestart::default()
    })
}

/// Takes the next step towards restarting the stale pods. Returns when to look again.
pub async fn advance(signer: &InCluster, namespace: &str, mut secret: Secret) -> Result<Timestamp> {
    let Some(before) = PendingRestart::of(&secret) else { return Ok(Timestamp::MAX) };
    let cluster = Cluster::new(signer.client.clone());
    let pods = pods_with_our_secret(&cluster, namespace).await?;
    let stale: Vec<&Value> = pods.iter().filter(|pod| before.awaits(&uid(pod))).collect();
    let mut restart =
        PendingRestart { pods: Some(stale.iter().map(|pod| uid(pod)).collect()), blocked: None, ..before.clone() };

    let now = Timestamp::now();
    // No replica's clock is that far ahead, and waiting for such a time would hold a revocation up.
    if restart.since > later(now, MAX_CLOCK_LEAD) {
        restart.since = now;
        restart.deadline = restart.deadline.min(later(now, signer.settings.short_wait()));
    }
    // Only once the list is stored, or the other replica could put the replacement on it.
    if before.pods.is_some() && now >= later(restart.since, QUIET) {
        let is_in_flux = |pod: &Value| is_leaving(pod) || (!stale.contains(&pod) && !is_ready(pod));
        let is_overdue = now >= restart.deadline;
        for pod in stale.iter().filter(|pod| !is_leaving(pod)) {
            match replacement::obstacle(signer, &cluster, pod).await? {
                Some(obstacle) => restart.blocked = Some(report(signer, pod, &obstacle, &before).await),
                None if !is_overdue && (pods.iter().any(is_in_flux) || is_busy(signer, pod, &mut restart).await) => {}
                None => match evict(signer, &cluster, pod).await? {
                    Some(obstacle) => restart.blocked = Some(report(signer, pod, &obstacle, &before).await),
                    None => break,
                },
            }
        }
    }
    if restart != before {
        restart.write_to(&mut secret);
        let written = Api::namespaced(signer.client.clone(), namespace)
            .replace(TLS_SECRET, &PostParams::default(), &secret)
            .await;
        written.with_context(|| format!("could not write Secret {namespace}/{TLS_SECRET}"))?;
    }
    Ok(later(now, if restart.blocked.is_some() { POLL_WHEN_BLOCKED } else { POLL }))
}

/// Where the calls of a ready pod can't be counted, we wait a short while, and then for as long as a command says.
async fn is_busy(signer: &InCluster, pod: &Value, restart: &mut PendingRestart) -> bool {
    let calls = calls::in_flight(pod).await;
    // A renewal may wait for days, and nobody is watching it.
    restart.calls = calls.filter(|_| restart.changes_trust);
    let blind_until = later(restart.since, signer.settings.blind_wait()).max(restart.in_use_until.unwrap_or_default());
    calls.map_or(is_ready(pod) && Timestamp::now() < blind_until, |count| count > 0)
}

/// Evicts a Tiller's pod. Returns what kept it from being evicted, if anything did.
async fn evict(signer: &InCluster, cluster: &Cluster, pod: &Value) -> Result<Option<String>> {
    let (namespace, name) = (crate::cluster::namespace_of(pod), name_of(pod));
    let version = if cluster.minor_version().await? < 22 { "policy/v1beta1" } else { "policy/v1" };
    let eviction = json!({
        "apiVersion": version, "kind": "Eviction", "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": uid(pod)}},
    });
    match cluster.call(Method::POST, &format!("{}/eviction", kinds::POD.path(namespace, name)), &eviction).await {
        Err(error) if matches!(refusal_code(&error), Some(404 | 409)) => Ok(None),
        Err(error) if refusal_code(&error).is_some() => Ok(Some(format!("its eviction was refused: {error}"))),
        Err(error) => Err(error),
        Ok(_) => {
            tracing::info!(namespace, pod = name, "evicted a Tiller, so that it reads its new certificates");
            let about = events::reference("Pod", namespace, name, Some(uid(pod)));
            events::publish(
                &signer.client,
                Notice::normal(about, "Restarted", "Evicted, so that Tiller reads its new certificates"),
            )
            .await;
            Ok(None)
        }
    }
}

async fn report(signer: &InCluster, pod: &Value, obstacle: &str, before: &PendingRestart) -> String {
    let (namespace, name) = (crate::cluster::namespace_of(pod), name_of(pod));
    let message = format!("pod {name} must restart to read its new certificates, but {obstacle}");
    if before.blocked.is_none() {
        tracing::warn!(namespace, reason = message, "could not restart a Tiller");
        let notice =
            Notice::warning(events::reference("Pod", namespace, name, Some(uid(pod))), "RestartBlocked", &message);
        events::publish(&signer.client, Notice { occurrence: &before.since.to_string(), ..notice }).await;
    }
    message
}

fn uid(pod: &Value) -> String {
    text(&pod["metadata"]["uid"]).to_owned()
}

fn has_started(pod: &Value) -> bool {
    pod["status"]["phase"] != "Pending"
        || items(&pod["status"]["initContainerStatuses"]).iter().any(|status| status["state"]["waiting"].is_null())
}
