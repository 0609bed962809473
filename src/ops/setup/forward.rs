//! The plan of `setup`, in the order that keeps every release safe.

use anyhow::Result;
use serde_json::{Value, json};

use super::access::{AccessDesign, ExistingAccess, FitPlan};
use super::snapshot::SetupSnapshot;
use super::{Options, addon, switch, template};
use crate::cluster::objects::contains;
use crate::cluster::{kinds, name_of};
use crate::names::MODE_LABEL;
use crate::plan::Plan;
use crate::plan::objects::Make;
use crate::policy::Mode;
use crate::release::record::Medium;
use crate::survey::made::SETUP_LABEL;

pub fn plan(options: &Options, snapshot: &SetupSnapshot, existing: &ExistingAccess) -> Result<(Plan, Coverage)> {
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
    switch::add_to(&mut plan, options, snapshot, changes, Some(Medium::Secret), token_secrets)?;
    plan.extend(snapshot.set_label(MODE_LABEL, Mode::Repair.into()));
    Ok((plan, coverage))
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
        }
        // With our label on it, an undo would delete what setup did not make.
        ours.extend((is_ours || kind == kinds::NAMESPACE).then_some(object));
    }
    ours.extend(fit.wanted.into_iter().map(|make| make.object));
    Ok((ours, [warnings, fit.warnings].concat()))
}
