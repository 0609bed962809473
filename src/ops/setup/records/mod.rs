//! Moving release records between ConfigMaps and Secrets.
//!
//! Both directions follow one rule. A record with no mark is the truth. Once its copy has been read back, it is marked
//! as moved, with its hash; from then on it is only a stale copy, which is never copied again and may be replaced or
//! deleted while it is unchanged. Tiller rewrites a record whole, so one that it touches loses the mark.
//!
//! A copy also names the run that made it. Until its source is marked, and while Tiller's workload shows that run as
//! unfinished, it is stale too: someone may have started the old Tiller again, and upgraded or purged that release.

mod stored;
mod writes;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use self::stored::Stored;
use super::{Plan, TillerNamespace};
use crate::cluster::inventory::{is_leaving, storage_of};
use crate::cluster::kinds::{self, Kind};
use crate::cluster::{Cluster, annotation, label, name_of, parse};
use crate::names::MOVED_LABEL;
use crate::server::secret::Files;

pub const RUN_ANNOTATION: &str = "tillerguard.dev/run";
const HASH_ANNOTATION: &str = "tillerguard.dev/moved-sha256";
/// Each record in flight takes several times its size, which may be 1 MiB.
const AT_ONCE: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    ToSecrets,
    ToConfigMaps,
}

/// What a list tells of one record.
pub struct Entry {
    kind: Kind,
    pub name: String,
    release: String,
    revision: u64,
    status: String,
    is_moved: bool,
    /// Copied by a run that is not finished. With an unmarked source it counts as moved.
    is_provisional: bool,
}

pub struct Move {
    console: &'static dyn crate::plan::Console,
    cluster: Cluster,
    namespace: String,
    run: String,
    from: Kind,
    to: Kind,
    sources: BTreeMap<String, Entry>,
    targets: BTreeMap<String, Entry>,
    /// Objects that are no records, but have the name of one.
    namesakes: Vec<String>,
}

impl Move {
    pub async fn read(site: &TillerNamespace, direction: Direction) -> Result<Self> {
        let TillerNamespace { cluster, store: namespace, run, .. } = site;
        let (from, to) = match direction {
            Direction::ToSecrets => (kinds::CONFIG_MAP, kinds::SECRET),
            Direction::ToConfigMaps => (kinds::SECRET, kinds::CONFIG_MAP),
        };
        let (mut sources, mut targets, mut namesakes) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for (kind, entries) in [(from, &mut sources), (to, &mut targets)] {
            let visit = |json: &str| {
                let object = parse(json)?;
                if label(&object, "OWNER") == "TILLER" {
                    entries.insert(name_of(&object).to_owned(), Entry::of(kind, &object, run));
                } else if kind == to {
                    namesakes.push(name_of(&object).to_owned());
                }
                Ok(())
            };
            cluster
                .for_each(kind.all_in(namespace).metadata(), visit)
                .await
                .context("can't list the release records")?;
        }
        let (config_maps, secrets): (&BTreeMap<String, Entry>, _) =
            if from == kinds::SECRET { (&targets, &mut sources) } else { (&sources, &mut targets) };
        for copy in secrets.values_mut() {
            copy.is_provisional &= !config_maps.get(&copy.name).is_some_and(|source| source.is_moved);
            copy.is_moved |= copy.is_provisional;
        }
        Ok(Self {
            console: site.console,
            cluster: cluster.clone(),
            namespace: namespace.clone(),
            run: run.clone(),
            from,
            to,
            sources,
            targets,
            namesakes,
        })
    }

    pub fn has_work(&self) -> bool {
        self.unmoved().chain(self.purged()).next().is_some()
    }

    pub fn has_marks(&self) -> bool {
        self.sources.values().chain(self.targets.values()).any(|entry| entry.is_moved)
    }

