//! One visit to one namespace: its CAs, then Tiller's Secret, then Tiller's pods.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use super::eviction;
use super::tiller_secret::Held;
use super::{Observed, TICK, tiller_secret};
use crate::ledger::client::{StoredLineage, is_conflict};
use crate::ledger::logout;
use crate::ledger::namespace::NamespaceId;
use crate::ledger::record::{self, Origin, Record};
use crate::names::TLS_SECRET;
use crate::pki::{Lineage, later};
use crate::server::{API_TIMEOUT, METRICS, within_timeout};
use crate::signer::events::{self, Notice};
use crate::signer::in_cluster::InCluster;
use crate::text::explain;

const RETRY: Duration = Duration::from_secs(5);
/// A safety net: the watches and the next renewal are what normally bring a visit.
const RECHECK: Duration = Duration::from_hours(1);
/// Events live for an hour. What is older than this got its Event before we last restarted.
const NEWS_AGE: Duration = Duration::from_mins(30);

#[derive(Clone, Default)]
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
    for pod in observed.pods.iter().filter(|pod| !before.pods.contains(pod) && now < later(pod.created, NEWS_AGE)) {
        pod.announce(&signer.client, &namespace).await;
    }
    let (next, failure) = match outcome {
        Ok(due) => (due.min(later(now, RECHECK)), String::new()),
        // The other replica wrote first.
        Err(error) if is_conflict(&error) => (now, String::new()),
        Err(error) => (later(now, RETRY), explain(&error)),
    };
    if !failure.is_empty() && failure != last_failure {
        tracing::error!(namespace, error = failure, "could not look after a Tiller; trying again");
        let about = events::reference("Secret", &namespace, TLS_SECRET, None);
        events::publish(&signer.client, Notice::warning(about, "CertificatesUnavailable", &failure)).await;
    }
    (namespace, Visit { observed, next: next.max(later(now, TICK)), reported, failure })
}

/// Brings a namespace's CAs, Tiller's Secret and its pods up to date. Returns the time of the next visit.
async fn reconcile(
    signer: &InCluster,
    name: &str,
    observed: &Observed,
    reported: &mut Vec<String>,
) -> Result<Timestamp> {
    // Read before the records, and written only if unchanged: so a replica that is behind can't undo a revocation.
    let secrets = Api::<Secret>::namespaced(signer.client.clone(), name);
    let (namespace, existing) = tokio::join!(signer.ledger.namespace(name), secrets.get_opt(TLS_SECRET));
    let Some(namespace) = namespace? else {
        METRICS.forget_ends(name);
        return Ok(Timestamp::MAX);
    };
    let existing = existing.with_context(|| format!("could not read Secret {name}/{TLS_SECRET}"))?;
    let needs_secret = existing.is_some() || observed.pods.iter().any(|pod| pod.uses_our_certificates);
    if !needs_secret {
        METRICS.forget_ends(name);
    }
    let is_missing = needs_secret && existing.is_none();
    let held = async {
        Ok(match existing {
            Some(secret) => Some(Held::Secret(Box::new(secret))),
            None if needs_secret => Some(Held::Nothing(eviction::after_loss(signer, name).await?)),
            None => None,
        })
    };
    let (held, stored): (Result<_>, _) =
        tokio::join!(held, authorities(signer, &namespace, observed, needs_secret, is_missing));
    let Some((stored, records)) = stored? else { return Ok(Timestamp::MAX) };
    let lineage = settle(signer, &namespace, stored, &records).await?;
    report_revocations(signer, &records, reported);
    METRICS.set_end(name, "ca", lineage.end());
    let mut next = lineage.next_change(&signer.settings.profile);
    if let Some(held) = held? {
        let (secret, renewal) = tiller_secret::reconcile(signer, name, held, &lineage, &records).await?;
        next = next.min(renewal).min(eviction::advance(signer, name, secret).await?);
    }
    Ok(next)
}

/// The namespace's CAs, with the records that may bear on them.
///
/// To list one namespace's records the API server reads those of all, so that is spared where none can matter.
async fn authorities(
    signer: &InCluster,
    namespace: &NamespaceId,
    observed: &Observed,
    needs_one: bool,
    is_secret_missing: bool,
) -> Result<Option<(StoredLineage, Vec<Record>)>> {
    let (ledger, profile) = (&signer.ledger, &signer.settings.profile);
    if is_secret_missing
        && observed.ca_versions.is_empty()
        && let Some(made) = ledger.new_lineage(namespace, profile).await?
    {
        return Ok(Some((made, Vec::new())));
    }
    let stored = if needs_one {
        Some(ledger.lineage_or_new(namespace, profile).await?)
    } else {
        ledger.lineage(namespace).await?
    };
    let Some(stored) = stored else { return Ok(None) };
    // A revocation that the watch has yet to deliver brings a visit of its own. One that has been acted on has retired
    // a key, so it can't be undone from here.
    let is_plain = stored.lineage.is_as_made(profile, later(Timestamp::now(), API_TIMEOUT))
        && observed.has_no_exception_under(&stored.secret);
    let mut records = if is_plain { Vec::new() } else { ledger.records(namespace).await? };
    for revived in logout::revived(&records) {
        let revoked = ledger.merge_record(&revived).await?;
        records.iter_mut().filter(|record| record.serial == revoked.serial).for_each(|record| record.absorb(&revoked));
    }
    Ok(Some((stored, records)))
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
        signer.ledger.save_lineage(namespace, &lineage, Some(secret)).await?;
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
        .filter(|record| record.door == Origin::Import && record.is_live(now) && lineage.has_retired(&record.issuer))
    {
        signer.ledger.revoke(record.clone(), "the retirement of their CA").await?;
    }
    Ok(lineage)
}

/// Here, and not where the revocation is recorded, because an administrator may record one with no call to us.
fn report_revocations(signer: &InCluster, records: &[Record], reported: &mut Vec<String>) {
    let now = Timestamp::now();
    let recent = records.iter().filter_map(|record| {
        Some((record, record.revoked.as_ref().filter(|revoked| now < later(revoked.at, NEWS_AGE))?))
    });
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
