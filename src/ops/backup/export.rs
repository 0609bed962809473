//! Writing a backup of a namespace's records, whole or not at all.

use std::io::BufWriter;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

use crate::cluster::inventory::Inventory;
use crate::cluster::{Cluster, parse};
use crate::pki::fingerprint;
use crate::plan::Console;
use crate::release::backup::BackupWriter;
use crate::release::record::{Header, ReleaseRecord};
use crate::store::{self, EVERY_RECORD, kind_of};

const ATTEMPTS: usize = 3;

pub async fn export(cluster: &Cluster, namespace: &str, path: &Path, console: &dyn Console) -> Result<()> {
    ensure_writable(path)?;
    let store = store::store_of(&Inventory::take(cluster, namespace).await?.tillers, namespace)?;
    if store::every_header(cluster, &store).await?.is_empty() {
        store::named(cluster, namespace, &[], &[]).await?;
        bail!("{store} holds no Helm 2 record, so no file was written; see tillerguard releases -A");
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

/// Never overwrites. Returns how many records it holds.
pub async fn write(cluster: &Cluster, store: &str, path: &Path) -> Result<usize> {
    let failed = || format!("could not write {}", path.display());
    for _ in 0..ATTEMPTS {
        let (file, mut written) = (stage(path)?, 0);
        let mut writer = BackupWriter::new(BufWriter::new(file.as_file()), store).with_context(failed)?;
        for (medium, selector) in EVERY_RECORD {
            let add = |record: ReleaseRecord| {
                written ^= version(&record.header);
                if record.payload().is_some() { writer.add(record).with_context(failed) } else { Ok(()) }
            };
            store::for_each(cluster, medium, store, selector, add).await?;
        }
        let count = writer.finish().with_context(failed)?;
        // Between two lists, a record may have gone from the second kind to the first.
        if written == versions_now(cluster, store).await? {
            file.as_file().sync_all().with_context(failed)?;
            file.persist_noclobber(path).with_context(failed)?;
            std::fs::File::open(folder_of(path)).and_then(|folder| folder.sync_all()).with_context(failed)?;
            return Ok(count);
        }
    }
    bail!("the records of {store} keep changing, so no file was written; run this again when Tiller is quiet")
}

/// Only its owner can read it.
fn stage(path: &Path) -> Result<NamedTempFile> {
    NamedTempFile::new_in(folder_of(path))
        .with_context(|| format!("can't write {}; choose a folder that you can write to", path.display()))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}

async fn versions_now(cluster: &Cluster, store: &str) -> Result<u128> {
    let mut versions = 0;
    for (medium, selector) in EVERY_RECORD {
        let query = kind_of(medium).all_in(store).labelled(selector).metadata();
        cluster
            .for_each(query, |json| parse(json).map(|object| versions ^= version(&Header::of(medium, &object))))
            .await?;
    }
    Ok(versions)
}

fn version(header: &Header) -> u128 {
    u128::from_le_bytes(fingerprint(format!("{} {}", header.uid, header.resource_version).as_bytes()))
}
