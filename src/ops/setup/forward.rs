//! The steps of `setup`, in the order that keeps every release safe.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::json;

use super::access::{Access, object_name};
use super::records::{Direction, Move};
use super::workloads::{self, Change};
use super::{Plan, Setup, TillerNamespace};
use crate::cluster::inventory::is_leaving;
use crate::cluster::objects::{DesiredObject, Need};
use crate::cluster::{kinds, name_of};
use crate::names::{HARDENED_LABEL, MODE_LABEL, SYSTEM_NAMESPACE};
use crate::policy::Mode;
use crate::release::footprint::Footprint;

pub async fn run(setup: &Setup, site: &TillerNamespace) -> Result<()> {
    let mut plan = Plan::default();
    if site.namespace == "kube-system" {
        plan.warnings.push(
            "in kube-system, rights on Secrets and port-forwarding amount to cluster-admin. We recommend a namespace \
             of Tiller's own"
                .into(),
        );
    }
    let records = Move::read(site, Direction::ToSecrets).await?;
    let footprint = super::footprint::read(&site.cluster, &records).await?;
    let resource_namespaces = resource_namespaces(setup, site, &footprint, &mut plan).await?;
    let access = Access::design(setup, site, &resource_namespaces, &mut plan).await?;
    if let Some(format) = &setup.output {
        return print_objects(site, &access.objects, format, &plan);
    }
    access.plan(&mut plan);

    let changes: Vec<Change<'_>> =
        site.tillers.iter().map(|found| Change::mend(found, &access.pull_secrets_for_pods)).collect::<Result<_>>()?;
    records.refuse_if_marks_are_in_use(site)?;
    let restarts = workloads::plan_restarts(&changes, records.has_work(), &mut plan)?;
    if records.has_work() {
        site.refuse_outside_writers(crate::tiller::Storage::ConfigMap, &mut plan).await?;
    }
    records.check(setup.ignore_pending || (restarts.is_empty() && !records.has_work())).await?;
    records.plan(setup.prune, &mut plan);
    workloads::plan_starts(&restarts, &mut plan);
    site.plan_mode(Mode::Repair, &mut plan);
    if !setup.agree(site, &plan).await? {
        return Ok(());
    }

    access.make(&site.cluster).await.context("Tiller was not touched")?;
    for change in &restarts {
        change.try_out(&site.cluster).await.context("Tiller was not stopped")?;
    }
    workloads::while_stopped(setup, site, &restarts, Direction::ToSecrets).await?;
    for change in &changes {
        change.wait_until_ready(&site.cluster, setup.timeout).await?;
    }
    if setup.prune {
        Move::prune(site, Direction::ToSecrets).await?;
    }
    site.set_mode(Mode::Repair).await?;
    print_next_steps(site).await
}

/// Where Tiller may deploy afterwards. It warns of every release that this leaves out.
async fn resource_namespaces(
    setup: &Setup,
    site: &TillerNamespace,
    footprint: &Footprint,
    plan: &mut Plan,
) -> Result<BTreeSet<String>> {
    let mut chosen: BTreeSet<String> = setup.resource_namespaces.iter().cloned().collect();
    if chosen.is_empty() && !setup.cluster_admin {
        let implied: Vec<&String> =
            if footprint.namespaces.is_empty() { vec![&site.namespace] } else { footprint.namespaces.keys().collect() };
        let has_binding = async |namespace: &str, purpose: &str| {
            anyhow::Ok(
                site.cluster
                    .get(kinds::ROLE_BINDING, namespace, &object_name(&site.namespace, purpose))
                    .await?
                    .is_some(),
            )
        };
        // A later run, such as one to prune, must not add the namespaces that the first left out on purpose.
        let is_first_run = !has_binding(&site.store, "releases").await?;
        // Rights in these two amount to cluster-admin, which is given only when asked for.
        for name in implied.into_iter().filter(|name| !["kube-system", SYSTEM_NAMESPACE].contains(&name.as_str())) {
            let exists = *name == site.namespace || site.cluster.get(kinds::NAMESPACE, "", name).await?.is_some();
            if exists && (is_first_run || has_binding(name, "resources").await?) {
                chosen.insert(name.clone());
            }
        }
    }
    let list = |releases: &BTreeSet<String>| releases.iter().cloned().collect::<Vec<_>>().join(", ");
    for (namespace, releases) in &footprint.namespaces {
        site.console.note(&format!("Releases deployed to {namespace}: {}", list(releases)));
        if !chosen.contains(namespace) && !setup.cluster_admin {
            plan.warnings.push(format!(
                "setup gives no rights in {namespace}, which {} would need: add --resource-namespace {namespace}",
                list(releases)
            ));
        }
    }
    for (what, releases) in footprint.beyond_roles.iter().filter(|_| !setup.cluster_admin) {
        plan.warnings.push(format!(
            "setup's Roles do not cover {what} in {}: grant that yourself, or add --cluster-admin",
            list(releases)
        ));
    }
    plan.warnings.extend(
        footprint.unreadable.iter().map(|fault| format!("the rights that this release needs are unknown: {fault}")),
    );
    Ok(chosen)
}

/// The workload is left out: applied before the records have moved, it would hide them. Repair mode stands in for it.
fn print_objects(site: &TillerNamespace, objects: &[DesiredObject], print: &super::Printer, plan: &Plan) -> Result<()> {
    for warning in &plan.warnings {
        site.console.note(&format!("warning: {warning}"));
    }
    site.console.note("These objects move no release. If there are any in ConfigMaps, run setup itself as well.");
    for DesiredObject { kind, object, need } in objects {
        // With our label on it, an undo would delete what setup did not make.
        if *need == Need::Leave && *kind != kinds::NAMESPACE {
            continue;
        }
        let mut object = object.clone();
        if *kind == kinds::NAMESPACE && name_of(&object) == site.namespace {
            object["metadata"]["labels"][MODE_LABEL] = json!(Mode::Repair);
        }
        print(&object)?;
    }
    Ok(())
}

async fn print_next_steps(site: &TillerNamespace) -> Result<()> {
    let namespace = &site.namespace;
    site.console.line(&format!("Namespace {namespace} is set up. Next:"));
    if site.tillers.is_empty() {
        site.console.line(&format!("  helm init --tiller-namespace {namespace}"));
    }
    let unpatched = format!("!{HARDENED_LABEL}");
    for found in &site.tillers {
        let selector = workloads::selector(&found.object).map(|selector| format!("{selector},{unpatched}"));
        if let Some(selector) = selector
            && !site
                .cluster
                .list(kinds::POD.all_in(namespace).labelled(&selector).metadata())
                .await?
                .iter()
                .all(is_leaving)
        {
            site.console.line(&format!("  {}   # with tillerguard installed, for mutual TLS", found.restart_command()));
        }
    }
    site.console.line(&format!("  tillerguard login -n {namespace}"));
    site.console.line("  tillerguard audit");
    Ok(())
}
