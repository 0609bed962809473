//! The part of a plan that `setup` and its undo share: stop Tiller, move its records, and start it again.

use anyhow::{Result, bail};

use super::Options;
use super::moving::{LiftTombstones, Move, close_storage};
use super::restart::Admission;
use super::snapshot::SetupSnapshot;
use crate::cluster::inventory::storage_of;
use crate::cluster::quota::NewObjects;
use crate::names::TLS_SECRET;
use crate::plan::Plan;
use crate::release::record::Medium;
use crate::steps::workload::{Stop, TemplateChange};
use crate::store::StorageInUse;

/// `to` is `None` when the records stay where they are. `more_secrets` are those that other steps bring about.
pub fn add_to(
    plan: &mut Plan,
    options: &Options,
    snapshot: &SetupSnapshot,
    changes: Vec<TemplateChange>,
    to: Option<Medium>,
    more_secrets: usize,
    admission: Admission,
) -> Result<()> {
    let SetupSnapshot { records, store, .. } = snapshot;
    plan.warnings.extend(records.impostors.iter().map(|header| {
        format!(
            "{header} has Tiller's label but no key named release, so it is left alone. To keep it from counting as a \
             record: {}",
            header.kubectl("label").words("OWNER-")
        )
    }));
    let in_use = StorageInUse::of(&snapshot.tillers);
    let moving = to.map(|to| Move::decide(records, to, &in_use, options.ignore_pending)).transpose()?;
    let busy = moving.as_ref().filter(|moving| !moving.transfers.is_empty());

    let medium = |pod: &_| storage_of(pod).and_then(Medium::of);
    let must_stop = |change: &TemplateChange| {
        // Repair mode may have put a running pod on other storage than its template's.
        let has_drifted = change.workload.pods.iter().any(|pod| storage_of(pod) != storage_of(&change.template));
        change.needs_restart()
            || has_drifted
            || admission.needs_new_pod(&change.workload)
            || (busy.is_some() && medium(&change.template).is_some())
    };
    let tillers: Vec<TemplateChange> = changes.into_iter().filter(must_stop).collect();
    tillers.iter().try_for_each(|tiller| tiller.workload.ensure_restartable())?;
    if let Some(moving) = busy {
        ensure_no_outside_writer(plan, snapshot, moving.to.other())?;
    }
    let has_work = busy.is_some() || !tillers.is_empty();
    if has_work {
        Move::ensure_quiet(records, options.ignore_pending)?;
        ensure_room(snapshot, moving.as_ref(), to, more_secrets)?;
    }

    let reads_the_target = |to: Medium| tillers.iter().any(|tiller| medium(tiller.workload.template()) == Some(to));
    let stop = Stop {
        may_resume: busy.is_none_or(|moving| !reads_the_target(moving.to)),
        tillers: tillers.clone(),
        store: store.clone(),
        timeout: options.timeout,
        tries_new_pods: true,
        advice: if to == Some(Medium::Secret) {
            "run this again to go on, or setup --undo to go back"
        } else {
            "run this again to go on"
        },
    };
    let (labels, start) = if tillers.is_empty() {
        (admission.labels, None)
    } else {
        let (stop, start) = admission.around(stop);
        plan.push(stop);
        (Vec::new(), Some(start))
    };
    // Even with nothing to move yet: Tiller may write a record before it has stopped.
    plan.extend(moving.filter(|_| has_work).map(|mut moving| {
        moving.stopped.clone_from(&tillers);
        moving
    }));
    plan.extend(to.and_then(|to| LiftTombstones::decide(records, to)));
    plan.extend(start);
    plan.extend(labels);
    to.map_or(Ok(()), |to| close_storage(plan, snapshot, to.other(), options.prune))
}

/// A Tiller elsewhere that writes these records would go on doing so during the move.
fn ensure_no_outside_writer(plan: &mut Plan, snapshot: &SetupSnapshot, from: Medium) -> Result<()> {
    let store = &snapshot.store;
    let Some(writers) = &snapshot.outside_writers else {
        plan.warnings
            .push(format!("could not check that no Tiller in another namespace keeps its releases in {store}"));
        return Ok(());
    };
    match writers.iter().find(|writer| storage_of(writer.template()).and_then(Medium::of) == Some(from)) {
        Some(writer) => {
            bail!(
                "{} also keeps its releases in {store}: stop it first, or run setup in its namespace",
                writer.describe()
            )
        }
        None => Ok(()),
    }
}

fn ensure_room(snapshot: &SetupSnapshot, moving: Option<&Move>, to: Option<Medium>, more_secrets: usize) -> Result<()> {
    let copies = |medium: Medium| moving.map_or(0, |moving| moving.new_objects(medium));
    let lacks_certificates = to == Some(Medium::Secret) && !snapshot.records.is_taken(Medium::Secret, TLS_SECRET);
    let others = if snapshot.store == snapshot.namespace { more_secrets + usize::from(lacks_certificates) } else { 0 };
    let new = [(Medium::ConfigMap, copies(Medium::ConfigMap)), (Medium::Secret, copies(Medium::Secret) + others)];
    let new = new.map(|(medium, count)| NewObjects::new(&snapshot.store, medium, count));
    snapshot.quotas.beside_lock(&snapshot.store).reserve(new)
}
