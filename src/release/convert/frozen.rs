//! Labels that still say `Tiller`. Charts fill them from `.Release.Service`, which is `Helm` now, but a selector, a
//! claim template and a Job's pod template can't change.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::destination::Destination;
use super::pod_labels::{self, LabelField, Purpose, keys_with, pairs};
use crate::json::{items, text};
use crate::names::MANAGED_BY;
use crate::release::manifest::{Edited, Manifest, kind_of};
use crate::release::removed::WORKLOADS;

const OLD: &str = "Tiller";
const NEW: &str = "Helm";
const CLAIM: &str = "PersistentVolumeClaim";
const CLAIMS: &str = "/spec/volumeClaimTemplates";
const OTHER_KINDS: &[&str] =
    &["Service", "Job", "CronJob", "ReplicationController", "PodDisruptionBudget", "NetworkPolicy", CLAIM];

/// Whether this is one of Kubernetes' own kinds that select by labels, or make pods.
pub fn concerns(object: &Value) -> bool {
    WORKLOADS.contains(&kind_of(object)) || OTHER_KINDS.contains(&kind_of(object))
}

/// Whether `Frozen` consults the live object, and may edit the rendered one.
pub fn may_hold_label(object: &Value) -> bool {
    concerns(object) || pod_labels::fields(object).iter().any(|field| !keys_with(field.content, NEW).is_empty())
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
    /// For each object, the pointers of the fields and the keys in them.
    labels: HashMap<[String; 3], Vec<(String, &'a str)>>,
}

impl<'a> Frozen<'a> {
    pub fn of(manifest: &Manifest, destination: Destination<'a>) -> Self {
        let objects = manifest.objects().filter(|object| may_hold_label(object));
        let keys: BTreeSet<&str> = objects.flat_map(|object| in_selector(destination.live_object(object))).collect();
        let fields: Vec<LabelField<'_>> = manifest.objects().flat_map(pod_labels::fields).collect();
        let mut labels = HashMap::<_, Vec<_>>::new();
        for key in keys {
            let uses = fields.iter().filter_map(|field| LabelUse::of(field, key, destination));
            for field in fields_to_say_tiller(uses, key) {
                labels.entry(identity(field.object)).or_default().push((field.pointer.clone(), key));
            }
        }
        Self { destination, labels }
    }

    pub fn restore(&self, object: &mut Value) -> Edited {
        let (before, live) = (object.clone(), self.destination.live_object(object));
        for (pointer, key) in self.labels.get(&identity(object)).into_iter().flatten() {
            set_old(object, pointer, key);
        }
        if kind_of(object) == CLAIM {
            follow_live(object, live, "/spec/selector");
        }
        let live_claims = live.pointer(CLAIMS).map(items).unwrap_or_default();
        for claim in object.pointer_mut(CLAIMS).and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(live) = live_claims.iter().find(|live| live["metadata"]["name"] == claim["metadata"]["name"]) {
                follow_live(claim, live, "/metadata/labels");
                follow_live(claim, live, "/spec/selector");
            }
        }
        if *object == before { Edited::No } else { Edited::Yes }
    }
}

/// Where pods that one selector chooses disagree, the greatest wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LabelValue {
    /// That of a new object, which gets `Tiller` like the rest of the release.
    Undecided,
    Helm,
    Tiller,
}

impl LabelValue {
    fn of(content: &Value, key: &str) -> Self {
        let says = |value| keys_with(content, value).contains(&key);
        match (says(OLD), says(NEW)) {
            (true, _) => Self::Tiller,
            (_, true) => Self::Helm,
            _ => Self::Undecided,
        }
    }
}

/// One label in one field. Its value starts as that of the live object.
struct LabelUse<'a> {
    field: &'a LabelField<'a>,
    value: LabelValue,
    can_change: bool,
}

impl<'a> LabelUse<'a> {
    fn of(field: &'a LabelField<'a>, key: &str, destination: Destination<'_>) -> Option<Self> {
        let fixed = |value| Some(Self { field, value, can_change: false });
        match LabelValue::of(field.content, key) {
            LabelValue::Undecided => return None,
            LabelValue::Tiller => return fixed(LabelValue::Tiller),
            LabelValue::Helm => {}
        }
        let (kind, pointer, live) = (kind_of(field.object), &*field.pointer, destination.live_object(field.object));
        // Helm sets this label on each object after a post-renderer has run.
        if pointer == "/metadata/labels" && key == MANAGED_BY {
            return fixed(LabelValue::Helm);
        }
        let selected = LabelValue::of(selector(live), key);
        let is_bound =
            WORKLOADS.contains(&kind) && ["/spec/selector", "/spec/template/metadata/labels"].contains(&pointer);
        if is_bound && selected != LabelValue::Undecided {
            return fixed(selected);
        }
        let value = LabelValue::of(live.pointer(pointer).unwrap_or(&Value::Null), key);
        let is_immutable = ["Job", "Pod"].contains(&kind) && pointer.starts_with("/spec/");
        Some(Self { field, value, can_change: !is_immutable || value == LabelValue::Undecided })
    }
}

