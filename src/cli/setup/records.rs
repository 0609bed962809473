//! Moving release records between ConfigMaps and Secrets.
//!
//! Both directions follow one rule. A record with no mark is the truth. Once its copy has been read back, it is marked
//! as moved, with its hash; from then on it is only a stale copy, which is never copied again and may be replaced or
//! deleted while it is unchanged. Tiller rewrites a record whole, so one that it touches loses the mark.
//!
//! A copy also names the run that made it. Until its source is marked, and while Tiller's workload shows that run as
//! unfinished, it is stale too: someone may have started the old Tiller again, and upgraded or purged that release.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Map, Value, json};

use super::{Plan, Site};
use crate::cli::terminal;
use crate::cluster::inventory::{is_leaving, labels_of, storage_of};
use crate::cluster::kinds::{self, Kind};
use crate::cluster::{Cluster, annotation, label, name_of, parse};
use crate::json::text;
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

/// One record, whole.
struct Stored {
    object: Value,
    content: Files,
}

impl Move {
    pub async fn read(site: &Site, direction: Direction) -> Result<Self> {
        let Site { cluster, store: namespace, run, .. } = site;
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
    pub fn refuse_if_marks_are_in_use(&self, site: &Site) -> Result<()> {
        let running = site.tillers.iter().flat_map(|found| &found.pods).filter(|pod| !is_leaving(pod));
        let in_use: Vec<&str> = running.filter_map(storage_of).collect();
        let is_in_use = |entry: &&Entry| {
            entry.is_moved && !entry.is_provisional && in_use.contains(&entry.kind.plural.trim_end_matches('s'))
        };
        let Some(Entry { kind, name, .. }) = self.sources.values().chain(self.targets.values()).find(is_in_use) else {
            return Ok(());
        };
        bail!(
            "Tiller is running on {}s that are marked as moved, such as {name}, so nothing was changed. If they are right, delete their \
             copies and run: kubectl -n {} label {} -l {MOVED_LABEL} {MOVED_LABEL}-. If the copies are right, scale Tiller to 0",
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
            "Tiller is still working on {}, which is PENDING. Wait for it to finish; if it is stuck, add --ignore-pending",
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
            plan.steps.push(format!("copy {count} release records in {namespace} from {from}s to {to}s, verify them, and mark the {from}s as moved"));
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

    /// Marks nothing until every copy has been verified.
    pub async fn carry_out(&self, run: Option<&str>) -> Result<()> {
        let marks = each("Copying", self.unmoved(), async |entry| self.copy(&entry.name, run).await).await?;
        self.delete_unchanged(self.purged()).await?;
        let mark = async |(name, change): &(String, Value)| {
            let marked = self.cluster.merge(self.from, &self.namespace, name, change).await;
            marked.with_context(|| {
                format!("could not mark {} {name} as moved; is another Tiller writing to it?", self.from.name)
            })
        };
        each("Marking", marks.iter(), mark).await?;
        if !marks.is_empty() {
            terminal::note(&format!(
                "Moved {} records to {}s, each read back and equal in every byte.",
                marks.len(),
                self.to.name
            ));
        }
        Ok(())
    }

    pub async fn prune(site: &Site, direction: Direction) -> Result<()> {
        let records = Self::read(site, direction).await?;
        records.delete_unchanged(records.sources.values().filter(|entry| entry.is_moved && !entry.is_provisional)).await
    }

    /// Returns the record's name, and the patch that marks it if it is still the one that was copied.
    async fn copy(&self, name: &str, run: Option<&str>) -> Result<(String, Value)> {
        let source = self
            .get(self.from, name)
            .await?
            .with_context(|| format!("{} {name} vanished; is another Tiller running?", self.from.name))?;
        let mut copy = source.as_kind(self.to, &self.namespace)?;
        if let Some(run) = run.filter(|_| self.to == kinds::SECRET) {
            copy["metadata"]["annotations"][RUN_ANNOTATION] = json!(run);
            copy["metadata"]["annotations"][HASH_ANNOTATION] = json!(source.hash());
        }
        let existing = if self.targets.contains_key(name) { self.get(self.to, name).await? } else { None };
        let written = match existing {
            None => self.cluster.create(self.to, &copy).await,
            Some(target) if target.may_give_way_to(&source, &self.run) => {
                copy["metadata"]["resourceVersion"] = target.object["metadata"]["resourceVersion"].clone();
                self.cluster.replace(self.to, &copy).await
            }
            Some(_) => return Err(self.conflict(name)),
        };
        drop((copy, written.with_context(|| format!("could not write {} {name}", self.to.name))?));
        let read_back = self.get(self.to, name).await?;
        let has_labels =
            |copy: &Stored| labels_of(&source.object).iter().all(|(key, value)| label(&copy.object, key) == value);
        if !read_back.is_some_and(|copy| copy.content == source.content && has_labels(&copy)) {
            bail!("{} {name} did not read back as it was written; does a webhook change it?", self.to.name);
        }
        let version = &source.object["metadata"]["resourceVersion"];
        let metadata = json!({"resourceVersion": version, "labels": {MOVED_LABEL: "true"}, "annotations": {HASH_ANNOTATION: source.hash()}});
        Ok((name.to_owned(), json!({"metadata": metadata})))
    }

    async fn delete_unchanged(&self, entries: impl Iterator<Item = &Entry>) -> Result<()> {
        let delete = async |entry: &Entry| match self.get(entry.kind, &entry.name).await? {
            Some(stored) if stored.is_stale_copy(&self.run) => {
                self.cluster.delete(entry.kind, &stored.object).await.map(|()| None)
            }
            Some(_) => Ok(Some(format!("{} {}/{}", entry.kind.name, self.namespace, entry.name))),
            None => Ok(None),
        };
        for kept in each("Deleting", entries, delete).await?.into_iter().flatten() {
            terminal::note(&format!(
                "warning: {kept} has changed since it was moved, so it was kept; delete it yourself if you don't need it"
            ));
        }
        Ok(())
    }

    fn conflict(&self, names: &str) -> anyhow::Error {
        anyhow::anyhow!(
            "conflict: in {}, a {} with other content has the name of the release record {names}. It was not overwritten. \
             Save both, delete the one that is wrong, and run this again",
            self.namespace,
            self.to.name
        )
    }

    fn unmoved(&self) -> impl Iterator<Item = &Entry> {
        self.sources.values().filter(|entry| !entry.is_moved)
    }

    /// Stale copies of records that no longer exist, or from a run that is being undone. Left alone, they would bring a purged release back.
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

/// Works through `items`, several at once, behind a progress bar that shows only on a terminal.
async fn each<I, T>(
    verb: &'static str,
    items: impl Iterator<Item = I>,
    work: impl AsyncFn(I) -> Result<T>,
) -> Result<Vec<T>> {
    let items: Vec<I> = items.collect();
    let bar = ProgressBar::new(items.len() as u64)
        .with_style(ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}")?)
        .with_message(verb);
    let results = stream::iter(items)
        .map(|item| work(item))
        .buffer_unordered(AT_ONCE)
        .inspect(|_| bar.inc(1))
        .try_collect()
        .await;
    bar.finish_and_clear();
    results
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

impl Stored {
    fn of(kind: Kind, mut object: Value) -> Result<Self> {
        let mut content = Files::new();
        for (field, is_base64) in [("data", kind == kinds::SECRET), ("binaryData", true)] {
            for (key, value) in object[field].take().as_object().into_iter().flatten() {
                content.insert(
                    key.clone(),
                    if is_base64 { BASE64_STANDARD.decode(text(value))? } else { text(value).into() },
                );
            }
        }
        Ok(Self { object, content })
    }

    /// The same name, labels and bytes, as the other kind.
    fn as_kind(&self, kind: Kind, namespace: &str) -> Result<Value> {
        let mut copy = kind.object(namespace, name_of(&self.object), json!({"data": {}}));
        copy["metadata"]["labels"] = self.object["metadata"]["labels"].clone();
        let mut annotations: Map<String, Value> =
            serde_json::from_value::<Option<_>>(self.object["metadata"]["annotations"].clone())?.unwrap_or_default();
        // kubectl's annotation holds the record's values once more, in the old kind's form.
        annotations.retain(|key, _| {
            ![HASH_ANNOTATION, RUN_ANNOTATION, "kubectl.kubernetes.io/last-applied-configuration"]
                .contains(&key.as_str())
        });
        copy["metadata"]["annotations"] = annotations.into();
        for (key, bytes) in &self.content {
            match str::from_utf8(bytes) {
                _ if kind == kinds::SECRET => copy["data"][key] = BASE64_STANDARD.encode(bytes).into(),
                Ok(text) => copy["data"][key] = text.into(),
                Err(_) => copy["binaryData"][key] = BASE64_STANDARD.encode(bytes).into(),
            }
        }
        Ok(copy)
    }

    fn may_give_way_to(&self, source: &Self, run: &str) -> bool {
        self.content == source.content || self.is_stale_copy(run)
    }

    fn is_stale_copy(&self, run: &str) -> bool {
        (!label(&self.object, MOVED_LABEL).is_empty() || annotation(&self.object, RUN_ANNOTATION) == run)
            && annotation(&self.object, HASH_ANNOTATION) == self.hash()
    }

    /// Over each key, its length in bytes and its value.
    fn hash(&self) -> String {
        let mut hash = digest::Context::new(&digest::SHA256);
        for (key, bytes) in &self.content {
            hash.update(format!("{key} {}\n", bytes.len()).as_bytes());
            hash.update(bytes);
        }
        hex::encode(hash.finish())
    }
}
