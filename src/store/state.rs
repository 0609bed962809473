//! Where a release stands between Helm 2 and Helm 3.

use super::History;
use super::helm3::{Helm3Revision, Likeness};
use crate::release::helm2::Status;
use crate::release::record::Header;
use crate::release::record::tombstone::Departure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReleaseState {
    /// No revision of it is here.
    Absent,
    Helm2,
    /// `migrate` or its undo has begun on it, and not finished.
    Migrating,
    Migrated,
    /// Helm 2 has written to it since it left.
    Diverged,
    /// `setup --from` or its undo has begun on its Tiller, and not finished.
    Moving,
    /// `retire` has begun to delete its records, and not finished.
    Retiring,
    /// `releases import` has begun to restore its records, and not finished.
    Importing,
}

impl History {
    /// The state as far as Tiller's namespace shows it. The last write of a migration shows only on Helm 3's side.
    pub fn state(&self) -> ReleaseState {
        state(self, &[])
    }
}

/// `helm3` has Helm 3's records of the release, and is empty where those are unknown.
pub(super) fn state(history: &History, helm3: &[Helm3Revision]) -> ReleaseState {
    match (history.live.is_empty(), history.migrated.is_empty(), history.departure()) {
        _ if !history.import_marks.is_empty() => ReleaseState::Importing,
        (true, true, _) => ReleaseState::Absent,
        _ if history.is_moving => ReleaseState::Moving,
        (false, _, Some(Departure::Abandoned | Departure::Deleted)) => ReleaseState::Retiring,
        (false, _, Some(Departure::Moved(_))) => ReleaseState::Diverged,
        _ if is_half_written(history, helm3) => ReleaseState::Migrating,
        (true, false, _) if history.is_retiring => ReleaseState::Retiring,
        (true, false, _) => ReleaseState::Migrated,
        (false, true, None) => ReleaseState::Helm2,
        // A migration's first write is a tombstone. Placeholders come once its records are aside, and outlast `retire`.
        (false, true, Some(_)) if history.placeholders.is_empty() => ReleaseState::Migrating,
        (false, false, _) if is_half_set_aside(history) => ReleaseState::Migrating,
        (false, false, departure)
            if is_continued(history) && (departure.is_some() || history.placeholders.is_empty()) =>
        {
            ReleaseState::Migrating
        }
        (false, ..) => ReleaseState::Diverged,
    }
}

/// Whether a run has begun to write Helm 3's records, or to delete them, and not finished.
pub(super) fn is_half_written(history: &History, helm3: &[Helm3Revision]) -> bool {
    let has = |likeness: Likeness| helm3.iter().any(|revision| revision.likeness == likeness);
    // Helm 3 does not refuse to roll a pending release back, and has then taken it over.
    let is_taken_over =
        helm3.last().is_some_and(|newest| newest.likeness == Likeness::Foreign && newest.is_written_by_helm());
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

/// Whether Tiller went on with the release after a run was stopped. It then still has the newest record that was set
/// aside, rewritten. A record 1 may instead be the failed install of a forgotten pipeline.
fn is_continued(History { live, migrated, placeholders, .. }: &History) -> bool {
    let newest = migrated.last().map(Header::revision);
    let Some(rewritten) = live.iter().find(|header| Some(header.revision()) == newest) else { return false };
    rewritten.revision() > 1 || (placeholders.is_empty() && rewritten.status() != Status::Failed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::release::helm2::Status::{Deployed, Failed, Superseded};
    use crate::release::record::Medium;
    use crate::release::record::aside::Reason;
    use crate::release::record::tombstone::Tombstone;
    use crate::store::placeholder;
    use crate::testing::{TEAM, record, release};

    #[test]
    fn any_record_that_migrate_did_not_see_means_diverged() {
        let written =
            |&(version, status): &(i32, Status)| record(Medium::ConfigMap, &release("shop", version, status, ""));
        let aside = [(1, Superseded), (2, Deployed)]
            .map(|revision| written(&revision).set_aside(Reason::Migrated).unwrap().header);
        for (live, expected) in [
            (&[][..], ReleaseState::Migrated),
            (&[(1, Superseded), (2, Deployed)], ReleaseState::Migrating),
            (&[(2, Deployed)], ReleaseState::Migrating),
            (&[(1, Failed)], ReleaseState::Diverged),
            (&[(2, Failed)], ReleaseState::Diverged),
            (&[(3, Deployed)], ReleaseState::Diverged),
        ] {
            let live: Vec<Header> = live.iter().map(|revision| written(revision).header).collect();
            let placeholders = vec![placeholder::record(Medium::Secret, TEAM, "shop").header];
            let history = History { live, migrated: aside.to_vec(), placeholders, ..History::default() };
            assert_eq!(history.state(), expected, "{:?}", history.live);
        }
    }

    #[test]
    fn an_upgrade_after_a_stopped_migration_is_no_divergence() {
        let written = |version, status| record(Medium::ConfigMap, &release("shop", version, status, ""));
        let migrated = vec![written(2, Deployed).set_aside(Reason::Migrated).unwrap().header];
        let live =
            [(1, Superseded), (2, Superseded), (3, Deployed)].map(|(version, status)| written(version, status).header);
        assert_eq!(History { live: live.into(), migrated, ..History::default() }.state(), ReleaseState::Migrating);
    }

    #[test]
    fn a_tombstone_beside_live_records_tells_which_command_was_stopped() {
        let live = vec![record(Medium::ConfigMap, &release("shop", 1, Deployed, "")).header];
        let placeholder = placeholder::record(Medium::Secret, TEAM, "shop").header;
        for (departure, placeholders, is_moving, expected) in [
            (Departure::Migrated, vec![], false, ReleaseState::Migrating),
            (Departure::Migrated, vec![placeholder], false, ReleaseState::Diverged),
            (Departure::Abandoned, vec![], false, ReleaseState::Retiring),
            (Departure::Deleted, vec![], false, ReleaseState::Retiring),
            (Departure::Moved("new".into()), vec![], true, ReleaseState::Moving),
            (Departure::Moved("new".into()), vec![], false, ReleaseState::Diverged),
        ] {
            let tombstone = Tombstone { release: "shop".into(), namespace: TEAM.into(), departure };
            let tombstones = vec![tombstone.record(Medium::Secret, TEAM, <_>::default()).header];
            let history = History { placeholders, tombstones, is_moving, ..History::default() };
            assert_eq!(history.state(), ReleaseState::Absent);
            assert_eq!(History { live: live.clone(), ..history }.state(), expected, "{tombstone:?}");
        }
    }
}