/// Pods keep the value that they have, and a selector follows its pods. Its own live value is no guide, since an
/// upgrade that failed halfway may have changed it.
fn fields_to_say_tiller<'a>(uses: impl Iterator<Item = LabelUse<'a>>, key: &str) -> Vec<&'a LabelField<'a>> {
    let (mut pods, mut selectors): (Vec<_>, Vec<_>) = uses.partition(|used| used.field.purpose == Purpose::Labels);
    let chosen: Vec<Vec<usize>> = selectors.iter().map(|used| chosen_pods(used.field.content, &pods, key)).collect();
    let greatest = |group: &[usize], pods: &[LabelUse<'_>]| group.iter().map(|index| pods[*index].value).max();
    let mut is_settled = false;
    while !is_settled {
        is_settled = true;
        for group in &chosen {
            let Some(shared) = greatest(group, &pods) else { continue };
            for index in group {
                let pod = &mut pods[*index];
                if pod.can_change && pod.value < shared {
                    (pod.value, is_settled) = (shared, false);
                }
            }
        }
    }
    for (selector, group) in selectors.iter_mut().zip(&chosen).filter(|(selector, _)| selector.can_change) {
        // A custom resource that chooses none of the pods may select objects by their own labels, which say `Helm`.
        let without_pods = if concerns(selector.field.object) { selector.value } else { LabelValue::Helm };
        selector.value = greatest(group, &pods).unwrap_or(without_pods);
    }
    pods.into_iter().chain(selectors).filter(|used| used.value != LabelValue::Helm).map(|used| used.field).collect()
}

/// Chooses by the selector's other labels. If no pod has them all, some may be added at run time, like a role.
fn chosen_pods(selector: &Value, pods: &[LabelUse<'_>], key: &str) -> Vec<usize> {
    let mut wanted: Vec<(&str, Vec<&str>)> = pairs(selector).map(|(key, value)| (key, vec![value])).collect();
    for expression in items(&selector["matchExpressions"]).iter().filter(|expression| expression["operator"] == "In") {
        wanted.push((text(&expression["key"]), items(&expression["values"]).iter().map(text).collect()));
    }
    wanted.retain(|(other, _)| *other != key);
    let matching = |may_lack: bool| -> Vec<usize> {
        let has = |labels: &Value| {
            wanted.iter().all(|(key, values)| labels[key].as_str().map_or(may_lack, |held| values.contains(&held)))
        };
        (0..pods.len()).filter(|index| has(pods[*index].field.content)).collect()
    };
    let exact = matching(false);
    if exact.is_empty() { matching(true) } else { exact }
}

fn identity(object: &Value) -> [String; 3] {
    [kind_of(object), text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"])].map(str::to_owned)
}

fn selector(object: &Value) -> &Value {
    match kind_of(object) {
        "Job" => &object["spec"]["template"]["metadata"]["labels"],
        "NetworkPolicy" => &object["spec"]["podSelector"],
        _ => &object["spec"]["selector"],
    }
}

fn follow_live(object: &mut Value, live: &Value, pointer: &str) {
    for key in keys_with(live.pointer(pointer).unwrap_or(&Value::Null), OLD) {
        set_old(object, pointer, key);
    }
}

fn set_old(object: &mut Value, pointer: &str, key: &str) {
    let Some(labels) = object.pointer_mut(pointer) else { return };
    let revert = |value: &mut Value| {
        if value == NEW {
            *value = OLD.into();
        }
    };
    labels.get_mut(key).map(revert);
    labels.get_mut("matchLabels").and_then(|labels| labels.get_mut(key)).map(revert);
    let expressions = labels.get_mut("matchExpressions").and_then(Value::as_array_mut).into_iter().flatten();
    let lists = expressions.filter(|expression| expression["key"] == key);
    lists.filter_map(|expression| expression.get_mut("values")?.as_array_mut()).flatten().for_each(revert);
}
