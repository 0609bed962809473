//! A chart that gives a live workload another selector. The server would refuse that only after Helm had pointed the
//! Services at pods which then never come.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::destination::Destination;
use super::manifest::{Edited, Manifest, api_version_of, kind_of};
use super::pod_labels::pairs;
use super::removed::WORKLOADS;
use crate::json::{field_mut, items, text};
use crate::text::shell_word;

pub struct SelectorChange {
    pub message: String,
    /// To run before the upgrade. They free the pods from the workload, and keep them in the next chart's Services.
    pub commands: Vec<String>,
}

/// A live selector that Kubernetes once made from all of the pod's labels is longer than the chart's. It can stay, as
/// long as the pods have those labels.
pub fn keep_longer_live_selector(workload: &mut Value, destination: Destination<'_>) -> Edited {
    let Some((live, rendered)) = differing_selectors(workload, destination) else { return Edited::No };
    let is_part = rendered.expressions == live.expressions
        && rendered.labels.iter().all(|(key, value)| live.labels.get(key) == Some(value));
    if !is_part || !has_all(pod_labels(workload), &live.labels) {
        return Edited::No;
    }
    *field_mut(workload, &["spec", "selector"]) = destination.live_object(workload)["spec"]["selector"].clone();
    Edited::Yes
}

/// `manifest` has been fitted to the cluster already.
pub fn find(manifest: &Manifest, destination: Destination<'_>) -> Vec<SelectorChange> {
    let mut changes = Vec::new();
    for workload in manifest.objects() {
        let Some((live, rendered)) = differing_selectors(workload, destination) else { continue };
        let Some(place) = destination.place(workload) else { continue };
        let kubectl = format!("kubectl -n {}", place.namespace);
        let mut commands = Vec::new();
        let added = labels_to_add(workload, manifest, &live, &rendered);
        if !added.is_empty() {
            let selector = shell_word(&live.to_string());
            commands.push(format!("{kubectl} label pods --overwrite -l {selector} -- {}", added.join(" ")));
        }
        commands.push(format!("{kubectl} delete {} {} --cascade=orphan", place.plural, shell_word(&place.name)));
        let message = format!("{place} selects {live} and the chart says {rendered}, but a selector can't change");
        changes.push(SelectorChange { message, commands });
    }
    changes
}

/// The live selector and the rendered one, if the server would refuse the difference.
fn differing_selectors(object: &Value, destination: Destination<'_>) -> Option<(Selector, Selector)> {
    let is_immutable =
        WORKLOADS.contains(&kind_of(object)) && ["apps/v1", "apps/v1beta2"].contains(&api_version_of(object));
    // Helm deletes a hook's object, and makes it again.
    if !is_immutable || object["metadata"]["annotations"]["helm.sh/hook"].is_string() {
        return None;
    }
    let live = destination.live_object(object);
    let selectors = (Selector::of(live), Selector::of(object));
    (!live.is_null() && selectors.0 != selectors.1).then_some(selectors)
}

/// What the new workload and its Services select by, as words for `kubectl label`. A label of the live selector is left
/// out: with another value there, the running pods would leave their Services at once.
fn labels_to_add(workload: &Value, manifest: &Manifest, live: &Selector, rendered: &Selector) -> Vec<String> {
    let mut labels = rendered.labels.clone();
    for service in manifest.objects().filter(|object| kind_of(object) == "Service") {
        let selected = owned_pairs(&service["spec"]["selector"]);
        if has_all(pod_labels(workload), &selected) {
            labels.extend(selected);
        }
    }
    labels.retain(|key, _| !live.labels.contains_key(key));
    labels.iter().map(|(key, value)| shell_word(&format!("{key}={value}"))).collect()
}

fn pod_labels(workload: &Value) -> &Value {
    &workload["spec"]["template"]["metadata"]["labels"]
}

fn has_all(labels: &Value, wanted: &BTreeMap<String, String>) -> bool {
    wanted.iter().all(|(key, value)| labels.get(key).is_some_and(|held| text(held) == value))
}

fn owned_pairs(labels: &Value) -> BTreeMap<String, String> {
    pairs(labels).map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// As the server compares it: what is null, empty or absent is the same.
#[derive(PartialEq)]
struct Selector {
    labels: BTreeMap<String, String>,
    expressions: Vec<Value>,
}

impl Selector {
    fn of(workload: &Value) -> Self {
        let selector = &workload["spec"]["selector"];
        let labels = selector["matchLabels"].as_object().into_iter().flatten();
        let expression = |one: &Value| json!([one["key"], one["operator"], items(&one["values"])]);
        Self {
            labels: labels.map(|(key, value)| (key.clone(), text(value).to_owned())).collect(),
            expressions: items(&selector["matchExpressions"]).iter().map(expression).collect(),
        }
    }
}

/// As `kubectl --selector` takes it.
impl std::fmt::Display for Selector {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut terms: Vec<String> = self.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        for expression in &self.expressions {
            let (key, values) = (text(&expression[0]), items(&expression[2]).iter().map(text).collect::<Vec<_>>());
            terms.push(match text(&expression[1]) {
                "Exists" => key.to_owned(),
                "DoesNotExist" => format!("!{key}"),
                operator => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
            });
        }
        formatter.write_str(if terms.is_empty() { "nothing".to_owned() } else { terms.join(",") }.as_str())
    }
}
