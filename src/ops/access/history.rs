//! `history`: the calls in a Tiller's journal.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::ledger::LedgerRoute;
use crate::cluster::Cluster;
use crate::ledger::journal::Entry;
use crate::pki::earlier;
use crate::plan::Console;

/// Oldest first.
pub async fn calls(
    cluster: &Cluster,
    namespace: &str,
    release: Option<&str>,
    since: Option<Duration>,
    console: &dyn Console,
) -> Result<Vec<Entry>> {
    cluster.ensure_namespace(namespace).await?;
    let mut journal = LedgerRoute::open(cluster).await?.journal(cluster, namespace).await?;
    for fault in &journal.unreadable {
        console.note(&format!("warning: some calls are missing: {fault}"));
    }
    let start = since.map(|since| earlier(Timestamp::now(), since));
    journal.calls.retain(|call| Some(call.time) >= start && release.is_none_or(|release| release == call.release));
    Ok(journal.calls)
}
