//! `migrate` and its undo.

mod grantees;
mod recent_deployers;

use anyhow::Result;

use crate::cluster::Cluster;
use crate::finding::Command;
use crate::plan::{Consent, Console};
pub use crate::steps::migration::MigrateOptions;
use crate::steps::migration::{Batch, Choice, MigrateSnapshot, Ownership, ReleaseToGiveBack, ReleaseToMigrate, decide};
use crate::store::{self, History};

/// Returns how many releases were refused.
pub async fn migrate(
    cluster: &Cluster,
    options: &MigrateOptions,
    console: &dyn Console,
    consent: Consent,
) -> Result<usize> {
    let snapshot = MigrateSnapshot::read(cluster, options).await?;
    let read = async |history: &History| {
        ReleaseToMigrate::read(&snapshot, history, options, Choice::of(options, &history.name)).await
    };
    let (ownership, releases) =
        tokio::try_join!(Box::pin(Ownership::read(&snapshot)), Box::pin(snapshot.read_each(console, read)))?;
    let decisions =
        releases.into_iter().map(|(history, read)| (history, decide::handover(&snapshot, &ownership, history, read)));
    let batch = Batch::admit(&snapshot, "Migrating", decisions.collect(), console).await?;

    let (count, refused) = (batch.releases().count(), batch.refused.len());
    let next = match batch.releases().next().filter(|_| count == 1) {
        Some(only) => Command::helm3_history(&only.namespace, &only.history.name),
        None => Command::helm3("list --all-namespaces"),
    };
    let homes = batch.releases().map(|release| (release.history.name.as_str(), release.namespace.as_str())).collect();
    let names = batch.releases().map(|release| release.history.name.as_str()).collect();
    let (shut_out, deployers) = tokio::join!(
        Box::pin(grantees::warnings(cluster, &options.tiller_namespace, homes)),
        Box::pin(recent_deployers::warnings(cluster, &options.tiller_namespace, names, console)),
    );
    let mut plan = batch.into_plan();
    plan.warnings.extend(shut_out.into_iter().chain(deployers));
    if plan.carry_out(cluster, console, consent).await? {
        console.line(&format!("Migrated {count} of {} releases. With Helm 3 or 4, try:", count + refused));
        console.line(&format!("  {next}"));
        console.line("Helm 3's first upgrade undoes live changes. Save charts whose upgrade changes nothing:");
        let prepare = Command::prepare(&options.tiller_namespace).args(&options.releases);
        console.line(&format!("  {}", prepare.for_releases_in(options.release_namespace.as_deref())));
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
