//! One visit to one namespace: its CAs, then Tiller's Secret, then Tiller's pods.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use super::{Observed, restart, tiller_secret};
use crate::names::TLS_SECRET;
use crate::pki::Lineage;
use crate::server::{METRICS, within_timeout};
use crate::signer::events::{self, Notice};
use crate::signer::in_cluster::InCluster;
use crate::signer::record::{self, Door, Record};
use crate::signer::store::{NamespaceId, StoredLineage, is_conflict};
use crate::text::explain;

const RETRY: Duration = Duration::from_secs(5);
/// A safety net: the watches and the next renewal are what normally bring a visit.
const RECHECK: Duration = Duration::from_hours(1);
/// Events live for an hour. What is older than this got its Event before we last restarted.
const NEWS_AGE: Duration = Duration::from_mins(30);

#[derive(Default)]
pub struct Visit {
    pub observed: Observed,
    pub next: Timestamp,
    /// The serials of the recent revocations that we have reported.
    reported: Vec<String>,
    pub failure: String,
}

pub async fn visit(signer: &InCluster, namespace: String, observed: Observed, last: Option<Visit>) -> (String, Visit) {
    let Visit { observed: before, mut reported, failure: last_failure, .. } = last.unwrap_or_default();
    let outcome = within_timeout(Box::pin(reconcile(signer, &namespace, &observed, &mut reported))).await;
    let now = Timestamp::now();
    for pod in observed.pods.iter().filter(|pod| !before.pods.contains(pod) && now < pod.created + NEWS_AGE) {
        pod.announce(&signer.client, &namespace).await;
    }
    let (next, failure) = match outcome {
        Ok(due) => (due.min(now + RECHECK), String::new()),
        // The other replica wrote first.
        Err(error) if is_conflict(&error) => (now, String::new()),
        Err(error) => (now + RETRY, explain(&error)),
    };
    if !failure.is_empty() && failure != last_failure {
        tracing::error!(namespace, error = failure, "could not look after a Tiller; trying again");
        let about = events::reference("Secret", &namespace, TLS_SECRET, None);
        events::publish(&signer.client, Notice::warning(about, "CertificatesUnavailable", &failure)).await;
    }
    (namespace, Visit { observed, next, reported, failure })
}

/// Returns when to look again.
async fn reconcile(
    signer: &InCluster,
    name: &str,
    observed: &Observed,
    reported: &mut Vec<String>,
) -> Result<Timestamp> {
    // Read before the records, and written only if unchanged: so a replica that is behind can't undo a revocation.
    let secrets = Api::<Secret>::namespaced(signer.client.clone(), name);
    let (namespace, existing) = tokio::join!(NamespaceId::find(&signer.client, name), secrets.get_opt(TLS_SECRET));
    let Some(namespace) = namespace? else {
        METRICS.forget_ends(name);
        return Ok(Timestamp::MAX);
    };
    let existing = existing.with_context(|| format!("could not read Secret {name}/{TLS_SECRET}"))?;
    let needs_secret = existing.is_some() || observed.pods.iter().any(|pod| pod.uses_our_certificates);
    if !needs_secret {
        METRICS.forget_ends(name);
    }
    let profile = &signer.settings.profile;
    // A new Tiller is waiting, and a CA made this moment has no clients whose records we would need to read.
    let is_first_tiller = needs_secret && existing.is_none() && observed.ca_versions.is_empty();
    let made = if is_first_tiller { signer.store.new_lineage(&namespace, profile).await? } else { None };
    let (stored, records) = if let Some(made) = made {
        (made, Vec::new())
    } else {
        let stored = if needs_secret {
            Some(signer.store.lineage_or_new(&namespace, profile).await?)
        } else {
            signer.store.lineage(&namespace).await?
        };
        let Some(stored) = stored else { return Ok(Timestamp::MAX) };
        (stored, signer.store.records(&namespace).await?)
    };
    let lineage = settle(signer, &namespace, stored, &records).await?;
    report_revocations(signer, &records, reported);
    METRICS.set_end(name, "ca", lineage.end());
    let mut next = lineage.next_change(profile);
    if needs_secret {
        let (secret, renewal) = tiller_secret::reconcile(signer, name, existing, &lineage, &records).await?;
        next = next.min(renewal).min(restart::advance(signer, name, secret).await?);
    }
    Ok(next)
}

async fn settle(
    signer: &InCluster,
    namespace: &NamespaceId,
    stored: StoredLineage,
    records: &[Record],
) -> Result<Lineage> {
    let StoredLineage { mut lineage, secret } = stored;
    let (before, end_before, now) = (lineage.to_files(), lineage.end(), Timestamp::now());
    tokio::task::block_in_place(|| lineage.settle(&record::clients(records, now), &signer.settings.profile, now))?;
    if lineage.to_files() != before {
        signer.store.save_lineage(namespace, &lineage, Some(secret)).await?;
        tracing::info!(
            namespace = namespace.name,
            issuer = lineage.client_issuer().certificate.key_id(),
            "the namespace's CAs changed"
        );
    }
    if lineage.end() != end_before {
        let message =
            format!("The CA ends at {end_before}, so a successor now stands beside it. Each login picks both up");
        events::publish(
            &signer.client,
            Notice::normal(events::reference("Secret", &namespace.name, TLS_SECRET, None), "CaRenewed", &message),
        )
        .await;
    }
    // Clients with no record can't be kept one by one, so they go when their CA is retired.
    for record in records
        .iter()
        .filter(|record| record.door == Door::Import && record.is_live(now) && lineage.has_retired(&record.issuer))
    {
        signer.store.revoke(record.clone(), "the retirement of their CA").await?;
    }
    Ok(lineage)
}

/// Here, and not where the revocation is recorded, because an administrator may record one with no call to us.
fn report_revocations(signer: &InCluster, records: &[Record], reported: &mut Vec<String>) {
    let now = Timestamp::now();
    let recent = records
        .iter()
        .filter_map(|record| Some((record, record.revoked.as_ref().filter(|revoked| now < revoked.at + NEWS_AGE)?)));
    let earlier = std::mem::take(reported);
    for (record, revoked) in recent {
        if !earlier.contains(&record.serial) {
            tracing::info!(
                namespace = record.namespace.name,
                user = record.username,
                serial = record.serial,
                by = revoked.by,
                "revoked a certificate"
            );
            let (client, record) = (signer.client.clone(), record.clone());
            tokio::spawn(async move { events::about_certificate(&client, &record).await });
        }
        reported.push(record.serial.clone());
    }
}
