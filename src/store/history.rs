//! The objects that a namespace holds for one release.

use super::{import_mark, placeholder};
use crate::release::helm2::Status;
use crate::release::record::aside::Reason;
use crate::release::record::tombstone::{Departure, Tombstone};
use crate::release::record::{Header, Medium};

/// One release of one Tiller. Each list is in the order of the revisions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    pub tiller_namespace: String,
    pub name: String,
    /// The records that Tiller goes by.
    pub live: Vec<Header>,
    /// The copies that `setup` left in the other storage.
    pub moved: Vec<Header>,
    /// The records that `migrate` has set aside.
    pub migrated: Vec<Header>,
    /// The records that were set aside because Tiller had purged or replaced them.
    pub stale: Vec<Header>,
    pub placeholders: Vec<Header>,
    /// Those that say why it has left the Tiller.
    pub tombstones: Vec<Header>,
    /// The tombstones that hold only for their own storage.
    pub pruned: Vec<Header>,
    /// The marks of a `releases import` that has not finished.
    pub import_marks: Vec<Header>,
    /// Whether its Tiller is in the middle of a move, so that some of its records may be elsewhere.
    pub is_moving: bool,
    /// Whether `retire` has stopped its Tiller and not yet deleted it, so that some of its records may be gone.
    pub is_retiring: bool,
}

/// Which list of a `History` an object belongs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Live,
    Moved,
    Migrated,
    Stale,
    Placeholder,
    Tombstone,
    Pruned,
    ImportMark,
}

impl Class {
    /// By its labels, with the name of its release. `None` for an object that is neither Tiller's nor ours.
    pub fn of(header: &Header) -> Option<(Self, &str)> {
        let class = match header.aside_reason() {
            Some(Reason::Migrated) => Self::Migrated,
            Some(Reason::Stale) => Self::Stale,
            None if !header.is_tillers() => {
                let mark = import_mark::release_of(header).map(|release| (Self::ImportMark, release));
                return mark.or_else(|| Some((Self::Placeholder, placeholder::release_of(header)?)));
            }
            None if header.is_pruned_tombstone() => Self::Pruned,
            None if header.is_tombstone() => Self::Tombstone,
            None if header.is_moved() => Self::Moved,
            None => Self::Live,
        };
        Some((class, header.release()))
    }

    pub fn holds_a_revision(self) -> bool {
        matches!(self, Self::Live | Self::Moved | Self::Migrated | Self::Stale)
    }
}

impl History {
    pub(super) fn add(&mut self, class: Class, header: Header) {
        let list = match class {
            Class::Live => &mut self.live,
            Class::Moved => &mut self.moved,
            Class::Migrated => &mut self.migrated,
            Class::Stale => &mut self.stale,
            Class::Placeholder => &mut self.placeholders,
            Class::Tombstone => &mut self.tombstones,
            Class::Pruned => &mut self.pruned,
            Class::ImportMark => &mut self.import_marks,
        };
        list.insert(list.partition_point(|earlier| earlier.revision() <= header.revision()), header);
    }

    /// Keeps only what a report looks at in each list: the newest record, the deployed one, and one that is a copy.
    pub(super) fn trim(&mut self) {
        for list in [&mut self.live, &mut self.moved, &mut self.migrated, &mut self.stale] {
            let kept = [
                list.len().checked_sub(1),
                list.iter().rposition(is_deployed),
                list.iter().rposition(Header::has_original),
            ];
            let mut indexes = 0..;
            list.retain(|_| kept.contains(&indexes.next()));
        }
    }

    /// The objects that hold a revision, in Tiller's sight or not.
    pub fn records(&self) -> impl Iterator<Item = &Header> {
        [&self.live, &self.moved, &self.migrated, &self.stale].into_iter().flatten()
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = &Header> {
        self.records()
            .chain([&self.placeholders, &self.tombstones, &self.pruned, &self.import_marks].into_iter().flatten())
    }

    /// Whether a Tiller on this storage finds a revision.
    pub fn has_records_in(&self, medium: Medium) -> bool {
        self.live.iter().chain(&self.moved).any(|header| header.medium == medium)
    }

    /// With any reason.
    pub fn tombstone_in(&self, medium: Medium) -> Option<&Header> {
        self.tombstones.iter().chain(&self.pruned).find(|header| header.medium == medium)
    }

    /// Whether nothing is left of it but a tombstone in the storage that it had left before it was purged.
    pub fn is_purged(&self) -> bool {
        self.objects().count() == self.pruned.len()
    }

    pub fn tombstone(&self) -> Option<Tombstone> {
        self.tombstones.iter().find_map(Tombstone::of)
    }

    /// Why it has left, by its tombstone.
    pub fn departure(&self) -> Option<Departure> {
        self.tombstone().map(|tombstone| tombstone.departure)
    }

    pub fn has_both_tombstones(&self) -> bool {
        self.tombstones.len() == 2
    }

    /// The live records, or else those that `migrate` has set aside.
    pub fn revisions(&self) -> &[Header] {
        if self.live.is_empty() { &self.migrated } else { &self.live }
    }

    /// Only for one of `StoreSnapshot::releases`.
    pub fn newest(&self) -> &Header {
        self.revisions().last().expect("a release has a revision")
    }

    pub fn deployed(&self) -> Option<&Header> {
        self.revisions().iter().rfind(|header| is_deployed(header))
    }
}

fn is_deployed(header: &Header) -> bool {
    header.status() == Status::Deployed
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{record, release, seeded};

    proptest! {
        #![proptest_config(seeded(100))]

        #[test]
        fn two_records_of_a_release_tell_as_much_as_all(
            statuses in prop::collection::btree_map(
                1..30,
                prop::sample::select(&[Status::Deployed, Status::Superseded, Status::Failed][..]),
                1..20,
            ).prop_map(Vec::from_iter).prop_shuffle(),
            class in prop::sample::select(&[Class::Live, Class::Migrated][..]),
        ) {
            let (mut whole, mut outline) = (History::default(), History::default());
            for (revision, status) in statuses {
                let header = record(Medium::ConfigMap, &release("shop", revision, status, "")).header;
                whole.add(class, header.clone());
                outline.add(class, header);
                outline.trim();
            }
            prop_assert!(outline.records().count() <= 2);
            prop_assert_eq!(
                (outline.state(), outline.newest(), outline.deployed()),
                (whole.state(), whole.newest(), whole.deployed())
            );
        }
    }
}
