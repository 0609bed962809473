//! One release on both sides: each revision that Tiller wrote, and what Helm 3 has under its name.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};

use super::context::Surroundings;
use super::successor::{Likeness, Successor};
use crate::cluster::{Cluster, kinds};
use crate::names::is_dns_label;
use crate::release::helm2::{Release, Status};
use crate::release::record::{Header, ReleaseRecord};
use crate::store::{self, History, State};

const AT_ONCE: usize = 3;

pub struct Case {
    pub history: History,
    /// The release's own: that of its newest revision.
    pub namespace: String,
    /// Oldest first. Empty until `read_revisions`.
    pub sources: Vec<SourceRevision>,
    pub successors: Vec<Successor>,
}

/// One revision.
pub struct SourceRevision {
    /// The record that Tiller sees or, failing that, the one that is set aside.
    pub header: Header,
    pub digest: String,
    pub status: Status,
    pub namespace: String,
}

impl Case {
    pub async fn open(context: &Surroundings, history: &History) -> Result<Self> {
        let newest = by_revision(history).pop_last().context("it has no record")?.1;
        let namespace = open_record(&context.cluster, newest).await?.1.namespace;
        ensure!(is_dns_label(&namespace), "{newest} names no valid namespace");
        let successors = context.helm3_records(&namespace, &history.name).await?;
        let successors = successors.into_iter().map(|header| Successor { header, fit: Likeness::Foreign }).collect();
        Ok(Self { history: history.clone(), namespace, sources: Vec::new(), successors })
    }

    /// By labels alone: whether it is worth reading a migrated release's records.
    pub fn may_be_unfinished(&self) -> bool {
        self.lacks_newest()
            || self.successors.iter().any(|successor| successor.header.label("status") == "pending-install")
    }

    /// As when someone has deleted our stand-in, which is the usual cure for a pending release.
    fn lacks_newest(&self) -> bool {
        let highest = self.successors.iter().map(Successor::revision).max();
        highest.is_some() && highest < self.history.migrated.last().map(Header::revision)
    }

    /// Returns what `visit` makes of each, oldest first.
    pub async fn read_revisions<T>(
        &mut self,
        cluster: &Cluster,
        visit: impl AsyncFn(ReleaseRecord, Release) -> Result<T>,
    ) -> Result<Vec<T>> {
        let read = async |header: &Header| {
            let (record, release) = open_record(cluster, header).await?;
            let mut successor = self.successors.iter().find(|other| other.revision() == header.revision()).cloned();
            if let Some(successor) = &mut successor {
                successor.compare(cluster, &release).await?;
            }
            let (digest, status, namespace) = (record.digest(), release.status(), release.namespace.clone());
            let made = visit(record, release).await.with_context(|| format!("revision {}", header.revision()))?;
            anyhow::Ok((SourceRevision { header: header.clone(), digest, status, namespace }, successor, made))
        };
        let all: Vec<_> =
            stream::iter(by_revision(&self.history).into_values()).map(read).buffered(AT_ONCE).try_collect().await?;
        let mut results = Vec::new();
        for (source, successor, made) in all {
            if let Some(successor) = successor {
                self.successors.retain(|other| other.header != successor.header);
                self.successors.push(successor);
            }
            self.sources.push(source);
            results.push(made);
        }
        Ok(results)
    }

    pub fn newest(&self) -> &SourceRevision {
        self.sources.last().expect("its revisions have been read")
    }

    /// Whether a run has begun to hand it over, or back, and not finished.
    pub fn is_unfinished(&self) -> bool {
        let has = |fit: Likeness| self.successors.iter().any(|successor| successor.fit == fit);
        // Helm 3 does not refuse to roll a pending release back, and has then taken it over.
        let newest = self.successors.iter().max_by_key(|successor| successor.revision());
        let is_taken_over = newest.is_some_and(|newest| newest.fit == Likeness::Foreign);
        (has(Likeness::StandIn) && !is_taken_over) || (self.lacks_newest() && !has(Likeness::Foreign))
    }

    pub fn successor(&self, revision: u32) -> Option<&Successor> {
        self.successors.iter().find(|successor| successor.revision() == revision)
    }

    /// Fails if Helm 2 has written to a release that Helm 3 has been given.
    pub fn ensure_not_diverged(&self) -> Result<()> {
        let History { live, migrated, tiller_namespace, .. } = &self.history;
        let is_tillers_alone =
            self.successors.is_empty() && live.last().map(Header::revision) >= migrated.last().map(Header::revision);
        if self.history.state() != State::Diverged || self.is_unfinished() || is_tillers_alone {
            return Ok(());
        }
        bail!(
            "Helm 2 has written to it since it was migrated. Never purge it there, which would delete the workload. \
             Stop what still runs Helm 2, then {}",
            store::back_up_and_delete(tiller_namespace, live)
        )
    }

    pub async fn ensure_namespace_exists(&self, cluster: &Cluster) -> Result<()> {
        // Someone who may not read Namespaces learns it from the dry run of the first record.
        if let Ok(None) = cluster.get(kinds::NAMESPACE, "", &self.namespace).await {
            bail!(
                "its namespace does not exist, and Helm 3 keeps its records there. Run: kubectl create namespace {}",
                self.namespace
            );
        }
        Ok(())
    }
}

/// Where a revision is both set aside and in Tiller's sight, Tiller's is the later.
fn by_revision(history: &History) -> BTreeMap<u32, &Header> {
    history.migrated.iter().chain(&history.live).map(|header| (header.revision(), header)).collect()
}

/// The record as Tiller wrote it, and what it holds.
pub async fn open_record(cluster: &Cluster, header: &Header) -> Result<(ReleaseRecord, Release)> {
    let stored = store::fetch(cluster, header).await?;
    let release = stored.release()?;
    let record = if header.is_tillers() { stored } else { stored.taken_back()? };
    let Release { name, version, .. } = &release;
    let own = format!("{name}.v{version}");
    ensure!(
        own == record.header.name && own == format!("{}.v{}", header.release(), header.revision()),
        "{header} is not what its name and labels say: it holds revision {version} of {name:?}"
    );
    Ok((record, release))
}
