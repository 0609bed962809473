//! Which records of a backup are restored and where, and the step that writes them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, bail};
use async_trait::async_trait;

use super::ImportSnapshot;
use super::marks::ImportMarks;
use crate::cluster::quota::NewObjects;
use crate::cluster::{Cluster, Right};
use crate::finding::Command;
use crate::plan::{Run, Step};
use crate::release::record::aside::Reason;
use crate::release::record::tombstone::{Departure, Tombstone};
use crate::release::record::{Header, Medium, ReleaseRecord};
use crate::store::{self, History, Protection, ReleaseState, Summary, placeholder, rights_on};
use crate::text::{shell_word, some_of};

pub struct Restore {
    /// The entries of the file that the cluster lacks.
    pub missing: Vec<(usize, Placement)>,
    snapshot: ImportSnapshot,
    marks: ImportMarks,
    /// The tombstones and placeholders that the migrated releases lack, and the tombstones in ConfigMaps of those that
    /// are restored into Secrets.
    protections: Vec<Protection>,
    /// The releases that have a tombstone or a placeholder, and are Tiller's again afterwards.
    revived: Vec<History>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// Where Tiller reads it.
    Live,
    /// It was set aside when the backup was made.
    Aside,
    /// It has content of its own, and must not be live.
    ToSetAside,
}

impl Restore {
    pub fn decide(snapshot: ImportSnapshot) -> Result<Self> {
        let (records, to) = (&snapshot.records, snapshot.to);
        let pairs = records.pairs();
        let aside: BTreeMap<&String, Option<Summary>> = records
            .records()
            .filter(|header| !header.is_tillers())
            .map(|header| (&header.name, records.summary(header)))
            .collect();
        let (mut missing, mut conflicts, mut made_live, mut migrated) =
            (Vec::new(), Vec::new(), BTreeSet::new(), BTreeSet::new());
        for (index, placement) in snapshot.placements()? {
            let Summary { header, digest, .. } = Summary::of(&snapshot.record(index, placement)?);
            let release = header.release().to_owned();
            let pair = pairs.get(&header.name).cloned().unwrap_or_default();
            let (is_there, is_held) = match aside.get(&header.name) {
                _ if placement == Placement::Live => (pair.get(to).is_some(), snapshot.alike.contains(&(index, to))),
                held => {
                    (held.is_some(), held.is_some_and(|held| held.as_ref().is_some_and(|held| held.digest == digest)))
                }
            };
            made_live.extend((placement == Placement::Live).then(|| release.clone()));
            migrated.extend((header.aside_reason() == Some(Reason::Migrated)).then(|| release.clone()));
            if is_held {
                continue;
            }
            let give_up = || records.history(&release).map(History::give_up_import).unwrap_or_default();
            snapshot.ensure_may_return(&release, placement).map_err(|error| anyhow!("{error}{}", give_up()))?;
            let is_contradicted = pair.get(to.other()).is_some_and(|other| !other.header.is_moved())
                && !snapshot.alike.contains(&(index, to.other()));
            if is_there || is_contradicted || records.is_in_the_way(header.medium, &header) {
                conflicts.push(header);
            } else {
                missing.push((index, placement));
            }
        }
        if let Some(first) = conflicts.first() {
            bail!(
                "conflict: {} holds other content under the name {}, so nothing was changed. {NAME_THE_OTHERS}. Or import \
                 into another namespace, or export these and delete the ones that are wrong{}",
                records.namespace,
                some_of(conflicts.iter().map(|header| &header.name)),
                records.history(first.release()).map(History::give_up_import).unwrap_or_default()
            );
        }

        let is_live =
            |name: &String| made_live.contains(name) || records.history(name).is_some_and(|held| !held.live.is_empty());
        let protect = |release: String| {
            let namespace = snapshot.namespaces.get(&release).cloned().unwrap_or_default();
            Protection::decide(records, Tombstone { release, namespace, departure: Departure::Migrated })
                .where_names_are_free()
        };
        let protections = migrated.into_iter().filter(|name| !is_live(name)).map(protect);
        let mut protections: Vec<Protection> = protections.filter(|protection| !protection.is_empty()).collect();
        let is_revived = |held: &&History| {
            is_retired(held)
                || (held.revisions().is_empty() && !held.placeholders.is_empty())
                || held.pruned.iter().any(|header| header.medium == to)
        };
        let revived: Vec<History> =
            made_live.iter().filter_map(|name| records.history(name)).filter(is_revived).cloned().collect();

        let restored: BTreeSet<&str> =
            missing.iter().map(|(index, _)| snapshot.file.entries[*index].1.header.release()).collect();
        for name in made_live.iter().filter(|name| to == Medium::Secret && restored.contains(name.as_str())) {
            let namespace = snapshot.namespaces.get(name).map_or("", String::as_str);
            protections.extend(Protection::in_config_maps(records, name, namespace));
        }
        let changed = restored.into_iter().chain(revived.iter().map(|history| &*history.name)).collect();
        let marks = ImportMarks::decide(&snapshot, &changed)?;
        Ok(Self { missing, snapshot, marks, protections, revived })
    }

