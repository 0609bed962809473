//! `setup` and its undo. Each reads where things stand from the cluster, so a run that was stopped anywhere is finished
//! by running it again.

mod access;
mod addon;
mod clients;
mod forward;
mod gate;
mod moving;
mod options;
mod pod_security;
mod relocation;
mod snapshot;
mod switch;
mod template;
mod tls_secret;
mod undo;

use anyhow::{Result, ensure};
use serde_json::Value;

pub use self::forward::Coverage;
pub use self::options::{GateSwitch, Options};
use self::snapshot::SetupSnapshot;
use self::tls_secret::SignerState;
use crate::cluster::inventory::{is_leaving, labels_of};
use crate::cluster::{Cluster, kinds};
use crate::finding::{Command, Fix};
use crate::names::SYSTEM_NAMESPACE;
use crate::plan::{Consent, Console};
use crate::policy::{self, Mode, NamespaceSettings, Stage};
use crate::store::ResumableWork;
use crate::survey::made::MadeObjects;
use crate::survey::release_needs::ReleaseNeeds;

pub async fn run(cluster: &Cluster, options: &Options, console: &dyn Console, consent: Consent) -> Result<Coverage> {
    ensure_guardable(options)?;
    match options.gate {
        None => make_safe(cluster, options, console, consent).await,
        Some(GateSwitch::On) => gate::add(cluster, options, console, consent).await,
        Some(GateSwitch::Off) => gate::remove(cluster, options, console, consent).await.map(|()| Coverage::Whole),
    }
}

async fn make_safe(cluster: &Cluster, options: &Options, console: &dyn Console, consent: Consent) -> Result<Coverage> {
    if let Some(from) = &options.from {
        let (plan, coverage) = relocation::forward(cluster, options, from).await?;
        if plan.carry_out(cluster, console, consent).await? {
            let namespace = &options.namespace;
            console.line(&format!(
                "Tiller has moved to {namespace}. Grants and certificates for {from} do not open it. Next:"
            ));
            console.steps(vec![
                Fix::noting(
                    format!("export TILLER_NAMESPACE={namespace}"),
                    "in every shell and pipeline that runs Helm",
                ),
                Command::ours_in(namespace, "grant").words("--group GROUP").into(),
                Command::login(namespace).into(),
                Command::ours("audit").into(),
            ]);
            plan.repeat_warnings(console);
        }
        return Ok(coverage);
    }
    let snapshot = read(cluster, options).await?;
    snapshot.records.ensure_settled(ResumableWork::Nothing)?;
    snapshot.ensure_not_retired()?;
    let existing = access::ExistingAccess::read(cluster, options, &snapshot).await?;
    snapshot.deployments().iter().for_each(|line| console.note(line));
    let (mut plan, coverage) = forward::plan(options, &snapshot, &existing)?;
    plan.warnings.extend(clients::warnings(cluster, &snapshot, None).await);
    if plan.carry_out(cluster, console, consent).await? && options.gate.is_none() {
        console.line(&format!("Namespace {} is set up. Next:", snapshot.namespace));
        console.steps(next_steps(cluster, &snapshot).await?);
        plan.repeat_warnings(console);
    }
    Ok(coverage)
}

/// What `run` would make, for a GitOps repository.
pub async fn objects(cluster: &Cluster, options: &Options, console: &dyn Console) -> Result<Vec<Value>> {
    let snapshot = read(cluster, options).await?;
    let existing = access::ExistingAccess::read(cluster, options, &snapshot).await?;
    snapshot.deployments().iter().for_each(|line| console.note(line));
    let (objects, warnings) = forward::objects(options, &snapshot, &existing)?;
    for warning in warnings {
        console.note(&format!("warning: {warning}"));
    }
    console.note("These objects move no release. If there are any in ConfigMaps, run setup itself as well.");
    Ok(objects)
}

pub async fn undo(cluster: &Cluster, options: &Options, console: &dyn Console, consent: Consent) -> Result<()> {
    let options = &Options { gate: Some(GateSwitch::Off), ..options.clone() };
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

fn make_a_tiller(namespace: &str) -> [Fix; 2] {
    let again = Fix::noting(Command::setup(namespace), "writes mutual TLS into that Tiller's workload");
    [Command::helm2("init").for_tiller_in(namespace).into(), again]
}

async fn next_steps(cluster: &Cluster, snapshot: &SetupSnapshot) -> Result<Vec<Fix>> {
    let namespace = &snapshot.namespace;
    let mut steps = if snapshot.tillers.is_empty() {
        make_a_tiller(namespace).into()
    } else if snapshot.tls_secret.signer == SignerState::Absent {
        vec![Fix::noting(Command::setup(namespace), "again once tillerguard is installed, which hardens Tiller")]
    } else {
        restarts(cluster, snapshot).await?
    };
    steps.extend([Command::login(namespace).into(), Command::ours("audit").into()]);
    Ok(steps)
}

/// A pod that started before the namespace was in repair mode lacks the webhook's patch.
async fn restarts(cluster: &Cluster, snapshot: &SetupSnapshot) -> Result<Vec<Fix>> {
    let namespace = &snapshot.namespace;
    let labels = labels_of(snapshot.object.as_ref().unwrap_or(&Value::Null));
    let settings = NamespaceSettings { mode: Mode::Repair, ..NamespaceSettings::from_labels(&labels, Mode::Repair) };
    let context = policy::Context { stage: Stage::Final, ..policy::Context::new(namespace, settings) };
    let is_unpatched =
        |pod: &Value| policy::judge(&pod.into(), &context).ok().flatten().is_some_and(|verdict| !verdict.is_allowed());
    let mut steps = Vec::new();
    for tiller in &snapshot.tillers {
        let Some(selector) = tiller.selector() else { continue };
        let pods = cluster.list(kinds::POD.all_in(namespace).labelled(&selector)).await?;
        if pods.iter().any(|pod| !is_leaving(pod) && is_unpatched(pod)) {
            steps.push(Fix::noting(tiller.restart(), "so that the webhook patches its pod"));
        }
    }
    Ok(steps)
}

#[cfg(test)]
mod model;
#[cfg(test)]
mod tests;
