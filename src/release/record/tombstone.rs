//! What stands for a release that has left a Tiller, or one of its two storages.
//!
//! A Tiller that finds no record of a name installs it, over the live objects, and purges those when that fails. It
//! finds records by their labels, but writes and deletes them by the name `NAME.vN`. So a valid record under another
//! name is one that it always finds and can never change, and it then refuses to install.

use jiff::Timestamp;
use serde_json::json;

use super::{Header, Medium, ReleaseRecord};
use crate::names::{FORMAT_ANNOTATION, MOVED_LABEL, is_dns_label};
use crate::release::helm2::{self, Release, Status};

/// Its value says why the release left.
const LABEL: &str = "tillerguard.dev/tombstone";
const NAMESPACE_ANNOTATION: &str = "tillerguard.dev/release-namespace";
const MOVED_TO_ANNOTATION: &str = "tillerguard.dev/moved-to";
/// Whether its own storage held records of the release.
const EMPTIED_ANNOTATION: &str = "tillerguard.dev/emptied";
const FORMAT: &str = "1";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tombstone {
    pub release: String,
    /// The namespace that the release was installed to. Empty if its record could not be read.
    pub namespace: String,
    pub departure: Departure,
}

/// Why a release has left a Tiller.
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Departure {
    Migrated,
    /// `retire` has left its objects with no Helm.
    Abandoned,
    /// Helm 2 had deleted it, and `retire` has removed its records.
    Deleted,
    /// It went with its Tiller to this namespace.
    Moved(String),
    /// It lives on in the other storage. Unlike the other reasons, this holds only for the tombstone's own storage.
    Pruned,
}

pub fn name(release: &str) -> String {
    format!("{release}.tombstone")
}

impl Tombstone {
    /// `None` for a format or a reason that only a later version knows.
    pub fn of(header: &Header) -> Option<Self> {
        let departure = match (header.label(LABEL), header.annotation(MOVED_TO_ANNOTATION)) {
            _ if header.annotation(FORMAT_ANNOTATION) != FORMAT => return None,
            ("migrated", _) => Departure::Migrated,
            ("abandoned", _) => Departure::Abandoned,
            ("deleted", _) => Departure::Deleted,
            ("pruned", _) => Departure::Pruned,
            ("moved", to) if is_dns_label(to) => Departure::Moved(to.to_owned()),
            _ => return None,
        };
        let (release, namespace) = (header.release().to_owned(), header.annotation(NAMESPACE_ANNOTATION).to_owned());
        Some(Self { release, namespace, departure })
    }

    /// Revision 0, superseded, with no manifest and no hook. `helm history` shows its description.
    pub fn record(&self, medium: Medium, tiller_namespace: &str, now: Timestamp) -> ReleaseRecord {
        let reason: &str = (&self.departure).into();
        let namespace = Some(&*self.namespace).filter(|name| is_dns_label(name)).unwrap_or_default();
        let mut release = Release { name: self.release.clone(), namespace: namespace.to_owned(), ..Release::default() };
        let now = Some(helm2::Timestamp { seconds: now.as_second(), nanos: 0 });
        (release.info.first_deployed, release.info.last_deployed) = (now, now);
        release.info.state.set_code(Status::Superseded);
        release.info.description = format!("tillerguard: this release {}", self.departure.describe()).into();
        (release.chart.metadata.name, release.chart.metadata.version) = ("tombstone".into(), format!("{FORMAT}.0.0"));

        let mut metadata = json!({
            "namespace": tiller_namespace, "name": name(&self.release),
            "labels": {"OWNER": "TILLER", "NAME": self.release, "VERSION": "0", "STATUS": release.status().name(), LABEL: reason},
            "annotations": {FORMAT_ANNOTATION: FORMAT, NAMESPACE_ANNOTATION: namespace},
        });
        if let Departure::Moved(to) = &self.departure {
            metadata["annotations"][MOVED_TO_ANNOTATION] = json!(to);
        }
        // Without this, the webhook would take it for a release that a switch to Secrets would hide.
        if medium == Medium::ConfigMap {
            metadata["labels"][MOVED_LABEL] = json!("true");
        }
        let content = [("release".to_owned(), release.pack().into_bytes())].into();
        ReleaseRecord { header: Header::of(medium, &json!({"metadata": metadata})), content, is_immutable: false }
    }
}

