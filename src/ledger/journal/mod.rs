//! Who changed which release through the gate, and who was refused.
//!
//! A journal is a set of segments. Each is a ConfigMap that only one replica appends to. A change is written when it
//! begins and again when it ends, perhaps by two replicas, and the reader joins the two by their id.

mod entry;
mod segment;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::entry::{DRY_RUN, Entry, Outcome};
use self::segment::Segment;
pub use self::writer::JournalWriter;
use super::client::LedgerClient;
use super::namespace::{KIND_LABEL, NamespaceId};
use crate::cluster::kinds;
use crate::names::SYSTEM_NAMESPACE;
use crate::pki::later;
use crate::text::explain;

pub const KIND: &str = "journal";
pub const MAX_CHANGES: usize = 2000;
/// Counted apart, so that someone who is refused can't push a change out.
pub const MAX_REFUSALS: usize = 200;
/// How far the clocks of two replicas and a reader may differ.
const CLOCK_SKEW: Duration = Duration::from_mins(10);

#[derive(Default, Serialize, Deserialize)]
pub struct Journal {
    /// Oldest first.
    pub calls: Vec<Entry>,
    /// What is wrong with each segment that is damaged, or in a newer format.
    pub unreadable: Vec<String>,
}

impl Journal {
    /// The time from which every change is here, if earlier ones may have been dropped.
    pub fn changes_whole_since(&self) -> Option<Timestamp> {
        self.whole_since(false, MAX_CHANGES)
    }

    /// The same for refusals.
    pub fn refusals_whole_since(&self) -> Option<Timestamp> {
        self.whole_since(true, MAX_REFUSALS)
    }

    /// Nothing is dropped until the journal is full, and it then stays full.
    fn whole_since(&self, is_refusal: bool, limit: usize) -> Option<Timestamp> {
        let times = || self.calls.iter().filter(|call| call.is_refusal() == is_refusal).map(|call| call.time);
        (times().count() >= limit).then(|| times().fold(Timestamp::now(), Timestamp::min))
    }
}

impl LedgerClient {
    pub async fn journal(&self, namespace: &NamespaceId) -> Result<Journal> {
        let (segments, unreadable) = self.segments(namespace).await?;
        Ok(Journal { calls: newest(&segments), unreadable })
    }

    pub async fn stored_segments(&self, namespace: &NamespaceId) -> Result<Vec<serde_json::Value>> {
        let selector = format!("{KIND_LABEL}={KIND},{}", namespace.selector());
        let listed = self.cluster.list(kinds::CONFIG_MAP.all_in(SYSTEM_NAMESPACE).labelled(&selector)).await;
        listed.with_context(|| format!("could not list the journal in {SYSTEM_NAMESPACE}"))
    }

    /// The segments that can be read, and what is wrong with each of the others.
    async fn segments(&self, namespace: &NamespaceId) -> Result<(Vec<Segment>, Vec<String>)> {
        let (mut segments, mut unreadable) = (Vec::new(), Vec::new());
        for stored in self.stored_segments(namespace).await? {
            match Segment::read(&stored) {
                Ok(segment) => segments.push(segment),
                Err(error) => unreadable.push(explain(&error)),
            }
        }
        Ok((segments, unreadable))
    }
}

/// The calls that the journal keeps, each once and oldest first.
fn newest(segments: &[Segment]) -> Vec<Entry> {
    let mut calls: Vec<&Entry> = by_id(segments).into_values().collect();
    // An earlier signer stored any time that it was given. Entries from the future go first, or they would stay for ever.
    let horizon = later(Timestamp::now(), CLOCK_SKEW);
    calls.sort_by_key(|entry| (entry.time <= horizon, entry.time));
    let (refusals, changes): (Vec<_>, Vec<_>) = calls.into_iter().rev().partition(|entry| entry.is_refusal());
    let kept = changes.into_iter().take(MAX_CHANGES).chain(refusals.into_iter().take(MAX_REFUSALS));
    let mut kept: Vec<Entry> = kept.cloned().collect();
    kept.sort_by_key(|entry| entry.time);
    kept
}

/// Each call's end, or its beginning while it has none.
fn by_id(segments: &[Segment]) -> BTreeMap<&str, &Entry> {
    let mut calls: BTreeMap<&str, &Entry> = BTreeMap::new();
    for entry in segments.iter().flat_map(|segment| &segment.entries) {
        let known = calls.entry(&entry.id).or_insert(entry);
        if known.outcome == Outcome::Unknown {
            *known = entry;
        }
    }
    calls
}
