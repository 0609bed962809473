//! The fields that the chart sets after a template has rendered. `helpers.tpl` reads what this writes.
//!
//! A pin holds only while the template renders what it rendered when the pin was made, so a changed value takes effect.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::comparison::{Comparison, Pair};
use super::differences::{Difference, Step};
use super::hooks;
use super::rendering::{HOOK, label};

const FIELDS: &str = "Fields that no value explains keep what is live, until the template renders something else.";
const CHECKSUM: &str = "A checksum keeps its live value until its input changes, and then restarts the pods as before.";
pub const FIXED: &str =
    "A field that differs at each rendering, or is beyond Tiller's rights, keeps what is live for good.";
const ABSENT: &str = "An object that is not live, or that the release does not hold, is left out.";
const AUTOSCALED: &str = "An autoscaler owns the replicas, so each upgrade reads them from the live object.";
const SPARED: &str =
    "Helm 3 would delete a hook's live object and make it anew, so it no longer runs that hook for nothing.";

/// The fields that a pin has failed to hold, by template and by the position of their object among the goal's targets.
/// A template renders them otherwise each time.
#[derive(Default)]
pub struct Unsteady(BTreeSet<(String, Option<usize>, Vec<Step>)>);

/// What one template's objects need.
#[derive(Clone, Default, PartialEq)]
pub struct Pins {
    pub entries: Vec<Value>,
    pub reasons: BTreeSet<&'static str>,
}

/// By template.
pub fn of(comparison: &Comparison, unsteady: &Unsteady) -> BTreeMap<String, Pins> {
    let mut found = BTreeMap::<String, Pins>::new();
    for pair in &comparison.pairs {
        let (mut entry, mut reasons) = (json!({"object": label(&pair.rendered)}), Vec::new());
        let mut fields = Vec::new();
        for difference in pair.differences.iter().filter(|_| pair.wanted.is_some()) {
            let is_fixed = pair.escalates || unsteady.has(pair, &difference.path);
            fields.push(field(difference, is_fixed));
            reasons.push(if is_fixed {
                FIXED
            } else if difference.is_of_digest() {
                CHECKSUM
            } else {
                FIELDS
            });
        }
        if let Some(events) = &pair.sparing_events {
            let mut field = json!({"path": hook_path(), "to": events});
            if !hooks::is_irreplaceable(&pair.rendered) && !unsteady.has(pair, &hook_path()) {
                field["whileObjectIs"] = pair.rendered.clone();
            }
            fields.push(field);
            reasons.push(SPARED);
        }
        if !fields.is_empty() {
            entry["fields"] = fields.into();
        }
        if pair.wanted.is_none() {
            entry["absent"] = true.into();
            reasons.push(ABSENT);
        } else if let Some(autoscaler) = &pair.autoscaler {
            entry["autoscaler"] = autoscaler.as_str().into();
            reasons.push(AUTOSCALED);
        }
        if !reasons.is_empty() {
            let pins = found.entry(pair.template.clone()).or_default();
            pins.entries.push(entry);
            pins.reasons.extend(reasons);
        }
    }
    found
}

impl Unsteady {
    /// Notes what is still wrong in a pair that was rendered with its pins. Returns whether any of that is news.
    pub(super) fn learn(&mut self, pair: &Pair, paths: Vec<Vec<Step>>) -> bool {
        let count = self.0.len();
        for path in paths.into_iter().chain(pair.sparing_events.as_ref().map(|_| hook_path())) {
            self.0.insert((pair.template.clone(), pair.target, path));
        }
        self.0.len() > count
    }

    fn has(&self, pair: &Pair, path: &[Step]) -> bool {
        let is_it = |(template, target, known): &(String, Option<usize>, Vec<Step>)| {
            (template, target) == (&pair.template, &pair.target) && (known.starts_with(path) || path.starts_with(known))
        };
        self.0.iter().any(is_it)
    }
}

/// With no `from`, it always holds. With no `to`, the field is taken out.
fn field(difference: &Difference, is_fixed: bool) -> Value {
    let mut field = json!({"path": difference.path});
    if !is_fixed {
        field["from"] = difference.rendered.clone();
    }
    if !difference.wanted.is_null() {
        field["to"] = difference.wanted.clone();
    }
    field
}

fn hook_path() -> Vec<Step> {
    ["metadata", "annotations", HOOK].map(|key| Step::Name(key.into())).into()
}
