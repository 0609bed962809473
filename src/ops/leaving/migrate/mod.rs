//! `migrate` and its undo.
//!
//! A release's tombstones are written before anything else, and lifted only once Tiller has its records back.
//!
//! While a release changes hands, its newest Helm 3 record is a stand-in whose status is `pending-install`. That is
//! written first and replaced or deleted last, so Helm 3 never takes half a history for current, and a later run can
//! tell unfinished work from a release that Helm 3 has been using.

mod batch;
mod converted;
mod decide;
mod escalation;
mod handback;
mod handover;
mod marks;
mod mend;
mod objects;
mod ownership;
mod preview;
mod selectors;
mod snapshot;

use anyhow::Result;

use self::batch::Batch;
use self::escalation::Choice;
pub use self::escalation::{
    fix as escalation_fix, was_allowed as was_escalation_allowed, was_decided as was_escalation_decided,
};
pub use self::marks::outlives_its_records;
use self::ownership::Ownership;
pub use self::preview::{MigrationPreview, MigrationPreviewer};
use self::snapshot::{MigrateSnapshot, ReleaseToGiveBack, ReleaseToMigrate};
use super::{grantees, recent_deployers};
use crate::cluster::Cluster;
use crate::finding::Command;
use crate::plan::{Consent, Console};
use crate::store::{self, History};

#[derive(Default)]
pub struct MigrateOptions {
    pub tiller_namespace: String,
    /// Empty for all.
    pub releases: Vec<String>,
    /// How many revisions Helm 3 gets.
    pub history: Option<usize>,
    /// The releases that Helm 3 gets whole, though they hold what Tiller may not write.
    pub allow_escalation: Vec<String>,
    /// The releases that it gets without that.
    pub drop_escalation: Vec<String>,
}

/// Returns how many releases were refused.
pub async fn migrate(
    cluster: &Cluster,
    options: &MigrateOptions,
    console: &dyn Console,
    consent: Consent,
) -> Result<usize> {
    let snapshot = MigrateSnapshot::read(cluster, options).await?;
    let ownership = Ownership::read(&snapshot).await?;
    let read = async |history: &History| {
        ReleaseToMigrate::read(&snapshot, history, options, Choice::of(options, &history.name)).await
    };
    let decisions = snapshot.read_each(console, read).await?.into_iter();
    let decisions = decisions.map(|(history, read)| (history, decide::handover(&snapshot, &ownership, history, read)));
    let batch = Batch::admit(&snapshot, "Migrating", decisions.collect(), console).await?;

    let (count, refused) = (batch.releases().count(), batch.refused.len());
    let next = match batch.releases().next().filter(|_| count == 1) {
        Some(only) => Command::helm3_history(&only.namespace, &only.history.name),
        None => Command::helm3("list --all-namespaces"),
    };
    let homes = batch.releases().map(|release| (release.history.name.as_str(), release.namespace.as_str())).collect();
    let shut_out = grantees::warnings(cluster, &options.tiller_namespace, homes).await;
    let names = batch.releases().map(|release| release.history.name.as_str()).collect();
    let deployers = recent_deployers::warnings(cluster, &options.tiller_namespace, names, console).await;
    let mut plan = batch.into_plan();
    plan.warnings.extend(shut_out.into_iter().chain(deployers));
    if plan.carry_out(cluster, console, consent).await? {
        console.line(&format!("Migrated {count} of {} releases. With Helm 3 or 4, try:", count + refused));
        console.line(&format!("  {next}"));
        console.line("Helm 3's first upgrade undoes live changes. See what it would do:");
        console.line(&format!("  {}", Command::ours_in(&options.tiller_namespace, "rehearse")));
    }
    Ok(refused)
}

/// Returns how many releases were refused.
pub async fn undo(
    cluster: &Cluster,
    options: &MigrateOptions,
    console: &dyn Console,
    consent: Consent,
) -> Result<usize> {
    let snapshot = MigrateSnapshot::read(cluster, options).await?;
    let in_use = store::medium_in_use(cluster, &options.tiller_namespace).await?;
    let read = async |history: &_| ReleaseToGiveBack::read(&snapshot, history).await;
    let decisions = snapshot.read_each(console, read).await?.into_iter();
    let decisions = decisions.map(|(history, read)| (history, decide::handback(in_use, read)));
    let batch = Batch::admit(&snapshot, "Giving back", decisions.collect(), console).await?;

    let (count, refused) = (batch.releases().count(), batch.refused.len());
    if batch.into_plan().carry_out(cluster, console, consent).await? {
        console.line(&format!("Gave {count} of {} releases back to Tiller. With Helm 2, try:", count + refused));
        console.line(&format!("  {}", Command::helm2("list").for_tiller_in(&options.tiller_namespace)));
    }
    Ok(refused)
}

#[cfg(test)]
mod tests;
