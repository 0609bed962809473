//! `audit`: every Tiller, its risks, and what to run next.

mod accounts;
mod certificates;
mod dependence;
mod releases;
mod report;
mod stuck;
mod survey;
mod tillers;
mod trial;

use anyhow::Result;

pub use self::report::{AuditReport, Row};
use self::survey::Survey;
pub use self::survey::default_mode;
use crate::cluster::Cluster;

/// An empty scope means the whole cluster.
pub async fn run(cluster: Cluster, scope: String) -> Result<AuditReport> {
    let mut report = AuditReport::default();
    let survey = Survey::take(cluster, scope, &mut report).await?;
    tillers::check(&survey, &mut report).await;
    trial::check(&survey, &mut report).await;
    accounts::check(&survey, &mut report).await;
    releases::check(&survey, &mut report).await;
    stuck::check(&survey, &mut report).await;
    certificates::check(&survey, &mut report).await;
    Ok(report)
}
