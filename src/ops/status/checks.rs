//! What can be said in a Tiller's favour.

use super::{AuditedTiller, Stage};
use crate::survey::audit::{AuditReport, Check};

/// `uses_our_certificates` is false for a Tiller with a CA of its own.
pub fn passed(tiller: &AuditedTiller<'_>, report: &AuditReport, uses_our_certificates: bool) -> Vec<String> {
    let all = |checks: &[Check]| checks.iter().all(|check| report.has_passed(*check, tiller.namespace));
    let is_hardened = tiller.stage != Stage::Open;
    let claims = if tiller.stage == Stage::Retired {
        vec![
            ("No Tiller runs here", true),
            ("The namespace is set to refuse a new Tiller", tiller.is_guarded),
            ("Its former account has no rights left that matter", all(&[Check::NoBindingIsLeft])),
            ("No release record is left", all(&[Check::NoRecordIsLeft])),
        ]
    } else if tiller.stage == Stage::Absent {
        Vec::new()
    } else {
        let certificates = [Check::SecretFollowsCa, Check::CertificatesAreSound];
        let releases =
            [Check::PodHasToken, Check::AccountManagesReleases, Check::RecordsAreInSight, Check::ApisAreServed];
        vec![
            ("It asks every client for a certificate", is_hardened),
            ("The gate checks each call, and records each change", tiller.stage == Stage::Gated),
            ("The webhook refused an unsafe Tiller here in a dry run", all(&[Check::WebhookRefuses])),
            ("Its certificates are in order", is_hardened && uses_our_certificates && all(&certificates)),
            ("It runs as a ServiceAccount of its own", all(&[Check::PodHasOwnAccount, Check::AccountExists])),
            (
                "Its releases are kept safely, and none is left in ConfigMaps",
                all(&[Check::PodHasSafeStorage, Check::RecordsAreSafe]),
            ),
            ("It listens only inside its own pod", all(&[Check::PodListensLocally])),
            ("Its rights do not amount to cluster-admin", all(&[Check::AccountIsNoAdmin])),
            ("The default account beside it has no strong rights", all(&[Check::DefaultAccountIsWeak])),
            ("It can manage each of its releases", all(&releases)),
        ]
    };
    claims.into_iter().filter(|(_, holds)| *holds).map(|(claim, _)| claim.to_owned()).collect()
}
