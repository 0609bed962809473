//! Releases that hold an API which the server no longer serves.

use super::report::{AuditReport, Risk};
use super::snapshot::AuditSnapshot;
use crate::release::hazards;
use crate::release::helm2::Status;
use crate::release::record::ReleaseRecord;
use crate::release::revision::Revision;
use crate::store::History;

const NAMES_SHOWN: usize = 5;

pub async fn check(snapshot: &AuditSnapshot, report: &mut AuditReport) {
    let Some(served) = &snapshot.served else { return };
    for (namespace, records) in &snapshot.records {
        let mut names = Vec::new();
        let judge = |record: ReleaseRecord| {
            let current = records.history(record.header.release()).and_then(History::deployed);
            // Tiller skips a record that it can't read. `releases` reports those.
            if current.is_some_and(|current| current.uid == record.header.uid)
                && record
                    .release()
                    .is_ok_and(|release| !hazards::removed_apis(&Revision::read(release), served).is_empty())
            {
                names.push(record.header.release().to_owned());
            }
        };
        let listed = records.for_each_live(&snapshot.cluster, Some(Status::Deployed), judge).await;
        if report.known(&format!("stuck releases in {namespace}"), listed).is_none() || names.is_empty() {
            continue;
        }
        names.sort();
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
