//! Deployment, DaemonSet, StatefulSet and ReplicaSet, to `apps/v1`.

use serde_json::{Value, json};

use super::fields::{at, is_empty, keep_default, take};
use crate::json::field_mut;
use crate::release::manifest::{Manifest, api_version_of, kind_of};
use crate::release::removed::EXTENSIONS;

const POD_LABELS: &[&str] = &["spec", "template", "metadata", "labels"];
const SELECTOR: &[&str] = &["spec", "selector"];
const HISTORY: &[&str] = &["spec", "revisionHistoryLimit"];
/// Kubernetes takes this history limit or progress deadline for none.
const UNLIMITED: i32 = i32::MAX;

pub fn convert(workload: &mut Value, live: &Value, manifest: &Manifest) {
    let labels = at(workload, POD_LABELS).clone();
    if api_version_of(workload).ends_with("/v1beta1") && !is_empty(&labels) {
        keep_default(workload, &Value::Null, &["metadata", "labels"], labels.clone());
        keep_default(workload, &Value::Null, SELECTOR, json!({"matchLabels": labels}));
    }
    adopt_live_selector(workload, live, manifest);
    for gone in ["rollbackTo", "templateGeneration"] {
        workload.get_mut("spec").and_then(|spec| take(spec, gone));
    }
    match (kind_of(workload), api_version_of(workload)) {
        ("Deployment", EXTENSIONS) => keep_deployment_defaults(workload, live),
        ("Deployment", "apps/v1beta1") => keep_default(workload, live, HISTORY, 2),
        ("DaemonSet", EXTENSIONS) | ("StatefulSet", "apps/v1beta1") => {
            keep_default(workload, live, &["spec", "updateStrategy", "type"], "OnDelete")
        }
        _ => {}
    }
}

/// The selector can't change any more, so a revision can be applied only with the live one, and pods that match it.
fn adopt_live_selector(workload: &mut Value, live: &Value, manifest: &Manifest) {
    let selector = at(live, SELECTOR);
    let required = selector["matchLabels"].as_object().into_iter().flatten();
    let differing: Vec<_> = required.filter(|(key, value)| at(workload, POD_LABELS)[key] != **value).collect();
    // It is better that the server refuses the revision than that a Service loses its pods.
    let is_selected_by = |key: &str| {
        let own = &at(workload, POD_LABELS)[key];
        let mut services = manifest.objects().filter(|object| kind_of(object) == "Service");
        !own.is_null() && services.any(|service| at(service, SELECTOR)[key] == *own)
    };
    if selector.is_null() || differing.iter().any(|(key, _)| is_selected_by(key)) {
        return;
    }
    for (key, value) in differing {
        *field_mut(field_mut(workload, POD_LABELS), &[key]) = value.clone();
    }
    *field_mut(workload, SELECTOR) = selector.clone();
}

fn keep_deployment_defaults(deployment: &mut Value, live: &Value) {
    const STRATEGY: &[&str] = &["spec", "strategy", "type"];
    keep_default(deployment, live, HISTORY, UNLIMITED);
    keep_default(deployment, live, &["spec", "progressDeadlineSeconds"], UNLIMITED);
    let strategy = if is_empty(at(deployment, STRATEGY)) { at(live, STRATEGY) } else { at(deployment, STRATEGY) };
    if strategy != "Recreate" {
        for bound in ["maxSurge", "maxUnavailable"] {
            keep_default(deployment, live, &["spec", "strategy", "rollingUpdate", bound], 1);
        }
    }
}
