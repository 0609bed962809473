//! The words of a refusal, as `helm init` and `kubectl` will print them.

use super::{Action, Violation};
use crate::finding::Rule;
use crate::names::is_dns_label;

/// `object` is the refused object's kind and name.
pub fn refusal(object: &str, namespace: &str, findings: &[Violation]) -> String {
    let rejected: Vec<&Violation> = findings.iter().filter(|finding| finding.action == Action::Reject).collect();
    // Nothing else is worth mending in a Tiller that may not run at all.
    if let Some(Violation { rule, message, fix, .. }) = rejected.iter().find(|finding| finding.rule == Rule::Retired) {
        return format!("{object} is a Tiller.\n- {rule}: {message}\n  To mend it: {fix}");
    }
    let is_for_setup =
        |finding: &Violation| matches!(finding.rule, Rule::DefaultServiceAccount | Rule::ConfigmapStorage);
    let is_too_old = |finding: &Violation| finding.rule == Rule::OldTiller;
    // The fix for an old Tiller ends in setup, and setup alone would refuse it.
    let first_fix =
        [is_too_old, is_for_setup].into_iter().find_map(|test| rejected.iter().find(|finding| test(finding)));

    let mut lines = vec![match first_fix {
        Some(finding) => {
            format!("{object} is an unsafe Tiller. To mend it and keep every release, run: {}", finding.fix)
        }
        None => format!("{object} is an unsafe Tiller."),
    }];
    for finding in &rejected {
        lines.push(format!("- {} (container {:?}): {}", finding.rule, finding.container, finding.message));
        if !is_for_setup(finding) && !is_too_old(finding) {
            lines.push(format!("  To mend it: {}", finding.fix));
        }
    }
    if rejected.iter().any(|finding| finding.rule == Rule::ConfigmapStorage) {
        lines.push("Adding --storage=secret by hand hides existing releases: helm list comes back empty.".into());
    }
    if rejected.iter().any(|finding| is_for_setup(finding)) {
        lines.push(format!(
            "For a new Tiller, with no releases and an account of its own: helm init --tiller-namespace {} \
             --service-account tiller --override 'spec.template.spec.containers[0].command={{/tiller,--storage=secret}}'",
            pasteable(namespace)
        ));
    }
    lines.join("\n")
}

/// A namespace as a word of a command that the user will paste. A manifest may hold anything there.
pub fn pasteable(namespace: &str) -> &str {
    if is_dns_label(namespace) { namespace } else { "NAMESPACE" }
}
