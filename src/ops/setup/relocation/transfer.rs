//! The step that takes the records across, while no Tiller runs on either side.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;

use super::workloads::UNDER_WAY;
use crate::cluster::inventory::Inventory;
use crate::cluster::quota::NewObjects;
use crate::cluster::{Cluster, Right};
use crate::ops::setup::moving::Prune;
use crate::plan::{Run, Step};
use crate::release::record::tombstone::{Departure, Tombstone};
use crate::release::record::{Header, Medium, ReleaseRecord};
use crate::store::{self, History, Protection, ResumableWork, StoreSnapshot, placeholder, rights_on};

/// It is decided on what the namespaces held when the plan was made. Tiller may write more before it stops, so both are
/// read again before anything moves.
pub struct TransferRecords {
    from: StoreSnapshot,
    to: StoreSnapshot,
    medium: Medium,
    protections: Vec<Protection>,
    /// The tombstones that the releases get in the new namespace's ConfigMaps, when they arrive in its Secrets.
    on_arrival: Vec<Protection>,
    /// Deletes the copies that `setup` left. A Tiller on their storage goes by them until the tombstones stand.
    prune: Option<Prune>,
}

impl TransferRecords {
    pub fn decide(from: &StoreSnapshot, to: &StoreSnapshot, medium: Medium, warnings: &mut Vec<String>) -> Self {
        let moved = from.histories().find_map(|history| history.moved.first());
        let prune = moved.and_then(|moved| Prune::decide(from, moved.medium, warnings));
        let purges = from.releases().filter_map(History::purged_elsewhere);
        warnings
            .extend(purges.map(|purge| format!("{}. If those are gone, upgrade it to make them again", purge.message)));
        let unknown = BTreeMap::new();
        let (protections, on_arrival) = (protections(from, to, &unknown), on_arrival(from, to, medium, &unknown));
        Self { from: from.clone(), to: to.clone(), medium, protections, on_arrival, prune }
    }

    /// The tombstones and placeholders that it makes in one of the two namespaces.
    pub fn protections_in(&self, namespace: &str) -> Vec<NewObjects> {
        self.protections
            .iter()
            .chain(&self.on_arrival)
            .flat_map(Protection::new_objects)
            .filter(|new| new.namespace == namespace)
            .collect()
    }

    /// A record that is set aside goes along, and stays a Secret.
    fn copy_of(&self, record: ReleaseRecord) -> ReleaseRecord {
        let medium = if record.header.is_tillers() { self.medium } else { record.header.medium };
        record.placed_in(medium, &self.to.namespace)
    }

    /// What the new namespace holds against releases that are about to be live there.
    fn in_the_way(&self) -> impl Iterator<Item = &Header> {
        let coming = self.to.histories().filter(|history| is_coming(history, &self.from));
        let pruned =
            self.to.histories().flat_map(|history| &history.pruned).filter(|header| header.medium == self.medium);
        coming.flat_map(|history| history.tombstones.iter().chain(&history.placeholders)).chain(pruned)
    }

    /// Once every record has moved. The first ones have left their names to the placeholders by then.
    async fn finish(&self, run: &Run<'_>, from: &StoreSnapshot, namespaces: &BTreeMap<&str, String>) -> Result<()> {
        let (cluster, to) = (&run.cluster, &self.to.namespace);
        let protect = async |protection: Protection| protection.apply(run).await;
        run.each(
            "Protecting",
            Protection::of_departed(&StoreSnapshot::read(cluster, &from.namespace).await?),
            &protect,
        )
        .await?;
        let arrived = StoreSnapshot::read(cluster, to).await?;
        let is_untrue = |history: &&History| {
            is_lifted(history, from) || history.pruned.iter().any(|header| header.medium == self.medium)
        };
        let lift = async |history: &History| match history.tombstone_in(self.medium) {
            Some(pruned) if !is_lifted(history, from) && pruned.is_pruned_tombstone() => {
                store::delete_tombstone(cluster, pruned).await
            }
            _ => store::lift_tombstones(cluster, to, &history.name).await,
        };
        run.each("Lifting", arrived.histories().filter(is_untrue), lift).await?;
        let arrived = StoreSnapshot::read(cluster, to).await?;
        run.each("Protecting", on_arrival(&arrived, &arrived, self.medium, namespaces), &protect).await.map(drop)
    }
}

