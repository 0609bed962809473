//! The checks of every Tiller, which `audit` and `status` both run.

mod account_rights;
mod accounts;
mod certificates;
mod clients;
mod kube_system;
mod leftover_bindings;
mod other_storage;
mod purged_releases;
mod releases;
mod report;
mod snapshot;
mod stuck;
mod tillers;
mod trial;

use anyhow::Result;

pub use self::report::{AuditReport, AuditedWorkload, Check, NextRestart};
pub use self::snapshot::AuditSnapshot;
use crate::cluster::Cluster;

/// Audits one namespace, or with `None` the whole cluster.
pub async fn run(cluster: Cluster, scope: Option<String>) -> Result<(AuditSnapshot, AuditReport)> {
    let mut report = AuditReport::default();
    let snapshot = AuditSnapshot::take(cluster, scope, &mut report).await?;
    tillers::check(&snapshot, &mut report);
    clients::check(&snapshot, &mut report).await;
    trial::check(&snapshot, &mut report).await;
    accounts::check(&snapshot, &mut report).await;
    leftover_bindings::check(&snapshot, &mut report).await;
    purged_releases::check(&snapshot, &mut report).await;
    releases::check(&snapshot, &mut report).await;
    stuck::check(&snapshot, &mut report).await;
    certificates::check(&snapshot, &mut report).await;
    kube_system::advise_the_move(&snapshot, &mut report);
    Ok((snapshot, report))
}
