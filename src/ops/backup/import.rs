//! Restoring a backup into the storage that the namespace's Tiller reads. It only ever creates.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;

use super::BackupFile;
use crate::cluster::inventory::{self, Inventory};
use crate::cluster::kinds::kind_of;
use crate::cluster::quota::{NewObjects, Quotas};
use crate::cluster::{Cluster, Right};
use crate::plan::{Consent, Console, Plan, Run, Step};
use crate::release::record::aside::Reason;
use crate::release::record::{Header, Medium, ReleaseRecord};
use crate::store::{self, StoreSnapshot, Summary};
use crate::text::{shell_word, some_of};

pub async fn import(
    cluster: &Cluster,
    namespace: &str,
    path: &Path,
    console: &dyn Console,
    consent: Consent,
) -> Result<()> {
    let file = BackupFile::open(path)?;
    let in_use = store::medium_in_use(cluster, namespace).await?;
    let store = inventory::store_of(&Inventory::take(cluster, namespace).await?.tillers, namespace)?;
    let records = StoreSnapshot::read_with_digests(cluster, &store).await?;

    // With no Tiller to go by, the next one is likeliest to read what the last one did.
    let known = records.tillers_records().chain(file.entries.iter().map(|(_, summary)| &summary.header));
    let last = known.filter(|header| header.is_tillers() && !header.is_moved()).map(|header| header.medium).next();
    let to = in_use.or(last).unwrap_or(Medium::Secret);
    let mut plan = Plan::listed(namespace);
    if file.namespace != store {
        plan.warnings.push(format!(
            "this backup is of {}. If a Tiller there still has these releases, two will manage the same objects",
            file.namespace
        ));
    }
    let restore = Restore::decide(file, records, to)?;
    let new = Medium::BOTH.map(|medium| NewObjects::new(&store, medium, restore.count_of(medium)));
    Quotas::read(cluster, [store.as_str()].into()).await?.beside_lock(&store).reserve(new)?;
    let count = restore.missing.len();
    plan.extend((count > 0).then_some(restore));
    if plan.carry_out(cluster, console, consent).await? {
        console.line(&format!("Restored {count} release records in {store}, each read back and equal in every byte."));
    }
    Ok(())
}

struct Restore {
    file: BackupFile,
    records: StoreSnapshot,
    to: Medium,
    /// Entries of the file, newest revision first, so that a running Tiller never takes an old one for current.
    missing: Vec<(usize, Placement)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Placement {
    /// For Tiller to read.
    Live,
    /// It was set aside when the backup was made.
    Aside,
    /// A second copy under a record's name, with content of its own.
    ToSetAside,
}

impl Restore {
    fn decide(file: BackupFile, records: StoreSnapshot, to: Medium) -> Result<Self> {
        let mut restore = Self { file, records, to, missing: Vec::new() };
        let (mut missing, mut conflicts, pairs) = (Vec::new(), Vec::new(), restore.records.pairs());
        let aside = restore.records.records().filter(|header| !header.is_tillers());
        let aside: BTreeMap<&String, Summary> =
            aside.filter_map(|header| Some((&header.name, restore.records.summary(header)?))).collect();
        let migrated = restore.records.histories().filter(|history| !history.migrated.is_empty());
        let migrated: BTreeSet<&str> = migrated.map(|history| history.name.as_str()).collect();
        for (index, placement) in restore.placements(&migrated)? {
            let Summary { header, digest, .. } = Summary::of(&restore.record(index, placement)?);
            let pair = pairs.get(&header.name).cloned().unwrap_or_default();
            let held = if placement == Placement::Live { pair.get(to) } else { aside.get(&header.name) };
            let is_contradicted =
                pair.get(to.other()).is_some_and(|twin| !twin.header.is_moved() && twin.digest != digest);
            let is_taken = restore.records.is_taken(header.medium, &header.name);
            match held {
                Some(held) if held.digest == digest => {}
                _ if placement == Placement::Live && migrated.contains(header.release()) => bail!(
                    "{} has been migrated, and purging it from Tiller would delete Helm 3's workload, so nothing was \
                     changed. To give it back to Tiller: tillerguard migrate -n {} --undo {0}",
                    shell_word(header.release()),
                    restore.records.namespace
                ),
                None if !is_contradicted && !is_taken => missing.push((header.revision(), index, placement)),
                _ => conflicts.push(header.name),
            }
        }
        if !conflicts.is_empty() {
            bail!(
                "conflict: {} holds other content under the name {}, so nothing was changed. Import into another \
                 namespace, or export these and delete the ones that are wrong",
                restore.records.namespace,
                some_of(conflicts)
            );
        }
        missing.sort_by_key(|(revision, ..)| std::cmp::Reverse(*revision));
        restore.missing = missing.into_iter().map(|(_, index, placement)| (index, placement)).collect();
        Ok(restore)
    }

