//! `setup` and its undo. Each reads where things stand from the cluster, so a run that was stopped anywhere is finished
//! by running it again.

mod access;
mod addon;
mod clients;
mod forward;
mod gate;
mod moving;
mod options;
mod outcome;
mod pod_security;
mod relocation;
mod restart;
mod snapshot;
mod switch;
mod template;
mod tls_secret;
mod undo;

use anyhow::{Result, ensure};
use serde_json::Value;

pub use self::forward::Coverage;
use self::gate::GateChange;
pub use self::options::{GateSwitch, Options};
use self::snapshot::SetupSnapshot;
use crate::cluster::Cluster;
use crate::finding::Fix;
use crate::names::SYSTEM_NAMESPACE;
use crate::plan::{Consent, Console, Plan};
use crate::store::ResumableWork;
use crate::survey::made::MadeObjects;
use crate::survey::release_needs::ReleaseNeeds;

pub async fn run(cluster: &Cluster, options: &Options, console: &dyn Console, consent: Consent) -> Result<Coverage> {
    ensure_guardable(options)?;
    let namespace = &options.namespace;
    let (plan, coverage, snapshot, news) = match &options.from {
        Some(from) => {
            let (plan, coverage, snapshot) = relocation::forward(cluster, options, from).await?;
            let news = format!("Tiller has moved to {namespace}. Grants and certificates for {from} do not open it.");
            (plan, coverage, snapshot, news)
        }
        None => in_place(cluster, options, console).await?,
    };
    if plan.carry_out(cluster, console, consent).await? {
        let export = || {
            Fix::noting(format!("export TILLER_NAMESPACE={namespace}"), "in every shell and pipeline that runs Helm")
        };
        outcome::report(cluster, &snapshot, &news, options.from.is_some().then(export), console).await;
        plan.repeat_warnings(console);
    }
    Ok(coverage)
}

/// Also returns the news of its success.
async fn in_place(
    cluster: &Cluster,
    options: &Options,
    console: &dyn Console,
) -> Result<(Plan, Coverage, SetupSnapshot, String)> {
    let mut snapshot = SetupSnapshot::read(cluster, &options.namespace).await?;
    snapshot.records.ensure_settled(ResumableWork::Nothing)?;
    snapshot.ensure_not_retired()?;
    let gate = GateChange::read(cluster, options, &snapshot, gate::on_record(&snapshot)).await?;
    let loss = if gate.takes_the_gate_away() { " Viewers are shut out, and its history is kept." } else { "" };
    let news = format!("Namespace {} is set up.{loss}", snapshot.namespace);
    if gate::is_all_that_is_asked(cluster, options, &snapshot, &gate).await? {
        return Ok((forward::for_the_gate_alone(options, &snapshot, gate)?, Coverage::Whole, snapshot, news));
    }
    snapshot.release_needs = ReleaseNeeds::read(cluster, &[&snapshot.records]).await?;
    let existing = access::ExistingAccess::read(cluster, options, &snapshot, None).await?;
    snapshot.deployments().iter().for_each(|line| console.note(line));
    let (mut plan, coverage) = forward::plan(options, &snapshot, &existing, gate)?;
    plan.warnings.extend(clients::warnings(cluster, &snapshot, None).await);
    Ok((plan, coverage, snapshot, news))
}

/// What `run` would make, for a GitOps repository.
pub async fn objects(cluster: &Cluster, options: &Options, console: &dyn Console) -> Result<Vec<Value>> {
    let snapshot = read(cluster, options).await?;
    let existing = access::ExistingAccess::read(cluster, options, &snapshot, None).await?;
    let gate = GateChange::read(cluster, options, &snapshot, gate::on_record(&snapshot)).await?;
    snapshot.deployments().iter().for_each(|line| console.note(line));
    let (objects, warnings) = forward::objects(options, &snapshot, &existing, gate)?;
    for warning in warnings {
        console.note(&format!("warning: {warning}"));
    }
    console.note("These objects move no release. If there are any in ConfigMaps, run setup itself as well.");
    Ok(objects)
}

pub async fn undo(cluster: &Cluster, options: &Options, console: &dyn Console, consent: Consent) -> Result<()> {
    let snapshot = read(cluster, options).await?;
    let namespaces =
        snapshot.release_needs.namespaces.keys().chain(&options.resource_namespaces).chain([&snapshot.store]);
    let made = MadeObjects::read(cluster, &options.namespace, namespaces).await?;
    if let Some(origin) = relocation::origin(&snapshot) {
        if relocation::back(cluster, options, &snapshot, origin, made)
            .await?
            .carry_out(cluster, console, consent)
            .await?
        {
            console
                .line(&format!("Undone. Tiller and its releases are back in {origin}, and no namespace was deleted."));
        }
        return Ok(());
    }
    snapshot.records.ensure_settled(ResumableWork::Nothing)?;
    let Some(plan) = undo::plan(options, &snapshot, made)? else {
        console.line(&format!("Nothing to undo in {}.", options.namespace));
        return Ok(());
    };
    if plan.carry_out(cluster, console, consent).await? {
        console.line(&format!("Undone. {} is in warn mode, and no namespace was deleted.", options.namespace));
    }
    Ok(())
}

fn ensure_guardable(options: &Options) -> Result<()> {
    ensure!(
        options.namespace != SYSTEM_NAMESPACE,
        "{SYSTEM_NAMESPACE} holds every CA and is never guarded: give Tiller another namespace"
    );
    Ok(())
}

async fn read(cluster: &Cluster, options: &Options) -> Result<SetupSnapshot> {
    ensure_guardable(options)?;
    let snapshot = SetupSnapshot::read(cluster, &options.namespace).await?;
    Ok(SetupSnapshot { release_needs: ReleaseNeeds::read(cluster, &[&snapshot.records]).await?, ..snapshot })
}

#[cfg(test)]
mod model;
#[cfg(test)]
mod tests;
