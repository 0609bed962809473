//! What the report for auditors adds to a Tiller's line.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{AuditedTiller, Stage, checks};
use crate::concurrent;
use crate::finding::Finding;
use crate::ledger::journal::{Entry, Journal};
use crate::ledger::route::LedgerRoute;
use crate::pki::earlier;
use crate::survey::audit::{AuditReport, AuditSnapshot};
use crate::survey::exposure::TillerExposure;
use crate::survey::holders::{self, Holder};
use crate::text::explain;

const RECENT: Duration = Duration::from_hours(30 * 24);

#[derive(Serialize, Deserialize)]
pub struct Details {
    pub passed: Vec<String>,
    pub findings: Vec<Finding>,
    /// The kind, name, access, certificates and bindings of each who can deploy. `None` if they could not be read.
    pub subjects: Option<Vec<[String; 5]>>,
    /// What `subjects` leaves out.
    pub remarks: Vec<String>,
    /// The changes of the last 30 days, newest first. `None` if they could not be read.
    pub changes: Option<Vec<Entry>>,
    /// Set if the journal has dropped changes of those days.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes_whole_since: Option<Timestamp>,
}

/// Returns them in the order of `tillers`, and what could not be read.
pub async fn read(
    snapshot: &AuditSnapshot,
    report: &AuditReport,
    tillers: &[AuditedTiller<'_>],
) -> (Vec<Details>, Vec<String>) {
    let mut gaps = Vec::new();
    let namespaces: BTreeSet<&str> = tillers.iter().map(|tiller| tiller.namespace).collect();
    let exposure = |namespace: &&str| {
        let is_open = tillers.iter().any(|tiller| tiller.namespace == *namespace && tiller.stage == Stage::Open);
        TillerExposure::of(namespace, &snapshot.tillers, !is_open)
    };
    let exposures: Vec<TillerExposure> = namespaces.iter().map(exposure).filter(|found| found.pods.is_some()).collect();
    let holders = who_can_deploy(snapshot, report, &exposures).await;
    let holders = holders.map_err(|error| gaps.push(format!("who can deploy: {}", explain(&error)))).ok();
    let journals = journals(snapshot, report, &namespaces).await;
    let journals = journals.map_err(|error| gaps.push(format!("recent changes: {}", explain(&error)))).ok();
    gaps.extend(journals.iter().flat_map(BTreeMap::values).flat_map(|journal| journal.unreadable.clone()));

    let start = earlier(Timestamp::now(), RECENT);
    let details = |tiller: &AuditedTiller<'_>| {
        let exposure = exposures.iter().find(|exposure| exposure.namespace == tiller.namespace);
        let cells = |holder: &Holder| {
            [
                holder.kind.to_string(),
                holder.name.clone(),
                holder.access_text(),
                holder.certificates_text(),
                holder.ways_text(),
            ]
        };
        let own = |all: &Vec<Holder>| all.iter().filter(|one| one.namespace == tiller.namespace).map(cells).collect();
        let recent =
            |journal: &Journal| journal.calls.iter().rev().filter(|call| call.time >= start).cloned().collect();
        let uses_our_certificates = exposure.is_some_and(|exposure| !exposure.has_own_certificates);
        Details {
            passed: checks::passed(tiller, report, uses_our_certificates),
            findings: tiller.findings.iter().copied().cloned().collect(),
            subjects: holders.as_ref().map(own),
            remarks: exposure.map(TillerExposure::remarks).unwrap_or_default(),
            changes: journals.as_ref().map(|all| all.get(tiller.namespace).map(recent).unwrap_or_default()),
            changes_whole_since: journals
                .as_ref()
                .and_then(|all| all.get(tiller.namespace)?.changes_whole_since())
                .max(snapshot.namespace(tiller.namespace).and_then(|own| own.history_destroyed))
                .filter(|time| *time > start),
        }
    };
    (tillers.iter().map(details).collect(), gaps)
}

async fn who_can_deploy(
    snapshot: &AuditSnapshot,
    report: &AuditReport,
    exposures: &[TillerExposure],
) -> Result<Vec<Holder>> {
    let cluster = &snapshot.cluster;
    if exposures.is_empty() {
        return Ok(Vec::new());
    }
    let certificates = match LedgerRoute::open(cluster).await?.list(cluster, snapshot.scope(), |_| ()).await {
        Err(_) if report.installed == Some(false) => Vec::new(),
        listed => listed?,
    };
    holders::of_tillers(cluster, exposures, &certificates).await
}

async fn journals<'a>(
    snapshot: &AuditSnapshot,
    report: &AuditReport,
    namespaces: &BTreeSet<&'a str>,
) -> Result<BTreeMap<&'a str, Journal>> {
    let cluster = &snapshot.cluster;
    let ledger = LedgerRoute::open(cluster).await?;
    let read = async |namespace: &'a str| Ok((namespace, ledger.journal(cluster, namespace).await?));
    match concurrent::all(namespaces.iter().copied(), read).await {
        Err(_) if report.installed == Some(false) => Ok(BTreeMap::new()),
        read => Ok(read?.into_iter().collect()),
    }
}
