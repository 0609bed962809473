//! The plan of `setup --undo`.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::restart::Admission;
use super::snapshot::SetupSnapshot;
use super::{GateSwitch, Options, switch};
use crate::cluster::inventory::storage_of;
use crate::cluster::{kinds, name_of};
use crate::names::{GATE_LABEL, GATE_ROLE, GATE_TRIAL_POD, MODE_LABEL};
use crate::plan::Plan;
use crate::plan::objects::Delete;
use crate::policy::Mode;
use crate::release::record::{Header, Medium};
use crate::steps::workload::TemplateChange;
use crate::survey::made::MadeObjects;
use crate::tiller::{Storage, service_account};

/// `None` when `setup` has left no trace.
pub fn plan(options: &Options, snapshot: &SetupSnapshot, made: MadeObjects) -> Result<Option<Plan>> {
    let changes: Vec<TemplateChange> = snapshot.tillers.iter().map(TemplateChange::revert).collect::<Result<_>>()?;
    let MadeObjects { objects: mut made, warnings } = made;
    if made.is_empty()
        && !snapshot.records.tillers_records().any(Header::is_moved)
        && !changes.iter().any(TemplateChange::needs_restart)
        && !snapshot.is_in(Mode::Repair)
        && snapshot.label(GATE_LABEL).is_empty()
    {
        return Ok(None);
    }
    let mut plan = Plan::listed(&snapshot.namespace);
    plan.warnings = warnings;

    // What a Tiller chose by itself, before setup or since, is not ours to take away.
    let uses = |storage: Storage| changes.iter().any(|change| storage_of(&change.template) == Some(storage));
    let keeps_secrets = uses(Storage::Secret);
    if keeps_secrets {
        plan.warnings.push("Tiller's own manifest asks for Secret storage, so the releases stay in Secrets".into());
    }
    ensure!(
        !keeps_secrets || !uses(Storage::ConfigMap),
        "one Tiller here would stay on Secrets and another go back to ConfigMaps, so nothing was changed. Delete one \
         of them first"
    );
    let is_in_use =
        |account: &Value| changes.iter().any(|change| service_account(&change.template) == name_of(account));
    if keeps_secrets || made.iter().any(|(kind, object)| *kind == kinds::SERVICE_ACCOUNT && is_in_use(object)) {
        plan.warnings
            .push("Tiller's own manifest still needs the account and rights that setup made, so they stay".into());
        made.retain(|(_, object)| [GATE_ROLE, GATE_TRIAL_POD].contains(&name_of(object)));
    }
    plan.extend(snapshot.set_label(MODE_LABEL, Mode::Warn.into()));
    plan.extend(snapshot.set_label(GATE_LABEL, ""));
    let admission = Admission { gate: Some(GateSwitch::Off), ..Admission::default() };
    switch::add_to(&mut plan, options, snapshot, changes, (!keeps_secrets).then_some(Medium::ConfigMap), 0, admission)?;
    plan.extend(made.into_iter().map(|(kind, object)| Delete { kind, object }));
    Ok(Some(plan))
}
