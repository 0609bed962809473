//! Releases that a Tiller on their other storage has purged, or could install over.

use crate::finding::{Command, Finding, Fix, ObjectRef, Rule};
use crate::release::record::{DIGEST_ANNOTATION, Medium};
use crate::store::{Class, History, StoreSnapshot};
use crate::text::some_of;

/// `tiller` is the namespace that `setup` takes for these records.
pub fn findings(records: &StoreSnapshot, tiller: &str) -> Vec<Finding> {
    let (object, setup) = (ObjectRef::namespace(&records.namespace), Command::setup(tiller));
    let mut findings = Vec::new();
    for history in records.releases() {
        findings.extend(history.purged_elsewhere().map(|finding| Finding { object: object.clone(), ..finding }));
        findings.extend(history.unlifted_tombstone().map(|tombstone| {
            let message = format!("{tombstone} stands beside the release's records, so a purge would fail halfway");
            let fix = Fix::noting(setup.clone(), "with --undo, if that was stopped");
            Finding::warning(Rule::Unfinished, object.clone(), message, fix)
        }));
    }

    let was_copied =
        |history: &History| history.live.iter().any(|header| !header.annotation(DIGEST_ANNOTATION).is_empty());
    let open: Vec<&History> = records.releases().filter(|history| history.is_open_in_config_maps()).collect();
    let has_used_config_maps = records.releases().any(was_copied)
        || [Class::Moved, Class::Pruned].iter().any(|class| records.count(*class, Medium::ConfigMap) > 0);
    if has_used_config_maps && !open.is_empty() {
        let message = format!(
            "a forgotten Tiller on ConfigMaps finds no record and no tombstone of {}, and so could install over their \
             objects and delete them",
            some_of(open.iter().map(|history| &history.name))
        );
        // No pipeline has had ConfigMaps of a release that was installed since, and an install must not fail the audit.
        let finding = if open.into_iter().any(was_copied) { Finding::warning } else { Finding::note };
        findings.push(finding(Rule::Unprotected, object, message, setup));
    }
    findings
}
