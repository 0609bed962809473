//! The calls in a Tiller's journal.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::installation::history_destroyed;
use crate::cluster::{Cluster, kinds, refusal_code};
use crate::ledger::journal::{Entry, MAX_CHANGES, MAX_REFUSALS};
use crate::ledger::route::LedgerRoute;
use crate::pki::earlier;
use crate::plan::Console;

pub struct CallHistory {
    /// Oldest first.
    pub calls: Vec<Entry>,
    /// The time from which every change is on record, if earlier ones may have been dropped.
    pub changes_whole_since: Option<Timestamp>,
    pub refusals_whole_since: Option<Timestamp>,
}

/// Warns if calls of the time that is asked for may be missing.
pub async fn read(
    cluster: &Cluster,
    namespace: &str,
    release: Option<&str>,
    since: Option<Duration>,
    console: &dyn Console,
) -> Result<CallHistory> {
    cluster.ensure_namespace(namespace).await?;
    let mut journal = LedgerRoute::open(cluster).await?.journal(cluster, namespace).await?;
    for fault in &journal.unreadable {
        console.note(&format!("warning: some calls are missing: {fault}"));
    }
    let start = since.map(|since| earlier(Timestamp::now(), since));
    let (changes_whole_since, refusals_whole_since) = (journal.changes_whole_since(), journal.refusals_whole_since());
    for (what, limit, whole_since) in
        [("changes", MAX_CHANGES, changes_whole_since), ("refusals", MAX_REFUSALS, refusals_whole_since)]
    {
        if let Some(time) = whole_since.filter(|time| Some(*time) > start) {
            console.note(&format!(
                "warning: the record of {what} in {namespace} is whole only since {time:.0}, because it keeps the \
                 newest {limit}. For earlier ones, see the signer's log"
            ));
        }
    }
    let destroyed = destroyed(cluster, namespace).await?;
    if let Some(time) = destroyed.filter(|time| Some(*time) > start) {
        console.warn(&format!(
            "uninstall destroyed the history of {namespace} at {time:.0}. Earlier calls are in the files of its --backup-dir"
        ));
    }
    let [changes_whole_since, refusals_whole_since] =
        [changes_whole_since, refusals_whole_since].map(|time| time.max(destroyed));
    journal.calls.retain(|call| Some(call.time) >= start && release.is_none_or(|release| release == call.release));
    Ok(CallHistory { calls: journal.calls, changes_whole_since, refusals_whole_since })
}

/// Someone who may not read the Namespace is not told.
async fn destroyed(cluster: &Cluster, namespace: &str) -> Result<Option<Timestamp>> {
    match cluster.get_metadata(kinds::NAMESPACE, "", namespace).await {
        Err(error) if refusal_code(&error) == Some(403) => Ok(None),
        found => Ok(history_destroyed(&found?.unwrap_or_default())),
    }
}
