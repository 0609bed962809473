//! `setup` and its undo. Each reads where things stand from the cluster, so a run that was stopped anywhere is finished
//! by running it again.

mod access;
mod footprint;
mod forward;
mod made;
mod moving;
mod pod_security;
mod snapshot;
mod switch;
mod template;
mod undo;

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;

pub use self::made::MadeObjects;
use self::snapshot::Snapshot;
use crate::cluster::inventory::is_leaving;
use crate::cluster::{Cluster, kinds};
use crate::names::{HARDENED_LABEL, SYSTEM_NAMESPACE};
use crate::plan::{Consent, Console};

#[derive(Clone, Default)]
pub struct Options {
    /// Tiller's.
    pub namespace: String,
    pub resource_namespaces: Vec<String>,
    pub cluster_admin: bool,
    pub labels: Vec<(String, String)>,
    pub annotations: Vec<(String, String)>,
    pub prune: bool,
    pub ignore_pending: bool,
    pub timeout: Duration,
}

pub async fn run(cluster: &Cluster, options: &Options, console: &dyn Console, consent: Consent) -> Result<()> {
    let snapshot = read(cluster, options).await?;
    let holdings = access::Holdings::read(cluster, options, &snapshot).await?;
    snapshot.deployments().iter().for_each(|line| console.note(line));
    if forward::plan(options, &snapshot, &holdings)?.carry_out(cluster, console, consent).await? {
        next_steps(cluster, &snapshot).await?.iter().for_each(|line| console.line(line));
    }
    Ok(())
}

/// What `run` would make, for a GitOps repository.
pub async fn objects(cluster: &Cluster, options: &Options, console: &dyn Console) -> Result<Vec<Value>> {
    let snapshot = read(cluster, options).await?;
    let holdings = access::Holdings::read(cluster, options, &snapshot).await?;
    snapshot.deployments().iter().for_each(|line| console.note(line));
    let (objects, warnings) = forward::objects(options, &snapshot, &holdings)?;
    for warning in warnings {
        console.note(&format!("warning: {warning}"));
    }
    console.note("These objects move no release. If there are any in ConfigMaps, run setup itself as well.");
    Ok(objects)
}

pub async fn undo(cluster: &Cluster, options: &Options, console: &dyn Console, consent: Consent) -> Result<()> {
    let snapshot = read(cluster, options).await?;
    let namespaces = snapshot.footprint.namespaces.keys().chain(&options.resource_namespaces).chain([&snapshot.store]);
    let made = MadeObjects::read(cluster, &options.namespace, namespaces).await?;
    let Some(plan) = undo::plan(options, &snapshot, made)? else {
        console.line(&format!("Nothing to undo in {}.", options.namespace));
        return Ok(());
    };
    if plan.carry_out(cluster, console, consent).await? {
        console.line(&format!("Undone. {} is in warn mode, and no namespace was deleted.", options.namespace));
    }
    Ok(())
}

async fn read(cluster: &Cluster, options: &Options) -> Result<Snapshot> {
    ensure!(
        options.namespace != SYSTEM_NAMESPACE,
        "{SYSTEM_NAMESPACE} holds every CA and is never guarded: give Tiller another namespace"
    );
    Snapshot::read(cluster, &options.namespace).await
}

async fn next_steps(cluster: &Cluster, snapshot: &Snapshot) -> Result<Vec<String>> {
    let namespace = &snapshot.namespace;
    let mut lines = vec![format!("Namespace {namespace} is set up. Next:")];
    if snapshot.tillers.is_empty() {
        lines.push(format!("  helm init --tiller-namespace {namespace}"));
    }
    for tiller in &snapshot.tillers {
        let Some(selector) = tiller.selector().map(|selector| format!("{selector},!{HARDENED_LABEL}")) else {
            continue;
        };
        if !cluster.list(kinds::POD.all_in(namespace).labelled(&selector).metadata()).await?.iter().all(is_leaving) {
            lines.push(format!("  {}   # with tillerguard installed, for mutual TLS", tiller.restart_command()));
        }
    }
    lines.extend([format!("  tillerguard login -n {namespace}"), "  tillerguard audit".into()]);
    Ok(lines)
}

#[cfg(test)]
mod model;
#[cfg(test)]
mod tests;
