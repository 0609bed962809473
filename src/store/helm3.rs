//! Helm 3's records under a release's name, and how each stands to Tiller's.

use std::rc::Rc;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::read;
use crate::cluster::{Cluster, Namespaces, Query, kinds, refusal_code};
use crate::concurrent::Memo;
use crate::plan::objects::stale_on_conflict;
use crate::release::helm2::{Release, Status};
use crate::release::helm3::Helm3Record;
use crate::release::record::{Header, Medium};

#[derive(Clone, Debug)]
pub struct Helm3Revision {
    pub header: Header,
    pub number: u32,
    pub status: Status,
    /// `Foreign` until it has been compared.
    pub likeness: Likeness,
}

/// How a Helm 3 record stands to Tiller's of the same number, by the decoded content of both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    StandIn,
    Untouched,
    /// The same revision, whose status one side has changed since.
    Changed,
    /// Another revision, or one that Tiller has no record of.
    Foreign,
}

/// Helm 3's records, for a command that asks about many releases. Each namespace is listed once.
#[derive(Default)]
pub struct Helm3Lists(Memo<Rc<Vec<Helm3Revision>>>);

impl Helm3Lists {
    /// The revisions of one release, oldest first.
    pub async fn of(&self, cluster: &Cluster, namespace: &str, release: &str) -> Result<Vec<Helm3Revision>> {
        let read = async { list(cluster, kinds::SECRET.all_in(namespace).labelled("owner=helm")).await.map(Rc::new) };
        let all = self.0.get(namespace, read).await?;
        Ok(all.iter().filter(|revision| revision.header.label("name") == release).cloned().collect())
    }
}

/// The revisions of one release as they are now, oldest first.
pub async fn revisions(
    cluster: &Cluster,
    namespaces: impl Into<Namespaces<'_>>,
    release: &str,
) -> Result<Vec<Helm3Revision>> {
    list(cluster, kinds::SECRET.all_in(namespaces).labelled(&selector(release))).await
}

/// The revisions of the release that `written` belongs to, as they were at that write or later. This costs the server
/// far less than `revisions` does in a namespace with many Secrets.
pub async fn revisions_since(cluster: &Cluster, written: &Header) -> Result<Vec<Helm3Revision>> {
    let selector = selector(written.label("name"));
    let query = kinds::SECRET.all_in(&*written.namespace).labelled(&selector);
    match list(cluster, Query { not_older_than: &written.resource_version, ..query }).await {
        // The server's cache is behind.
        Err(error) if refusal_code(&error) == Some(504) => list(cluster, query).await,
        listed => listed,
    }
}

fn selector(release: &str) -> String {
    format!("owner=helm,name={release}")
}

async fn list(cluster: &Cluster, query: Query<'_>) -> Result<Vec<Helm3Revision>> {
    let mut all = Vec::new();
    let add = |header: Header| {
        let (number, status) = (header.label("version").parse(), Status::from_helm3_name(header.label("status")));
        all.push(Helm3Revision { header, number: number.unwrap_or_default(), status, likeness: Likeness::Foreign });
    };
    read::for_each_header_of(cluster, Medium::Secret, query, add).await?;
    all.sort_by_key(|revision| revision.number);
    Ok(all)
}

impl Helm3Revision {
    /// Helm stamps each record once it has carried the revision out. A converted record has no such stamp.
    pub fn is_written_by_helm(&self) -> bool {
        !self.header.label("modifiedAt").is_empty()
    }

    pub(super) async fn compare(&self, cluster: &Cluster, release: &Release) -> Result<Likeness> {
        let stored = read::fetch(cluster, &self.header).await?;
        Ok(match Helm3Record::of_secret(&stored.to_object()) {
            Ok(record) if record.is_untouched_copy_of(&stand_in(release.clone())) => Likeness::StandIn,
            Ok(record) if record.is_untouched_copy_of(release) => Likeness::Untouched,
            Ok(record) if record.is_revision(release) => Likeness::Changed,
            _ => Likeness::Foreign,
        })
    }
}

/// The revision as Helm 3 is to see it while the release changes hands: it then refuses to upgrade it.
pub fn stand_in(mut release: Release) -> Release {
    release.info.state.set_code(Status::PendingInstall);
    release.info.description = "Changing hands. To finish, run tillerguard migrate again".into();
    release.info.deleted = None;
    release
}

/// Creates a Helm 3 record, or replaces the one that was read.
pub async fn put(cluster: &Cluster, mut secret: Value, over: Option<&Header>) -> Result<Header> {
    let written = match over {
        None => cluster.create(kinds::SECRET, &secret).await,
        Some(over) => {
            json_patch::merge(&mut secret, &over.reference());
            cluster.replace(kinds::SECRET, &secret).await
        }
    };
    let stored = stale_on_conflict(written, kinds::SECRET, &secret)?;
    let header = Header::of(Medium::Secret, &stored);
    ensure!(stored["data"] == secret["data"], "{header} was not stored as it was written; does a webhook change it?");
    Ok(header)
}
