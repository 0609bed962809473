//! Keeping Helm 2 from a release that has left it, or one of its storages. The tombstones are written before the
//! records go, and lifted only where those come back.

use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use jiff::Timestamp;

use super::{
    History, StoreSnapshot, create_verified, delete, fetch, placeholder, read, replace_verified, rights_on, trial,
};
use crate::cluster::quota::NewObjects;
use crate::cluster::{Cluster, Right, wait_for};
use crate::concurrent;
use crate::plan::{Run, Step};
use crate::release::record::tombstone::{Departure, Tombstone};
use crate::release::record::{Header, Medium, ReleaseRecord, TILLERS_OWN};

/// A quota learns of a deletion only through its controller.
const QUOTA_CATCHES_UP_WITHIN: Duration = Duration::from_mins(1);

/// The tombstones and placeholders that one release lacks in one namespace.
pub struct Protection {
    tiller_namespace: String,
    tombstone: Tombstone,
    tombstones: Vec<MissingTombstone>,
    placeholders: Vec<Medium>,
    /// The storages in which the release's first record has to go before a placeholder can take its name.
    occupied: Vec<Medium>,
    awaits_room: bool,
}

struct MissingTombstone {
    medium: Medium,
    /// The tombstone that is there, and gives another reason.
    over: Option<Header>,
    is_emptied: bool,
}

impl Protection {
    /// For a release that leaves the Tiller. Unless it has been deleted, it gets placeholders too.
    pub fn decide(records: &StoreSnapshot, tombstone: Tombstone) -> Self {
        let absent = History::default();
        let history = records.history(&tombstone.release).unwrap_or(&absent);
        let mut tombstones = Vec::new();
        for medium in Medium::BOTH {
            let stored = history.tombstone_in(medium);
            if stored.and_then(Tombstone::of).is_none_or(|stored| stored.departure != tombstone.departure) {
                // With no live record to tell where the release was, it is taken to have been in Tiller's default.
                let is_emptied = history.has_records_in(medium)
                    || stored.is_some_and(|stored| stored.is_pruned_tombstone() || stored.marks_emptied_storage())
                    || (medium == Medium::ConfigMap && history.live.is_empty());
                tombstones.push(MissingTombstone { medium, over: stored.cloned(), is_emptied });
            }
        }
        let has_objects = tombstone.departure != Departure::Deleted;
        let placeholders = if has_objects { placeholder::missing(records, &tombstone.release) } else { Vec::new() };
        let first = history.live.iter().chain(&history.moved).filter(|header| header.revision() == 1);
        let occupied = first.map(|header| header.medium).collect();
        let tiller_namespace = records.namespace.clone();
        Self { tiller_namespace, tombstone, tombstones, placeholders, occupied, awaits_room: false }
    }

    /// For a release that lives on in the other storage than `medium`. `None` if it has a tombstone there.
    pub fn pruned(records: &StoreSnapshot, medium: Medium, release: &str, namespace: &str) -> Option<Self> {
        let absent = History::default();
        let history = records.history(release).unwrap_or(&absent);
        history.tombstone_in(medium).is_none().then(|| Self {
            tiller_namespace: records.namespace.clone(),
            tombstone: Tombstone { release: release.into(), namespace: namespace.into(), departure: Departure::Pruned },
            tombstones: vec![MissingTombstone { medium, over: None, is_emptied: history.has_records_in(medium) }],
            placeholders: Vec::new(),
            occupied: Vec::new(),
            awaits_room: false,
        })
    }

    /// For a release whose records are or will be in Secrets alone. A Tiller that is given no flag reads ConfigMaps.
    pub fn in_config_maps(records: &StoreSnapshot, release: &str, namespace: &str) -> Option<Self> {
        let has_records = records.history(release).is_some_and(|history| history.has_records_in(Medium::ConfigMap));
        Self::pruned(records, Medium::ConfigMap, release, namespace).filter(|_| !has_records)
    }

    /// What is still lacking for the releases whose records have gone, after a stopped run or an earlier version.
    pub fn of_departed(records: &StoreSnapshot) -> Vec<Self> {
        let departed = records.histories().filter(|history| history.revisions().is_empty());
        let protections = departed.filter_map(History::tombstone).map(|tombstone| Self::decide(records, tombstone));
        protections.map(Self::where_names_are_free).filter(|protection| !protection.is_empty()).collect()
    }

    /// For a caller that does not free the name of the first record before it applies this step.
    pub fn where_names_are_free(mut self) -> Self {
        self.placeholders.retain(|medium| !self.occupied.contains(medium));
        self
    }

    /// For a caller whose deletions make room for it in a quota that is full.
    pub fn awaiting_room(self) -> Self {
        Self { awaits_room: true, ..self }
    }

    pub fn release(&self) -> &str {
        &self.tombstone.release
    }

    pub fn is_empty(&self) -> bool {
        self.tombstones.is_empty() && self.placeholders.is_empty()
    }

    pub fn new_objects(&self) -> impl Iterator<Item = NewObjects> {
        let tombstones = self.tombstones.iter().filter(|missing| missing.over.is_none()).map(|missing| &missing.medium);
        let placeholders = self.placeholders.iter().filter(|medium| !self.occupied.contains(medium));
        tombstones.chain(placeholders).map(|medium| NewObjects::new(&self.tiller_namespace, *medium, 1))
    }

