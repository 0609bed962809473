//! The writes of a move: copying, marking and deleting.

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use super::{AT_ONCE, Direction, Entry, HASH_ANNOTATION, Move, RUN_ANNOTATION, Stored};
use crate::cluster::inventory::labels_of;
use crate::cluster::{kinds, label};
use crate::names::MOVED_LABEL;
use crate::ops::setup::TillerNamespace;

impl Move {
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
            self.console.note(&format!(
                "Moved {} records to {}s, each read back and equal in every byte.",
                marks.len(),
                self.to.name
            ));
        }
        Ok(())
    }

    pub async fn prune(site: &TillerNamespace, direction: Direction) -> Result<()> {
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
        let annotations = json!({HASH_ANNOTATION: source.hash()});
        let metadata = json!({"resourceVersion": version, "labels": {MOVED_LABEL: "true"}, "annotations": annotations});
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
            self.console.note(&format!(
                "warning: {kept} has changed since it was moved, so it was kept; delete it yourself if you don't need \
                 it"
            ));
        }
        Ok(())
    }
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
