//! The way on for a release with a revision whose values Helm 3 can't be given. Its record is whole, and stays.

use std::collections::BTreeSet;

use anyhow::{Error, anyhow};

use crate::finding::{Command, Fix};
use crate::release::helm2::values::UnreadableValues;
use crate::release::record::Header;
use crate::store::History;
use crate::text::explain;

/// Adds the fix to an error from converting a revision, if the values are at fault.
pub fn with_fix(error: Error, history: &History, revision: u32) -> Error {
    match fix(&error, history, revision) {
        Some(fix) => anyhow!("{}. Fix: {fix}", explain(&error)),
        None => error,
    }
}

pub fn fix(error: &Error, history: &History, revision: u32) -> Option<Fix> {
    error.downcast_ref::<UnreadableValues>()?;
    let (namespace, name) = (&history.tiller_namespace, &history.name);
    if !is_superseded(history, revision) {
        let save = Command::ours_in(namespace, "releases chart").args([
            name,
            "--revision",
            &revision.to_string(),
            "--dir",
            name,
        ]);
        return Some(format!("save it with {save}, mend that line, and upgrade to that folder with Helm 2").into());
    }
    let numbers = history.migrated.iter().chain(&history.live).map(Header::revision);
    let later: BTreeSet<u32> = numbers.filter(|number| *number > revision).collect();
    let lead = "give Helm 3 only the later revisions. Tiller's records of the others are kept, for releases chart and \
                --undo. To do so, run";
    Some(Fix::after(lead, Command::migrate(namespace, name).words("--history").arg(later.len())))
}

/// Whether Helm 3 can do without the revision.
pub fn is_superseded(history: &History, revision: u32) -> bool {
    revision < history.newest().revision() && history.deployed().is_none_or(|deployed| deployed.revision() != revision)
}
