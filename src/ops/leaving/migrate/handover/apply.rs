//! The writes that hand a release over, in the order that leaves it whole wherever they stop.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};

use super::Handover;
use crate::cluster::{Cluster, Right, kinds, name_of, refusal_code};
use crate::ops::conversion::Converter;
use crate::ops::leaving::migrate::case::{Case, SourceRevision};
use crate::ops::leaving::migrate::marks::{EARLIER_ANNOTATION, Marking};
use crate::ops::leaving::migrate::step::{Change, collect_all, for_all};
use crate::ops::leaving::migrate::successor;
use crate::plan::objects::stale_on_conflict;
use crate::release::record::aside::Reason;
use crate::release::record::{Header, Medium, ReleaseRecord};
use crate::store::quota::NewObjects;
use crate::store::{self, kind_of, placeholder};

#[async_trait(?Send)]
impl Change for Handover {
    fn case(&self) -> &Case {
        &self.case
    }

    fn describe(&self) -> Vec<String> {
        let Case { history, namespace, sources, .. } = &self.case;
        if sources.is_empty() {
            return vec![format!("keep Tiller from writing {} again", placeholder::name(&history.name))];
        }
        let kept = self.outputs.iter().filter(|output| output.is_kept).count();
        let summary = format!(
            "migrate {} to namespace {namespace}: convert {kept} of {} revisions, mark {} objects as Helm's, and set \
             Tiller's records aside",
            history.name,
            sources.len(),
            self.markings.len()
        );
        let outside = self.markings.iter().filter(|marking| marking.address.namespace != *namespace);
        [summary]
            .into_iter()
            .chain(outside.map(|marking| format!("  outside {namespace}: {}", marking.address)))
            .collect()
    }

    fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn rights(&self) -> Vec<Right> {
        let Case { history, namespace, .. } = &self.case;
        let at_tiller = |verb: &str, medium: Medium| Right::new(verb, kind_of(medium), &history.tiller_namespace, "");
        let deleted = history.live.iter().chain(&history.twins).map(|header| at_tiller("delete", header.medium));
        let made = self.placeholders.iter().chain(&[Medium::Secret]).map(|medium| at_tiller("create", *medium));
        let marked = self.markings.iter().map(Marking::right);
        deleted
            .chain(made)
            .chain(marked)
            .chain(Right::each(&["create", "update"], kinds::SECRET, namespace, ""))
            .collect()
    }

    fn new_objects(&self) -> Vec<NewObjects> {
        let Case { history, namespace, sources, .. } = &self.case;
        let is_new = |(source, output): &(&SourceRevision, &super::Output)| {
            output.is_kept && self.case.successor(source.header.revision()).is_none()
        };
        let converted = sources.iter().zip(&self.outputs).filter(is_new).count();
        let in_use = history.live.iter().chain(&history.twins).filter(|header| header.revision() == 1);
        let placeholders =
            self.placeholders.iter().filter(|medium| in_use.clone().all(|header| header.medium != **medium));
        let at_tiller = placeholders.map(|medium| (*medium, 1)).chain([(Medium::Secret, history.live.len())]);
        let at_tiller =
            at_tiller.map(|(medium, count)| NewObjects { namespace: history.tiller_namespace.clone(), medium, count });
        at_tiller
            .chain([NewObjects { namespace: namespace.clone(), medium: Medium::Secret, count: converted }])
            .collect()
    }

    async fn apply(&self, cluster: &Cluster, converter: &Converter) -> Result<()> {
        let Some(last) = self.case.sources.len().checked_sub(1) else { return self.make_placeholders(cluster).await };
        let stand_in = self.write_successor(cluster, last, self.stand_in(cluster, converter, last).await?).await?;
        let (newest, real) = self.prepared(cluster, converter, last).await?;
        let mut aside = collect_all(0..last, async |index| {
            let (record, secret) = self.prepared(cluster, converter, index).await?;
            if let Some(secret) = secret {
                self.write_successor(cluster, index, secret).await?;
            }
            self.set_aside(cluster, index, &record).await
        })
        .await?;
        aside.push(self.set_aside(cluster, last, &newest).await?);
        for_all(&self.markings, async |marking| marking.apply(cluster).await).await?;
        self.take_from_tiller(cluster, &aside).await?;
        successor::put(cluster, real.context("the newest revision is always kept")?, Some(&stand_in)).await.map(drop)
    }
}

