//! The steps of `setup --undo`.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::access::{MADE_KINDS, SETUP_LABEL};
use super::records::{Direction, Move};
use super::workloads::{self, Change};
use super::{Plan, Setup, TillerNamespace};
use crate::cluster::inventory::storage_of;
use crate::cluster::kinds::{self, Kind};
use crate::cluster::objects::describe;
use crate::cluster::{name_of, namespace_of, refusal_code};
use crate::policy::Mode;
use crate::tiller::service_account;

pub async fn run(setup: &Setup, site: &TillerNamespace) -> Result<()> {
    let mut plan = Plan::default();
    let records = Move::read(site, Direction::ToConfigMaps).await?;
    let mut made = made_objects(setup, site, &records, &mut plan).await?;
    let changes: Vec<Change<'_>> = site.tillers.iter().map(Change::revert).collect::<Result<_>>()?;
    if made.is_empty()
        && !records.has_marks()
        && !changes.iter().any(Change::needs_restart)
        && !site.is_in(Mode::Repair)
    {
        site.console.line(&format!("Nothing to undo in {}.", site.namespace));
        return Ok(());
    }

    // What a Tiller chose by itself, before setup or since, is not ours to take away.
    let keeps_secrets =
        changes.iter().any(|change| storage_of(&change.template) == Some(crate::tiller::Storage::Secret));
    if keeps_secrets {
        plan.warnings.push("Tiller's own manifest asks for Secret storage, so the releases stay in Secrets".into());
    }
    ensure!(
        !keeps_secrets
            || changes.iter().all(|change| storage_of(&change.template) != Some(crate::tiller::Storage::ConfigMap)),
        "one Tiller here would stay on Secrets and another go back to ConfigMaps, so nothing was changed. Delete one \
         of them first"
    );
    let is_in_use =
        |account: &Value| changes.iter().any(|change| service_account(&change.template) == name_of(account));
    if keeps_secrets || made.iter().any(|(kind, object)| *kind == kinds::SERVICE_ACCOUNT && is_in_use(object)) {
        plan.warnings
            .push("Tiller's own manifest still needs the account and rights that setup made, so they stay".into());
        made.clear();
    }
    let moves_records = !keeps_secrets && records.has_work();
    site.plan_mode(Mode::Warn, &mut plan);
    records.refuse_if_marks_are_in_use(site)?;
    let restarts = workloads::plan_restarts(&changes, moves_records, &mut plan)?;
    if !keeps_secrets {
        site.refuse_outside_writers(crate::tiller::Storage::Secret, &mut plan).await?;
        records.check(setup.ignore_pending).await?;
        records.plan(setup.prune, &mut plan);
    }
    workloads::plan_starts(&restarts, &mut plan);
    for (kind, object) in &made {
        plan.steps.push(format!("delete {}", describe(*kind, object)));
        plan.need(&["delete"], *kind, namespace_of(object), "");
    }
    if !setup.agree(site, &plan).await? {
        return Ok(());
    }

    site.set_mode(Mode::Warn).await?;
    for change in &restarts {
        change.try_out(&site.cluster).await.context("Tiller was not stopped")?;
    }
    if keeps_secrets {
        workloads::restart(site, &restarts).await?;
    } else {
        workloads::while_stopped(setup, site, &restarts, Direction::ToConfigMaps).await?;
    }
    for change in &changes {
        change.wait_until_ready(&site.cluster, setup.timeout).await?;
    }
    if setup.prune && !keeps_secrets {
        Move::prune(site, Direction::ToConfigMaps).await?;
    }
    for (kind, object) in &made {
        site.cluster.delete(*kind, object).await?;
    }
    site.console.line(&format!("Undone. {} is in warn mode, and no namespace was deleted.", site.namespace));
    Ok(())
}

/// Everything with setup's label, but for namespaces, which hold other people's work by now.
async fn made_objects(
    setup: &Setup,
    site: &TillerNamespace,
    records: &Move,
    plan: &mut Plan,
) -> Result<Vec<(Kind, Value)>> {
    let selector = format!("{SETUP_LABEL}={}", site.namespace);
    let mut made = Vec::new();
    for kind in MADE_KINDS {
        let list =
            async |namespace: &str| site.cluster.list(kind.all_in(namespace).labelled(&selector).metadata()).await;
        let found = match list("").await {
            Err(error) if refusal_code(&error) == Some(403) => {
                plan.warnings
                    .push(format!("you may not list {} cluster-wide, so some may be left behind", kind.plural));
                let mut namespaces = super::footprint::read(&site.cluster, records).await?.namespaces;
                namespaces.extend(
                    setup
                        .resource_namespaces
                        .iter()
                        .chain([&site.namespace, &site.store])
                        .map(|name| (name.clone(), [].into())),
                );
                let mut found = Vec::new();
                for namespace in namespaces.keys().filter(|_| kind != kinds::CLUSTER_ROLE_BINDING) {
                    found.extend(list(namespace).await.unwrap_or_default());
                }
                found
            }
            found => found?,
        };
        made.extend(found.into_iter().map(|object| (kind, object)));
    }
    Ok(made)
}
