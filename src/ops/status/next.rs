//! What takes a Tiller further.

use super::{AuditedTiller, ReleaseCounts, Stage};
use crate::cluster::inventory::TillerWorkload;
use crate::finding::{Command, Level, Rule};

/// The findings that end only when the releases leave, and so must not hold that up.
const MENDED_BY_LEAVING: [Rule; 2] = [Rule::SetAsideReleases, Rule::StuckReleases];

/// Empty when nothing is left to do.
pub fn commands(tiller: &AuditedTiller<'_>, installed: Option<bool>) -> Vec<Command> {
    let (namespace, is_retired) = (tiller.namespace, tiller.stage == Stage::Retired);
    let mut findings = tiller.findings.clone();
    findings.retain(|one| one.level != Level::Note && (is_retired || !MENDED_BY_LEAVING.contains(&one.rule)));
    findings.sort_by_key(|finding| finding.level);
    let audit = Command::ours_in(namespace, "audit");

    // Only a person can switch an add-on off, and until then each command is refused or taken back.
    let is_urgent = |rule| findings.iter().find(|finding| finding.rule == rule);
    if let Some(urgent) = [Rule::Unfinished, Rule::ManagedByAddon].into_iter().find_map(is_urgent) {
        return vec![urgent.fix.unconditional_command().unwrap_or(&audit).clone()];
    }
    if !is_retired && matches!(tiller.releases, Some(ReleaseCounts { helm2: 0, migrated: 1.. })) {
        return vec![Command::retire(namespace)];
    }
    let cures = || findings.iter().filter_map(|finding| finding.fix.unconditional_command());
    if let Some(setup) = cures().find(|cure| cure.starts_with(&Command::ours("setup")))
        // Hardening is more urgent than pruning.
        && !(tiller.stage == Stage::Open && setup.has("--prune"))
    {
        return vec![setup.clone()];
    }
    if let Some(workload) = tiller.workload.filter(|found| tiller.stage == Stage::Open && !found.is_static()) {
        let manifests = Command::ours(r#"manifests --image "$image" --default-mode warn"#);
        match (installed, tiller.is_guarded, workload.restart().commands) {
            (Some(false), ..) => return vec![manifests.piped_to(Command::kubectl("apply -f -"))],
            (Some(true), false, _) => return vec![Command::setup(namespace)],
            (.., restart) if cures().any(|cure| restart.contains(cure)) => return restart,
            _ => {}
        }
    }
    let store = tiller.workload.map(TillerWorkload::store).unwrap_or_default();
    match (findings.first(), tiller.releases) {
        (Some(finding), _) => vec![finding.fix.unconditional_command().unwrap_or(&audit).clone()],
        (None, None) => vec![audit],
        (None, Some(_)) if is_retired => Vec::new(),
        (None, Some(ReleaseCounts { helm2: 0, .. })) => vec![Command::retire(namespace)],
        (None, Some(_)) => ["rehearse", "migrate"].map(|words| Command::ours_in(&store, words)).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::finding::{Finding, Fix, ObjectRef};

    #[test]
    fn a_fix_with_a_condition_is_left_to_audit_and_unfinished_work_comes_first() {
        let (setup, delete) = (Command::setup("team"), Command::kubectl("delete x"));
        let finding = |rule, fix: Fix| Finding::error(rule, ObjectRef::namespace("team"), "", fix);
        let admin = finding(Rule::ClusterAdmin, Fix::run([setup.clone(), delete.clone()]));
        for (findings, expected) in [
            (vec![finding(Rule::LeftoverBinding, Fix::after("if", delete.clone()))], Command::ours_in("team", "audit")),
            (vec![admin.clone()], setup),
            (vec![admin, finding(Rule::Unfinished, delete.clone().into())], delete),
        ] {
            let (stage, findings) = (Stage::Hardened, findings.iter().collect());
            let tiller =
                AuditedTiller { namespace: "team", workload: None, stage, is_guarded: true, findings, releases: None };
            assert_eq!(commands(&tiller, Some(true)), [expected]);
        }
    }
}
