//! A Tiller in kube-system. Moving it out mends what a `setup` in place would, so the report advises only that.

use super::report::{AuditReport, Risk};
use super::snapshot::AuditSnapshot;
use super::tillers::ONCE_INSTALLED;
use crate::cluster::inventory::{TillerWorkload, storage_of};
use crate::release::record::Medium;

const HOME: &str = "kube-system";
const IN_PLACE: &str = "tillerguard setup -n kube-system";

pub fn advise_the_move(snapshot: &AuditSnapshot, report: &mut AuditReport) {
    let there: Vec<&TillerWorkload> = snapshot.tillers.iter().filter(|found| found.namespace() == HOME).collect();
    let command = format!("tillerguard setup -n {} --from {HOME} --fit-releases", free_namespace(snapshot));
    for (found, row) in snapshot.tillers.iter().zip(&mut report.tillers).filter(|(found, _)| found.namespace() == HOME)
    {
        let message = "here a right to read Secrets or to port-forward amounts to cluster-admin, and Tiller and its \
                       users need both";
        row.findings.push(Risk::warning("kube-system", found.describe(), message, &command));
    }
    let [tiller] = there.as_slice() else { return };
    if !is_movable(tiller) || report.risks().any(|risk| risk.rule == "unfinished" && risk.fix.contains(HOME)) {
        return;
    }
    let rows = report.tillers.iter_mut().flat_map(|row| &mut row.findings);
    for risk in rows.chain(&mut report.findings) {
        let is_in_place = |(condition, rest): &(&str, &str)| {
            ["", ONCE_INSTALLED].contains(condition) && (rest.is_empty() || rest.starts_with(' '))
        };
        if let Some((condition, rest)) = risk.fix.split_once(IN_PLACE).filter(is_in_place) {
            let then = rest.split_once(" && ").map(|(_, then)| format!(" && {then}")).unwrap_or_default();
            risk.fix = format!("{condition}{command}{then}");
        } else if let Some(condition) = risk.fix.strip_suffix(&tiller.restart_command()) {
            risk.fix = format!("{condition}{command}");
        }
    }
}

/// `tiller`, unless that has a Tiller or is retired.
fn free_namespace(snapshot: &AuditSnapshot) -> String {
    let is_taken = |name: &str| {
        snapshot.tillers.iter().any(|found| found.namespace() == name && !found.is_arriving())
            || snapshot.namespace(name).is_some_and(|found| found.settings.is_retired)
    };
    let numbered = (2..u16::MAX).map(|number| format!("tiller-{number}"));
    ["tiller".to_owned()].into_iter().chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}

fn is_movable(tiller: &TillerWorkload) -> bool {
    tiller.object["spec"]["replicas"].is_number()
        && storage_of(tiller.template()).and_then(Medium::of).is_some()
        && tiller.release_namespace().as_deref() == Some(HOME)
}