    pub async fn write_tombstones(&self, cluster: &Cluster) -> Result<()> {
        for missing in &self.tombstones {
            let record = self.record(missing);
            let write = async || {
                let written = match &missing.over {
                    Some(over) => replace_verified(cluster, &record, over).await,
                    None => create_verified(cluster, &record).await,
                };
                self.is_done(written.map(drop))
            };
            wait_for(&format!("room in the quota for {}", record.header), QUOTA_CATCHES_UP_WITHIN, write).await?;
        }
        Ok(())
    }

    pub async fn write_placeholders(&self, cluster: &Cluster) -> Result<()> {
        for medium in &self.placeholders {
            let (namespace, release) = (&self.tiller_namespace, self.release());
            let write = async || match placeholder::create(cluster, *medium, namespace, release).await {
                Err(error) if self.occupied.contains(medium) && trial::exceeds_quota(&error) => Ok(false),
                written => written.map(|()| true),
            };
            let room = format!("room in the quota for {medium} {namespace}/{}", placeholder::name(release));
            wait_for(&room, QUOTA_CATCHES_UP_WITHIN, write).await?;
        }
        Ok(())
    }

    fn is_done(&self, written: Result<()>) -> Result<bool> {
        match written {
            Err(error) if self.awaits_room && trial::exceeds_quota(&error) => Ok(false),
            written => written.map(|()| true),
        }
    }

    fn record(&self, missing: &MissingTombstone) -> ReleaseRecord {
        let record = self.tombstone.record(missing.medium, &self.tiller_namespace, Timestamp::now());
        record.marking_emptied_storage(missing.is_emptied)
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
        for MissingTombstone { medium, over, .. } in &self.tombstones {
            let verb = if over.is_some() { "update" } else { "create" };
            rights.extend(rights_on(*medium, &self.tiller_namespace, &["get", verb]));
        }
        for medium in &self.placeholders {
            rights.extend(rights_on(*medium, &self.tiller_namespace, &["create"]));
        }
        rights
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        let try_tombstone = async |record: ReleaseRecord| {
            let header = &record.header;
            let there = read::find(cluster, header.medium, &header.namespace, &header.name).await?;
            ensure!(
                there.is_none_or(|there| there.is_tombstone()),
                "{header} is in the way of the release's tombstone: rename or delete it"
            );
            self.is_done(trial::try_create(cluster, &record).await)
        };
        let try_placeholder = async |medium: &Medium| {
            trial::try_create(cluster, &placeholder::record(*medium, &self.tiller_namespace, self.release())).await
        };
        let new = self.tombstones.iter().filter(|missing| missing.over.is_none()).map(|missing| self.record(missing));
        let (tombstones, placeholders) =
            tokio::join!(concurrent::all(new, try_tombstone), concurrent::all(&self.placeholders, try_placeholder));
        tombstones.and(placeholders).map(drop)
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        self.write_tombstones(&run.cluster).await?;
        self.write_placeholders(&run.cluster).await
    }
}

/// Lifts a release's tombstones, once the caller has seen that Tiller has all its records, or that it has been purged.
/// A storage that was emptied, and to which they have not returned, keeps one with the reason `pruned`.
pub async fn lift_tombstones(cluster: &Cluster, tiller_namespace: &str, release: &str) -> Result<()> {
    let (mut records, selector) = (StoreSnapshot::empty(tiller_namespace), format!("{TILLERS_OWN},NAME={release}"));
    for medium in Medium::BOTH {
        read::for_each_header(cluster, medium, tiller_namespace, &selector, |header| _ = records.add(header)).await?;
    }
    let Some(history) = records.history(release) else { return Ok(()) };
    for header in Medium::BOTH.into_iter().filter_map(|medium| history.tombstone_in(medium)) {
        let is_elsewhere = !history.live.is_empty() && !history.has_records_in(header.medium);
        match Tombstone::of(header) {
            Some(Tombstone { departure: Departure::Pruned, .. }) if is_elsewhere => {}
            Some(stored) if is_elsewhere && header.marks_emptied_storage() => {
                ensure_is_tombstone(cluster, header).await?;
                let pruned = Tombstone { departure: Departure::Pruned, ..stored };
                let record = pruned.record(header.medium, tiller_namespace, Timestamp::now());
                replace_verified(cluster, &record.marking_emptied_storage(true), header).await?;
            }
            _ => delete_tombstone(cluster, header).await?,
        }
    }
    Ok(())
}

/// What `lift_tombstones` needs for these objects of a release whose records return to the storage `to`.
pub fn rights_to_lift<'a>(headers: impl IntoIterator<Item = &'a Header>, to: Medium) -> Vec<Right> {
    let rights = |header: &Header| {
        let may_stay = header.is_tombstone() && header.medium != to && header.marks_emptied_storage();
        let verbs: &[&str] = if may_stay { &["get", "delete", "update"] } else { &["get", "delete"] };
        rights_on(header.medium, &header.namespace, verbs)
    };
    headers.into_iter().flat_map(rights).collect()
}

pub async fn delete_tombstone(cluster: &Cluster, header: &Header) -> Result<()> {
    ensure_is_tombstone(cluster, header).await?;
    delete(cluster, header).await
}

async fn ensure_is_tombstone(cluster: &Cluster, header: &Header) -> Result<()> {
    ensure!(
        fetch(cluster, header).await?.is_tombstone(),
        "{header} has been edited, and holds more than a tombstone: save and delete it"
    );
    Ok(())
}
