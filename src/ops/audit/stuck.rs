//! Releases that hold an API which the server no longer serves.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::report::{AuditReport, Risk};
use super::snapshot::AuditSnapshot;
use crate::cluster::Namespaces;
use crate::release::hazards;
use crate::release::record::ReleaseRecord;
use crate::release::revision::Revision;
use crate::release::served::Served;
use crate::store::{DeployedRecords, History};

const NAMES_SHOWN: usize = 5;

pub async fn check(snapshot: &AuditSnapshot, report: &mut AuditReport) {
    let Some(served) = &snapshot.served else { return };
    let stuck = by_namespace(snapshot, served).await;
    for (namespace, names) in report.known("stuck releases", stuck).unwrap_or_default() {
        let names = Vec::from_iter(names);
        let (shown, more) = names.split_at(names.len().min(NAMES_SHOWN));
        let more = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
        let message = format!(
            "Tiller can't upgrade, roll back or delete the releases that hold APIs which this server no longer \
             serves: {}{more}",
            shown.join(", ")
        );
        // Not `migrate`, which can't mend a custom resource.
        let fix = format!("follow the fixes that this prints: tillerguard releases -n {namespace}");
        report.findings.push(Risk::warning("stuck-releases", format!("Namespace {namespace}"), message, fix));
    }
}

async fn by_namespace(snapshot: &AuditSnapshot, served: &Served) -> Result<BTreeMap<String, BTreeSet<String>>> {
    let is_stuck = |record: &ReleaseRecord| {
        let header = &record.header;
        let history = snapshot.records.get(&header.namespace).and_then(|records| records.history(header.release()));
        // Tiller skips a record that it can't read. `releases` reports those.
        history.and_then(History::deployed).is_some_and(|current| current.uid == header.uid)
            && record.release().is_ok_and(|release| !hazards::removed_apis(&Revision::read(release), served).is_empty())
    };
    // The Tiller of one namespace may keep its records in another.
    let scopes = match snapshot.scope() {
        Namespaces::All => vec![Namespaces::All],
        Namespaces::One(_) => snapshot.records.keys().map(Namespaces::from).collect(),
    };
    let mut stuck: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for scope in scopes {
        let mut deployed = DeployedRecords::of(&snapshot.cluster, scope, snapshot.records.values())?;
        while let Some(page) = deployed.next_page().await? {
            for ReleaseRecord { header, .. } in page.into_iter().filter(is_stuck) {
                stuck.entry(header.namespace.clone()).or_default().insert(header.release().to_owned());
            }
        }
    }
    Ok(stuck)
}
