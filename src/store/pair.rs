//! A record beside its namesake in the other storage.

use crate::release::record::{DIGEST_ANNOTATION, Header, Medium, ORIGINAL_ANNOTATION, ReleaseRecord};

/// The ConfigMap and the Secret that have one record's name.
#[derive(Clone, Default)]
pub struct RecordPair {
    pub config_map: Option<Summary>,
    pub secret: Option<Summary>,
    /// Whether both are there and hold the same revision, if perhaps with another status.
    pub are_alike: bool,
}

/// A record without its content.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub header: Header,
    pub digest: String,
    pub is_immutable: bool,
}

/// What a snapshot keeps of a record's content.
#[derive(Clone)]
pub(super) struct Content {
    pub digest: String,
    pub is_immutable: bool,
    /// Whether it is a Secret that differs only in its status from the ConfigMap of its name.
    pub is_like_namesake: bool,
}

impl Content {
    pub fn of(record: &ReleaseRecord) -> Self {
        Self { digest: record.digest(), is_immutable: record.is_immutable, is_like_namesake: false }
    }
}

impl RecordPair {
    /// Why a prune must leave the record in `from`.
    pub fn reason_to_keep(&self, from: Medium) -> Option<&'static str> {
        let is_as_moved = self.get(from).is_some_and(|source| source.header.is_moved() && source.is_intact());
        match self.get(from.other()) {
            _ if !is_as_moved => Some("has changed since it was moved"),
            None => Some("is the last copy of its record, which Tiller may have purged on purpose"),
            Some(copy) if copy.header.is_moved() || !self.are_alike => {
                Some("differs from the record that now has its name")
            }
            Some(_) => None,
        }
    }

    pub fn put(&mut self, summary: Summary) {
        let medium = summary.header.medium;
        self.are_alike = self.get(medium.other()).is_some_and(|other| other.digest == summary.digest);
        *if medium == Medium::Secret { &mut self.secret } else { &mut self.config_map } = Some(summary);
    }

    pub fn get(&self, medium: Medium) -> Option<&Summary> {
        if medium == Medium::Secret { &self.secret } else { &self.config_map }.as_ref()
    }
}

impl Summary {
    pub fn of(record: &ReleaseRecord) -> Self {
        Self { header: record.header.clone(), digest: record.digest(), is_immutable: record.is_immutable }
    }

    /// Whether it still holds what `setup` found in it, or wrote.
    pub fn is_intact(&self) -> bool {
        self.header.annotation(DIGEST_ANNOTATION) == self.digest
    }

    /// Whether it was copied from `other` and has not changed, so that any difference is news in `other`.
    pub fn is_behind(&self, other: &Self) -> bool {
        self.is_intact() && (self.header.is_moved() || self.header.annotation(ORIGINAL_ANNOTATION) == other.header.uid)
    }
}
