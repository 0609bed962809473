//! What a forgotten Tiller on the other storage has done to a release, or could do.

use super::{History, ReleaseState};
use crate::cluster::kinds::kind_of;
use crate::finding::{Command, Finding, Fix, Rule};
use crate::release::record::{Header, Medium, ORIGINAL_ANNOTATION};

impl History {
    /// A finding if the originals of its records have gone and `setup` did not delete them.
    pub fn purged_elsewhere(&self) -> Option<Finding> {
        let medium = self.live.iter().find(|header| header.has_original())?.medium;
        let other = medium.other();
        let is_explained = self.has_records_in(other)
            || self.tombstone_in(other).is_some_and(Header::marks_emptied_storage)
            || self.state() != ReleaseState::Helm2;
        let (name, namespace) = (&self.name, &self.tiller_namespace);
        (!is_explained).then(|| {
            let what = format!(
                "the {other}s of {name} are gone, and setup did not delete them. A forgotten Tiller on {other}s may have \
                 purged it, and with it the objects that its {medium}s still name"
            );
            let lead = format!(
                "stop what runs that Tiller. If the objects are gone, upgrade {name} to make them again, or purge it. Then"
            );
            let forget = Command::kubectl_in(namespace, "annotate").arg(kind_of(medium).plural).words("-l");
            let forget = forget.pair("OWNER=TILLER,NAME", name).arg(format!("{ORIGINAL_ANNOTATION}-"));
            Finding::warning(Rule::PurgedElsewhere, self, what, Fix::after(lead, forget))
        })
    }

    /// Whether it is Tiller's in Secrets, and a Tiller on ConfigMaps would find nothing of it, and so install it.
    pub fn is_open_in_config_maps(&self) -> bool {
        self.state() == ReleaseState::Helm2
            && !self.has_records_in(Medium::ConfigMap)
            && self.tombstone_in(Medium::ConfigMap).is_none()
    }

    /// A `pruned` tombstone in the storage that its live records have returned to, which makes a purge fail halfway.
    pub fn unlifted_tombstone(&self) -> Option<&Header> {
        self.pruned.iter().find(|tombstone| self.live.iter().any(|header| header.medium == tombstone.medium))
    }
}

impl Header {
    /// Whether it is a copy whose original `setup` has not deleted.
    pub fn has_original(&self) -> bool {
        !self.annotation(ORIGINAL_ANNOTATION).is_empty()
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::names::MOVED_LABEL;
    use crate::release::helm2::Status;
    use crate::release::record::tombstone::{Departure, Tombstone};
    use crate::store::StoreSnapshot;
    use crate::testing::{TEAM, record, release};

    #[test]
    fn only_a_prune_explains_why_the_originals_are_gone() {
        let written = |medium, version, status| record(medium, &release("shop", version, status, "")).header;
        let (mut copy, mut original) =
            (written(Medium::Secret, 1, Status::Superseded), written(Medium::ConfigMap, 1, Status::Superseded));
        copy.annotations.insert(ORIGINAL_ANNOTATION.into(), original.uid.clone());
        original.labels.insert(MOVED_LABEL.into(), "true".into());
        let pruned = Tombstone { release: "shop".into(), namespace: TEAM.into(), departure: Departure::Pruned };
        let pruned = pruned.record(Medium::ConfigMap, TEAM, Timestamp::UNIX_EPOCH);
        let tombstone = |is_emptied| Some(pruned.clone().marking_emptied_storage(is_emptied).header);
        for (config_map, is_purged, is_open) in [
            (Some(original), false, false),
            (tombstone(true), false, false),
            (tombstone(false), true, false),
            (None, true, true),
        ] {
            let mut records = StoreSnapshot::empty(TEAM);
            for header in [copy.clone(), written(Medium::Secret, 2, Status::Deployed)].into_iter().chain(config_map) {
                records.add(header).unwrap().trim();
            }
            let history = records.history("shop").unwrap();
            assert_eq!(history.state(), ReleaseState::Helm2);
            assert_eq!((history.purged_elsewhere().is_some(), history.is_open_in_config_maps()), (is_purged, is_open));
        }
    }
}
