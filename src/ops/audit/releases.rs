//! Release records that are hidden, exposed, ownerless or set aside.

use std::collections::{BTreeMap, BTreeSet};

use super::report::{AuditReport, Risk};
use super::snapshot::AuditSnapshot;
use crate::release::record::aside::{ASIDE_LABEL, Reason};
use crate::release::record::{Header, Medium};
use crate::store;
use crate::text::some_of;
use crate::tiller::Storage;

pub async fn check(snapshot: &AuditSnapshot, report: &mut AuditReport) {
    let stores: Vec<String> = snapshot
        .tillers
        .iter()
        .map(|found| found.release_namespace().unwrap_or_else(|| found.namespace().to_owned()))
        .collect();
    for ((found, row), store) in snapshot.tillers.iter().zip(&mut report.tillers).zip(&stores) {
        let stranded = snapshot.records_in(store).unmoved_config_maps;
        if row.storage == Some(Storage::Secret) && stranded > 0 {
            let message = format!(
                "it reads Secrets, so it can't see the {stranded} release records in the ConfigMaps of {store}"
            );
            let fix = format!("tillerguard setup -n {}", found.namespace());
            row.findings.push(Risk::error("stranded-releases", found.describe(), message, fix));
        }
    }
    for (namespace, records) in &snapshot.records {
        let object = || format!("Namespace {namespace}");
        let tiller =
            stores.iter().position(|store| store == namespace).map(|index| snapshot.tillers[index].namespace());
        if records.moved_config_maps > 0 {
            let message = format!(
                "{} release ConfigMaps have been moved to Secrets, but still expose their values",
                records.moved_config_maps
            );
            let fix = format!("tillerguard setup -n {} --prune", tiller.unwrap_or(namespace));
            report.findings.push(Risk::warning("exposed-releases", object(), message, fix));
        }
        let live = records.unmoved_config_maps + records.secrets;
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
    }
    let scopes: BTreeSet<&String> =
        stores.iter().filter(|_| !snapshot.scope.is_empty()).chain([&snapshot.scope]).collect();
    for scope in scopes {
        let aside = store::headers(&snapshot.cluster, Medium::Secret, scope, ASIDE_LABEL).await;
        let aside = report.known("release records", aside).unwrap_or_default();
        report.findings.extend(set_aside(&aside));
    }
}

fn set_aside(headers: &[Header]) -> Vec<Risk> {
    let mut releases: BTreeMap<(&str, Reason), Vec<&str>> = BTreeMap::new();
    for (header, reason) in headers.iter().filter_map(|header| Some((header, header.aside_reason()?))) {
        releases.entry((&header.namespace, reason)).or_default().push(header.release());
    }
    let risk = |((namespace, reason), names): ((&str, Reason), Vec<&str>)| {
        let (why, fix) = match reason {
            Reason::Migrated => (
                "Helm 3 has their releases",
                format!(
                    "once every release has left: tillerguard retire -n {namespace} --backup {namespace}-releases.jsonl"
                ),
            ),
            Reason::Stale => (
                "Tiller had purged or replaced them",
                format!("if you need none of them: kubectl -n {namespace} delete secrets -l {ASIDE_LABEL}={reason}"),
            ),
        };
        let count = names.len();
        let message = format!(
            "{count} release records are set aside in Secrets, since {why}: {}",
            some_of(BTreeSet::from_iter(names))
        );
        Risk::warning("set-aside-releases", format!("Namespace {namespace}"), message, fix)
    };
    releases.into_iter().map(risk).collect()
}
