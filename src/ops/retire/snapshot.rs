//! All that a Tiller has in the cluster.

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::Retirement;
use crate::cluster::inventory::{self, Inventory, TillerWorkload};
use crate::cluster::kinds::{self, Kind};
use crate::cluster::quota::Quotas;
use crate::cluster::{Cluster, label, name_of, refusal_code};
use crate::ledger::route::LedgerRoute;
use crate::names::{GRANT_LABEL, PRODUCT, RETIRED_LABEL, TLS_SECRET};
use crate::policy::Mode;
use crate::release::helm2::{Release, Status};
use crate::release::record::tombstone::{Departure, Tombstone};
use crate::steps::backup::{self, BackupFile};
use crate::store::helm3::Helm3Lists;
use crate::store::{
    self, Class, History, ReleaseInBothHelms, ReleaseState, ResumableWork, StorageInUse, StoreSnapshot, Summary,
};
use crate::survey::installation::default_mode;
use crate::survey::made::MadeObjects;
use crate::text::{explain, some_of};

#[derive(Default)]
pub struct RetireSnapshot {
    /// The Namespace.
    pub object: Value,
    pub tillers: Vec<TillerWorkload>,
    pub records: StoreSnapshot,
    pub releases: Vec<RetiringRelease>,
    pub quotas: Quotas,
    /// What the backup file holds, if it exists already.
    pub backed_up: Option<Vec<Summary>>,
    pub services: Vec<Value>,
    /// Tiller's certificates, our grants and what `setup` made, in the order of their removal.
    pub ours: Vec<(Kind, Value)>,
    /// The ledger, and the serials of the live certificates.
    pub certificates: Option<(LedgerRoute, Vec<String>)>,
    /// The mode of a namespace with no label, or why there is no telling that the webhook guards it.
    pub default_mode: Option<Result<Mode, String>>,
    pub warnings: Vec<String>,
}

pub struct RetiringRelease {
    pub state: ReleaseState,
    /// What will stand for it once its records are gone.
    pub tombstone: Tombstone,
}

impl RetireSnapshot {
    pub async fn read(cluster: &Cluster, retirement: &Retirement) -> Result<Self> {
        let namespace = &retirement.namespace;
        let object = cluster.get(kinds::NAMESPACE, "", namespace).await?;
        let object = object.with_context(|| format!("namespace {namespace} does not exist"))?;
        let tillers = Inventory::take(cluster, namespace).await?.complete(namespace)?;
        let store = inventory::store_of(&tillers, namespace)?;
        let mut snapshot = Self { object, tillers, ..Self::default() };
        if retirement.backup.exists() {
            snapshot.backed_up =
                Some(BackupFile::open(&retirement.backup)?.entries.into_iter().map(|(_, entry)| entry).collect());
        } else {
            backup::ensure_writable(&retirement.backup)?;
        }
        snapshot.records = StoreSnapshot::read_with_digests(cluster, &store).await?;
        snapshot.records.ensure_settled(ResumableWork::Retirement)?;
        snapshot.quotas = Quotas::read(cluster, [store.as_str()].into()).await?;
        snapshot.read_releases(cluster, retirement).await?;
        snapshot.services = cluster.list(kinds::SERVICE.all_in(namespace)).await?;
        snapshot.read_ours(cluster, namespace).await?;
        let installed = cluster.get(kinds::VALIDATING_WEBHOOKS, "", PRODUCT).await;
        snapshot.default_mode = match installed {
            Ok(None) => None,
            Ok(Some(_)) => Some(default_mode(cluster).await.map_err(|error| explain(&error))),
            Err(error) => Some(Err(explain(&error))),
        };
        Ok(snapshot)
    }

