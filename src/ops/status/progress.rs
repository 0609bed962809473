//! How far the releases of one namespace of records have come.

use anyhow::Result;

use super::ReleaseCounts;
use crate::cluster::Cluster;
use crate::concurrent;
use crate::release::helm2::Status;
use crate::release::record::Medium;
use crate::release::record::tombstone::Departure;
use crate::store::helm3::Helm3Lists;
use crate::store::{self, History, StoreSnapshot};
use crate::survey::first_upgrade;

#[derive(Clone, Default)]
pub struct Progress {
    pub counts: ReleaseCounts,
    /// The releases that Tiller is at work on, or was stopped in the middle of.
    pub pending: Vec<String>,
    /// The deployed releases whose first Helm 3 upgrade is still ahead.
    pub not_upgraded: Vec<String>,
}

impl Progress {
    pub async fn read(cluster: &Cluster, helm3: &Helm3Lists, records: &StoreSnapshot) -> Result<Self> {
        let live = || records.histories().filter(|history| !history.live.is_empty());
        let pending = live().filter(|history| history.newest().status().is_pending());
        let mut progress = Self { pending: pending.map(|history| history.name.clone()).collect(), ..Self::default() };
        let has_left = |history: &&History| {
            history.live.is_empty()
                && (!history.migrated.is_empty() || history.departure() == Some(Departure::Migrated))
        };
        let with_revisions = async |history| {
            let revisions = match release_namespace(cluster, history).await? {
                Some(namespace) => helm3.of(cluster, &namespace, &history.name).await?,
                None => Vec::new(),
            };
            Ok((history, revisions))
        };
        let mut migrated = concurrent::all(records.histories().filter(has_left), with_revisions).await?;
        progress.counts = ReleaseCounts { helm2: live().count(), migrated: migrated.len(), upgraded: 0 };
        // One that Helm 3 has uninstalled neither is upgraded nor waits for that.
        migrated.retain(|(_, revisions)| revisions.last().is_some_and(|newest| newest.status != Status::Deleted));
        let judge = async |(history, revisions): (_, Vec<_>)| {
            Ok((history, first_upgrade::is_ahead(cluster, history, &revisions).await?))
        };
        for (history, is_ahead) in concurrent::all(migrated, judge).await? {
            progress.counts.upgraded += usize::from(!is_ahead);
            progress.not_upgraded.extend((is_ahead && history.deployed().is_some()).then(|| history.name.clone()));
        }
        Ok(progress)
    }
}

async fn release_namespace(cluster: &Cluster, history: &History) -> Result<Option<String>> {
    let noted = history.tombstone().map(|tombstone| tombstone.namespace).filter(|name| !name.is_empty());
    match (noted, history.migrated.last()) {
        (None, Some(newest)) => {
            Ok(store::fetch(cluster, newest).await?.release().ok().map(|release| release.namespace))
        }
        (noted, _) => Ok(noted),
    }
}

/// Whether `setup --prune` would delete anything. It keeps a ConfigMap that has changed, or whose Secret is gone.
pub async fn can_prune(cluster: &Cluster, store: &str) -> Result<bool> {
    let pairs = StoreSnapshot::read_with_digests(cluster, store).await?.pairs();
    let from = Medium::ConfigMap;
    Ok(pairs.values().any(|pair| pair.get(from).is_some() && pair.reason_to_keep(from).is_none()))
}