/// A pipeline that runs a Tiller of its own is told the new namespace, and may still read ConfigMaps there.
fn on_arrival(
    from: &StoreSnapshot,
    to: &StoreSnapshot,
    medium: Medium,
    namespaces: &BTreeMap<&str, String>,
) -> Vec<Protection> {
    let live = from.histories().chain(to.histories()).filter(|history| !history.live.is_empty());
    let names: BTreeSet<&str> = live.map(|history| &*history.name).filter(|_| medium == Medium::Secret).collect();
    let protect = |name: &str| Protection::in_config_maps(to, name, namespaces.get(name).map_or("", String::as_str));
    names.into_iter().filter_map(protect).collect()
}

/// Whether a history of the new namespace belongs to a release that will be Tiller's there.
fn is_coming(history: &History, from: &StoreSnapshot) -> bool {
    is_live(from, &history.name) || is_lifted(history, from)
}

/// A live release leaves a tombstone behind. One that has left already keeps its tombstone, and gets it in the new
/// namespace too. `namespaces` has the namespace of each release, as far as it is known.
fn protections(from: &StoreSnapshot, to: &StoreSnapshot, namespaces: &BTreeMap<&str, String>) -> Vec<Protection> {
    let (moved, mut protections) = (Departure::Moved(to.namespace.clone()), Vec::new());
    for history in from.histories() {
        let tombstone = |departure: Departure| Tombstone {
            release: history.name.clone(),
            namespace: namespaces.get(&*history.name).cloned().unwrap_or_default(),
            departure,
        };
        let tombstone = match history.tombstone() {
            _ if !history.live.is_empty() => tombstone(moved.clone()),
            Some(stored) => stored,
            None if !history.migrated.is_empty() => tombstone(Departure::Migrated),
            None => continue,
        };
        if tombstone.departure != moved {
            protections.push(Protection::decide(to, tombstone.clone()).where_names_are_free());
        }
        protections.push(Protection::decide(from, tombstone).where_names_are_free());
    }
    // A version that wrote no tombstones may have moved some releases whole before it was stopped.
    for arrived in to.histories().filter(|history| !history.live.is_empty() && from.history(&history.name).is_none()) {
        let namespace = namespaces.get(&*arrived.name).cloned().unwrap_or_default();
        protections.push(Protection::decide(
            from,
            Tombstone { release: arrived.name.clone(), namespace, departure: moved.clone() },
        ));
    }
    protections.retain(|protection| !protection.is_empty());
    protections
}

fn is_live(records: &StoreSnapshot, release: &str) -> bool {
    records.history(release).is_some_and(|history| !history.live.is_empty())
}

/// Whether a tombstone in the new namespace is untrue once all records are there: its release is live again, or went
/// to the namespace that Tiller now returns from and has been purged there.
fn is_lifted(history: &History, from: &StoreSnapshot) -> bool {
    !history.tombstones.is_empty()
        && (!history.live.is_empty() || history.departure() == Some(Departure::Moved(from.namespace.clone())))
}

#[async_trait(?Send)]
impl Step for TransferRecords {
    fn describe(&self) -> Vec<String> {
        let (from, to, medium) = (&self.from.namespace, &self.to.namespace, self.medium);
        let count = self.from.histories().map(|history| history.live.len()).sum::<usize>();
        let tombstones = (!self.protections.is_empty()).then(|| {
            format!("leave a tombstone of each release in {from}, so that Helm 2 can't install it there again")
        });
        let moving = format!(
            "move {count} release records from {from} to {medium}s in {to}, each once its copy has been read back"
        );
        let lifting = self.in_the_way().next().map(|_| format!("lift the tombstones that these releases have in {to}"));
        let closing = (!self.on_arrival.is_empty())
            .then(|| format!("leave tombstones in the ConfigMaps of {to}, for a Tiller that reads those"));
        tombstones
            .into_iter()
            .chain(self.prune.iter().flat_map(Step::describe))
            .chain([moving])
            .chain(lifting)
            .chain(closing)
            .collect()
    }

