//! Restoring a backup into the storage that the namespace's Tiller reads. It overwrites no record.

mod marks;
mod restore;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};

use self::restore::Restore;
use crate::cluster::inventory::{self, Inventory};
use crate::cluster::quota::Quotas;
use crate::cluster::{Cluster, is_unanswered};
use crate::names::is_dns_label;
use crate::plan::{Consent, Console, Plan};
use crate::release::helm2::Status;
use crate::release::helm3::Helm3Record;
use crate::release::record::{Header, Medium};
use crate::steps::backup::BackupFile;
use crate::store::helm3::Helm3Lists;
use crate::store::{self, Class, ResumableWork, StoreSnapshot};
use crate::text::{shell_word, some_of};

/// A backup, and what the cluster holds of the releases that are to be restored from it.
pub struct ImportSnapshot {
    pub file: BackupFile,
    /// The headers of those releases in the file.
    pub saved: StoreSnapshot,
    /// The releases that the command names.
    pub named: Vec<String>,
    pub records: StoreSnapshot,
    /// The storage that live records go into.
    pub to: Medium,
    /// The namespace that each release was installed to, where its record can be read.
    pub namespaces: BTreeMap<String, String>,
    /// The releases that Helm 3 has under the same name and namespace.
    pub in_helm3: BTreeSet<String>,
    /// The entries of the file whose namesake in a storage is the same revision, if perhaps with another status.
    pub alike: BTreeSet<(usize, Medium)>,
    pub warnings: Vec<String>,
}

/// With no release named, it restores all.
pub async fn import(
    cluster: &Cluster,
    namespace: &str,
    path: &Path,
    releases: &[String],
    console: &dyn Console,
    consent: Consent,
) -> Result<()> {
    let mut snapshot = ImportSnapshot::read(cluster, namespace, BackupFile::open(path)?, releases).await?;
    let (mut plan, store) = (Plan::listed(namespace), snapshot.records.namespace.clone());
    plan.warnings.append(&mut snapshot.warnings);
    let restore = Restore::decide(snapshot)?;
    Quotas::read(cluster, [store.as_str()].into()).await?.beside_lock(&store).reserve(restore.new_objects())?;
    let count = restore.missing.len();
    plan.extend((!restore.is_empty()).then_some(restore));
    if plan.carry_out(cluster, console, consent).await? {
        console.line(&format!("Restored {count} release records in {store}, each read back and equal in every byte."));
    }
    Ok(())
}

impl ImportSnapshot {
    async fn read(cluster: &Cluster, namespace: &str, file: BackupFile, releases: &[String]) -> Result<Self> {
        let saved = file.releases(releases)?;
        let in_use = store::medium_in_use(cluster, namespace).await?;
        let store = inventory::store_of(&Inventory::take(cluster, namespace).await?.tillers, namespace)?;
        let mut records = StoreSnapshot::read_with_digests(cluster, &store).await?;
        // With no Tiller to go by, the next one is likeliest to read what the last one did.
        let last = records.histories().chain(saved.histories()).find_map(|history| history.live.first());
        let to = in_use.or(last.map(|header| header.medium)).unwrap_or(Medium::Secret);
        records.narrow_to(&saved.histories().map(|history| history.name.clone()).collect::<Vec<_>>());
        records.ensure_settled(ResumableWork::Import)?;

        let (namespaces, in_helm3, alike, mut warnings): (_, _, _, Vec<String>) = <_>::default();
        if file.namespace != store {
            warnings.push(format!(
                "this backup is of {}. If a Tiller there still has these releases, two will manage the same objects",
                file.namespace
            ));
        }
        let mut snapshot =
            Self { file, saved, named: releases.to_vec(), records, to, namespaces, in_helm3, alike, warnings };
        snapshot.compare(cluster).await?;
        snapshot.read_helm3(cluster).await?;
        Ok(snapshot)
    }

