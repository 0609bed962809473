//! Releases that hold an API which the server no longer serves.

use std::collections::BTreeMap;

use anyhow::Result;

use super::report::{AuditReport, Risk};
use super::snapshot::AuditSnapshot;
use crate::cluster::Cluster;
use crate::cluster::discovery::discover;
use crate::names::MOVED_LABEL;
use crate::release::hazards;
use crate::release::record::{Medium, ReleaseRecord, TILLERS_OWN};
use crate::release::revision::Revision;
use crate::release::served::Served;
use crate::store;

const NAMES_SHOWN: usize = 5;

pub async fn check(snapshot: &AuditSnapshot, report: &mut AuditReport) {
    if snapshot.records.is_empty() {
        return;
    }
    let Some(served) = report.known("stuck releases", discover(&snapshot.cluster).await) else { return };
    for namespace in snapshot.records.keys() {
        let stuck = stuck_in(&snapshot.cluster, namespace, &served).await;
        let stuck = report.known(&format!("stuck releases in {namespace}"), stuck);
        let Some(names) = stuck.filter(|names| !names.is_empty()) else { continue };
        let (shown, more) = names.split_at(names.len().min(NAMES_SHOWN));
        let more = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
        let message = format!(
            "Tiller can't upgrade, roll back or delete the releases that hold APIs which this server no longer \
             serves: {}{more}",
            shown.join(", ")
        );
        let fix = format!("tillerguard migrate -n {namespace}");
        report.findings.push(Risk::warning("stuck-releases", format!("Namespace {namespace}"), message, fix));
    }
}

/// Goes by each release's newest deployed revision. It lists and never gets, so an auditor needs no further right.
async fn stuck_in(cluster: &Cluster, namespace: &str, served: &Served) -> Result<Vec<String>> {
    let mut newest: BTreeMap<String, (u32, bool)> = BTreeMap::new();
    let selector = format!("{TILLERS_OWN},STATUS=DEPLOYED,!{MOVED_LABEL}");
    for medium in Medium::BOTH {
        let judge = |record: ReleaseRecord| {
            // Tiller skips a record that it can't read. `releases` reports those.
            if let Ok(release) = record.release() {
                let is_stuck = !hazards::removed_apis(&Revision::read(release), served).is_empty();
                let known = newest.entry(record.header.release().to_owned()).or_default();
                *known = (record.header.revision(), is_stuck).max(*known);
            }
            Ok(())
        };
        store::for_each(cluster, medium, namespace, &selector, judge).await?;
    }
    Ok(newest.into_iter().filter(|(_, (_, is_stuck))| *is_stuck).map(|(name, _)| name).collect())
}
