//! A Tiller in kube-system. Moving it out mends what a `setup` in place would, so the report advises only that.

use super::report::{AuditReport, Check};
use super::snapshot::AuditSnapshot;
use crate::cluster::inventory::{TillerWorkload, storage_of};
use crate::finding::{Command, Finding, Fix, Rule};
use crate::release::record::Medium;

const HOME: &str = "kube-system";
const ONCE_MOVABLE: &str =
    "once it is the only Tiller here, can be scaled, has no persistent volume, and keeps its records beside itself";

pub fn advise_the_move(snapshot: &AuditSnapshot, report: &mut AuditReport) {
    let there: Vec<&TillerWorkload> = snapshot.tillers.iter().filter(|found| found.namespace() == HOME).collect();
    let command = Command::setup(&free_namespace(snapshot)).words("--from kube-system");
    for (found, row) in snapshot.tillers.iter().zip(&mut report.tillers).filter(|(found, _)| found.namespace() == HOME)
    {
        let message = "here a right to read Secrets or to port-forward amounts to cluster-admin, and Tiller and its \
                       users need both";
        let lead = if there.len() == 1 && is_movable(found) { "" } else { ONCE_MOVABLE };
        row.findings.push(Finding::warning(Rule::KubeSystem, found, message, Fix::after(lead, command.clone())));
    }
    report.record(Check::AccountIsNoAdmin, HOME, false);
    let [tiller] = there.as_slice() else { return };
    let is_unfinished_here = |finding: &Finding| {
        finding.rule == Rule::Unfinished && finding.fix.commands.iter().any(|command| command.has(HOME))
    };
    if !is_movable(tiller) || report.all_findings().any(is_unfinished_here) {
        return;
    }
    let (in_place, restart) = (Command::setup(HOME), tiller.restart().commands);
    for Finding { fix, .. } in report.tillers.iter_mut().flat_map(|row| &mut row.findings).chain(&mut report.findings) {
        if let Some(first) = fix.commands.first_mut()
            && (restart.contains(first) || (first.starts_with(&in_place) && !first.has("--no-gate")))
        {
            first.clone_from(&command);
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
        && !tiller.has_persistent_volume()
        && storage_of(tiller.template()).and_then(Medium::of).is_some()
        && tiller.release_namespace().as_deref() == Some(HOME)
}
