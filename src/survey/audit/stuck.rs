//! Releases that hold an API which the server no longer serves.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::report::{AuditReport, Check};
use super::snapshot::AuditSnapshot;
use crate::cluster::Namespaces;
use crate::finding::{Command, Finding, Fix, ObjectRef, Rule};
use crate::release::convert::hazards;
use crate::release::convert::revision::Revision;
use crate::release::record::ReleaseRecord;
use crate::release::served::Served;
use crate::store::{DeployedRecords, History};
use crate::text::some_of;

pub async fn check(snapshot: &AuditSnapshot, report: &mut AuditReport) {
    let stuck = match &snapshot.served {
        Some(served) => report.known("stuck releases", by_namespace(snapshot, served).await).unwrap_or_default(),
        None => BTreeMap::new(),
    };
    for tiller in &snapshot.tillers {
        report.record(Check::ApisAreServed, tiller.namespace(), !stuck.contains_key(&tiller.store()));
    }
    for (store, names) in stuck {
        let message = format!(
            "Tiller can't upgrade, roll back or delete the releases that hold APIs which this server no longer \
             serves: {}",
            some_of(names)
        );
        // Not `migrate`, which can't mend a custom resource.
        let fix = Fix::after("follow the fixes that this prints", Command::ours_in(&store, "releases"));
        let finding = Finding::warning(Rule::StuckReleases, ObjectRef::namespace(&store), message, fix);
        report.findings.push(finding.against(snapshot.tiller_of(&store).unwrap_or(&store)));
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
