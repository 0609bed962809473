//! Writing a backup of a namespace's records, whole or not at all.

use std::io::BufWriter;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

use crate::cluster::Cluster;
use crate::cluster::inventory::{self, Inventory};
use crate::finding::{Command, Finding};
use crate::plan::{Console, Stale};
use crate::release::backup::BackupWriter;
use crate::store::{self, Outlines, StoreSnapshot, UnfinishedMoves};

const ATTEMPTS: usize = 3;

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

pub fn ensure_writable(path: &Path) -> Result<()> {
    ensure!(path != "-", "a backup holds passwords, and is read back: give the name of a file");
    ensure!(
        path.symlink_metadata().is_err(),
        "{} exists, and may be the only copy of older records: choose another name",
        path.display()
    );
    stage(path).map(drop)
}

/// Writes a new backup file, and returns how many records it holds.
pub async fn write(cluster: &Cluster, store: &str, path: &Path) -> Result<usize> {
    let failed = || format!("could not write {}", path.display());
    for _ in 0..ATTEMPTS {
        let file = stage(path)?;
        let mut writer = BackupWriter::new(BufWriter::new(file.as_file()), store).with_context(failed)?;
        let written = StoreSnapshot::scan(cluster, store, |record| writer.add(record).with_context(failed)).await?;
        let count = writer.finish().with_context(failed)?;
        // Between two lists, a record may have gone from the second kind to the first.
        match written.confirm_unchanged(cluster).await {
            Err(error) if error.is::<Stale>() => continue,
            confirmed => confirmed?,
        }
        file.as_file().sync_all().with_context(failed)?;
        file.persist_noclobber(path).with_context(failed)?;
        std::fs::File::open(folder_of(path)).and_then(|folder| folder.sync_all()).with_context(failed)?;
        return Ok(count);
    }
    bail!("the records of {store} keep changing, so no file was written; run this again when Tiller is quiet")
}

/// A temporary file beside `path`, which only its owner can read.
fn stage(path: &Path) -> Result<NamedTempFile> {
    NamedTempFile::new_in(folder_of(path))
        .with_context(|| format!("can't write {}; choose a folder that you can write to", path.display()))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}
