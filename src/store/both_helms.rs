//! One release on both sides: each revision that Tiller wrote, and what Helm 3 has under its name.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::helm3::{Helm3Lists, Helm3Revision, Likeness};
use super::{History, ReleaseState, fetch_revision, state};
use crate::cluster::Cluster;
use crate::concurrent;
use crate::names::is_dns_label;
use crate::release::helm2::{Release, Status};
use crate::release::record::{Header, ReleaseRecord};

const AT_ONCE: usize = 3;

#[derive(Clone)]
pub struct ReleaseInBothHelms {
    pub history: History,
    /// The namespace that its newest revision was installed to, where Helm 3 keeps its records.
    pub namespace: String,
    /// Oldest first. Empty until they have been read.
    pub helm2: Vec<Helm2Revision>,
    /// Oldest first.
    pub helm3: Vec<Helm3Revision>,
}

#[derive(Clone)]
pub struct Helm2Revision {
    /// The record that Tiller sees or, failing that, the one that is set aside.
    pub header: Header,
    pub digest: String,
    pub status: Status,
    pub namespace: String,
}

impl ReleaseInBothHelms {
    /// Reads its newest record, and Helm 3's headers.
    pub async fn open(cluster: &Cluster, lists: &Helm3Lists, history: &History) -> Result<Self> {
        let newest = by_revision(history).pop_last().context("it has no record")?.1;
        let namespace = fetch_revision(cluster, newest).await?.1.namespace;
        ensure!(is_dns_label(&namespace), "{newest} names no valid namespace");
        Ok(Self::new(history, &namespace, lists.of(cluster, &namespace, &history.name).await?))
    }

    pub fn new(history: &History, namespace: &str, helm3: Vec<Helm3Revision>) -> Self {
        Self { history: history.clone(), namespace: namespace.to_owned(), helm2: Vec::new(), helm3 }
    }

    /// Whether Helm 3's labels hint at an unfinished migration, so that `state` needs the revisions read.
    fn may_be_half_written(&self) -> bool {
        state::lacks_newest(&self.history, &self.helm3)
            || self.helm3.iter().any(|revision| revision.status == Status::PendingInstall)
    }

    /// Reads as much as `state` needs.
    pub async fn with_state(mut self, cluster: &Cluster) -> Result<Self> {
        if self.may_be_half_written() {
            self.read_revisions(cluster, async |_, _| Ok(())).await?;
        }
        Ok(self)
    }

    /// Compares each revision with Helm 3's. Returns what `visit` makes of each, oldest first.
    pub async fn read_revisions<T>(
        &mut self,
        cluster: &Cluster,
        visit: impl AsyncFn(ReleaseRecord, Release) -> Result<T>,
    ) -> Result<Vec<T>> {
        let read = async |header: &Header| {
            let (record, release) = fetch_revision(cluster, header).await?;
            let mut likeness = None;
            if let Some(index) = self.helm3.iter().position(|other| other.number == header.revision()) {
                likeness = Some((index, self.helm3[index].compare(cluster, &release).await?));
            }
            let (digest, status, namespace) = (record.digest(), release.status(), release.namespace.clone());
            let made = visit(record, release).await.with_context(|| format!("revision {}", header.revision()))?;
            Ok((Helm2Revision { header: header.clone(), digest, status, namespace }, likeness, made))
        };
        let all = concurrent::each(AT_ONCE, by_revision(&self.history).into_values(), read).await?;
        let mut results = Vec::new();
        self.helm2.clear();
        for (revision, likeness, made) in all {
            if let Some((index, likeness)) = likeness {
                self.helm3[index].likeness = likeness;
            }
            self.helm2.push(revision);
            results.push(made);
        }
        Ok(results)
    }

    pub fn state(&self) -> ReleaseState {
        state::state(&self.history, &self.helm3)
    }

    /// Whether a run has begun to write Helm 3's records, or to delete them, and not finished.
    pub fn is_half_written(&self) -> bool {
        state::is_half_written(&self.history, &self.helm3)
    }

    /// Helm 3's records that were converted from Tiller's.
    pub fn conversions(&self) -> impl Iterator<Item = &Helm3Revision> {
        self.helm3.iter().filter(|revision| revision.likeness != Likeness::Foreign)
    }

    /// Whether Helm 3's record is a conversion that Helm 3 has not used. While our stand-in is there Helm 3 has not
    /// used the release at all, so a change of status was Tiller's.
    pub fn is_unused(&self, revision: &Helm3Revision) -> bool {
        revision.likeness == Likeness::Untouched || (revision.likeness != Likeness::Foreign && self.is_half_written())
    }

    pub fn newest(&self) -> &Helm2Revision {
        self.helm2.last().expect("its revisions have been read")
    }

    /// The index of the deployed revision. Tiller has been known to leave several, even in a release that has been
    /// deleted since.
    pub fn deployed(&self) -> Option<usize> {
        let is_deleted = matches!(self.newest().status, Status::Deleted | Status::Deleting);
        self.helm2.iter().rposition(|revision| revision.status == Status::Deployed).filter(|_| !is_deleted)
    }

    /// Helm 3's record of the revision with this header.
    pub fn helm3_record(&self, header: &Header) -> Option<&Header> {
        self.helm3.iter().find(|other| other.number == header.revision()).map(|other| &other.header)
    }
}

/// Where a revision is both set aside and in Tiller's sight, Tiller's is the later.
fn by_revision(history: &History) -> BTreeMap<u32, &Header> {
    history.migrated.iter().chain(&history.live).map(|header| (header.revision(), header)).collect()
}