impl Departure {
    /// Says what became of a release, in words that follow its name in a sentence.
    pub fn describe(&self) -> String {
        match self {
            Self::Migrated => "has been migrated to Helm 3".into(),
            Self::Abandoned => "was abandoned when its Tiller was retired".into(),
            Self::Deleted => "had been deleted when its Tiller was retired".into(),
            Self::Moved(to) => format!("has moved with its Tiller to namespace {to}"),
            Self::Pruned => "lives on in Tiller's other storage".into(),
        }
    }
}

impl Header {
    /// The name counts too, so that a label can't turn one of Tiller's own records into a tombstone.
    pub fn is_tombstone(&self) -> bool {
        self.is_tillers() && !self.label(LABEL).is_empty() && self.name == name(self.release())
    }

    pub fn is_pruned_tombstone(&self) -> bool {
        self.is_tombstone() && Tombstone::of(self).is_some_and(|tombstone| tombstone.departure == Departure::Pruned)
    }

    /// Whether this tombstone has taken the place of records in its own storage. One from before that was noted counts
    /// if it is in ConfigMaps, which are Tiller's default.
    pub fn marks_emptied_storage(&self) -> bool {
        self.annotation(EMPTIED_ANNOTATION).parse().unwrap_or(self.medium == Medium::ConfigMap)
    }
}

impl ReleaseRecord {
    pub fn marking_emptied_storage(mut self, is_emptied: bool) -> Self {
        self.header.annotations.insert(EMPTIED_ANNOTATION.into(), is_emptied.to_string());
        self
    }

    /// Whether its content is a tombstone's too, so that deleting it loses nothing.
    pub fn is_tombstone(&self) -> bool {
        let is_empty =
            |release: Release| release.version == 0 && release.manifest.is_empty() && release.hooks.is_empty();
        self.header.is_tombstone() && self.content.len() == 1 && self.release().is_ok_and(is_empty)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{record, release};

    fn tombstone(departure: Departure) -> Tombstone {
        Tombstone { release: "shop".into(), namespace: "apps".into(), departure }
    }

    #[test]
    fn format_1_has_these_marks_and_reads_back() {
        let moved = tombstone(Departure::Moved("tiller".into()));
        assert_eq!(
            moved.record(Medium::ConfigMap, "team", Timestamp::UNIX_EPOCH).to_object()["metadata"],
            json!({
                "name": "shop.tombstone", "namespace": "team",
                "labels": {
                    "OWNER": "TILLER", "NAME": "shop", "VERSION": "0", "STATUS": "SUPERSEDED",
                    "tillerguard.dev/tombstone": "moved", "tillerguard.dev/moved": "true",
                },
                "annotations": {
                    "tillerguard.dev/format": "1", "tillerguard.dev/release-namespace": "apps",
                    "tillerguard.dev/moved-to": "tiller",
                },
            })
        );
        let reasons =
            [Departure::Migrated, Departure::Abandoned, Departure::Deleted, Departure::Pruned, moved.departure];
        for written in reasons.map(tombstone) {
            let mut record = written.record(Medium::Secret, "team", Timestamp::UNIX_EPOCH);
            assert!(record.is_tombstone() && !record.header.is_moved());
            assert_eq!(Tombstone::of(&record.header), Some(written));
            record.header.annotations.insert(FORMAT_ANNOTATION.into(), "2".into());
            assert_eq!((record.header.is_tombstone(), Tombstone::of(&record.header)), (true, None));
        }
    }

    #[test]
    fn neither_a_label_nor_a_name_makes_a_revision_a_tombstone() {
        let mut revision = record(Medium::Secret, &release("shop", 1, Status::Deployed, "kind: Service"));
        revision.header.labels.insert(LABEL.into(), "migrated".into());
        assert!(!revision.header.is_tombstone());
        revision.header.name = name("shop");
        assert!(revision.header.is_tombstone() && !revision.is_tombstone());
    }
}
