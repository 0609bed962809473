//! The plan of `setup`, in the order that keeps every release safe.

use anyhow::Result;
use serde_json::{Value, json};

use super::access::{Access, Holdings};
use super::made::SETUP_LABEL;
use super::snapshot::Snapshot;
use super::{Options, switch, template};
use crate::cluster::objects::contains;
use crate::cluster::{kinds, name_of};
use crate::names::MODE_LABEL;
use crate::plan::Plan;
use crate::plan::objects::{LabelNamespace, Make};
use crate::policy::Mode;
use crate::release::record::Medium;

pub fn plan(options: &Options, snapshot: &Snapshot, holdings: &Holdings) -> Result<Plan> {
    let mut plan = Plan::listed(&snapshot.namespace);
    let Access { objects, pull_secrets_for_pods, warnings } = Access::design(options, snapshot, holdings);
    plan.warnings = warnings;
    let mut token_secrets = 0;
    for (kind, object) in objects {
        let stored = holdings.stored(kind, &object);
        token_secrets +=
            usize::from(kind == kinds::SERVICE_ACCOUNT && stored.is_none() && holdings.accounts_get_secrets);
        plan.extend(Make::decide(kind, object, stored, SETUP_LABEL)?);
    }
    let changes = snapshot.tillers.iter().map(|tiller| template::mend(tiller, &pull_secrets_for_pods));
    switch::add_to(&mut plan, options, snapshot, changes.collect::<Result<_>>()?, Some(Medium::Secret), token_secrets)?;
    plan.extend(LabelNamespace::decide(&snapshot.namespace, snapshot.object.as_ref(), MODE_LABEL, Mode::Repair.into()));
    Ok(plan)
}

/// The objects and the warnings. The workload is left out: applied before the records have moved, it would hide them.
/// Repair mode stands in for it.
pub fn objects(options: &Options, snapshot: &Snapshot, holdings: &Holdings) -> Result<(Vec<Value>, Vec<String>)> {
    let Access { objects, warnings, .. } = Access::design(options, snapshot, holdings);
    let mut ours = Vec::new();
    for (kind, mut object) in objects {
        let stored = holdings.stored(kind, &object);
        let is_ours = stored.is_some_and(|stored| contains(stored, &object))
            || Make::decide(kind, object.clone(), stored, SETUP_LABEL)?.is_some();
        if kind == kinds::NAMESPACE && name_of(&object) == snapshot.namespace {
            object["metadata"]["labels"][MODE_LABEL] = json!(Mode::Repair);
        }
        // With our label on it, an undo would delete what setup did not make.
        ours.extend((is_ours || kind == kinds::NAMESPACE).then_some(object));
    }
    Ok((ours, warnings))
}
