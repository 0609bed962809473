//! `setup --from` and its undo: a Tiller, its Services and its records move to another namespace.
//!
//! The new workload is made with no replica, and starts only once it has every record. The old one is deleted before
//! the first record moves. So no Tiller ever runs on a part of the releases, wherever a run is stopped. Each
//! release leaves tombstones behind, for a Tiller that runs as a local process.

mod decide;
mod referenced;
mod shape;
mod transfer;
mod workloads;

use anyhow::{Result, bail, ensure};

use self::decide::Relocation;
use self::referenced::ReferencedObjects;
use super::access::ExistingAccess;
use super::forward::{self, Coverage};
use super::gate::{self, GateChange, Record, TryGate};
use super::snapshot::SetupSnapshot;
use super::{GateSwitch, Options, addon, clients, template};
use crate::cluster::inventory::{TillerWorkload, storage_of};
use crate::cluster::rbac::{Rbac, RbacGrant};
use crate::cluster::{Cluster, label};
use crate::finding::Command;
use crate::names::{
    FORMER_ACCOUNT_LABEL, GATE_LABEL, LISTEN_LABEL, MODE_LABEL, MOVED_FROM_LABEL, RETIRED_LABEL, SYSTEM_NAMESPACE,
    is_dns_label,
};
use crate::plan::Plan;
use crate::plan::objects::Delete;
use crate::policy::Mode;
use crate::release::record::Medium;
use crate::steps::workload::{TemplateChange, UNDO_ANNOTATION};
use crate::survey::former_accounts;
use crate::survey::made::MadeObjects;
use crate::survey::release_needs::ReleaseNeeds;
use crate::text::explain;
use crate::tiller::service_account;

/// The namespace that this one's Tiller came from.
pub fn origin(snapshot: &SetupSnapshot) -> Option<&str> {
    Some(label(snapshot.object.as_ref()?, MOVED_FROM_LABEL)).filter(|name| is_dns_label(name))
}

pub async fn forward(cluster: &Cluster, options: &Options, from: &str) -> Result<(Plan, Coverage, SetupSnapshot)> {
    ensure!(
        ![options.namespace.as_str(), SYSTEM_NAMESPACE].contains(&from),
        "--from must name the namespace that Tiller runs in now, and -n the one that it moves to"
    );
    let (old, mut new) =
        (SetupSnapshot::read(cluster, from).await?, SetupSnapshot::read(cluster, &options.namespace).await?);
    let mut relocation = Relocation::of(&old, &new)?;
    ensure!(
        new.object.as_ref().is_none_or(|namespace| label(namespace, RETIRED_LABEL) != "true"),
        "{} is retired. To take back a Tiller that left it, run {}. To open it for another: {}",
        new.namespace,
        Command::setup(from).words("--undo"),
        Command::label_namespace(&new.namespace, RETIRED_LABEL, None)
    );
    ensure!(
        relocation.source.is_some() || origin(&new) == Some(from),
        "there is no Tiller in {from}. For records with no Tiller, use `releases export` and `releases import`"
    );
    if let Some(origin) = origin(&new).filter(|origin| relocation.target.is_some() && *origin != from) {
        bail!(
            "the Tiller in {} came from {origin}. Finish or undo that move, or choose another namespace",
            new.namespace
        );
    }
    let recorded = gate::on_record(&new);
    let addon_warnings = addon::check(options, &old)?;
    let referenced = ReferencedObjects::read(cluster, &old, &new).await?;
    // Rights are worked out for the Tiller as it will be, and for its releases wherever they are by now.
    let mut arriving = relocation.source.as_ref().map(|source| shape::workload_in(&new.namespace, source, &referenced));
    new.release_needs = ReleaseNeeds::read(cluster, &[&old.records, &new.records]).await?;
    if let Some(arriving) = arriving.as_ref().filter(|_| new.tillers.is_empty()) {
        new.tillers.push(arriving.clone());
    }
    let existing = ExistingAccess::read(cluster, options, &new, relocation.source.as_ref()).await?;
    let recorded = match (recorded, gate::on_record(&old)) {
        (Record::Nothing, Record::OlderSetup) => Record::NoGate,
        (Record::Nothing, inherited) => inherited,
        (own, _) => own,
    };
    let gate = GateChange::read(cluster, options, &new, recorded).await?;

    let mut plan = Plan::listed(&new.namespace);
    plan.warnings = addon_warnings;
    let granted = forward::grant(&mut plan, options, &new, &existing)?;
    if let Some(arriving) = &mut arriving {
        // An undo goes back to how Tiller was before this move, and no further.
        shape::annotate(&mut arriving.object, UNDO_ANNOTATION, None);
        let change = template::mend(arriving, new.tls_secret, &[], &existing, &mut plan.warnings)?;
        arriving.object["spec"]["template"] = change.template;
        shape::annotate(&mut arriving.object, UNDO_ANNOTATION, change.undo);
    }
    relocation.arriving = arriving;
    let listens = old.object.as_ref().map(|old| label(old, LISTEN_LABEL)).filter(|value| !value.is_empty());
    plan.extend(listens.and_then(|value| new.set_label(LISTEN_LABEL, value)));
    plan.extend(new.set_label(MODE_LABEL, Mode::Repair.into()));
    // The trial pulls the gate's image with the Secrets that are copied here.
    plan.extend(referenced.copying());
    let trial = relocation.arriving.clone().filter(|_| gate.switch == Some(GateSwitch::On));
    gate.add_around(&mut plan, |plan, label| {
        plan.extend(label);
        plan.extend(trial.map(|tiller| TryGate { tiller, timeout: options.timeout }));
        Ok(())
    })?;
    plan.extend(new.set_label(MOVED_FROM_LABEL, from));
    let noting = old.object.as_ref().and_then(|object| former_accounts::note(object, &old.tillers));
    if relocation.source.is_some() {
        let noted = noting.as_ref().map(|step| step.value.as_str()).or(old.object.as_ref().map(former_accounts::noted));
        plan.warnings.extend(rights_left_behind(cluster, from, noted.unwrap_or_default()).await);
        plan.warnings.extend(clients::warnings(cluster, &old, Some(&new.namespace)).await);
    }
    plan.extend(noting);
    // In warn mode, as during a rollout, the label would stop nothing.
    let enforce = old.set_label(MODE_LABEL, Mode::Enforce.into()).filter(|_| !old.is_in(Mode::Repair));
    let retire = old.set_label(RETIRED_LABEL, "true").into_iter().chain(enforce);
    relocation.add_to(&mut plan, options, [&old, &new], &referenced, Medium::Secret, retire)?;
    Ok((plan, granted.coverage, new))
}