impl Handover {
    /// What it replaces was found to be a conversion of this very revision.
    async fn write_successor(&self, cluster: &Cluster, index: usize, secret: Value) -> Result<Header> {
        let over = self.case.successor(self.case.sources[index].header.revision());
        successor::put(cluster, secret, over.map(|successor| &successor.header)).await
    }

    /// Returns the name of the copy.
    async fn set_aside(&self, cluster: &Cluster, index: usize, record: &ReleaseRecord) -> Result<String> {
        let header = &self.case.sources[index].header;
        if !header.is_tillers() {
            return Ok(header.name.clone());
        }
        let mut aside = record.set_aside(Reason::Migrated)?;
        if Some(index) == self.deployed {
            aside.header.annotations.insert(EARLIER_ANNOTATION.into(), json!(self.earlier).to_string());
        }
        match cluster.create(kinds::SECRET, &aside.to_object()).await {
            Err(error) if refusal_code(&error) != Some(409) => {
                Err(error.context(format!("could not write {}", aside.header)))
            }
            // It is read back just before its original goes.
            _ => Ok(aside.header.name),
        }
    }

    /// The oldest goes first and the newest last, so Tiller never takes an old revision for current.
    async fn take_from_tiller(&self, cluster: &Cluster, aside: &[String]) -> Result<()> {
        let Case { history, sources, .. } = &self.case;
        let copy_of = async |revision: u32| {
            let Some(index) = sources.iter().position(|source| source.header.revision() == revision) else {
                return Ok(None);
            };
            store::find(cluster, Medium::Secret, &history.tiller_namespace, &aside[index]).await
        };
        // Besides `setup`'s twins: what an unfinished run set aside of a record that Tiller has rewritten since.
        let spare = history.twins.iter().chain(history.migrated.iter().filter(|header| !aside.contains(&header.name)));
        for_all(spare, async |header| {
            let record = store::fetch(cluster, header).await?;
            if !copy_of(header.revision()).await?.is_some_and(|copy| copy.stands_in_for(&record)) {
                let original = if header.is_tillers() { record } else { record.taken_back()? };
                store::set_aside(cluster, &original, Reason::Stale).await?;
            }
            store::delete(cluster, header).await
        })
        .await?;

        let remove = async |SourceRevision { header, digest, .. }: &SourceRevision| {
            let is_safe = copy_of(header.revision()).await?.is_some_and(|copy| copy.digest() == *digest);
            ensure!(is_safe, "the copy of {header} did not read back as it was written; does something change it?");
            store::delete(cluster, header).await
        };
        let live: Vec<&SourceRevision> = sources.iter().filter(|source| source.header.is_tillers()).collect();
        let (first, later) = live.split_at(live.partition_point(|source| source.header.revision() <= 1));
        let (newest, between) = later.split_last().unzip();
        for_all(first.iter().copied(), &remove).await?;
        self.make_placeholders(cluster).await?;
        for_all(between.unwrap_or_default().iter().copied(), &remove).await?;
        for_all(newest.copied(), &remove).await?;

        // An upgrade that began before the newest record went has left the next one by now.
        let next = format!("{}.v{}", history.name, u64::from(self.case.newest().header.revision()) + 1);
        if let Some(medium) = live.first().map(|source| source.header.medium) {
            let written = store::find(cluster, medium, &history.tiller_namespace, &next).await?;
            ensure!(written.is_none(), "Tiller has begun revision {next} in the meantime");
        }
        Ok(())
    }

    async fn make_placeholders(&self, cluster: &Cluster) -> Result<()> {
        let history = &self.case.history;
        for medium in &self.placeholders {
            let (kind, object) =
                (kind_of(*medium), placeholder::object(*medium, &history.tiller_namespace, &history.name));
            let made = stale_on_conflict(cluster.create(kind, &object).await, kind, &object);
            made.with_context(|| format!("could not keep Tiller from writing {} again", name_of(&object)))?;
        }
        Ok(())
    }
}
