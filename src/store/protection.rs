//! Keeping Helm 2 from a release that has left it. Its tombstones are written before its records go, and lifted only
//! once those are back.

use anyhow::{Result, ensure};
use async_trait::async_trait;
use jiff::Timestamp;

use super::{
    History, StoreSnapshot, create_verified, delete, find, placeholder, replace_verified, rights_on, try_create,
};
use crate::cluster::quota::NewObjects;
use crate::cluster::{Cluster, Right};
use crate::plan::{Run, Step};
use crate::release::record::tombstone::{self, Departure, Tombstone};
use crate::release::record::{Header, Medium, ReleaseRecord};

/// The tombstones and placeholders that one release lacks in one namespace.
pub struct Protection {
    tiller_namespace: String,
    tombstone: Tombstone,
    /// Each with the tombstone that is there, and gives another reason.
    tombstones: Vec<(Medium, Option<Header>)>,
    placeholders: Vec<Medium>,
    /// The storages in which the release's first record has to go before a placeholder can take its name.
    occupied: Vec<Medium>,
}

impl Protection {
    /// A migrated release gets placeholders too.
    pub fn decide(records: &StoreSnapshot, tombstone: Tombstone) -> Self {
        let absent = History::default();
        let history = records.history(&tombstone.release).unwrap_or(&absent);
        let mut tombstones = Vec::new();
        for medium in Medium::BOTH {
            let stored = history.tombstones.iter().find(|header| header.medium == medium);
            if stored.and_then(Tombstone::of).is_none_or(|stored| stored.departure != tombstone.departure) {
                tombstones.push((medium, stored.cloned()));
            }
        }
        let is_migrated = tombstone.departure == Departure::Migrated;
        let placeholders = if is_migrated { placeholder::missing(records, &tombstone.release) } else { Vec::new() };
        let first = history.live.iter().chain(&history.moved).filter(|header| header.revision() == 1);
        let occupied = first.map(|header| header.medium).collect();
        Self { tiller_namespace: records.namespace.clone(), tombstone, tombstones, placeholders, occupied }
    }

    /// For a caller that does not free the name of the first record before it applies this step.
    pub fn where_names_are_free(mut self) -> Self {
        self.placeholders.retain(|medium| !self.occupied.contains(medium));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.tombstones.is_empty() && self.placeholders.is_empty()
    }

    pub fn new_objects(&self) -> impl Iterator<Item = NewObjects> {
        let tombstones = self.tombstones.iter().filter(|(_, stored)| stored.is_none()).map(|(medium, _)| medium);
        let placeholders = self.placeholders.iter().filter(|medium| !self.occupied.contains(medium));
        tombstones.chain(placeholders).map(|medium| NewObjects::new(&self.tiller_namespace, *medium, 1))
    }

    pub async fn write_tombstones(&self, cluster: &Cluster) -> Result<()> {
        for (medium, stored) in &self.tombstones {
            match stored {
                Some(stored) => replace_verified(cluster, &self.record(*medium), stored).await?,
                None => create_verified(cluster, &self.record(*medium)).await?,
            };
        }
        Ok(())
    }

    pub async fn write_placeholders(&self, cluster: &Cluster) -> Result<()> {
        for medium in &self.placeholders {
            placeholder::create(cluster, *medium, &self.tiller_namespace, &self.tombstone.release).await?;
        }
        Ok(())
    }

    fn record(&self, medium: Medium) -> ReleaseRecord {
        self.tombstone.record(medium, &self.tiller_namespace, Timestamp::now())
    }
}

#[async_trait(?Send)]
impl Step for Protection {
    fn describe(&self) -> Vec<String> {
        let release = &self.tombstone.release;
        let tombstones = (!self.tombstones.is_empty())
            .then(|| format!("leave a tombstone of {release}, so that Helm 2 can't install it again"));
        let placeholders = (!self.placeholders.is_empty())
            .then(|| format!("keep Tiller from writing {} again", placeholder::name(release)));
        tombstones.into_iter().chain(placeholders).collect()
    }

    fn rights(&self) -> Vec<Right> {
        let mut rights = Vec::new();
        for (medium, stored) in &self.tombstones {
            let verb = if stored.is_some() { "update" } else { "create" };
            rights.extend(rights_on(*medium, &self.tiller_namespace, &["get", verb]));
        }
        for medium in &self.placeholders {
            rights.extend(rights_on(*medium, &self.tiller_namespace, &["create"]));
        }
        rights
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        for (medium, _) in self.tombstones.iter().filter(|(_, stored)| stored.is_none()) {
            let record = self.record(*medium);
            let header = &record.header;
            ensure!(
                find(cluster, *medium, &header.namespace, &header.name).await?.is_none_or(|there| there.is_tombstone()),
                "{header} is in the way of the release's tombstone: rename or delete it"
            );
            try_create(cluster, &record).await?;
        }
        for medium in &self.placeholders {
            try_create(cluster, &placeholder::record(*medium, &self.tiller_namespace, &self.tombstone.release)).await?;
        }
        Ok(())
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        self.write_tombstones(&run.cluster).await?;
        self.write_placeholders(&run.cluster).await
    }
}

/// Deletes a release's tombstones, once the caller has seen that Tiller has its records.
pub async fn lift_tombstones(cluster: &Cluster, tiller_namespace: &str, release: &str) -> Result<()> {
    for medium in Medium::BOTH {
        let stored = find(cluster, medium, tiller_namespace, &tombstone::name(release)).await?;
        if let Some(stored) = stored.filter(|stored| stored.header.is_tombstone()) {
            ensure!(
                stored.is_tombstone(),
                "{} has been edited, and holds more than a tombstone: save and delete it",
                stored.header
            );
            delete(cluster, &stored.header).await?;
        }
    }
    Ok(())
}