    /// A backup has both of the copies that `setup` leaves. One that the other stands in for is left out.
    fn placements(&self, migrated: &BTreeSet<&str>) -> Result<Vec<(usize, Placement)>> {
        let headers = || self.file.entries.iter().map(|(_, summary)| &summary.header).enumerate();
        let mut candidates: Vec<_> =
            headers().filter(|(_, header)| header.is_tillers() && !header.is_moved()).collect();
        // Of two under one name the later wins: one that Tiller has rewritten since it was copied, or else its own kind.
        candidates.sort_by_key(|(index, header)| (!self.file.entries[*index].1.is_intact(), header.medium == self.to));
        let live: BTreeMap<&str, usize> =
            candidates.into_iter().map(|(index, header)| (header.name.as_str(), index)).collect();
        let given_back: BTreeSet<&str> =
            self.records.tillers_records().map(Header::release).filter(|name| !migrated.contains(name)).collect();
        let mut placements = Vec::new();
        for (index, header) in headers() {
            // Anyone can compute a checksum, so a file must not be a way to have other Secrets made.
            ensure!(
                header.is_tillers() || header.aside_reason().is_some(),
                "{} holds {}, which is no release record",
                self.file.path.display(),
                header.name
            );
            placements.extend(match live.get(header.name.as_str()) {
                // Its migration has been undone since, and must not seem to stand.
                _ if header.aside_reason() == Some(Reason::Migrated) && given_back.contains(header.release()) => {
                    Some((index, Placement::ToSetAside))
                }
                _ if !header.is_tillers() => Some((index, Placement::Aside)),
                Some(chosen) if *chosen == index => Some((index, Placement::Live)),
                Some(chosen) if self.file.read(*chosen)?.stands_in_for(&self.file.read(index)?) => None,
                _ => Some((index, Placement::ToSetAside)),
            });
        }
        Ok(placements)
    }

    fn record(&self, index: usize, placement: Placement) -> Result<ReleaseRecord> {
        let (record, namespace) = (self.file.read(index)?, &self.records.namespace);
        match placement {
            Placement::Live => Ok(record.placed_in(self.to, namespace)),
            Placement::Aside => Ok(record.placed_in(Medium::Secret, namespace)),
            Placement::ToSetAside => {
                let original = if record.header.is_tillers() { record } else { record.taken_back()? };
                let own = original.header.medium;
                original.placed_in(own, namespace).set_aside(Reason::Stale)
            }
        }
    }

    fn count_of(&self, medium: Medium) -> usize {
        self.missing
            .iter()
            .filter(|(_, placement)| medium == if *placement == Placement::Live { self.to } else { Medium::Secret })
            .count()
    }
}

#[async_trait(?Send)]
impl Step for Restore {
    fn describe(&self) -> Vec<String> {
        let live = self.missing.iter().filter(|(_, placement)| *placement == Placement::Live).count();
        let (aside, namespace) = (self.missing.len() - live, &self.records.namespace);
        let lines = [
            (live > 0).then(|| format!("restore {live} release records in {namespace} as {}s", self.to)),
            (aside > 0)
                .then(|| format!("restore {aside} records in {namespace} that stay set aside, out of Tiller's sight")),
        ];
        lines.into_iter().flatten().collect()
    }

    fn rights(&self) -> Vec<Right> {
        let written = Medium::BOTH.into_iter().filter(|medium| self.count_of(*medium) > 0);
        written
            .flat_map(|medium| Right::each(&["get", "create"], kind_of(medium), &self.records.namespace, ""))
            .collect()
    }

    fn locks(&self) -> Vec<String> {
        vec![self.records.namespace.clone()]
    }

    async fn confirm_basis(&self, cluster: &Cluster) -> Result<()> {
        self.records.confirm_unchanged(cluster).await
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let restore = async |&(index, placement): &(usize, Placement)| {
            store::create_verified(&run.cluster, &self.record(index, placement)?).await.map(drop)
        };
        run.each("Restoring", &self.missing, restore).await.map(drop)
    }
}
