//! What `migrate` would write of a release, for a rehearsal to lay over what Helm reads.

use anyhow::{Result, bail};
use serde_json::Value;

use super::escalation::Choice;
use super::ownership::Ownership;
use super::snapshot::{MigrateSnapshot, ReleaseToMigrate};
use super::{MigrateOptions, decide};
use crate::cluster::Cluster;
use crate::store::{History, StoreSnapshot};
use crate::survey::conversion::Converter;
use crate::survey::escalation::RightsByStore;

pub struct MigrationPreviewer {
    snapshot: MigrateSnapshot,
    options: MigrateOptions,
    ownership: Ownership,
}

#[derive(Clone)]
pub struct MigrationPreview {
    /// Helm 3's Secrets, oldest first. An upgrade reads only the deployed revision and the newest.
    pub records: Vec<Value>,
    /// The API path of each live object, and the merge patch that marks it as Helm 3's.
    pub marks: Vec<(String, Value)>,
}

impl MigrationPreviewer {
    /// With no release named, it covers all of Tiller's.
    pub async fn read(cluster: &Cluster, chosen: &MigrateOptions) -> Result<Self> {
        let options = MigrateOptions { history: Some(1), ..chosen.clone() };
        let snapshot = MigrateSnapshot::read(cluster, &options).await?;
        Ok(Self { ownership: Ownership::read(&snapshot).await?, snapshot, options })
    }

    pub fn records(&self) -> &StoreSnapshot {
        &self.snapshot.records
    }

    pub fn rights(&self) -> &RightsByStore {
        &self.snapshot.rights
    }

    pub fn converter(&self) -> &Converter {
        &self.snapshot.converter
    }

    /// Fails with the reason for which `migrate` would refuse the release. What escalates is kept, so that the
    /// rehearsal can report it.
    pub async fn of(&self, history: &History) -> Result<MigrationPreview> {
        decide::ensure_one_history(history, &self.snapshot.in_use)?;
        let ReleaseToMigrate::Converted(read) =
            ReleaseToMigrate::read(&self.snapshot, history, &self.options, Choice::Allow).await?
        else {
            bail!("it has been migrated");
        };
        let (step, _) = decide::step_for(&self.snapshot, &self.ownership, read)?;
        let mut records = Vec::new();
        for index in 0..step.release.helm2.len() {
            if step.converted.is_kept(index) {
                records.extend(step.converted.records(&self.snapshot.cluster, index).await?.1);
            }
        }
        Ok(MigrationPreview {
            records,
            marks: step.markings.iter().map(|marking| (marking.path.clone(), marking.patch())).collect(),
        })
    }
}
