//! What can be said in a Tiller's favour.

use super::{AuditedTiller, Stage};

/// Each holds unless the Tiller has one of these findings.
const BY_FINDINGS: [(&str, &[&str]); 6] = [
    ("It runs as a ServiceAccount of its own", &["default-service-account", "missing-account"]),
    (
        "Its releases are kept safely, and none is left in ConfigMaps",
        &[
            "configmap-storage",
            "exposed-releases",
            "stranded-releases",
            "memory-storage",
            "unknown-storage",
            "purged-elsewhere",
            "managed-by-addon",
        ],
    ),
    (
        "It listens only inside its own pod",
        &["network-listen", "listen-network", "exposed-service", "host-network", "trace-port"],
    ),
    ("Its rights do not amount to cluster-admin", &["cluster-admin", "kube-system"]),
    ("The default account beside it has no strong rights", &["privileged-default-account"]),
    (
        "It can manage each of its releases",
        &["release-beyond-rights", "cannot-store-releases", "stuck-releases", "no-token"],
    ),
];
/// With one of these, the other findings may not describe the pod that runs.
const DOUBTS: [&str; 2] = ["unreadable-command", "slipped-past"];
const GUARD_FAULTS: [&str; 3] = ["not-guarded", "guard-untested", "not-enforced"];
const CERTIFICATE_FAULTS: [&str; 8] = [
    "ca-gone",
    "ca-not-yet-valid",
    "certificate-ending",
    "certificate-without-right",
    "tls-secret-copied",
    "tls-secret-immutable",
    "tls-secret-missing",
    "trust-out-of-date",
];

/// `is_complete` tells whether the audit could read everything. If not, the lack of a finding shows nothing.
pub fn passed(tiller: &AuditedTiller<'_>, is_complete: bool, uses_our_certificates: bool) -> Vec<String> {
    let lacks = |rules: &[&str]| is_complete && tiller.risks.iter().all(|risk| !rules.contains(&risk.rule));
    let is_guarded = tiller.is_guarded && lacks(&GUARD_FAULTS);
    let mut checks = if tiller.stage == Stage::Retired {
        vec![
            ("No Tiller runs here", true),
            ("The namespace is set to refuse a new Tiller", is_guarded),
            ("Its former account has no rights left that matter", lacks(&["leftover-binding"])),
            ("No release record is left", lacks(&["unknown-tiller", "set-aside-releases", "unfinished"])),
        ]
    } else {
        let is_hardened = tiller.stage != Stage::Open;
        vec![
            ("It asks every client for a certificate", is_hardened),
            ("The gate checks each call, and records each change", tiller.stage == Stage::Gated),
            ("The webhook refused an unsafe Tiller here in a dry run", is_guarded),
            ("Its certificates are in order", is_hardened && uses_our_certificates && lacks(&CERTIFICATE_FAULTS)),
        ]
    };
    if tiller.workload.is_some_and(|found| !found.is_static()) {
        checks.extend(BY_FINDINGS.map(|(claim, rules)| (claim, lacks(rules) && lacks(&DOUBTS))));
    }
    checks.into_iter().filter(|(_, holds)| *holds).map(|(claim, _)| claim.to_owned()).collect()
}
