//! The plan of `setup`, in the order that keeps every release safe.

use anyhow::Result;
use serde_json::{Value, json};

use super::access::{AccessDesign, ExistingAccess, FitPlan};
use super::gate::{self, GateChange};
use super::restart::Admission;
use super::snapshot::SetupSnapshot;
use super::{GateSwitch, Options, addon, switch, template};
use crate::cluster::inventory::TillerWorkload;
use crate::cluster::objects::contains;
use crate::cluster::{kinds, name_of};
use crate::names::{GATE_LABEL, MODE_LABEL};
use crate::plan::Plan;
use crate::plan::objects::Make;
use crate::policy::Mode;
use crate::release::record::Medium;
use crate::survey::made::SETUP_LABEL;

pub fn plan(
    options: &Options,
    snapshot: &SetupSnapshot,
    existing: &ExistingAccess,
    gate: GateChange,
) -> Result<(Plan, Coverage)> {
    let mut plan = Plan::listed(&snapshot.namespace);
    plan.warnings = addon::check(options, snapshot)?;
    let GrantOutcome { pull_secrets_for_pods, token_secrets, coverage } =
        grant(&mut plan, options, snapshot, existing)?;
    let mut changes = Vec::new();
    for tiller in &snapshot.tillers {
        changes.push(template::mend(
            tiller,
            snapshot.tls_secret,
            &pull_secrets_for_pods,
            existing,
            &mut plan.warnings,
        )?);
    }
    let switch = gate.switch;
    gate.add_around(&mut plan, |plan, gate_label| {
        let labels = snapshot.set_label(MODE_LABEL, Mode::Repair.into()).into_iter().chain(gate_label).collect();
        let admission = Admission { labels, gate: switch, hardens: snapshot.hardening() };
        switch::add_to(plan, options, snapshot, changes, Some(Medium::Secret), token_secrets, admission)
    })?;
    Ok((plan, coverage))
}

/// The plan that changes neither Tiller's rights nor its records.
pub fn for_the_gate_alone(options: &Options, snapshot: &SetupSnapshot, gate: GateChange) -> Result<Plan> {
    let (mut plan, switch) = (Plan::listed(&snapshot.namespace), gate.switch);
    let harden = |tiller: &TillerWorkload| {
        template::with_mutual_tls(tiller, tiller.template().clone(), snapshot.tls_secret, &mut plan.warnings)
    };
    let changes = snapshot.tillers.iter().map(harden).collect::<Result<_>>()?;
    gate.add_around(&mut plan, |plan, label| {
        let admission = Admission { labels: Vec::from_iter(label), gate: switch, hardens: None };
        switch::add_to(plan, options, snapshot, changes, None, 0, admission)
    })?;
    Ok(plan)
}

/// Whether every release gets the rights that were asked for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    Whole,
    Partial,
}

/// What the later steps need to know of the plan for Tiller's accounts.
pub struct GrantOutcome {
    pub pull_secrets_for_pods: Vec<Value>,
    /// How many Secrets the new accounts bring.
    pub token_secrets: usize,
    pub coverage: Coverage,
}

/// Adds the steps that make Tiller's namespaces, accounts and rights.
pub fn grant(
    plan: &mut Plan,
    options: &Options,
    snapshot: &SetupSnapshot,
    existing: &ExistingAccess,
) -> Result<GrantOutcome> {
    let access = AccessDesign::design(options, snapshot, existing);
    let fit = FitPlan::design(options, &snapshot.release_needs, existing, &access)?;
    let AccessDesign { objects, pull_secrets_for_pods, warnings, .. } = access;
    plan.warnings.extend(warnings);
    let mut token_secrets = 0;
    for (kind, object) in objects {
        let stored = existing.stored(kind, &object);
        token_secrets +=
            usize::from(kind == kinds::SERVICE_ACCOUNT && stored.is_none() && existing.accounts_get_secrets);
        plan.extend(Make::decide(kind, object, stored, SETUP_LABEL)?);
    }
    let coverage = if fit.leaves_one_out { Coverage::Partial } else { Coverage::Whole };
    fit.add_to(plan, &existing.fitted);
    Ok(GrantOutcome { pull_secrets_for_pods, token_secrets, coverage })
}

/// The objects and the warnings. The workload is left out: applied before the records have moved, it would hide them.
/// Repair mode stands in for it.
pub fn objects(
    options: &Options,
    snapshot: &SetupSnapshot,
    existing: &ExistingAccess,
    gate: GateChange,
) -> Result<(Vec<Value>, Vec<String>)> {
    let access = AccessDesign::design(options, snapshot, existing);
    let fit = FitPlan::design(options, &snapshot.release_needs, existing, &access)?;
    let AccessDesign { objects, warnings, .. } = access;
    let mut ours = Vec::new();
    for (kind, mut object) in objects {
        let stored = existing.stored(kind, &object);
        let is_ours = stored.is_some_and(|stored| contains(stored, &object))
            || Make::decide(kind, object.clone(), stored, SETUP_LABEL)?.is_some();
        if kind == kinds::NAMESPACE && name_of(&object) == snapshot.namespace {
            object["metadata"]["labels"][MODE_LABEL] = json!(Mode::Repair);
            if let Some(switch) = gate.switch {
                object["metadata"]["labels"][GATE_LABEL] = json!((switch == GateSwitch::On).to_string());
            }
        }
        // With our label on it, an undo would delete what setup did not make.
        ours.extend((is_ours || kind == kinds::NAMESPACE).then_some(object));
    }
    let for_gate = gate::rights(options, snapshot).into_iter().filter(|_| gate.switch == Some(GateSwitch::On));
    ours.extend(fit.wanted.into_iter().chain(for_gate).map(|make| make.object));
    Ok((ours, [warnings, fit.warnings, gate.warnings].concat()))
}