    pub fn is_empty(&self) -> bool {
        self.missing.is_empty() && self.protections.is_empty() && self.revived.is_empty() && self.marks.is_empty()
    }

    pub fn new_objects(&self) -> impl Iterator<Item = NewObjects> {
        let namespace = &self.snapshot.records.namespace;
        let records = self
            .missing
            .iter()
            .map(|(_, placement)| NewObjects::new(namespace, self.snapshot.medium_of(*placement), 1));
        records.chain(self.protections.iter().flat_map(Protection::new_objects)).chain(self.marks.new_objects())
    }

    /// The missing entries in three rounds: those that stay out of Tiller's sight, each release's newest live one, and
    /// the others. So a running Tiller never takes an old revision for current.
    fn rounds(&self) -> [Vec<(usize, Placement)>; 3] {
        let header = |index: usize| &self.snapshot.file.entries[index].1.header;
        let (mut live, hidden): (Vec<_>, Vec<_>) =
            self.missing.iter().partition(|(_, placement)| *placement == Placement::Live);
        live.sort_by_key(|(index, _)| std::cmp::Reverse(header(*index).revision()));
        let mut releases = BTreeSet::new();
        let (newest, older) = live.into_iter().partition(|(index, _)| releases.insert(header(*index).release()));
        [hidden, newest, older]
    }

    fn in_the_way(&self) -> impl Iterator<Item = &Header> {
        let pruned = self.revived.iter().flat_map(|history| &history.pruned);
        let pruned = pruned.filter(|header| header.medium == self.snapshot.to);
        self.revived.iter().flat_map(|history| history.tombstones.iter().chain(&history.placeholders)).chain(pruned)
    }
}

const NAME_THE_OTHERS: &str = "To restore only other releases, add their names to this command";

/// Whether `retire` has taken its records, or begun to, without Helm 3 having it.
fn is_retired(history: &History) -> bool {
    matches!(history.departure(), Some(Departure::Abandoned | Departure::Deleted))
}

impl ImportSnapshot {
    /// A backup has both of the copies that `setup` leaves. One that the other stands in for is left out.
    fn placements(&self) -> Result<Vec<(usize, Placement)>> {
        let mut candidates: Vec<_> =
            self.entries().filter(|(_, header)| header.is_tillers() && !header.is_moved()).collect();
        // Of two under one name the later wins: one that Tiller has rewritten since it was copied, or else its own kind.
        candidates.sort_by_key(|(index, header)| (!self.file.entries[*index].1.is_intact(), header.medium == self.to));
        let live: BTreeMap<&str, usize> =
            candidates.into_iter().map(|(index, header)| (header.name.as_str(), index)).collect();
        let (absent, mut placements) = (History::default(), Vec::new());
        let states: BTreeMap<&str, ReleaseState> =
            self.saved.histories().map(|saved| (&*saved.name, saved.state())).collect();
        for (index, header) in self.entries() {
            let (saved, held) = (states[header.release()], self.records.history(header.release()).unwrap_or(&absent));
            // Its migration has been undone since, and must not seem to stand.
            let is_given_back = held.migrated.is_empty()
                && (!held.live.is_empty()
                    || !held.moved.is_empty()
                    || (is_retired(held) && saved != ReleaseState::Migrating));
            placements.extend(match live.get(header.name.as_str()) {
                _ if header.aside_reason() == Some(Reason::Migrated) && is_given_back => {
                    Some((index, Placement::ToSetAside))
                }
                _ if !header.is_tillers() => Some((index, Placement::Aside)),
                // A forgotten pipeline wrote it after the migration, and its purge would delete the workload.
                _ if saved == ReleaseState::Diverged && !self.alike.contains(&(index, self.to)) => {
                    Some((index, Placement::ToSetAside))
                }
                Some(chosen) if *chosen == index => Some((index, Placement::Live)),
                Some(chosen) if self.file.read(*chosen)?.stands_in_for(&self.file.read(index)?) => None,
                _ => Some((index, Placement::ToSetAside)),
            });
        }
        Ok(placements)
    }