    fn parts(&self) -> Vec<&dyn Step> {
        self.protections
            .iter()
            .chain(&self.on_arrival)
            .map(|protection| protection as &dyn Step)
            .chain(self.prune.iter().map(|prune| prune as &dyn Step))
            .collect()
    }

    fn rights(&self) -> Vec<Right> {
        let (from, to) = (&self.from.namespace, &self.to.namespace);
        let mut rights = Medium::BOTH.map(|medium| rights_on(medium, from, &["get", "create", "delete"])).concat();
        rights.extend([self.medium, Medium::Secret].map(|medium| rights_on(medium, to, &["get", "create"])).concat());
        rights.extend(rights_on(Medium::ConfigMap, to, &["get", "create"]));
        rights.extend(store::rights_to_lift(self.in_the_way(), self.medium));
        rights
    }

    fn locks(&self) -> Vec<String> {
        vec![self.from.namespace.clone(), self.to.namespace.clone()]
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        let leaving = self.from.records().filter(|header| !header.is_moved());
        store::try_delete(cluster, leaving.chain(self.in_the_way())).await?;
        for round in &self.from.removal_order()[1..] {
            // Tiller may still be at work, so the record is taken as it is now.
            let Some(Header { medium, namespace, name, .. }) = round.first() else { continue };
            let Some(record) = store::find(cluster, *medium, namespace, name).await? else { continue };
            store::try_create(cluster, &self.copy_of(record)).await?;
        }
        Ok(())
    }

    async fn confirm_basis(&self, cluster: &Cluster) -> Result<()> {
        for (own, other) in [(&self.from, &self.to), (&self.to, &self.from)] {
            StoreSnapshot::read(cluster, &own.namespace)
                .await?
                .ensure_settled(ResumableWork::MoveWith(&other.namespace))?;
        }
        Ok(())
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let cluster = &run.cluster;
        for namespace in self.locks() {
            let tillers = Inventory::take(cluster, &namespace).await?.complete(&namespace)?;
            ensure!(
                tillers.iter().all(|tiller| tiller.pods.is_empty()),
                "something has started a Tiller in {namespace}; stop it, and pause your GitOps tool"
            );
        }
        let from = StoreSnapshot::read_with_digests(cluster, &self.from.namespace).await?;
        let to = StoreSnapshot::read(cluster, &self.to.namespace).await?;
        let namespaces = run.each("Reading", to.releases().chain(from.releases()), async |history| {
            let release = store::fetch(cluster, history.newest()).await?.release();
            Ok((&*history.name, release.map(|release| release.namespace).unwrap_or_default()))
        });
        let namespaces = namespaces.await?.into_iter().collect();
        let protections = protections(&from, &to, &namespaces);
        run.each("Protecting", &protections, async |protection| protection.apply(run).await).await?;
        for history in to.histories().filter(|history| is_coming(history, &from)) {
            for header in &history.placeholders {
                placeholder::delete(cluster, header).await?;
            }
        }

        let from = match &self.prune {
            Some(prune) => {
                prune.apply(run).await?;
                StoreSnapshot::read_with_digests(cluster, &from.namespace).await?
            }
            None => from.clone(),
        };

        let mut count = 0;
        for round in from.removal_order() {
            let transfer = async |header: &Header| {
                store::create_verified(cluster, &self.copy_of(store::fetch(cluster, header).await?)).await?;
                store::delete_live(cluster, header).await
            };
            count += run.each("Moving", round.into_iter().filter(|header| !header.is_moved()), transfer).await?.len();
        }

        // Only a Tiller that runs as a local process can have written one.
        if let Some(late) = StoreSnapshot::read_with_digests(cluster, &from.namespace)
            .await?
            .records()
            .find(|header| !header.is_moved())
        {
            bail!("Helm 2 has written {late} during the move");
        }
        self.finish(run, &from, &namespaces).await?;
        run.console
            .note(&format!("Moved {count} records to {}, each read back and equal in every byte.", to.namespace));
        Ok(())
    }

    async fn recover(&self, _: &Run<'_>) -> Option<String> {
        Some(UNDER_WAY.into())
    }
}
