//! Writing records. Each write is conditional on what was read, and each new copy is read back.

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::read::{fetch, find};
use crate::cluster::kinds::kind_of;
use crate::cluster::{Cluster, if_found, refusal_code};
use crate::plan::objects::stale_on_conflict;
use crate::release::record::aside::Reason;
use crate::release::record::{Header, ReleaseRecord};

/// Returns the record as the server now gives it. One that is there already will do, if it is the same.
pub async fn create_verified(cluster: &Cluster, record: &ReleaseRecord) -> Result<ReleaseRecord> {
    match cluster.create(kind_of(record.header.medium), &record.to_object()).await {
        Err(error) if refusal_code(&error) != Some(409) => {
            Err(error.context(format!("could not write {}", record.header)))
        }
        created => read_back(cluster, record, created.is_err()).await,
    }
}

/// Writes a record over another, of which the caller has just read back a copy.
pub async fn replace_verified(cluster: &Cluster, record: &ReleaseRecord, over: &Header) -> Result<ReleaseRecord> {
    let (kind, mut object) = (kind_of(record.header.medium), record.to_object());
    object["metadata"]["uid"] = json!(over.uid);
    object["metadata"]["resourceVersion"] = json!(over.resource_version);
    stale_on_conflict(cluster.replace(kind, &object).await, kind, &object)?;
    read_back(cluster, record, false).await
}

/// Keeps a copy where Tiller does not look. The record itself stays.
pub async fn set_aside(cluster: &Cluster, record: &ReleaseRecord, reason: Reason) -> Result<ReleaseRecord> {
    create_verified(cluster, &record.set_aside(reason)?).await
}

/// Deletes a record, of which the caller has just read back a copy.
pub async fn delete(cluster: &Cluster, header: &Header) -> Result<()> {
    let (kind, reference) = (kind_of(header.medium), header.reference());
    stale_on_conflict(cluster.delete(kind, &reference).await, kind, &reference)
}

/// As `delete`, but a record that is gone has been purged by Tiller, and that is an error.
pub async fn delete_live(cluster: &Cluster, header: &Header) -> Result<()> {
    let (kind, reference) = (kind_of(header.medium), header.reference());
    let deleted = if_found(cluster.delete_existing(kind, &reference).await);
    stale_on_conflict(deleted, kind, &reference)?.with_context(|| format!("Helm 2 has purged {header} in the meantime"))
}

/// Deletes a second record of a revision. Unless `copy` stands in for it, it is set aside as stale first.
pub async fn delete_spare(cluster: &Cluster, header: &Header, copy: Option<ReleaseRecord>) -> Result<()> {
    let record = fetch(cluster, header).await?;
    if !copy.is_some_and(|copy| copy.stands_in_for(&record)) {
        set_aside(cluster, &if header.is_tillers() { record } else { record.taken_back()? }, Reason::Stale).await?;
    }
    delete(cluster, header).await
}

async fn read_back(cluster: &Cluster, written: &ReleaseRecord, was_there: bool) -> Result<ReleaseRecord> {
    let header = &written.header;
    let stored = find(cluster, header.medium, &header.namespace, &header.name).await?;
    let stored = stored.with_context(|| format!("{header} was gone as soon as it was written; what deletes it?"))?;
    let is_whole = stored.content == written.content
        && header.labels.iter().all(|(key, value)| stored.header.label(key) == value)
        && header.annotations.iter().all(|(key, value)| stored.header.annotation(key) == value);
    match (is_whole, was_there) {
        (true, _) => Ok(stored),
        (false, true) => bail!("{header} exists with other content, and was not overwritten"),
        (false, false) => bail!("{header} did not read back as it was written; does a webhook change it?"),
    }
}
