//! Backing the Helm 2 records up, and deleting those that the file is then found to hold.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use async_trait::async_trait;

use super::Retirement;
use crate::cluster::{Cluster, Right};
use crate::ops::backup::{self, BackupFile};
use crate::ops::workload::{Stop, TemplateChange};
use crate::plan::{Run, Stale, Step};
use crate::release::record::Header;
use crate::store::{self, Summary, kind_of};

/// Checks that the stopped Tiller wrote nothing more, and writes the file unless an earlier run has.
pub struct SaveRecords {
    store: String,
    path: PathBuf,
    exists: bool,
    records: Vec<Summary>,
    stopped: Vec<TemplateChange>,
}

pub struct RemoveRecords {
    store: String,
    path: PathBuf,
    records: Vec<Summary>,
    placeholders: Vec<Header>,
}

impl RemoveRecords {
    pub fn decide(
        retirement: &Retirement,
        store: String,
        records: Vec<Summary>,
        placeholders: Vec<Header>,
        backed_up: Option<Vec<Summary>>,
        stopped: &[TemplateChange],
    ) -> Result<(SaveRecords, Self)> {
        let (path, exists) = (retirement.backup.clone(), backed_up.is_some());
        backed_up.map(|entries| ensure_holds(&path, &entries, &records)).transpose()?;
        let save = SaveRecords {
            store: store.clone(),
            path: path.clone(),
            exists,
            records: records.clone(),
            stopped: stopped.to_vec(),
        };
        Ok((save, Self { store, path, records, placeholders }))
    }
}

/// With the same labels and the same bytes.
fn ensure_holds(path: &Path, entries: &[Summary], records: &[Summary]) -> Result<()> {
    let key = |Summary { header, digest, .. }: &Summary| (header.to_string(), header.labels.clone(), digest.clone());
    let held: BTreeSet<_> = entries.iter().map(key).collect();
    match records.iter().find(|record| !held.contains(&key(record))) {
        Some(missing) => bail!(
            "{} does not hold {} as it is now, and a backup is never overwritten: give --backup another name",
            path.display(),
            missing.header
        ),
        None => Ok(()),
    }
}

fn read_back(path: &Path, records: &[Summary]) -> Result<()> {
    let entries: Vec<Summary> = BackupFile::open(path)?.entries.into_iter().map(|(_, entry)| entry).collect();
    ensure_holds(path, &entries, records)
}

#[async_trait(?Send)]
impl Step for SaveRecords {
    fn describe(&self) -> Vec<String> {
        let (count, path) = (self.records.len(), self.path.display());
        vec![if self.exists {
            format!("check again, and read back {path}, which holds these {count} release records already")
        } else {
            format!("check again, write {count} release records to {path}, and read it back")
        }]
    }

    fn rights(&self) -> Vec<Right> {
        Vec::new()
    }

    fn locks(&self) -> Vec<String> {
        vec![self.store.clone()]
    }

    async fn confirm_basis(&self, cluster: &Cluster) -> Result<()> {
        let seen: BTreeSet<_> =
            self.records.iter().map(|record| (&record.header.uid, &record.header.resource_version)).collect();
        for header in store::every_header(cluster, &self.store).await? {
            // One with no release in it was passed over.
            if !seen.contains(&(&header.uid, &header.resource_version))
                && store::fetch(cluster, &header).await?.payload().is_some()
            {
                bail!(Stale(header.to_string()));
            }
        }
        Ok(())
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        self.confirm_basis(&run.cluster).await?;
        if !self.exists {
            backup::write(&run.cluster, &self.store, &self.path).await?;
        }
        read_back(&self.path, &self.records)?;
        Stop::confirm_stopped(&self.stopped, &run.cluster).await
    }
}

#[async_trait(?Send)]
impl Step for RemoveRecords {
    fn describe(&self) -> Vec<String> {
        let placeholders = (!self.placeholders.is_empty())
            .then(|| format!(", and the {} placeholders of migrate", self.placeholders.len()));
        vec![format!(
            "delete {} release records in {}{}",
            self.records.len(),
            self.store,
            placeholders.unwrap_or_default()
        )]
    }

    fn rights(&self) -> Vec<Right> {
        let headers = self.records.iter().map(|record| &record.header).chain(&self.placeholders);
        headers.map(|header| Right::new("delete", kind_of(header.medium), &self.store, "")).collect()
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        // Oldest first, so that a second run judges each release by the same newest revision.
        let mut headers: Vec<&Header> = self.records.iter().map(|record| &record.header).collect();
        headers.sort_by_key(|header| (!header.is_tillers(), header.revision()));
        let delete = async |header: &Header| store::delete(&run.cluster, header).await;
        run.each("Deleting", headers.into_iter().chain(&self.placeholders), delete).await.map(drop)
    }

    /// From here on Tiller would see only some of its records, so it stays stopped.
    async fn recover(&self, _: &Run<'_>) -> Option<String> {
        Some(format!(
            "Tiller is stopped, and {} holds every release record; run this again to finish",
            self.path.display()
        ))
    }
}
