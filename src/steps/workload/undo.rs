//! The patch by which our change to a pod template is taken out again.

use anyhow::{Context, Result};
use json_patch::{Patch, PatchOperation, TestOperation};
use serde_json::{Value, json};

use super::{TemplateChange, UNDO_ANNOTATION};
use crate::cluster::annotation;
use crate::cluster::inventory::TillerWorkload;
use crate::json::list_mut;
use crate::names::TLS_SECRET;

/// The parts of a template that say who Tiller is to the cluster. Each is the start of a JSON Pointer.
const ACCOUNT_FIELDS: [&str; 3] =
    ["/spec/serviceAccount", "/spec/imagePullSecrets", "/spec/automountServiceAccountToken"];

impl TemplateChange {
    /// The change to `template`, which `revert` takes back together with our earlier ones.
    pub fn to(workload: &TillerWorkload, mut template: Value) -> Self {
        if template == *workload.template() {
            return Self::none(workload);
        }
        default_the_file_mode(&mut template);
        drop_empty_lists(&mut template);
        let undo = guarded_patch(&template, &original(workload)).to_string();
        Self { workload: workload.clone(), template, undo: Some(undo) }
    }

    pub fn revert(workload: &TillerWorkload) -> Result<Self> {
        let mut template = workload.template().clone();
        let undo = annotation(&workload.object, UNDO_ANNOTATION);
        if !undo.is_empty() {
            let patch: Result<Patch> = serde_json::from_str(undo).map_err(Into::into);
            patch.and_then(|patch| Ok(json_patch::patch(&mut template, &patch)?)).with_context(|| {
                format!(
                    "what setup wrote into {} has been changed since. Remove its annotation {UNDO_ANNOTATION} to keep \
                     it as it is",
                    workload.describe()
                )
            })?;
        }
        Ok(Self { workload: workload.clone(), template, undo: None })
    }
}

/// The template before our first change. Where someone has changed the account or the rest since, that part is theirs.
fn original(workload: &TillerWorkload) -> Value {
    let mut template = workload.template().clone();
    let earlier: Patch = serde_json::from_str(annotation(&workload.object, UNDO_ANNOTATION)).unwrap_or_default();
    let is_of_account =
        |change: &PatchOperation| ACCOUNT_FIELDS.iter().any(|field| change.path().as_str().starts_with(field));
    let (account, rest): (Vec<_>, Vec<_>) = earlier.0.into_iter().partition(is_of_account);
    for part in [account, rest] {
        // A patch whose guards fail changes nothing.
        let _ = json_patch::patch(&mut template, &part);
    }
    template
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

/// The API server will do the same, and the undo patch must fit what it stores.
fn default_the_file_mode(template: &mut Value) {
    for volume in list_mut(template, &["spec", "volumes"]) {
        if volume["secret"] == json!({"secretName": TLS_SECRET}) {
            volume["secret"]["defaultMode"] = json!(0o644);
        }
    }
}

/// The API server drops these too.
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
