//! What `setup` changes in Tiller's pod template, and how that is taken out again.

use anyhow::{Context, Result, bail};
use json_patch::{Patch, PatchOperation, TestOperation};
use serde_json::{Value, json};

use super::access::ExistingAccess;
use crate::cluster::inventory::TillerWorkload;
use crate::cluster::{annotation, kinds};
use crate::json::{field_mut, items};
use crate::ops::workload::{TemplateChange, UNDO_ANNOTATION};
use crate::policy::{self, Action, Mode};
use crate::tiller::{Tiller, service_account};

pub fn mend(
    workload: &TillerWorkload,
    pull_secrets: &[Value],
    existing: &ExistingAccess,
    warnings: &mut Vec<String>,
) -> Result<TemplateChange> {
    let before = workload.template();
    let mut template = before.clone();
    json_patch::patch(&mut template, &policy::account_and_storage(&before.into(), &workload.tillers()))?;
    if service_account(before) == "default"
        && items(&before["spec"]["imagePullSecrets"]).is_empty()
        && !pull_secrets.is_empty()
    {
        *field_mut(&mut template, &["spec", "imagePullSecrets"]) = json!(pull_secrets);
    }
    let account = existing.get(kinds::SERVICE_ACCOUNT, workload.namespace(), service_account(&template));
    let has_token =
        |tiller: &Tiller| items(&tiller.slot.container(before)["volumeMounts"]).iter().any(policy::is_token_mount);
    // The account is not ours to change, and the pod's word counts over the account's.
    if account.is_some_and(|account| account["automountServiceAccountToken"] == false)
        && template["spec"]["automountServiceAccountToken"].is_null()
        && (service_account(before) == "default" || !workload.tillers().iter().all(has_token))
    {
        template["spec"]["automountServiceAccountToken"] = json!(true);
    }
    if template != *before {
        drop_empty_lists(&mut template);
    }
    let verdict =
        policy::judge(&(&template).into(), &policy::Context::new(workload.namespace(), Mode::Enforce.into()))?;
    if let Some(finding) =
        verdict.iter().flat_map(|verdict| &verdict.findings).find(|finding| finding.action == Action::Reject)
    {
        bail!(
            "{} would still be refused, so nothing was changed. {}: {}. First: {}",
            workload.describe(),
            finding.rule,
            finding.message,
            finding.fix
        );
    }
    let cautions =
        verdict.iter().flat_map(|verdict| &verdict.findings).filter(|finding| finding.action == Action::Warn);
    warnings.extend(cautions.map(|finding| format!("{}. To mend it: {}", finding.summary(), finding.fix)));
    let undo = match annotation(&workload.object, UNDO_ANNOTATION) {
        _ if template != *before => Some(guarded_patch(&template, before).to_string()),
        "" => None,
        earlier => Some(earlier.to_owned()),
    };
    Ok(TemplateChange { workload: workload.clone(), template, undo })
}

pub fn revert(workload: &TillerWorkload) -> Result<TemplateChange> {
    let mut template = workload.template().clone();
    let undo = annotation(&workload.object, UNDO_ANNOTATION);
    if !undo.is_empty() {
        let patch: Result<Patch> = serde_json::from_str(undo).map_err(Into::into);
        patch.and_then(|patch| Ok(json_patch::patch(&mut template, &patch)?)).with_context(|| {
            format!(
                "the account or command of {} was changed after setup. Remove its annotation {UNDO_ANNOTATION} to \
                     keep it as it is",
                workload.describe()
            )
        })?;
    }
    Ok(TemplateChange { workload: workload.clone(), template, undo: None })
}

/// A patch from one value to another that applies only while what it replaces is unchanged.
fn guarded_patch(from: &Value, to: &Value) -> Patch {
    let changes = json_patch::diff(from, to).0;
    let guards = changes.iter().filter_map(|change| {
        let value = from.pointer(change.path().as_str())?.clone();
        Some(PatchOperation::Test(TestOperation { path: change.path().to_buf(), value }))
    });
    Patch(guards.chain(changes.iter().cloned()).collect())
}

/// As the API server will, so that the undo patch fits what it stores.
fn drop_empty_lists(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.as_array().is_some_and(Vec::is_empty));
            fields.values_mut().for_each(drop_empty_lists);
        }
        Value::Array(list) => list.iter_mut().for_each(drop_empty_lists),
        _ => {}
    }
}