    async fn read_releases(&mut self, cluster: &Cluster, retirement: &Retirement) -> Result<()> {
        let store = &self.records.namespace;
        match inventory::outside_writers(cluster, &retirement.namespace, store).await.as_deref() {
            Some([writer, ..]) => bail!("{} also keeps its releases in {store}: stop it first", writer.describe()),
            Some([]) => {}
            None => self
                .warnings
                .push(format!("could not check that no Tiller in another namespace keeps its releases in {store}")),
        }
        // A second run finds the releases that the first abandoned gone.
        if self.backed_up.is_none() && (self.tillers.is_empty() || !retirement.abandoned.is_empty()) {
            self.records.ensure_has(cluster, &retirement.abandoned).await?;
        }
        if self.backed_up.is_none() {
            StorageInUse::of(&self.tillers).ensure_no_doubt(store, self.records.tillers_records())?;
        }
        let (helm3, mut vanished) = (Helm3Lists::default(), Vec::new());
        for history in self.records.releases() {
            let state = match ReleaseInBothHelms::open(cluster, &helm3, history).await {
                Err(_) if history.migrated.is_empty() => history.state(),
                release => {
                    let release = release.with_context(|| format!("can't check release {}", history.name))?;
                    vanished.extend((history.live.is_empty() && release.helm3.is_empty()).then_some(&history.name));
                    release.with_state(cluster).await?.state()
                }
            };
            let newest = store::fetch(cluster, history.newest()).await?.release().ok();
            let departure = match (state, history.departure()) {
                _ if history.live.is_empty() => Departure::Migrated,
                (ReleaseState::Diverged, Some(departure)) => departure,
                (ReleaseState::Helm2 | ReleaseState::Retiring, _) if self.is_deleted(history, newest.as_ref()) => {
                    Departure::Deleted
                }
                (ReleaseState::Helm2 | ReleaseState::Migrating | ReleaseState::Retiring, _) => Departure::Abandoned,
                _ => Departure::Migrated,
            };
            let namespace = newest.map(|release| release.namespace).unwrap_or_default();
            let tombstone = Tombstone { release: history.name.clone(), namespace, departure };
            self.releases.push(RetiringRelease { state, tombstone });
        }
        self.releases.extend(self.deleted_with_no_tombstone());
        if !vanished.is_empty() {
            self.warnings.push(format!(
                "Helm 3 has no record of {}. Unless it has uninstalled them, no Helm manages their objects",
                some_of(vanished)
            ));
        }
        Ok(())
    }

    /// The releases whose records only the backup has, after a stopped run of a version that wrote no tombstones.
    fn deleted_with_no_tombstone(&self) -> Vec<RetiringRelease> {
        let mut saved = StoreSnapshot::empty(&self.records.namespace);
        if label(&self.object, RETIRED_LABEL) == "true" && !self.tillers.is_empty() {
            self.backed_up.iter().flatten().for_each(|entry| _ = saved.add(entry.header.clone()));
        }
        let is_gone = |name: &str| {
            self.records.history(name).is_none_or(|held| held.revisions().is_empty() && !held.has_both_tombstones())
        };
        let release = |history: &History| {
            let departure = match history.newest().status() {
                _ if !history.migrated.is_empty() => Departure::Migrated,
                Status::Deleted => Departure::Deleted,
                _ => Departure::Abandoned,
            };
            let tombstone = Tombstone { release: history.name.clone(), namespace: String::new(), departure };
            RetiringRelease { state: ReleaseState::Absent, tombstone }
        };
        saved.releases().filter(|history| is_gone(&history.name)).map(release).collect()
    }

    /// Whether Helm 2 has deleted a release. A stopped run may have left the record that says so only in the backup.
    fn is_deleted(&self, history: &History, newest: Option<&Release>) -> bool {
        let saved = self.backed_up.iter().flatten().map(|entry| &entry.header);
        let saved = saved.filter(|header| Class::of(header) == Some((Class::Live, &history.name)));
        match saved
            .max_by_key(|header| header.revision())
            .filter(|saved| saved.revision() > history.newest().revision())
        {
            Some(saved) => saved.status() == Status::Deleted,
            None => newest.is_some_and(|release| release.status() == Status::Deleted),
        }
    }

    async fn read_ours(&mut self, cluster: &Cluster, namespace: &str) -> Result<()> {
        self.ours
            .extend(cluster.get(kinds::SECRET, namespace, TLS_SECRET).await?.map(|secret| (kinds::SECRET, secret)));
        for kind in [kinds::ROLE_BINDING, kinds::ROLE] {
            for granted in cluster.list(kind.all_in(namespace).labelled(GRANT_LABEL)).await? {
                // The right to make CSRs has its binding's name, and a namespace's admin can't see it.
                let cluster_wide = match cluster.get(kinds::CLUSTER_ROLE_BINDING, "", name_of(&granted)).await {
                    Err(error) if refusal_code(&error) == Some(403) => None,
                    found => found?.filter(|found| !found["metadata"]["labels"][GRANT_LABEL].is_null()),
                };
                self.ours.extend(cluster_wide.map(|binding| (kinds::CLUSTER_ROLE_BINDING, binding)));
                self.ours.push((kind, granted));
            }
        }
        let made = MadeObjects::read(cluster, namespace, [&self.records.namespace].into_iter()).await?;
        self.ours.extend(made.objects);
        self.warnings.extend(made.warnings);

        let live = async {
            let ledger = LedgerRoute::open(cluster).await?;
            let listed =
                ledger.list(cluster, namespace, |_| ()).await?.into_iter().map(|certificate| certificate.status);
            anyhow::Ok((ledger, listed.filter(|status| !status.revoked).map(|status| status.serial).collect()))
        };
        match live.await {
            Ok(certificates) => self.certificates = Some(certificates),
            Err(error) if refusal_code(&error) == Some(403) => {
                self.warnings.push(format!("no certificate can be revoked: {}", explain(&error)));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
