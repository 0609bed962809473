//! A Helm 3 record under a release's name, and how it stands to Tiller's.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::cluster::{Cluster, kinds};
use crate::plan::objects::stale_on_conflict;
use crate::release::helm2::{Release, Status};
use crate::release::helm3::Helm3Record;
use crate::release::record::{Header, Medium};
use crate::store;

#[derive(Clone, Debug)]
pub struct Successor {
    pub header: Header,
    pub fit: Likeness,
}

/// Decided by the decoded content of both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    StandIn,
    Untouched,
    /// The same revision, whose status one side has changed since.
    Changed,
    /// Another revision, or one that Tiller has no record of.
    Foreign,
}

impl Successor {
    pub fn revision(&self) -> u32 {
        self.header.label("version").parse().unwrap_or_default()
    }

    pub async fn compare(&mut self, cluster: &Cluster, release: &Release) -> Result<()> {
        let stored = store::fetch(cluster, &self.header).await?;
        self.fit = match Helm3Record::of_secret(&stored.to_object()) {
            Ok(record) if record.is_untouched_copy_of(&stand_in(release.clone())) => Likeness::StandIn,
            Ok(record) if record.is_untouched_copy_of(release) => Likeness::Untouched,
            Ok(record) if record.is_revision(release) => Likeness::Changed,
            _ => Likeness::Foreign,
        };
        Ok(())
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
