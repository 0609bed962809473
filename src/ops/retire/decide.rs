//! Whether a Tiller can be retired, and the plan for it.

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::Retirement;
use super::records::RemoveRecords;
use super::snapshot::{RetireSnapshot, RetiringRelease};
use super::steps::{RevokeAll, ShutDown};
use crate::cluster::inventory::{TillerWorkload, is_tillers_service, labels_of, storage_of};
use crate::cluster::{kinds, label};
use crate::finding::Command;
use crate::json::{items, text};
use crate::names::{GATE_LABEL, MODE_LABEL, RETIRED_LABEL};
use crate::plan::Plan;
use crate::plan::objects::{Delete, LabelNamespace};
use crate::policy::{Mode, NamespaceSettings};
use crate::release::record::Medium;
use crate::release::record::tombstone::Departure;
use crate::steps::workload::{DeleteWorkload, Stop, TemplateChange};
use crate::store::{ProtectReleases, Protection, ReleaseState};
use crate::survey::former_accounts;
use crate::text::some_of;

/// The releases that have not left, each with what to run.
pub fn obstacles(retirement: &Retirement, snapshot: &RetireSnapshot) -> Vec<String> {
    let obstacle = |RetiringRelease { state, tombstone }: &RetiringRelease| {
        let (namespace, name) = (&snapshot.records.namespace, &tombstone.release);
        let migrate = Command::migrate(namespace, name);
        match state {
            _ if retirement.abandoned.contains(name) || tombstone.departure == Departure::Deleted => None,
            ReleaseState::Migrating => Some(format!("the migration of {name} is not finished. Run: {migrate}")),
            ReleaseState::Helm2 | ReleaseState::Moving | ReleaseState::Importing => {
                Some(format!("{name} has not been migrated. Run: {migrate}"))
            }
            ReleaseState::Retiring if tombstone.departure == Departure::Migrated => None,
            ReleaseState::Retiring => Some(format!(
                "an earlier run has begun to abandon {name}. Name it with --abandon again, or restore it with {}",
                Command::ours_in(namespace, "releases import").words("--file FILE").arg(name)
            )),
            ReleaseState::Diverged => Some(format!(
                "{name} has diverged: Helm 2 has written to it since it left. See: {}",
                Command::ours_in(namespace, "releases")
            )),
            ReleaseState::Migrated | ReleaseState::Absent => None,
        }
    };
    snapshot.releases.iter().filter_map(obstacle).collect()
}