    /// Fails if another Helm or another Tiller has the release now.
    fn ensure_may_return(&self, release: &str, placement: Placement) -> Result<()> {
        let (name, namespace, absent) = (shell_word(release), &self.records.namespace, History::default());
        let held = self.records.history(release).unwrap_or(&absent);
        let cure = match held.departure() {
            Some(Departure::Moved(to)) => bail!(
                "{name} has moved with its Tiller to {to}, so nothing was changed. Import it there: give -n {to}. \
                 {NAME_THE_OTHERS}"
            ),
            _ if placement != Placement::Live => return Ok(()),
            Some(Departure::Migrated) | None if !held.migrated.is_empty() => {
                format!(
                    ". To give it back to Tiller: {}",
                    Command::ours_in(namespace, "migrate").words("--undo").arg(release)
                )
            }
            Some(Departure::Migrated) => {
                ". The backup that retire wrote restores it as migrated, and migrate --undo can then give it back"
                    .into()
            }
            _ if self.in_helm3.contains(release) => {
                format!("; see {}", Command::helm3_history(&self.namespaces[release], release))
            }
            _ => return Ok(()),
        };
        bail!(
            "{name} has been migrated, and purging it from Tiller would delete Helm 3's workload, so nothing was changed. \
             {NAME_THE_OTHERS}{cure}"
        )
    }

    fn medium_of(&self, placement: Placement) -> Medium {
        if placement == Placement::Live { self.to } else { Medium::Secret }
    }

    fn record(&self, index: usize, placement: Placement) -> Result<ReleaseRecord> {
        let (record, namespace) = (self.file.read(index)?, &self.records.namespace);
        if placement != Placement::ToSetAside {
            return Ok(record.placed_in(self.medium_of(placement), namespace));
        }
        let original = if record.header.is_tillers() { record } else { record.taken_back()? };
        let own = original.header.medium;
        original.placed_in(own, namespace).set_aside(Reason::Stale)
    }
}

#[async_trait(?Send)]
impl Step for Restore {
    fn describe(&self) -> Vec<String> {
        let live = self.missing.iter().filter(|(_, placement)| *placement == Placement::Live).count();
        let (aside, namespace) = (self.missing.len() - live, &self.snapshot.records.namespace);
        let revived = some_of(self.revived.iter().map(|history| &history.name));
        let lines = [
            (self.protections.len(), format!("leave tombstones of {} releases", self.protections.len())),
            (live, format!("restore {live} release records in {namespace} as {}s", self.snapshot.to)),
            (aside, format!("restore {aside} records in {namespace} that stay set aside, out of Tiller's sight")),
            (self.revived.len(), format!("lift the tombstones of {revived}")),
        ];
        lines.into_iter().filter(|(count, _)| *count > 0).map(|(_, line)| line).chain(self.marks.describe()).collect()
    }

    fn parts(&self) -> Vec<&dyn Step> {
        self.protections.iter().map(|protection| protection as &dyn Step).chain([&self.marks as &dyn Step]).collect()
    }

    fn rights(&self) -> Vec<Right> {
        let namespace = &self.snapshot.records.namespace;
        let media: BTreeSet<Medium> =
            self.missing.iter().map(|(_, placement)| self.snapshot.medium_of(*placement)).collect();
        let writing = media.into_iter().flat_map(|medium| rights_on(medium, namespace, &["get", "create"]));
        writing.chain(store::rights_to_lift(self.in_the_way(), self.snapshot.to)).collect()
    }

    fn locks(&self) -> Vec<String> {
        vec![self.snapshot.records.namespace.clone()]
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        let [hidden, newest, _] = self.rounds();
        for (index, placement) in hidden.into_iter().take(1).chain(newest) {
            store::try_create(cluster, &self.snapshot.record(index, placement)?).await?;
        }
        store::try_delete(cluster, self.in_the_way()).await
    }

    async fn confirm_basis(&self, cluster: &Cluster) -> Result<()> {
        self.snapshot.records.confirm_unchanged(cluster).await
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let (cluster, namespace) = (&run.cluster, &self.snapshot.records.namespace);
        self.marks.apply(run).await?;
        run.each("Protecting", &self.protections, async |protection| protection.apply(run).await).await?;
        for header in self.revived.iter().flat_map(|history| &history.placeholders) {
            placeholder::delete(cluster, header).await?;
        }
        for round in self.rounds() {
            let restore = async |(index, placement)| {
                store::create_verified(cluster, &self.snapshot.record(index, placement)?).await.map(drop)
            };
            run.each("Restoring", round, restore).await?;
        }
        let lift = async |history: &History| store::lift_tombstones(cluster, namespace, &history.name).await;
        run.each("Lifting", &self.revived, lift).await?;
        self.marks.lift(run).await
    }
}
