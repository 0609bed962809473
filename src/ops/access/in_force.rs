//! Waiting until no Tiller accepts the certificates that were revoked.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use tokio::time::Instant;

use crate::cluster::inventory::{Inventory, is_leaving};
use crate::cluster::{Cluster, annotation, kinds, name_of, wait_for};
use crate::json::text;
use crate::ledger::record::Origin;
use crate::ledger::resource::Status;
use crate::ledger::restart::{PendingRestart, RESTART_ANNOTATION, pods_with_our_secret};
use crate::names::TLS_SECRET;
use crate::pki::Certificate;
use crate::plan::Console;
use crate::policy::uses_our_certificates;
use crate::server::secret;

/// A disruption budget may relent in a moment, so an obstacle must last this long before we give up.
const LASTING_OBSTACLE: Duration = Duration::from_secs(10);

pub async fn wait(
    cluster: &Cluster,
    console: &dyn Console,
    namespace: &str,
    revoked: &[Status],
    timeout: Duration,
) -> Result<()> {
    let mut cause = String::new();
    let mut unblocked_at = Instant::now();
    let waited = wait_for("Tiller", timeout, async || {
        let Some((found, is_blocked)) = obstacle(cluster, namespace, revoked).await? else { return Ok(true) };
        if !is_blocked {
            unblocked_at = Instant::now();
        }
        ensure!(unblocked_at.elapsed() < LASTING_OBSTACLE, "{found}");
        if found != cause {
            console.note(&format!("Waiting: {found}"));
            cause = found;
        }
        Ok(false)
    });
    waited.await.map_err(|error| if error.to_string().contains(&cause) { error } else { error.context(cause) })
}

/// Why a revoked certificate may still open Tiller, and whether the signer has given up for now.
async fn obstacle(cluster: &Cluster, namespace: &str, revoked: &[Status]) -> Result<Option<(String, bool)>> {
    if let Some(reason) = out_of_our_hands(cluster, namespace, revoked).await {
        return Ok(Some((reason, true)));
    }
    let stored = cluster.get(kinds::SECRET, namespace, TLS_SECRET).await?;
    let pods = pods_with_our_secret(cluster, namespace).await?;
    let unwritten = || {
        Some((
            format!("the signer has not written the new trust to Secret {namespace}/{TLS_SECRET}; see its Events"),
            false,
        ))
    };
    let Some(stored) = stored else { return Ok(unwritten().filter(|_| !pods.is_empty())) };

    let restart = PendingRestart::read(annotation(&stored, RESTART_ANNOTATION));
    let trust = Certificate::all_from_pem(secret::file(&serde_json::from_value::<Secret>(stored)?, "ca.crt"))
        .unwrap_or_default();
    let trusted: Vec<String> =
        trust.iter().flat_map(|certificate| [certificate.key_id(), certificate.serial()]).collect();
    let now = jiff::Timestamp::now();
    let opens = |target: &Status| {
        target.not_after > Some(now) && (trusted.contains(&target.issuer) || trusted.contains(&target.serial))
    };
    if trust.is_empty() || revoked.iter().any(opens) {
        return Ok(unwritten());
    }
    let Some(restart) = restart else { return Ok(None) };
    let is_stale = |uid: &str| restart.pods.as_ref().is_none_or(|uids| uids.iter().any(|stale| stale == uid));
    let stale: Vec<&str> = pods.iter().filter(|pod| is_stale(text(&pod["metadata"]["uid"]))).map(name_of).collect();
    Ok((!stale.is_empty()).then(|| match &restart.blocked {
        Some(reason) => (reason.clone(), true),
        None => (format!("pod {} still runs with the old trust", stale.join(", ")), false),
    }))
}

/// A Tiller that does not read our Secret, and that a revoked client could open all the same.
async fn out_of_our_hands(cluster: &Cluster, namespace: &str, revoked: &[Status]) -> Option<String> {
    let shares_a_ca = revoked.iter().any(|target| target.door == Origin::Import);
    Inventory::of_kinds(cluster, namespace, &[kinds::POD])
        .await
        .tillers
        .iter()
        .filter(|found| !is_leaving(&found.object))
        .find_map(|found| {
            let tillers = found.tillers();
            let verifies = tillers
                .iter()
                .all(|tiller| tiller.settings().is_some_and(|settings| settings.verifies_clients == Some(true)));
            if !verifies {
                return Some(format!("pod {} obeys any client: see tillerguard audit -n {namespace}", found.name()));
            }
            (shares_a_ca && !uses_our_certificates(found.template(), &tillers)).then(|| {
                format!(
                    "pod {} has certificates of its own: remove its TLS settings, so that tillerguard's take over",
                    found.name()
                )
            })
        })
}
