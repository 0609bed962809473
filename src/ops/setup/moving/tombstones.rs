//! The `pruned` tombstones of a move: lifted from the storage that Tiller will read, and left in the other.

use anyhow::Result;
use async_trait::async_trait;

use super::Prune;
use crate::cluster::quota::NewObjects;
use crate::cluster::{Cluster, Right};
use crate::finding::Finding;
use crate::ops::setup::snapshot::SetupSnapshot;
use crate::plan::{Plan, Run, Step};
use crate::release::record::{Header, Medium};
use crate::store::{self, History, ProtectReleases, Protection, StoreSnapshot};

/// It follows the move, so each release has its records in that storage by then, or has been purged.
pub struct LiftTombstones {
    tombstones: Vec<Header>,
    to: Medium,
    records: StoreSnapshot,
}

impl LiftTombstones {
    pub fn decide(records: &StoreSnapshot, to: Medium) -> Option<Self> {
        let pruned = records.histories().flat_map(|history| &history.pruned);
        let tombstones: Vec<Header> = pruned.filter(|header| header.medium == to).cloned().collect();
        (!tombstones.is_empty()).then(|| Self { tombstones, to, records: records.clone() })
    }
}

#[async_trait(?Send)]
impl Step for LiftTombstones {
    fn describe(&self) -> Vec<String> {
        vec![format!("lift the tombstones of {} releases from the {}s", self.tombstones.len(), self.to)]
    }

    fn rights(&self) -> Vec<Right> {
        store::rights_to_lift(&self.tombstones, self.to)
    }

    fn locks(&self) -> Vec<String> {
        vec![self.records.namespace.clone()]
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        store::try_delete(cluster, &self.tombstones).await
    }

    async fn confirm_basis(&self, cluster: &Cluster) -> Result<()> {
        self.records.confirm_unchanged(cluster).await
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let lift = async |header| store::delete_tombstone(&run.cluster, header).await;
        run.each("Lifting", &self.tombstones, lift).await.map(drop)
    }
}

/// Adds the steps for the storage that Tiller no longer reads: the prune, if it was asked for, and the tombstones.
pub fn close_storage(plan: &mut Plan, snapshot: &SetupSnapshot, from: Medium, prunes: bool) -> Result<()> {
    let records = &snapshot.records;
    let purges = records.releases().filter_map(History::purged_elsewhere);
    plan.warnings.extend(purges.map(|Finding { message, fix, .. }| format!("{message}. What to do: {fix}")));
    let prune = if prunes { Prune::decide(records, from, &mut plan.warnings) } else { None };

    let protect = |history: &History| {
        let mut homes = snapshot.release_needs.namespaces.iter().filter(|(_, names)| names.contains(&history.name));
        // A release may have objects in several namespaces, and then this does not say which is its own.
        let namespace = homes.next().filter(|_| homes.next().is_none()).map_or("", |(namespace, _)| namespace);
        match () {
            () if history.live.is_empty() && !Medium::BOTH.iter().all(|medium| history.has_records_in(*medium)) => None,
            // Also where a record is kept, since the user is told how to delete that one.
            () if prunes && history.has_records_in(from) => Protection::pruned(records, from, &history.name, namespace),
            () if from == Medium::ConfigMap => Protection::in_config_maps(records, &history.name, namespace),
            () => None,
        }
    };
    let mut protections: Vec<Protection> = records.histories().filter_map(protect).collect();
    let freed = prune.as_ref().map_or(0, |prune| prune.rounds()[0].len());
    let room = NewObjects::new(&snapshot.store, from, protections.len().saturating_sub(freed));
    snapshot.quotas.beside_lock(&snapshot.store).reserve([room])?;
    if freed > 0 {
        protections = protections.into_iter().map(Protection::awaiting_room).collect();
    }
    let tombstones = ProtectReleases::decide(records, protections, format!("in {from}s"));
    match prune {
        Some(prune) => plan.push(prune.leaving(tombstones)),
        None => plan.extend(tombstones),
    }
    Ok(())
}
