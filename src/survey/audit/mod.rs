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
    // The checks run together, each with a report of its own, so that the findings keep one order.
    let mut parts = <[AuditReport; 8]>::default();
    let [of_clients, of_trial, of_accounts, of_bindings, of_purged, of_releases, of_stuck, of_certificates] =
        &mut parts;
    let about_workloads = async {
        of_accounts.tillers = std::mem::take(&mut report.tillers);
        accounts::check(&snapshot, of_accounts).await;
        of_releases.tillers = std::mem::take(&mut of_accounts.tillers);
        releases::check(&snapshot, of_releases).await;
    };
    tokio::join!(
        Box::pin(about_workloads),
        Box::pin(clients::check(&snapshot, of_clients)),
        Box::pin(trial::check(&snapshot, of_trial)),
        Box::pin(leftover_bindings::check(&snapshot, of_bindings)),
        Box::pin(purged_releases::check(&snapshot, of_purged)),
        Box::pin(stuck::check(&snapshot, of_stuck)),
        Box::pin(certificates::check(&snapshot, of_certificates)),
    );
    for part in parts {
        report.append(part);
    }
    kube_system::advise_the_move(&snapshot, &mut report);
    Ok((snapshot, report))
}
