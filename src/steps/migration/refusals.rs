//! Whether `migrate` would get anywhere with no flag.

use anyhow::Result;

use super::{Choice, MigrateOptions, MigrateSnapshot, Ownership, ReleaseToMigrate, decide};
use crate::cluster::{Cluster, is_unanswered, refusal_code};
use crate::text::explain;

/// The name of each release that Tiller still has, and why it would be refused. Empty as soon as one would not be.
pub async fn refusals_of_all(cluster: &Cluster, store: &str) -> Result<Vec<(String, String)>> {
    let options = MigrateOptions { tiller_namespace: store.into(), ..MigrateOptions::default() };
    let snapshot = MigrateSnapshot::read(cluster, &options).await?;
    let (ownership, mut refusals) = (Ownership::read(&snapshot).await?, Vec::new());
    for history in snapshot.records.releases().filter(|history| !history.live.is_empty()) {
        let read = ReleaseToMigrate::read(&snapshot, history, &options, Choice::of(&options, &history.name)).await;
        match decide::handover(&snapshot, &ownership, history, read) {
            Ok(_) => return Ok(Vec::new()),
            Err(error) if is_unanswered(&error) || refusal_code(&error).is_some() => return Err(error),
            Err(error) => refusals.push((history.name.clone(), explain(&error))),
        }
    }
    Ok(refusals)
}
