//! Writing a backup of a namespace's records, whole or not at all.

use std::io::BufWriter;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::cluster::Cluster;
use crate::files;
use crate::plan::Stale;
use crate::release::backup::BackupWriter;
use crate::store::StoreSnapshot;

const ATTEMPTS: usize = 3;

pub fn ensure_writable(path: &Path) -> Result<()> {
    ensure!(path != "-", "a backup holds passwords, and is read back: give the name of a file");
    ensure!(
        path.symlink_metadata().is_err(),
        "{} exists, and may be the only copy of older records: choose another name",
        path.display()
    );
    files::check_creatable(files::folder_of(path))
}

/// Writes a new backup file, and returns how many records it holds.
pub async fn write(cluster: &Cluster, store: &str, path: &Path) -> Result<usize> {
    let failed = || format!("could not write {}", path.display());
    for _ in 0..ATTEMPTS {
        let file = files::stage_out_of_git(path)?;
        let mut writer = BackupWriter::new(BufWriter::new(file.as_file()), store).with_context(failed)?;
        let written = StoreSnapshot::scan(cluster, store, |record| writer.add(record).with_context(failed)).await?;
        let count = writer.finish().with_context(failed)?;
        // Between two lists, a record may have gone from the second kind to the first.
        match written.confirm_unchanged(cluster).await {
            Err(error) if error.is::<Stale>() => continue,
            confirmed => confirmed?,
        }
        return files::persist_new(file, path).map(|()| count);
    }
    bail!("the records of {store} keep changing, so no file was written; run this again when Tiller is quiet")
}
