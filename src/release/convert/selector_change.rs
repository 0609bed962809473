//! A chart that gives a live workload another selector. The server would refuse that only after Helm had pointed the
//! Services at pods which then never come.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::destination::Destination;
use super::pod_labels::pairs;
use crate::finding::Command;
use crate::json::{field_mut, items, text};
use crate::release::manifest::{Edited, Manifest, api_version_of, kind_of};
use crate::release::removed::WORKLOADS;

#[derive(Serialize, Deserialize)]
pub struct SelectorChange {
    pub workload: String,
    /// How the two selectors differ, as a sentence with no subject.
    pub message: String,
    /// To run before the upgrade. Where it is safe, they free the pods from the workload and leave them running.
    pub commands: Vec<Command>,
    /// Why the commands interrupt the service, if they do.
    pub interruption: Option<String>,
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
    manifest.objects().filter_map(|workload| change_of(workload, manifest, destination)).collect()
}

fn change_of(workload: &Value, manifest: &Manifest, destination: Destination<'_>) -> Option<SelectorChange> {
    let (live, rendered) = differing_selectors(workload, destination)?;
    let place = destination.place(workload)?;
    let message = format!("selects {live} and the chart says {rendered}, but a selector can't change");
    let change =
        |commands, interruption| SelectorChange { workload: place.to_string(), message, commands, interruption };
    let delete = Command::kubectl_in(&place.namespace, "delete").args([&place.plural, &place.name]);
    let is_deployment = kind_of(workload) == "Deployment";
    if is_deployment && [workload, destination.live_object(workload)].into_iter().any(may_not_run_twice) {
        let interruption = format!(
            "{place} is down until its new pods are ready. It has the strategy Recreate or a volume claim, so they \
             must not start beside the old ones."
        );
        return Some(change(vec![delete.words("--cascade=foreground")], Some(interruption)));
    }

    let label_pods = |labels: BTreeMap<String, String>| {
        let label = Command::kubectl_in(&place.namespace, "label pods --overwrite -l").arg(&live).words("--");
        (!labels.is_empty()).then(|| label.args(labels.iter().map(|(key, value)| format!("{key}={value}"))))
    };
    let mut selected = selected_labels(workload, manifest, &rendered);
    selected.retain(|key, value| live.labels.get(key) != Some(value));
    let (changed, added): (BTreeMap<_, _>, _) =
        selected.into_iter().partition(|(key, _)| live.labels.contains_key(key));
    let interruption = (!changed.is_empty()).then(|| {
        let keys = changed.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        format!("The pods of {place} get another value of {keys}. A Service that selects by it is down for a time.")
    });
    let mut commands: Vec<Command> = label_pods(added).into_iter().collect();
    commands.push(delete.words("--cascade=orphan"));
    // The other kinds take the old pods over, and only if those match. Any sooner, and the old workload replaces them.
    if !is_deployment {
        commands.extend(label_pods(changed));
    }
    Some(change(commands, interruption))
}

/// The ways on, a sentence or a command to a line. `show` sets a command off from the sentences.
pub fn advice(changes: &[SelectorChange], show: impl Fn(&Command) -> String) -> Vec<String> {
    let interruptions: Vec<String> = changes.iter().filter_map(|change| change.interruption.clone()).collect();
    let effect = if interruptions.is_empty() { "leaves the pods running" } else { "interrupts the service" };
    let mut lines = vec![format!("Keep the live selector in the chart. Or run this, which {effect}:")];
    lines.extend(changes.iter().flat_map(|change| &change.commands).map(show).chain(interruptions));
    lines.extend([
        "Then upgrade again. Once a Deployment's new pods are ready, delete the ReplicaSets left with no owner.".into(),
        "If a hook of the chart deletes the workload first, add --post-renderer-args=--allow-selector-change.".into(),
    ]);
    lines
}

/// Why a post-renderer gave Helm nothing. `post-render` hands this to `rehearse` as JSON.
#[derive(Serialize, Deserialize)]
pub enum RenderFailure {
    /// Helm's error or the post-renderer's, which may quote a Secret.
    Error(String),
    SelectorChanges(Vec<SelectorChange>),
}

fn may_not_run_twice(deployment: &Value) -> bool {
    let volumes = items(&deployment["spec"]["template"]["spec"]["volumes"]);
    deployment["spec"]["strategy"]["type"] == "Recreate"
        || volumes.iter().any(|volume| volume["persistentVolumeClaim"].is_object())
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

/// What the new workload and its Services select by.
fn selected_labels(workload: &Value, manifest: &Manifest, rendered: &Selector) -> BTreeMap<String, String> {
    let mut labels = rendered.labels.clone();
    for service in manifest.objects().filter(|object| kind_of(object) == "Service") {
        let selected = owned_pairs(&service["spec"]["selector"]);
        if has_all(pod_labels(workload), &selected) {
            labels.extend(selected);
        }
    }
    labels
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

/// A selector as the server compares it: what is null, empty or absent is the same.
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

/// Writes the selector as `kubectl --selector` takes it.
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
