//! Where a release stands between Helm 2 and Helm 3.

use super::History;
use super::helm3::{Helm3Revision, Likeness};
use crate::release::record::Header;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// No revision of it is here.
    Absent,
    Helm2,
    /// `migrate` or its undo has begun on it, and not finished.
    Migrating,
    Migrated,
    /// Helm 2 has written to it since it left.
    Diverged,
}

impl History {
    /// The state as far as Tiller's namespace shows it. The last write of a migration shows only on Helm 3's side.
    pub fn state(&self) -> State {
        state(self, &[])
    }
}

/// `helm3` has Helm 3's records of the release, and is empty where those are unknown.
pub(super) fn state(history: &History, helm3: &[Helm3Revision]) -> State {
    match (history.live.is_empty(), history.migrated.is_empty()) {
        (true, true) => State::Absent,
        _ if is_half_written(history, helm3) => State::Migrating,
        (true, false) => State::Migrated,
        (false, true) => State::Helm2,
        (false, false) if is_half_set_aside(history) => State::Migrating,
        (false, false) => State::Diverged,
    }
}

/// Whether a run has begun to write Helm 3's records, or to delete them, and not finished.
pub(super) fn is_half_written(history: &History, helm3: &[Helm3Revision]) -> bool {
    let has = |likeness: Likeness| helm3.iter().any(|revision| revision.likeness == likeness);
    // Helm 3 does not refuse to roll a pending release back, and has then taken it over.
    let is_taken_over = helm3.last().is_some_and(|newest| newest.likeness == Likeness::Foreign);
    (has(Likeness::StandIn) && !is_taken_over) || (lacks_newest(history, helm3) && !has(Likeness::Foreign))
}

/// Whether Helm 3's history ends early, as when someone has deleted our stand-in to cure a pending release.
pub(super) fn lacks_newest(history: &History, helm3: &[Helm3Revision]) -> bool {
    helm3.last().is_some_and(|newest| Some(newest.number) < history.migrated.last().map(Header::revision))
}

/// Whether Tiller's records are still the ones that `migrate` has begun to set aside, or to give back.
fn is_half_set_aside(History { live, migrated, .. }: &History) -> bool {
    let is_same = |aside: &Header| {
        let index = live.binary_search_by_key(&aside.revision(), Header::revision).ok()?;
        Some(aside.was_set_aside_from(&live[index]))
    };
    let in_both: Vec<bool> = migrated.iter().filter_map(is_same).collect();
    let has_newest = live.last().map(Header::revision) >= migrated.last().map(Header::revision);
    has_newest && !in_both.is_empty() && !in_both.contains(&false)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::release::helm2::Status::{self, Deployed, Failed, Superseded};
    use crate::release::record::Medium;
    use crate::release::record::aside::Reason;
    use crate::testing::{record, release};

    #[test]
    fn any_record_that_migrate_did_not_see_means_diverged() {
        let written =
            |&(version, status): &(i32, Status)| record(Medium::ConfigMap, &release("shop", version, status, ""));
        let aside = [(1, Superseded), (2, Deployed)]
            .map(|revision| written(&revision).set_aside(Reason::Migrated).unwrap().header);
        for (live, expected) in [
            (&[][..], State::Migrated),
            (&[(1, Superseded), (2, Deployed)], State::Migrating),
            (&[(2, Deployed)], State::Migrating),
            (&[(1, Failed)], State::Diverged),
            (&[(2, Failed)], State::Diverged),
            (&[(3, Deployed)], State::Diverged),
        ] {
            let live: Vec<Header> = live.iter().map(|revision| written(revision).header).collect();
            let history = History { live, migrated: aside.to_vec(), ..History::default() };
            assert_eq!(history.state(), expected, "{:?}", history.live);
        }
    }
}