/// The workload goes last, since a second run learns from it where the rest is.
pub fn plan(retirement: &Retirement, snapshot: RetireSnapshot) -> Result<Plan> {
    let namespace = &retirement.namespace;
    snapshot.tillers.iter().try_for_each(ensure_removable)?;
    let mut plan = Plan::listed(namespace);
    plan.warnings.extend(weak_guard(namespace, &snapshot));
    plan.warnings.extend(snapshot.tillers.iter().filter_map(TillerWorkload::addon_returns));
    let abandoned = snapshot.releases.iter().filter(|release| {
        release.state == ReleaseState::Migrating || release.tombstone.departure == Departure::Abandoned
    });
    if let names @ [_, ..] = abandoned.map(|release| &release.tombstone.release).collect::<Vec<_>>().as_slice() {
        plan.warnings.push(format!("the objects of {} stay, and no Helm will manage them", some_of(names)));
    }
    let services: Vec<Value> =
        snapshot.services.iter().filter(|service| is_tillers_service(service, &snapshot.tillers)).cloned().collect();
    let protect = |release: &RetiringRelease| Protection::decide(&snapshot.records, release.tombstone.clone());
    let mut protections = Protection::of_departed(&snapshot.records);
    protections.retain(|own| snapshot.releases.iter().all(|release| release.tombstone.release != own.release()));
    protections.extend(snapshot.releases.iter().map(protect).filter(|protection| !protection.is_empty()));
    snapshot
        .quotas
        .beside_lock(&snapshot.records.namespace)
        .reserve(protections.iter().flat_map(Protection::new_objects))?;
    let RetireSnapshot { object, tillers, records, backed_up, ours, certificates, warnings, .. } = snapshot;
    plan.warnings.extend(warnings);

    let label = LabelNamespace::decide(namespace, Some(&object), RETIRED_LABEL, "true");
    let noting = former_accounts::note(&object, &tillers);
    let tillers: Vec<TemplateChange> = tillers.iter().map(TemplateChange::none).collect();
    let stop = (!tillers.is_empty()).then(|| Stop {
        tillers: tillers.clone(),
        store: records.namespace.clone(),
        timeout: retirement.timeout,
        tries_new_pods: false,
        may_resume: true,
        advice: "run this again",
    });
    plan.extend((label.is_some() || stop.is_some()).then_some(ShutDown { label, stop }));
    if !tillers.is_empty() || records.records().next().is_some() {
        let (save, remove) = RemoveRecords::decide(retirement, records, protections, backed_up, &tillers)?;
        plan.push(save);
        plan.push(remove);
    } else {
        plan.extend(ProtectReleases::departed(&records));
    }
    plan.extend(services.into_iter().map(|object| Delete { kind: kinds::SERVICE, object }));
    // The gate's right goes with the rest, and a later Tiller must not get a gate without it.
    plan.extend(LabelNamespace::decide(namespace, Some(&object), GATE_LABEL, ""));
    // The grants go before the certificates, or someone could log in again in between.
    plan.extend(ours.into_iter().map(|(kind, object)| Delete { kind, object }));
    let live = certificates.filter(|(_, serials)| !serials.is_empty());
    plan.extend(live.map(|(ledger, serials)| RevokeAll { ledger, namespace: namespace.clone(), count: serials.len() }));
    plan.extend(noting);
    let advice = "Tiller has been deleted; run this again to finish";
    plan.extend(tillers.into_iter().map(|tiller| DeleteWorkload { workload: tiller.workload, advice }));
    Ok(plan)
}

fn ensure_removable(tiller: &TillerWorkload) -> Result<()> {
    let (name, own) = (tiller.describe(), tiller.tillers());
    let [edit, delete] =
        ["edit", "delete"].map(|verb| Command::kubectl(verb).args(["-n", tiller.namespace(), &tiller.kind_and_name()]));
    let containers = items(&tiller.template()["spec"]["containers"]).iter().map(|container| text(&container["name"]));
    let others: Vec<&str> = containers.filter(|container| own.iter().all(|tiller| tiller.name != *container)).collect();
    ensure!(
        others.is_empty(),
        "{name} has other containers ({}), so it is neither stopped nor deleted, and nothing was changed. Take Tiller's \
         container out of it with {edit}, and run this again",
        others.join(", ")
    );
    ensure!(
        storage_of(tiller.template()).and_then(Medium::of).is_some(),
        "{name} keeps its releases in SQL, in memory or where we can't tell, so they can be neither checked nor backed \
         up, and nothing was changed. If you need none of them, run {delete}, and then this again"
    );
    if !tiller.object["spec"]["replicas"].is_number() {
        bail!("{name} can't be scaled down, so nothing was changed. Run {delete}, and then this again");
    }
    Ok(())
}

/// Why the label may not keep the next Tiller out.
fn weak_guard(namespace: &str, snapshot: &RetireSnapshot) -> Option<String> {
    let mode = match &snapshot.default_mode {
        None => {
            return Some("tillerguard is not installed, so nothing will refuse the next helm init until it is".into());
        }
        Some(Err(cause)) if label(&snapshot.object, MODE_LABEL).is_empty() => {
            return Some(format!("in warn or off mode a new Tiller is not refused, and the mode is unknown: {cause}"));
        }
        Some(default_mode) => {
            NamespaceSettings::from_labels(&labels_of(&snapshot.object), default_mode.clone().unwrap_or_default()).mode
        }
    };
    matches!(mode, Mode::Warn | Mode::Off).then(|| {
        let enforce = Command::label_namespace(namespace, MODE_LABEL, Some("enforce"));
        format!("{namespace} is in {mode} mode, so a new Tiller is not refused there. To refuse it: {enforce}")
    })
}
