//! Release records that are hidden, exposed, ownerless or set aside.

use super::other_storage;
use super::report::{AuditReport, Risk};
use super::snapshot::AuditSnapshot;
use crate::policy::bring_releases_back;
use crate::release::record::Medium;
use crate::release::record::aside::{ASIDE_LABEL, Reason};
use crate::store::{Class, StoreSnapshot, UnfinishedMoves};
use crate::text::some_of;
use crate::tiller::Storage;

pub async fn check(snapshot: &AuditSnapshot, report: &mut AuditReport) {
    let moves = UnfinishedMoves::read(&snapshot.cluster, snapshot.scope()).await;
    for unfinished in report.known("unfinished moves", moves).unwrap_or_default().found {
        let object = format!("Namespace {}", unfinished.to);
        report.findings.push(Risk::error("unfinished", object, unfinished.to_string(), unfinished.command()));
    }
    let stores: Vec<String> = snapshot
        .tillers
        .iter()
        .map(|found| found.release_namespace().unwrap_or_else(|| found.namespace().to_owned()))
        .collect();
    for ((found, row), store) in snapshot.tillers.iter().zip(&mut report.tillers).zip(&stores) {
        row.findings.extend(
            found.addon_reverts().map(|(what, cure)| Risk::error("managed-by-addon", found.describe(), what, cure)),
        );
        let stranded = snapshot.unmoved_config_maps(store);
        if let Some(storage) = row.storage.filter(|storage| *storage != Storage::ConfigMap && stranded > 0) {
            let message = format!(
                "it has {storage} storage, so it can't see the {stranded} release records in the ConfigMaps of {store}"
            );
            let fix = bring_releases_back(storage, found.namespace());
            row.findings.push(Risk::error("stranded-releases", found.describe(), message, fix));
        }
    }
    for (namespace, records) in &snapshot.records {
        let object = || format!("Namespace {namespace}");
        let tiller =
            stores.iter().position(|store| store == namespace).map(|index| snapshot.tillers[index].namespace());
        for (message, fix) in records.histories().filter_map(|history| history.unfinished(history.state())) {
            report.findings.push(Risk::warning("unfinished", object(), message, fix));
        }
        report.findings.extend(other_storage::risks(records, tiller.unwrap_or(namespace)));
        if let moved @ 1.. = records.count(Class::Moved, Medium::ConfigMap) {
            let message =
                format!("{moved} release ConfigMaps have been moved to Secrets, but still expose their values");
            let fix = format!("tillerguard setup -n {} --prune", tiller.unwrap_or(namespace));
            report.findings.push(Risk::warning("exposed-releases", object(), message, fix));
        }
        let live = snapshot.unmoved_config_maps(namespace)
            + records.count(Class::Live, Medium::Secret)
            + records.count(Class::Moved, Medium::Secret);
        if live > 0 && tiller.is_none() && snapshot.has_every_tiller {
            let message = format!(
                "{live} release records belong to no Tiller that we recognise: it is renamed, runs elsewhere, or is \
                 gone"
            );
            let fix = format!(
                "see who writes them: kubectl -n {namespace} get configmaps,secrets -l OWNER=TILLER --show-labels"
            );
            report.findings.push(Risk::warning("unknown-tiller", object(), message, fix));
        }
        report
            .findings
            .extend([Reason::Migrated, Reason::Stale].into_iter().filter_map(|reason| set_aside(records, reason)));
    }
}

fn set_aside(records: &StoreSnapshot, reason: Reason) -> Option<Risk> {
    let namespace = &records.namespace;
    let (class, why, fix) = match reason {
        Reason::Migrated => (
            Class::Migrated,
            "Helm 3 has their releases",
            format!(
                "once every release has left: tillerguard retire -n {namespace} --backup {namespace}-releases.jsonl"
            ),
        ),
        Reason::Stale => (
            Class::Stale,
            "Tiller had purged or replaced them",
            format!("if you need none of them: kubectl -n {namespace} delete secrets -l {ASIDE_LABEL}={reason}"),
        ),
    };
    let count = Some(records.count(class, Medium::Secret)).filter(|count| *count > 0)?;
    let releases =
        records.histories().filter(|history| history.records().any(|one| one.aside_reason() == Some(reason)));
    let names = some_of(releases.map(|history| &history.name));
    let message = format!("{count} release records are set aside in Secrets, since {why}: {names}");
    Some(Risk::warning("set-aside-releases", format!("Namespace {namespace}"), message, fix))
}
