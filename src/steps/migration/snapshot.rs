//! What `migrate` and its undo read before they decide: once for the run, and then for each release.

use std::cell::Cell;

use anyhow::{Result, bail};

use super::MigrateOptions;
use super::converted::ConvertedHistory;
use super::escalation::Choice;
use super::mend::Mend;
use super::objects::ReleaseObjects;
use super::selectors::ManagedBySelectors;
use crate::cluster::inventory::Inventory;
use crate::cluster::{Cluster, kinds};
use crate::concurrent;
use crate::plan::Console;
use crate::release::record::Medium;
use crate::store::helm3::Helm3Lists;
use crate::store::{History, ReleaseInBothHelms, ReleaseState, ResumableWork, StorageInUse, StoreSnapshot};
use crate::survey::conversion::Converter;
use crate::survey::escalation::{RightsByStore, was_escalation_decided};

/// This bounds memory, since each holds the revisions that it converts.
pub const RELEASES_AT_ONCE: usize = 4;
/// How much of what has been read and converted is cached for the writes. The rest is read and converted again.
const CACHE_BYTES: usize = 48 << 20;

pub struct MigrateSnapshot {
    pub cluster: Cluster,
    pub converter: Converter,
    /// Narrowed to the releases that were named.
    pub records: StoreSnapshot,
    pub helm3: Helm3Lists,
    pub selectors: ManagedBySelectors,
    pub in_use: StorageInUse,
    pub rights: RightsByStore,
    cached_bytes: Cell<usize>,
}

pub enum ReleaseToMigrate {
    /// Helm 3 has been given it already, perhaps with what escalates.
    Migrated(ReleaseInBothHelms, Option<Mend>),
    Converted(ConvertedRelease),
}

pub struct ConvertedRelease {
    pub release: ReleaseInBothHelms,
    pub converted: ConvertedHistory,
    pub objects: ReleaseObjects,
    pub has_namespace: bool,
}

pub struct ReleaseToGiveBack {
    pub release: ReleaseInBothHelms,
    pub objects: ReleaseObjects,
    /// The storage that Tiller had its records in.
    pub medium: Medium,
}

impl MigrateSnapshot {
    pub async fn read(cluster: &Cluster, options: &MigrateOptions) -> Result<Self> {
        let tillers = async {
            let inventory = Inventory::take(cluster, &options.tiller_namespace).await?;
            anyhow::Ok((StorageInUse::of(&inventory.tillers), RightsByStore::read(cluster, inventory).await?))
        };
        let (records, converter, tillers) = tokio::join!(
            Box::pin(StoreSnapshot::read(cluster, &options.tiller_namespace)),
            Box::pin(Converter::new(cluster)),
            Box::pin(tillers),
        );
        let mut records = records?;
        let all = records.clone();
        records.narrow_to(&options.releases);
        records.ensure_settled(ResumableWork::Migrations)?;
        all.ensure_has(cluster, &options.releases).await?;
        all.ensure_has(cluster, &[&options.allow_escalation[..], &options.drop_escalation].concat()).await?;
        if let Some(name) = options.allow_escalation.iter().find(|name| options.drop_escalation.contains(name)) {
            bail!("both --allow-escalation and --drop-escalation name {name}: choose one");
        }
        if let Some(namespace) = &options.release_namespace {
            let names = records.names_deployed_in(cluster, namespace).await?;
            if let Some(name) = options.releases.iter().find(|name| !names.contains(name)) {
                bail!("{name} is not deployed in {namespace}: correct --release-namespace, or leave it out");
            }
            records.narrow_to(&names);
        }
        let (in_use, rights) = tillers?;
        Ok(Self {
            cluster: cluster.clone(),
            converter: converter?,
            selectors: ManagedBySelectors::default(),
            in_use,
            rights,
            records,
            helm3: Helm3Lists::default(),
            cached_bytes: Cell::default(),
        })
    }

    /// Reads each release. A fault in one stays with that one.
    pub async fn read_each<T>(
        &self,
        console: &dyn Console,
        read: impl AsyncFn(&History) -> Result<T>,
    ) -> Result<Vec<(&History, Result<T>)>> {
        let bar = console.progress("Checking", self.records.releases().count());
        concurrent::each(RELEASES_AT_ONCE, self.records.releases(), async |history| {
            let outcome = read(history).await;
            bar.inc(1);
            Ok((history, outcome))
        })
        .await
    }

    /// Counts these bytes against the cache, and returns whether they fit.
    pub fn may_cache(&self, bytes: usize) -> bool {
        self.cached_bytes.set(self.cached_bytes.get().saturating_add(bytes));
        self.cached_bytes.get() <= CACHE_BYTES
    }
}

impl ReleaseToMigrate {
    pub async fn read(
        snapshot: &MigrateSnapshot,
        history: &History,
        options: &MigrateOptions,
        choice: Choice,
    ) -> Result<Self> {
        let cluster = &snapshot.cluster;
        let mut release = ReleaseInBothHelms::open(cluster, &snapshot.helm3, history).await?;
        if history.state() == ReleaseState::Migrated {
            release = release.with_state(cluster).await?;
        }
        // Helm 3's records may have been uninstalled on purpose, so lost ones are written again only when asked for.
        let may_be_restored = release.helm3.is_empty() && !options.releases.is_empty();
        if release.state() == ReleaseState::Migrated && !may_be_restored {
            let is_settled = was_escalation_decided(history) && choice != Choice::Drop;
            let mend = if is_settled { None } else { Mend::read(snapshot, &mut release, choice).await? };
            return Ok(Self::Migrated(release, mend));
        }
        let converted = ConvertedHistory::read(snapshot, &mut release, options.history, choice).await?;
        let objects = ReleaseObjects::read(snapshot, &release, converted.live.clone()).await?;
        // Someone who may not read Namespaces learns of a missing one from the dry run of the first record.
        let has_namespace = !matches!(cluster.get(kinds::NAMESPACE, "", &release.namespace).await, Ok(None));
        Ok(Self::Converted(ConvertedRelease { release, converted, objects, has_namespace }))
    }
}

impl ReleaseToGiveBack {
    /// `None` when Tiller has it already.
    pub async fn read(snapshot: &MigrateSnapshot, history: &History) -> Result<Option<Self>> {
        let cluster = &snapshot.cluster;
        let mut release = match ReleaseInBothHelms::open(cluster, &snapshot.helm3, history).await {
            Err(_) if history.state() == ReleaseState::Helm2 => return Ok(None),
            release => release?.with_state(cluster).await?,
        };
        if release.state() == ReleaseState::Helm2 {
            return Ok(None);
        }
        let media = release.read_revisions(cluster, async |record, _| Ok(record.header.medium)).await?;
        let objects = ReleaseObjects::read(snapshot, &release, <_>::default()).await?;
        Ok(Some(Self { release, objects, medium: media[0] }))
    }
}
