//! `audit`: every Tiller, its risks, and what to run next.

mod accounts;
mod certificates;
mod dependence;
mod releases;
mod report;
mod snapshot;
mod stuck;
mod tillers;
mod trial;

use anyhow::Result;

pub use self::report::{AuditReport, Row};
use self::snapshot::AuditSnapshot;
pub use self::snapshot::default_mode;
use crate::cluster::Cluster;

/// Audits one namespace, or with `None` the whole cluster.
pub async fn run(cluster: Cluster, scope: Option<String>) -> Result<AuditReport> {
    let mut report = AuditReport::default();
    let snapshot = AuditSnapshot::take(cluster, scope, &mut report).await?;
    tillers::check(&snapshot, &mut report).await;
    trial::check(&snapshot, &mut report).await;
    accounts::check(&snapshot, &mut report).await;
    releases::check(&snapshot, &mut report).await;
    stuck::check(&snapshot, &mut report).await;
    certificates::check(&snapshot, &mut report).await;
    Ok(report)
}
