//! `migrate` and its undo.
//!
//! While a release changes hands, its newest Helm 3 record is a stand-in whose status is `pending-install`. That is
//! written first and replaced or deleted last, so Helm 3 never takes half a history for current, and a later run can
//! tell unfinished work from a release that Helm 3 has been using.

mod case;
mod claims;
mod context;
mod handback;
mod handover;
mod marks;
mod step;
mod successor;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};

use self::case::Case;
use self::context::Surroundings;
use self::handback::Handback;
use self::handover::Handover;
use self::step::{Change, Migration};
use crate::cluster::Cluster;
use crate::plan::{Consent, Console, Plan};
use crate::store::{self, History, placeholder};
use crate::text::explain;

const RELEASES_AT_ONCE: usize = 4;

pub struct Selection {
    /// Tiller's.
    pub namespace: String,
    /// Empty for all.
    pub releases: Vec<String>,
    /// How many revisions Helm 3 gets.
    pub history: Option<usize>,
}

/// Returns how many releases were refused.
pub async fn migrate(
    cluster: &Cluster,
    selection: &Selection,
    console: &dyn Console,
    consent: Consent,
) -> Result<usize> {
    let (context, histories) = open(cluster, selection).await?;
    let claims = claims::Ownership::read(&context, &histories).await?;
    let read = async |history: &History| Handover::read(&context, &claims, history, selection.history).await;
    let (mut plan, refused, handovers) = decide(&context, &histories, read, console).await?;
    if context.minor_version < placeholder::IMMUTABLE_SINCE && !handovers.is_empty() {
        plan.warnings.push(
            "before Kubernetes 1.19 nothing can keep Tiller from writing these releases again. Stop every pipeline that \
             runs Helm 2: after its helm upgrade --install, a helm delete --purge would delete the workload"
                .into(),
        );
    }
    let next = handovers.first().map(Handover::command_to_try);
    let count = handovers.len();
    plan.extend(Migration::of(&context, "Migrating", handovers));
    if plan.carry_out(cluster, console, consent).await? {
        console.line(&format!("Migrated {count} of {} releases. With Helm 3 or 4, try:", count + refused));
        console.line(&format!("  {}", next.filter(|_| count == 1).unwrap_or("helm list --all-namespaces".into())));
    }
    Ok(refused)
}

/// Returns how many releases were refused.
pub async fn undo(cluster: &Cluster, selection: &Selection, console: &dyn Console, consent: Consent) -> Result<usize> {
    let (context, histories) = open(cluster, selection).await?;
    let medium = store::medium_in_use(cluster, &selection.namespace).await?;
    let read = async |history: &History| Handback::read(&context, history, medium).await;
    let (mut plan, refused, handbacks) = decide(&context, &histories, read, console).await?;
    let count = handbacks.len();
    plan.extend(Migration::of(&context, "Giving back", handbacks));
    if plan.carry_out(cluster, console, consent).await? {
        console.line(&format!("Gave {count} of {} releases back to Tiller. With Helm 2, try:", count + refused));
        console.line(&format!("  helm list --tiller-namespace {}", selection.namespace));
    }
    Ok(refused)
}

/// What Helm 3 has of a Tiller's releases, for a caller that is about to delete Tiller's records.
#[derive(Default)]
pub struct Progress {
    /// Left between the two by a run that was stopped.
    pub unfinished: Vec<String>,
    /// Migrated, and Helm 3 has no record of them.
    pub vanished: Vec<String>,
}

pub async fn progress(cluster: &Cluster, namespace: &str, histories: &[History]) -> Result<Progress> {
    let (context, mut progress) = (Surroundings::read(cluster, namespace).await?, Progress::default());
    for history in histories {
        let mut case = match Case::open(&context, history).await {
            Err(_) if history.migrated.is_empty() => continue,
            case => case.with_context(|| format!("can't check release {}", history.name))?,
        };
        if case.may_be_unfinished() {
            case.read_revisions(cluster, async |_, _| Ok(())).await?;
            progress.unfinished.extend(case.is_unfinished().then(|| history.name.clone()));
        }
        progress.vanished.extend((history.live.is_empty() && case.successors.is_empty()).then(|| history.name.clone()));
    }
    Ok(progress)
}

async fn open(cluster: &Cluster, selection: &Selection) -> Result<(Surroundings, Vec<History>)> {
    let held = store::histories(cluster, &selection.namespace).await?;
    let chosen = store::named(cluster, &selection.namespace, &held, &selection.releases).await?;
    let chosen = chosen.into_iter().cloned().collect();
    Ok((Surroundings::read(cluster, &selection.namespace).await?, chosen))
}

/// Reads each release. One that can't change hands whole is reported and counted, and the others go on.
async fn decide<C: Change>(
    context: &Surroundings,
    histories: &[History],
    read: impl AsyncFn(&History) -> Result<Option<C>>,
    console: &dyn Console,
) -> Result<(Plan, usize, Vec<C>)> {
    let bar = console.progress("Checking", histories.len());
    let outcomes =
        stream::iter(histories).map(|history| read(history)).buffered(RELEASES_AT_ONCE).inspect(|_| bar.inc(1));
    let outcomes: Vec<Result<Option<C>>> = outcomes.collect().await;
    drop(bar);

    let (mut plan, mut refused, mut changes) = (Plan::listed(&context.namespace), 0, Vec::new());
    let mut room = store::quota::QuotaRoom::beside_lock(&context.cluster, &context.namespace).await?;
    for (history, outcome) in histories.iter().zip(outcomes) {
        let admitted = async {
            let Some(change) = outcome? else { return Ok(None) };
            room.take(&context.cluster, &change.new_objects()).await?;
            anyhow::Ok(Some(change))
        };
        match admitted.await {
            Ok(None) => {}
            Ok(Some(change)) => {
                plan.warnings.extend(change.warnings().iter().map(|warning| format!("{}: {warning}", history.name)));
                changes.push(change);
            }
            // That is no fault of this release.
            Err(error) if crate::cluster::is_unanswered(&error) => return Err(error),
            Err(error) => {
                refused += 1;
                console.line(&format!("refused: {}: {}", history.name, explain(&error)));
            }
        }
    }
    Ok((plan, refused, changes))
}

#[cfg(test)]
mod tests;
