//! `releases export`.

use std::path::Path;

use anyhow::{Result, bail};

use crate::cluster::Cluster;
use crate::cluster::inventory::{self, Inventory};
use crate::finding::{Command, Finding};
use crate::plan::Console;
use crate::steps::backup::{ensure_writable, write};
use crate::store::{self, Outlines, StoreSnapshot, UnfinishedMoves};

pub async fn export(cluster: &Cluster, namespace: &str, path: &Path, console: &dyn Console) -> Result<()> {
    ensure_writable(path)?;
    let store = inventory::store_of(&Inventory::take(cluster, namespace).await?.tillers, namespace)?;
    for unfinished in UnfinishedMoves::read(cluster, &store).await?.found {
        console.note(&format!("warning: {unfinished}. To finish it: {}", unfinished.command()));
    }
    let outlines = Outlines::read(cluster, &store).await.complete()?;
    for history in outlines.iter().flat_map(StoreSnapshot::releases) {
        if let Some(Finding { message, fix, .. }) = history.unfinished(history.state()) {
            console.note(&format!("warning: {message}. To finish it: {fix}"));
        }
    }
    if outlines.iter().flat_map(StoreSnapshot::records).next().is_none() {
        store::explain_absence(cluster, namespace, None).await?;
        bail!("{store} holds no Helm 2 record, so no file was written; see {}", Command::ours("releases -A"));
    }
    // Dropping the work removes the part that has been written.
    let count = tokio::select! {
        count = write(cluster, &store, path) => count?,
        signal = console.interruption()? => bail!("stopped by {signal}, so no file was written"),
    };
    console.line(&format!("Wrote {count} release records of {store} to {}. It holds their passwords.", path.display()));
    Ok(())
}
