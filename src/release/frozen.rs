//! Labels that still say `Tiller`. Charts fill them from `.Release.Service`, which is `Helm` now, but a selector, a
//! claim template and a Job's pod template can't change.

use std::collections::BTreeSet;

use serde_json::Value;

use super::destination::Destination;
use super::manifest::{Edited, Manifest, kind_of};
use super::removed::WORKLOADS;
use crate::json::items;

const OLD: &str = "Tiller";
const NEW: &str = "Helm";
const CLAIMS: &str = "/spec/volumeClaimTemplates";
const OTHER_KINDS: &[&str] = &[
    "Service",
    "Job",
    "CronJob",
    "ReplicationController",
    "PodDisruptionBudget",
    "NetworkPolicy",
    "PersistentVolumeClaim",
];

/// Whether objects of this kind select by labels, or label pods.
pub fn concerns(object: &Value) -> bool {
    WORKLOADS.contains(&kind_of(object)) || OTHER_KINDS.contains(&kind_of(object))
}

/// The keys of the labels by which the object selects `Tiller`.
pub fn in_selector(object: &Value) -> Vec<&str> {
    keys_with(selector(object), OLD)
}

pub fn in_claim_templates(object: &Value) -> Vec<&str> {
    let claims = items(&object["spec"]["volumeClaimTemplates"]).iter();
    claims.flat_map(|claim| keys_with(&claim["metadata"]["labels"], OLD)).collect()
}

/// The labels that must go on saying `Tiller` in a manifest that Helm 3 has rendered.
pub struct Frozen<'a> {
    destination: Destination<'a>,
    /// One set for the whole manifest, since pods and all that selects them must agree.
    keys: BTreeSet<&'a str>,
}

impl<'a> Frozen<'a> {
    pub fn of(manifest: &Manifest, destination: Destination<'a>) -> Self {
        let objects = manifest.objects().filter(|object| concerns(object));
        Self { destination, keys: objects.flat_map(|object| in_selector(destination.live_object(object))).collect() }
    }

    pub fn restore(&self, object: &mut Value) -> Edited {
        if !concerns(object) {
            return Edited::No;
        }
        let (before, live) = (object.clone(), self.destination.live_object(object));
        // An object that Helm 3 made without us is frozen the other way.
        let thawed = keys_with(selector(live), NEW);
        let keys: Vec<&str> = self.keys.iter().copied().filter(|key| !thawed.contains(key)).collect();
        object.get_mut("spec").into_iter().for_each(|spec| restore_within(spec, &keys));

        let live_claims = live.pointer(CLAIMS).map(items).unwrap_or_default();
        for claim in object.pointer_mut(CLAIMS).and_then(Value::as_array_mut).into_iter().flatten() {
            let live = live_claims.iter().find(|live| live["metadata"]["name"] == claim["metadata"]["name"]);
            for pointer in ["/metadata/labels", "/spec/selector"] {
                let keys = live.and_then(|live| live.pointer(pointer)).map(|labels| keys_with(labels, OLD));
                claim
                    .pointer_mut(pointer)
                    .into_iter()
                    .for_each(|labels| set_old(labels, keys.as_deref().unwrap_or(&[])));
            }
        }
        if *object == before { Edited::No } else { Edited::Yes }
    }
}

fn selector(object: &Value) -> &Value {
    match kind_of(object) {
        "Job" => &object["spec"]["template"]["metadata"]["labels"],
        "NetworkPolicy" => &object["spec"]["podSelector"],
        _ => &object["spec"]["selector"],
    }
}

/// Of a map of labels, or of a selector with `matchLabels` and `matchExpressions`.
fn keys_with<'a>(labels: &'a Value, value: &str) -> Vec<&'a str> {
    let pairs = [labels, &labels["matchLabels"]].into_iter().filter_map(Value::as_object).flatten();
    let expressions = items(&labels["matchExpressions"]).iter();
    let expressions = expressions.filter(|expression| items(&expression["values"]).iter().any(|held| held == value));
    let keys = pairs.filter(|(_, held)| *held == value).map(|(key, _)| key.as_str());
    keys.chain(expressions.filter_map(|expression| expression["key"].as_str())).collect()
}

fn restore_within(value: &mut Value, keys: &[&str]) {
    match value {
        Value::Array(list) => list.iter_mut().for_each(|item| restore_within(item, keys)),
        Value::Object(fields) => {
            for (name, field) in fields {
                match name.as_str() {
                    "labels" | "selector" | "podSelector" | "labelSelector" => set_old(field, keys),
                    "volumeClaimTemplates" => {}
                    _ => restore_within(field, keys),
                }
            }
        }
        _ => {}
    }
}

fn set_old(labels: &mut Value, keys: &[&str]) {
    let revert = |value: &mut Value| {
        if value == NEW {
            *value = OLD.into();
        }
    };
    for key in keys {
        labels.get_mut(key).map(revert);
        labels.get_mut("matchLabels").and_then(|labels| labels.get_mut(key)).map(revert);
        let expressions = labels.get_mut("matchExpressions").and_then(Value::as_array_mut).into_iter().flatten();
        let lists = expressions.filter(|expression| expression["key"] == *key);
        lists.filter_map(|expression| expression.get_mut("values")?.as_array_mut()).flatten().for_each(revert);
    }
}