    /// The entries of the file that belong to the chosen releases, each with its index.
    pub fn entries(&self) -> impl Iterator<Item = (usize, &Header)> {
        let headers = self.file.entries.iter().map(|(_, summary)| &summary.header).enumerate();
        headers.filter(|(_, header)| !header.is_tombstone() && self.saved.history(header.release()).is_some())
    }

    /// Tiller rewrites a record to change its status, as each upgrade does to the one before.
    async fn compare(&mut self, cluster: &Cluster) -> Result<()> {
        let (pairs, mut alike) = (self.records.pairs(), BTreeSet::new());
        for (index, header) in self.entries() {
            for held in Medium::BOTH.into_iter().filter_map(|medium| pairs.get(&header.name)?.get(medium)) {
                if held.digest == self.file.entries[index].1.digest
                    || store::fetch(cluster, &held.header).await?.stands_in_for(&self.file.read(index)?)
                {
                    alike.insert((index, held.header.medium));
                }
            }
        }
        self.alike = alike;
        Ok(())
    }

    /// Helm 3 may have a release that has no tombstone here, or that was abandoned since another tool had converted it.
    async fn read_helm3(&mut self, cluster: &Cluster) -> Result<()> {
        let indexes: BTreeMap<_, usize> =
            self.entries().map(|(index, header)| ((header.medium, header.name.clone()), index)).collect();
        let (lists, mut unknown) = (Helm3Lists::default(), BTreeSet::new());
        for history in self.saved.releases() {
            let newest = self.file.read(indexes[&(history.newest().medium, history.newest().name.clone())])?;
            let Some(release) = newest.release().ok().filter(|release| is_dns_label(&release.namespace)) else {
                continue;
            };
            let (name, namespace, held) = (&history.name, &release.namespace, self.records.history(&history.name));
            self.namespaces.insert(name.clone(), namespace.clone());
            if history.live.is_empty() || held.is_some_and(|held| !held.revisions().is_empty()) {
                continue;
            }
            let in_use = match lists.of(cluster, namespace, name).await {
                Err(error) if is_unanswered(&error) => return Err(error),
                Err(_) => {
                    unknown.insert(namespace.clone());
                    continue;
                }
                Ok(mut revisions) => {
                    revisions.pop().filter(|newest| !matches!(newest.status, Status::Deleted | Status::PendingInstall))
                }
            };
            let Some(in_use) = in_use else { continue };
            // A release may have been abandoned because another one has its name.
            let is_another = async || {
                let record = store::fetch(cluster, &in_use.header)
                    .await
                    .and_then(|stored| Helm3Record::of_secret(&stored.to_object()));
                record.is_ok_and(|record| !record.has_origin_of(&release))
            };
            if held.is_some_and(|held| held.departure().is_some()) && is_another().await {
                self.warnings.push(format!("Helm 3 has another release {namespace}/{name}. A purge with Helm 2 deletes any object that both name"));
            } else {
                self.in_helm3.insert(name.clone());
            }
        }
        if !unknown.is_empty() {
            self.warnings
                .push(format!("could not check that Helm 3 has none of these releases in {}", some_of(unknown)));
        }
        Ok(())
    }
}

impl BackupFile {
    /// The headers of the releases with these names, or with no name of all.
    fn releases(&self, names: &[String]) -> Result<StoreSnapshot> {
        let (path, mut saved) = (self.path.display(), StoreSnapshot::empty(&self.namespace));
        // A backup may hold tombstones as records. They are made anew from what the file says of each release.
        for header in self.entries.iter().map(|(_, summary)| &summary.header).filter(|header| !header.is_tombstone()) {
            // Anyone can compute a checksum, so a file must not be a way to have other Secrets made.
            let is_record = Class::of(header).is_some_and(|(class, _)| class.holds_a_revision());
            ensure!(is_record, "{path} holds {}, which is no release record", header.name);
            saved.add(header.clone());
        }
        for name in names {
            let held = saved.histories().map(|history| &history.name);
            ensure!(
                saved.history(name).is_some(),
                "{path} holds no release {}. It has {}",
                shell_word(name),
                some_of(held)
            );
        }
        saved.narrow_to(names);
        Ok(saved)
    }
}
