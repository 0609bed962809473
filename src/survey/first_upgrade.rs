//! Whether a migrated release still has its first Helm 3 upgrade ahead.

use anyhow::Result;

use crate::cluster::Cluster;
use crate::release::helm2::Status;
use crate::release::helm3::Helm3Record;
use crate::release::record::Header;
use crate::store::helm3::Helm3Revision;
use crate::store::{self, History};

/// True while Helm 3 runs what Tiller rendered. A failed upgrade leaves that so, and a rollback may return to it.
pub async fn is_ahead(cluster: &Cluster, history: &History, helm3: &[Helm3Revision]) -> Result<bool> {
    let is_uninstalled = helm3.last().is_some_and(|newest| newest.status == Status::Deleted);
    let deployed = helm3.iter().rfind(|revision| revision.status == Status::Deployed);
    let Some(mut number) = deployed.or(helm3.first()).filter(|_| !is_uninstalled).map(|revision| revision.number)
    else {
        return Ok(false);
    };
    // After `retire` no record of Tiller's shows its last revision, but the tombstone shows when it left.
    let tillers_last = history.revisions().last().map(Header::revision);
    let left = history.tombstones.iter().map(|tombstone| tombstone.created).min();
    while tillers_last.is_none_or(|last| number > last) {
        let Some(revision) = helm3.iter().find(|revision| revision.number == number) else { return Ok(false) };
        if tillers_last.is_none() && !revision.is_written_by_helm() {
            break;
        }
        let record = Helm3Record::of_secret(&store::fetch(cluster, &revision.header).await?.to_object())?;
        match record.rolled_back_to() {
            Some(earlier) if earlier < number => number = earlier,
            _ => return Ok(tillers_last.is_none() && record.last_deployed() < left),
        }
    }
    Ok(true)
}