async fn rights_left_behind(cluster: &Cluster, from: &str, noted_account: &str) -> Vec<String> {
    let rbac = match Rbac::read(cluster, [from]).await {
        Ok(rbac) => rbac,
        Err(error) => return vec![format!("the old account keeps its rights, which are unknown: {}", explain(&error))],
    };
    let warning = |grant: &RbacGrant<'_>| {
        Some(format!(
            "the old account in {from} stays, and {}: {}. Once you no longer need --undo and nothing else depends on \
             it: {}",
            grant.as_cluster_admin(true)?,
            grant.describe(),
            grant.unbind_command()
        ))
    };
    former_accounts::grants(&rbac, from, noted_account).iter().filter_map(warning).collect()
}

pub async fn back(
    cluster: &Cluster,
    options: &Options,
    new: &SetupSnapshot,
    to: &str,
    made: MadeObjects,
) -> Result<Plan> {
    let old = SetupSnapshot::read(cluster, to).await?;
    ensure!(
        old.object.is_some(),
        "this Tiller came from {to}, which is gone. To undo only the rest of setup, first run: {}",
        Command::label_namespace(&new.namespace, MOVED_FROM_LABEL, None)
    );
    let mut relocation = Relocation::of(new, &old)?;
    let referenced = ReferencedObjects::read(cluster, new, &old).await?;
    let as_it_was = |source: &TillerWorkload| {
        let mut reverted = source.clone();
        reverted.object["spec"]["template"] = TemplateChange::revert(source)?.template;
        shape::annotate(&mut reverted.object, UNDO_ANNOTATION, None);
        anyhow::Ok(shape::workload_in(to, &reverted, &referenced))
    };
    relocation.arriving = relocation.source.as_ref().map(as_it_was).transpose()?;

    let mut plan = Plan::listed(&new.namespace);
    plan.warnings = made.warnings;
    let is_repaired = old.is_in(Mode::Repair);
    let tiller = relocation.target.as_ref().or(relocation.arriving.as_ref()).map(TillerWorkload::template);
    let medium = tiller.and_then(storage_of).and_then(Medium::of).filter(|_| !is_repaired).unwrap_or(Medium::Secret);
    // A Tiller that lacks only mutual TLS is admitted, and needs the webhook's patch to stay shut.
    let was_mended = relocation.source.iter().zip(&relocation.arriving).any(|(source, reverted)| {
        let (now, before) = (source.template(), reverted.template());
        service_account(now) != service_account(before) || storage_of(now) != storage_of(before)
    });
    if was_mended && !is_repaired && !old.is_in(Mode::Off) {
        plan.extend(old.set_label(MODE_LABEL, Mode::Warn.into()));
        let account = tiller.map(service_account).unwrap_or_default();
        plan.warnings.push(format!("Tiller will run as {to}/{account} again: if you have unbound that, bind it again"));
    }
    plan.extend(old.set_label(RETIRED_LABEL, ""));
    plan.extend(old.set_label(FORMER_ACCOUNT_LABEL, ""));
    plan.extend(referenced.copying());
    relocation.add_to(
        &mut plan,
        options,
        [new, &old],
        &referenced,
        medium,
        new.set_label(MODE_LABEL, Mode::Enforce.into()),
    )?;
    plan.extend(new.set_label(GATE_LABEL, ""));
    plan.extend(made.objects.into_iter().map(|(kind, object)| Delete { kind, object }));
    plan.extend(new.set_label(MOVED_FROM_LABEL, ""));
    Ok(plan)
}
