//! The one command that takes a Tiller further.

use super::{AuditedTiller, ReleaseCounts, Stage};
use crate::ops::audit::Risk;
use crate::policy::Level;

/// The findings that end only when the releases leave, and so must not hold that up.
const MENDED_BY_LEAVING: [&str; 2] = ["set-aside-releases", "stuck-releases"];
const INSTALL: &str = "tillerguard manifests --image \"$image\" --default-mode warn | kubectl apply -f -";

/// Empty when nothing is left to do. `cluster_flags` go after each program's other arguments.
pub fn command(tiller: &AuditedTiller<'_>, installed: Option<bool>, cluster_flags: &str) -> String {
    let Some(command) = choose(tiller, installed) else { return String::new() };
    let command =
        [" && ", " | "].iter().fold(command, |line, link| line.replace(link, &format!("{cluster_flags}{link}")));
    command + cluster_flags
}

fn choose(tiller: &AuditedTiller<'_>, installed: Option<bool>) -> Option<String> {
    let namespace = tiller.namespace;
    let is_retired = tiller.stage == Stage::Retired;
    let mut risks = tiller.risks.clone();
    risks.retain(|risk| risk.level != Level::Note && (is_retired || !MENDED_BY_LEAVING.contains(&risk.rule)));
    risks.sort_by_key(|risk| risk.level != Level::Error);
    let audit = format!("tillerguard audit -n {namespace}");

    if let Some(unfinished) = risks.iter().find(|risk| risk.rule == "unfinished") {
        return Some(plain_command(unfinished).unwrap_or(audit));
    }
    // Only a person can switch the add-on off, and until then each command is refused or taken back.
    if risks.iter().any(|risk| risk.rule == "managed-by-addon") {
        return Some(audit);
    }
    if !is_retired && matches!(tiller.releases, Some(ReleaseCounts { helm2: 0, migrated: 1.. })) {
        return Some(retire(namespace));
    }
    if let Some(setup) = risks.iter().filter_map(|risk| plain_command(risk)).find(|fix| fix.starts_with("tillerguard setup"))
        // Hardening is more urgent than pruning.
        && !(tiller.stage == Stage::Open && setup.ends_with("--prune"))
    {
        return Some(setup);
    }
    if let Some(workload) = tiller.workload.filter(|found| tiller.stage == Stage::Open && !found.is_static()) {
        match (installed, tiller.is_guarded) {
            (Some(false), _) => return Some(INSTALL.into()),
            (Some(true), false) => return Some(format!("tillerguard setup -n {namespace}")),
            _ if risks.iter().any(|risk| risk.fix == workload.restart_command()) => {
                return Some(workload.restart_command());
            }
            _ => {}
        }
    }
    match (risks.first(), tiller.releases) {
        (Some(risk), _) => Some(plain_command(risk).unwrap_or(audit)),
        (None, None) => Some(audit),
        (None, Some(_)) if is_retired => None,
        (None, Some(ReleaseCounts { helm2: 0, .. })) => Some(retire(namespace)),
        (None, Some(_)) => Some(format!("tillerguard rehearse -n {namespace} && tillerguard migrate -n {namespace}")),
    }
}

fn retire(namespace: &str) -> String {
    format!("tillerguard retire -n {namespace} --backup {namespace}-releases.jsonl")
}

/// The first command of a fix, if it can be run with no condition or comment to read first.
fn plain_command(risk: &Risk) -> Option<String> {
    let first = risk.fix.split(" && ").next()?;
    let is_plain = !first.contains(['#', '\'', '"', ';']) && !first.contains(" -- ");
    (is_plain && ["tillerguard ", "kubectl "].iter().any(|program| first.starts_with(program)))
        .then(|| first.to_owned())
}
