//! Appending to journals, and deleting the segments that they have outgrown.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::json;
use tokio::sync::Mutex;

use super::segment::Segment;
use super::{Entry, by_id, newest};
use crate::cluster::{kinds, refusal_code};
use crate::ledger::client::LedgerClient;
use crate::ledger::namespace::NamespaceId;
use crate::names::SYSTEM_NAMESPACE;
use crate::text::explain;

type OpenSegment = Arc<Mutex<Option<Segment>>>;

/// One replica's writer.
pub struct JournalWriter {
    ledger: LedgerClient,
    /// For each namespace, the segment that takes its changes and the one that takes its refusals.
    open: Mutex<BTreeMap<(NamespaceId, bool), OpenSegment>>,
}

impl JournalWriter {
    pub fn new(ledger: LedgerClient) -> Self {
        Self { ledger, open: Mutex::default() }
    }

    /// The call with this id. The journal is listed only if this replica's open segment lacks it.
    pub async fn find(&self, namespace: &NamespaceId, id: &str) -> Result<Option<Entry>> {
        let find = |segments: &[Segment]| by_id(segments).remove(id).cloned();
        let slot = self.slot(namespace, false).await;
        if let Some(entry) = find(slot.lock().await.as_slice()) {
            return Ok(Some(entry));
        }
        Ok(find(&self.ledger.segments(namespace).await?.0))
    }

    async fn slot(&self, namespace: &NamespaceId, is_for_refusals: bool) -> OpenSegment {
        self.open.lock().await.entry((namespace.clone(), is_for_refusals)).or_default().clone()
    }

    /// Returns once the entry is stored.
    pub async fn append(&self, namespace: &NamespaceId, entry: Entry) -> Result<()> {
        let slot = self.slot(namespace, entry.is_refusal()).await;
        let mut slot = slot.lock().await;
        let failure = || format!("could not write the journal in {SYSTEM_NAMESPACE}");
        // Taken out, so that a write whose outcome we never learn leaves no stale segment here.
        if let Some(mut segment) = slot.take() {
            segment.entries.push(entry.clone());
            if let Some(config_map) = segment.to_config_map() {
                match self.ledger.cluster.replace(kinds::CONFIG_MAP, &config_map).await {
                    // Someone has deleted or edited it, so it is ours no longer.
                    Err(error) if matches!(refusal_code(&error), Some(404 | 409)) => {}
                    written => {
                        *slot =
                            Some(Segment { metadata: written.with_context(failure)?["metadata"].take(), ..segment });
                        return Ok(());
                    }
                }
            }
        }
        let segment = Segment { entries: vec![entry], ..Segment::new(namespace)? };
        let config_map = segment.to_config_map().context("the entry is too long for the journal")?;
        let mut written = self.ledger.cluster.create(kinds::CONFIG_MAP, &config_map).await.with_context(failure)?;
        *slot = Some(Segment { metadata: written["metadata"].take(), ..segment });

        let (ledger, namespace) = (self.ledger.clone(), namespace.clone());
        tokio::spawn(async move {
            if let Err(error) = ledger.prune_journal(&namespace).await {
                tracing::warn!(namespace = namespace.name, error = explain(&error), "could not shorten a journal");
            }
        });
        Ok(())
    }
}

impl LedgerClient {
    /// Deletes each segment that holds none of the newest calls, unless its replica has appended to it since.
    pub(super) async fn prune_journal(&self, namespace: &NamespaceId) -> Result<()> {
        let (segments, _) = self.segments(namespace).await?;
        let kept: BTreeSet<String> = newest(&segments).into_iter().map(|entry| entry.id).collect();
        for segment in segments.iter().filter(|segment| segment.entries.iter().all(|entry| !kept.contains(&entry.id))) {
            match self.cluster.delete(kinds::CONFIG_MAP, &json!({"metadata": segment.metadata})).await {
                Err(error) if refusal_code(&error) == Some(409) => {}
                deleted => deleted?,
            }
        }
        Ok(())
    }
}
