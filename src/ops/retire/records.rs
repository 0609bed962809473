//! Backing the Helm 2 records up, and deleting those that the file is then found to hold.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use async_trait::async_trait;

use super::Retirement;
use crate::cluster::{Cluster, Right};
use crate::plan::{Run, Step};
use crate::release::record::Header;
use crate::steps::backup::{self, BackupFile};
use crate::steps::workload::{Stop, TemplateChange};
use crate::store::{self, Protection, StoreSnapshot, Summary};

/// Checks that the stopped Tiller wrote nothing more, and writes the file unless an earlier run has.
pub struct SaveRecords {
    path: PathBuf,
    exists: bool,
    records: StoreSnapshot,
    stopped: Vec<TemplateChange>,
}

/// Deletes the records, once the tombstones stand. Tombstones and placeholders stay.
pub struct RemoveRecords {
    protections: Vec<Protection>,
    path: PathBuf,
    records: StoreSnapshot,
}

impl RemoveRecords {
    pub fn decide(
        retirement: &Retirement,
        records: StoreSnapshot,
        protections: Vec<Protection>,
        backed_up: Option<Vec<Summary>>,
        stopped: &[TemplateChange],
    ) -> Result<(SaveRecords, Self)> {
        let (path, exists) = (retirement.backup.clone(), backed_up.is_some());
        backed_up.map(|entries| ensure_holds(&path, &entries, &records)).transpose()?;
        let save = SaveRecords { path: path.clone(), exists, records: records.clone(), stopped: stopped.to_vec() };
        Ok((save, Self { protections, path, records }))
    }
}

/// Fails unless the backup has each record, with the same labels and the same bytes.
fn ensure_holds(path: &Path, entries: &[Summary], records: &StoreSnapshot) -> Result<()> {
    let key = |Summary { header, digest, .. }: &Summary| (header.to_string(), header.labels.clone(), digest.clone());
    let held: BTreeSet<_> = entries.iter().map(key).collect();
    let is_held = |header: &Header| records.summary(header).is_some_and(|summary| held.contains(&key(&summary)));
    match records.records().find(|header| !is_held(header)) {
        Some(missing) => bail!(
            "{} does not hold {missing} as it is now, and a backup is never overwritten: give --backup another name",
            path.display(),
        ),
        None => Ok(()),
    }
}

#[async_trait(?Send)]
impl Step for SaveRecords {
    fn describe(&self) -> Vec<String> {
        let (count, path) = (self.records.records().count(), self.path.display());
        vec![if self.exists {
            format!("check again, and read back {path}, which holds these {count} release records already")
        } else {
            format!("check again, write {count} release records to {path}, and read it back")
        }]
    }

    fn locks(&self) -> Vec<String> {
        vec![self.records.namespace.clone()]
    }

    async fn confirm_basis(&self, cluster: &Cluster) -> Result<()> {
        self.records.confirm_unchanged(cluster).await
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        self.confirm_basis(&run.cluster).await?;
        if !self.exists {
            backup::write(&run.cluster, &self.records.namespace, &self.path).await?;
        }
        let entries: Vec<Summary> = BackupFile::open(&self.path)?.entries.into_iter().map(|(_, entry)| entry).collect();
        ensure_holds(&self.path, &entries, &self.records)?;
        Stop::confirm_stopped(&self.stopped, &run.cluster).await
    }
}

#[async_trait(?Send)]
impl Step for RemoveRecords {
    fn describe(&self) -> Vec<String> {
        let tombstones = (!self.protections.is_empty()).then(|| {
            format!("leave tombstones of {} releases, so that Helm 2 can't install them again", self.protections.len())
        });
        let deleting =
            format!("delete {} release records in {}", self.records.records().count(), self.records.namespace);
        tombstones.into_iter().chain([deleting]).collect()
    }

    fn parts(&self) -> Vec<&dyn Step> {
        self.protections.iter().map(|protection| protection as &dyn Step).collect()
    }

    fn rights(&self) -> Vec<Right> {
        self.records
            .records()
            .flat_map(|header| store::rights_on(header.medium, &header.namespace, &["delete"]))
            .collect()
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        store::try_delete(cluster, self.records.records()).await
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let cluster = &run.cluster;
        run.each("Protecting", &self.protections, async |protection| protection.write_tombstones(cluster).await)
            .await?;
        for round in self.records.removal_order() {
            run.each("Deleting", round, async |header| store::delete(cluster, header).await).await?;
        }
        // A placeholder takes the name of a first record.
        run.each("Protecting", &self.protections, async |protection| protection.write_placeholders(cluster).await)
            .await?;
        // Only a Tiller that runs as a local process can have written one.
        match StoreSnapshot::scan(&run.cluster, &self.records.namespace, |_| Ok(())).await?.records().next() {
            Some(late) => bail!("Helm 2 has written {late} since the backup, so the next run needs another --backup"),
            None => Ok(()),
        }
    }

    /// From here on Tiller would see only some of its records, so it stays stopped.
    async fn recover(&self, _: &Run<'_>) -> Option<String> {
        Some(format!(
            "Tiller is stopped, and {} holds every record that was deleted; run this again to finish",
            self.path.display()
        ))
    }
}