    /// For each release its newest revision, and the deployed one if that is another.
    pub fn current(&self) -> Vec<&Entry> {
        let deployed = self.live().filter(|entry| entry.status == "DEPLOYED");
        let current = newest(self.live()).chain(newest(deployed));
        current.map(|entry| (&entry.name, entry)).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    pub async fn content(&self, entry: &Entry) -> Result<Option<Files>> {
        Ok(self.get(entry.kind, &entry.name).await?.map(|stored| stored.content))
    }

    /// A Tiller that was put back by hand has made the stale copies its truth again, and may hold the only ones.
    pub fn refuse_if_marks_are_in_use(&self, site: &TillerNamespace) -> Result<()> {
        let running = site.tillers.iter().flat_map(|found| &found.pods).filter(|pod| !is_leaving(pod));
        let in_use: Vec<String> = running.filter_map(storage_of).map(|storage| storage.to_string()).collect();
        let is_in_use = |entry: &&Entry| {
            entry.is_moved
                && !entry.is_provisional
                && in_use.contains(&entry.kind.plural.trim_end_matches('s').to_owned())
        };
        let Some(Entry { kind, name, .. }) = self.sources.values().chain(self.targets.values()).find(is_in_use) else {
            return Ok(());
        };
        bail!(
            "Tiller is running on {}s that are marked as moved, such as {name}, so nothing was changed. If they are \
             right, delete their copies and run: kubectl -n {} label {} -l {MOVED_LABEL} {MOVED_LABEL}-. If the \
             copies are right, scale Tiller to 0",
            kind.name,
            self.namespace,
            kind.plural
        )
    }

    pub fn check_pending(&self, ignore_pending: bool) -> Result<()> {
        let pending: Vec<&str> = newest(self.live())
            .filter(|entry| entry.status.starts_with("PENDING"))
            .map(|entry| entry.name.as_str())
            .collect();
        ensure!(
            pending.is_empty() || ignore_pending,
            "Tiller is still working on {}, which is PENDING. Wait for it to finish; if it is stuck, add \
             --ignore-pending",
            pending.join(", ")
        );
        Ok(())
    }

    /// Fails on what must stop a move before it starts.
    pub async fn check(&self, ignore_pending: bool) -> Result<()> {
        self.check_pending(ignore_pending)?;
        let contested = self
            .unmoved()
            .filter(|entry| self.targets.contains_key(&entry.name) || self.namesakes.contains(&entry.name));
        let conflict = async |entry: &Entry| {
            let (source, target) = (self.get(self.from, &entry.name).await?, self.get(self.to, &entry.name).await?);
            anyhow::Ok(
                source
                    .zip(target)
                    .is_some_and(|(source, target)| !target.may_give_way_to(&source, &self.run))
                    .then(|| entry.name.clone()),
            )
        };
        let conflicts: Vec<Option<String>> =
            stream::iter(contested).map(conflict).buffered(AT_ONCE).try_collect().await?;
        let conflicts: Vec<String> = conflicts.into_iter().flatten().collect();
        if conflicts.is_empty() { Ok(()) } else { Err(self.conflict(&conflicts.join(", "))) }
    }

    pub fn plan(&self, prunes: bool, plan: &mut Plan) {
        let (from, to, namespace) = (self.from.name, self.to.name, &self.namespace);
        if let count @ 1.. = self.unmoved().count() {
            plan.steps.push(format!(
                "copy {count} release records in {namespace} from {from}s to {to}s, verify them, and mark the {from}s \
                 as moved"
            ));
            plan.need(&["get", "patch"], self.from, namespace, "");
            plan.need(&["get", "create"], self.to, namespace, "");
        }
        if self.unmoved().any(|entry| self.targets.contains_key(&entry.name)) {
            plan.need(&["update"], self.to, namespace, "");
        }
        if let count @ 1.. = self.purged().count() {
            plan.steps.push(format!("delete {count} {to}s whose records have been purged since they were moved"));
            plan.need(&["get", "delete"], self.to, namespace, "");
        }
        if prunes && !self.sources.is_empty() {
            plan.steps.push(format!("delete {} moved {from}s, unless they have changed", self.sources.len()));
            plan.need(&["get", "delete"], self.from, namespace, "");
        }
    }

    fn conflict(&self, names: &str) -> anyhow::Error {
        anyhow::anyhow!(
            "conflict: in {}, a {} with other content has the name of the release record {names}. It was not \
             overwritten. Save both, delete the one that is wrong, and run this again",
            self.namespace,
            self.to.name
        )
    }

    fn unmoved(&self) -> impl Iterator<Item = &Entry> {
        self.sources.values().filter(|entry| !entry.is_moved)
    }

    /// Stale copies of records that no longer exist, or from a run that is being undone. Left alone, they would
    /// bring a purged release back.
    fn purged(&self) -> impl Iterator<Item = &Entry> {
        let orphans = self.targets.values().filter(|entry| entry.is_moved && !self.sources.contains_key(&entry.name));
        orphans.chain(self.sources.values().filter(|entry| entry.is_provisional))
    }

    fn live(&self) -> impl Iterator<Item = &Entry> {
        self.unmoved().chain(self.targets.values().filter(|entry| !entry.is_moved))
    }

    async fn get(&self, kind: Kind, name: &str) -> Result<Option<Stored>> {
        self.cluster.get(kind, &self.namespace, name).await?.map(|object| Stored::of(kind, object)).transpose()
    }
}

fn newest<'a>(entries: impl Iterator<Item = &'a Entry>) -> impl Iterator<Item = &'a Entry> {
    let mut entries: Vec<&Entry> = entries.collect();
    entries.sort_by_key(|entry| entry.revision);
    entries.into_iter().map(|entry| (&entry.release, entry)).collect::<BTreeMap<_, _>>().into_values()
}

impl Entry {
    fn of(kind: Kind, object: &Value, run: &str) -> Self {
        Self {
            kind,
            name: name_of(object).to_owned(),
            release: label(object, "NAME").to_owned(),
            revision: label(object, "VERSION").parse().unwrap_or_default(),
            status: label(object, "STATUS").to_owned(),
            is_moved: !label(object, MOVED_LABEL).is_empty(),
            is_provisional: kind == kinds::SECRET
                && label(object, MOVED_LABEL).is_empty()
                && annotation(object, RUN_ANNOTATION) == run,
        }
    }
}
