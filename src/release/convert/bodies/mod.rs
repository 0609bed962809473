//! Converting objects of removed APIs, so that each means in its successor what it meant before.

mod autoscaler;
mod definition;
mod endpoint_slice;
mod fields;
mod ingress;
mod schema;
#[cfg(test)]
mod tests;
mod webhooks;
mod workload;

use serde_json::Value;

use self::fields::{each, rename, take};
use super::destination::Destination;
use crate::finding::{Finding, Fix, Rule};
use crate::json::items;
use crate::release::manifest::{Edited, Manifest, api_version_of, kind_of};
use crate::release::removed::{self, CRD, EXTENSIONS, WEBHOOKS, WORKLOADS};
use crate::release::served::Served;

/// Whether `convert` would change the object.
fn is_outdated(object: &Value, served: &Served) -> bool {
    removed::is_convertible(api_version_of(object), kind_of(object), served)
        || autoscaler::new_target_version(object, served).is_some()
}

/// Whether `convert` would consult the live object.
pub fn needs_live_object(object: &Value, served: &Served) -> bool {
    [WORKLOADS, WEBHOOKS, &[CRD]].iter().any(|kinds| kinds.contains(&kind_of(object))) && is_outdated(object, served)
}

pub fn convert_all(manifest: &Manifest, destination: Destination<'_>, notes: &mut Vec<Finding>) -> String {
    manifest.rewrite_with_lists(
        |api_version, kind| removed::is_convertible(api_version, kind, destination.served),
        |object| is_outdated(object, destination.served),
        |object| convert(object, manifest, destination, notes),
    )
}

/// `manifest` is the one that holds the object.
pub fn convert(
    object: &mut Value,
    manifest: &Manifest,
    destination: Destination<'_>,
    notes: &mut Vec<Finding>,
) -> Edited {
    let (old, kind) = (api_version_of(object).to_owned(), kind_of(object).to_owned());
    if removed::is_extinct(&old, &kind, destination.served) {
        let message = "Kubernetes has removed this kind and it has no successor, so its document is left out";
        notes.push(Finding::warning(Rule::NoSuccessor, destination.describe(object), message, Fix::default()));
        return Edited::Dropped;
    }
    let retargeted = autoscaler::retarget(object, destination.served);
    let Some(new) = removed::successor(&old, &kind, destination.served) else { return retargeted };
    let live = destination.live_object(object);
    match kind.as_str() {
        kind if WORKLOADS.contains(&kind) => workload::convert(object, live, manifest),
        kind if WEBHOOKS.contains(&kind) => notes.extend(webhooks::convert(object, live)),
        CRD => definition::convert(object, live),
        "Ingress" if new == ingress::V1 => ingress::convert(object),
        "HorizontalPodAutoscaler" if old == "autoscaling/v2beta1" => autoscaler::convert(object),
        "HorizontalPodAutoscaler" if old == EXTENSIONS => autoscaler::convert_extensions(object, destination.served),
        "EndpointSlice" => endpoint_slice::convert(object),
        "PodDisruptionBudget" => drop_empty_selector(object),
        "PriorityLevelConfiguration" => convert_shares(object, new),
        "RoleBinding" | "ClusterRoleBinding" if old.ends_with("/v1alpha1") => {
            each(object, "/subjects").for_each(|subject| drop(take(subject, "apiVersion")))
        }
        _ => {}
    }
    object["apiVersion"] = new.into();
    Edited::Yes
}

/// Moves an object from `extensions` to its kind's other group or back, on a server that has both.
pub fn move_to_group(object: &mut Value, api_version: &str, manifest: &Manifest, destination: Destination<'_>) {
    match (kind_of(object), api_version_of(object), api_version) {
        (kind, EXTENSIONS, _) if WORKLOADS.contains(&kind) => {
            workload::convert(object, destination.live_object(object), manifest)
        }
        ("Ingress", _, ingress::V1) => ingress::convert(object),
        ("Ingress", ingress::V1, _) => ingress::convert_back(object),
        _ => {}
    }
    object["apiVersion"] = api_version.into();
}

/// An empty selector chose no pod, and now chooses all. A missing one chooses none in both.
fn drop_empty_selector(budget: &mut Value) {
    let Some(spec) = budget.get_mut("spec") else { return };
    if fields::is_empty(&spec["selector"]["matchLabels"]) && items(&spec["selector"]["matchExpressions"]).is_empty() {
        take(spec, "selector");
    }
}

fn convert_shares(level: &mut Value, new_version: &str) {
    const SHARES: &str = "nominalConcurrencyShares";
    let is_renamed = new_version.ends_with("/v1beta3") || new_version.ends_with("/v1");
    let Some(limited) = level.pointer_mut("/spec/limited").filter(|_| is_renamed) else { return };
    rename(limited, "assuredConcurrencyShares", SHARES);
    if limited[SHARES] == 0 {
        limited[SHARES] = 30.into();
    }
}
