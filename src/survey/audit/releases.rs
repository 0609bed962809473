//! Release records that are hidden, exposed, ownerless or set aside.

use super::other_storage;
use super::report::{AuditReport, Check};
use super::snapshot::AuditSnapshot;
use crate::cluster::inventory::TillerWorkload;
use crate::finding::{Command, Finding, Fix, ObjectRef, Rule};
use crate::policy::bring_releases_back;
use crate::release::record::Medium;
use crate::release::record::aside::{ASIDE_LABEL, Reason};
use crate::store::{Class, StoreSnapshot, UnfinishedMoves};
use crate::text::some_of;
use crate::tiller::Storage;

pub async fn check(snapshot: &AuditSnapshot, report: &mut AuditReport) {
    let moves = UnfinishedMoves::read(&snapshot.cluster, snapshot.scope()).await;
    for unfinished in report.known("unfinished moves", moves).unwrap_or_default().found {
        let object = ObjectRef::namespace(&unfinished.to);
        report.findings.push(Finding::error(Rule::Unfinished, object, unfinished.to_string(), unfinished.command()));
    }
    for (index, found) in snapshot.tillers.iter().enumerate() {
        check_storage(snapshot, found, index, report);
    }
    for (store, records) in &snapshot.records {
        let (object, tiller) = (ObjectRef::namespace(store), snapshot.tiller_of(store));
        let namespace = tiller.unwrap_or(store);
        let unfinished = records.histories().filter_map(|history| history.unfinished(history.state()));
        let mut findings: Vec<Finding> =
            unfinished.map(|finding| Finding { object: object.clone(), ..finding }).collect();
        findings.extend(other_storage::findings(records, namespace));
        if let moved @ 1.. = records.count(Class::Moved, Medium::ConfigMap) {
            let message =
                format!("{moved} release ConfigMaps have been moved to Secrets, but still expose their values");
            let fix = Command::setup(namespace).words("--prune");
            findings.push(Finding::warning(Rule::ExposedReleases, object.clone(), message, fix));
        }
        let live = snapshot.unmoved_config_maps(store)
            + records.count(Class::Live, Medium::Secret)
            + records.count(Class::Moved, Medium::Secret);
        if live > 0 && tiller.is_none() && snapshot.has_every_tiller {
            let message = format!(
                "{live} release records belong to no Tiller that we recognise: it is renamed, runs elsewhere, or is \
                 gone"
            );
            let look = Command::kubectl_in(store, "get configmaps,secrets -l OWNER=TILLER --show-labels");
            findings.push(Finding::warning(
                Rule::UnknownTiller,
                object,
                message,
                Fix::after("see who writes them", look),
            ));
        }
        findings
            .extend([Reason::Migrated, Reason::Stale].into_iter().filter_map(|why| set_aside(records, namespace, why)));
        report.findings.extend(findings.into_iter().map(|finding| finding.against(namespace)));
    }
    for (name, _) in snapshot.namespaces.iter().flatten().filter(|(_, namespace)| namespace.settings.is_retired) {
        let is_empty = snapshot.records.get(name).is_none_or(|records| records.records().next().is_none());
        report.record(Check::NoRecordIsLeft, name, is_empty);
    }
}

/// `index` is the Tiller's place in the report.
fn check_storage(snapshot: &AuditSnapshot, found: &TillerWorkload, index: usize, report: &mut AuditReport) {
    let (namespace, store, row) = (found.namespace(), found.store(), &mut report.tillers[index]);
    row.findings.extend(found.addon_reverts());
    let stranded = snapshot.unmoved_config_maps(&store);
    if let Some(storage) = row.storage.filter(|storage| *storage != Storage::ConfigMap && stranded > 0) {
        let message = format!(
            "it has {storage} storage, so it can't see the {stranded} release records in the ConfigMaps of {store}"
        );
        row.findings.push(Finding::error(
            Rule::StrandedReleases,
            found,
            message,
            bring_releases_back(storage, namespace),
        ));
    }
    let count =
        |name: &str, class, medium| snapshot.records.get(name).map_or(0, |records| records.count(class, medium));
    let sees_all =
        row.storage.and_then(Medium::of).is_some_and(|medium| count(&store, Class::Live, medium.other()) == 0);
    let is_exposed =
        |name| count(name, Class::Live, Medium::ConfigMap) + count(name, Class::Moved, Medium::ConfigMap) > 0;
    let mut releases = snapshot.records.get(&store).into_iter().flat_map(StoreSnapshot::releases);
    let is_at_risk = found.is_reconciled_addon() || releases.any(|history| history.purged_elsewhere().is_some());
    report.record(Check::RecordsAreInSight, namespace, sees_all);
    report.record(Check::RecordsAreSafe, namespace, !is_exposed(&store) && !is_exposed(namespace) && !is_at_risk);
}

fn set_aside(records: &StoreSnapshot, tiller_namespace: &str, reason: Reason) -> Option<Finding> {
    let namespace = &records.namespace;
    let (class, why, fix) = match reason {
        Reason::Migrated => (
            Class::Migrated,
            "Helm 3 has their releases",
            Fix::after("once every release has left", Command::retire(tiller_namespace)),
        ),
        Reason::Stale => (
            Class::Stale,
            "Tiller had purged or replaced them",
            Fix::after(
                "if you need none of them",
                Command::kubectl_in(namespace, "delete secrets -l").pair(ASIDE_LABEL, &reason.to_string()),
            ),
        ),
    };
    let count = Some(records.count(class, Medium::Secret)).filter(|count| *count > 0)?;
    let releases =
        records.histories().filter(|history| history.records().any(|one| one.aside_reason() == Some(reason)));
    let names = some_of(releases.map(|history| &history.name));
    let message = format!("{count} release records are set aside in Secrets, since {why}: {names}");
    Some(Finding::note(Rule::SetAsideReleases, ObjectRef::namespace(namespace), message, fix))
}
