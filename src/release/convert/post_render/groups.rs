//! Keeping an object in the API group that its release's record names.
//!
//! Up to Kubernetes 1.21, some kinds are served by `extensions` and by another group. Helm takes one object under two
//! groups for two objects, so when a chart changes the group, Helm patches the object and then deletes it.

use serde_json::Value;

use crate::release::convert::bodies;
use crate::release::convert::destination::Destination;
use crate::release::manifest::{Edited, Manifest, api_version_of, kind_of};
use crate::release::removed::{EXTENSIONS, is_in_two_groups};

const POLICY: &str = "helm.sh/resource-policy";

/// `recorded` has the objects of the revision that Helm upgrades from.
pub fn keep_recorded_groups(rendered: &Manifest, recorded: &[Value], destination: Destination<'_>) -> String {
    let identity = |object: &Value| destination.place(object).map(|place| (place.kind, place.namespace, place.name));
    let is_at_risk = |object: &Value| is_in_two_groups(api_version_of(object), kind_of(object), destination.served);
    let recorded: Vec<_> = recorded.iter().filter(|old| is_at_risk(old)).map(|old| (identity(old), old)).collect();
    let version_to_keep = |object: &Value| {
        let own = identity(object)?;
        let version = api_version_of(recorded.iter().find(|(old, _)| old.as_ref() == Some(&own))?.1);
        let is_moved = (version == EXTENSIONS) != (api_version_of(object) == EXTENSIONS);
        (is_moved && !outlasts_pruning(object, destination.live_object(object))).then_some(version)
    };
    rendered.rewrite(is_at_risk, |object| match version_to_keep(object) {
        Some(version) => {
            bodies::move_to_group(object, version, rendered, destination);
            Edited::Yes
        }
        None => Edited::No,
    })
}

/// Helm looks at the annotation after it has patched the object, so the chart's outranks the live one.
fn outlasts_pruning(object: &Value, live: &Value) -> bool {
    let [own, live] = [object, live].map(|object| object["metadata"]["annotations"].get(POLICY));
    own.or(live).is_some_and(|policy| policy == "keep")
}
