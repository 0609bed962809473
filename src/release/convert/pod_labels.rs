//! The places where an object labels pods or selects them, whatever its kind.

use json_patch::jsonptr::Token;
use serde_json::Value;

use crate::json::{items, text};
use crate::release::manifest::kind_of;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Labels,
    Selector,
}

/// A map of labels, or a selector with `matchLabels` and `matchExpressions`.
pub struct LabelField<'a> {
    pub object: &'a Value,
    pub pointer: String,
    pub content: &'a Value,
    pub purpose: Purpose,
}

pub fn fields(object: &Value) -> Vec<LabelField<'_>> {
    let (kind, mut found) = (kind_of(object), Vec::new());
    if kind == "Pod" {
        let (pointer, content) = ("/metadata/labels".to_owned(), &object["metadata"]["labels"]);
        found.push(LabelField { object, pointer, content, purpose: Purpose::Labels });
    }
    // A ServiceMonitor and its like select Services, a Probe selects Ingresses, and a claim selects volumes.
    let selects_no_pods =
        (kind != "Service" && kind.contains("Service")) || ["Probe", "PersistentVolumeClaim"].contains(&kind);
    if !selects_no_pods {
        collect(object, &object["spec"], "/spec", &mut found);
    }
    found
}

fn collect<'a>(object: &'a Value, parent: &'a Value, parent_pointer: &str, found: &mut Vec<LabelField<'a>>) {
    for (index, item) in items(parent).iter().enumerate() {
        collect(object, item, &format!("{parent_pointer}/{index}"), found);
    }
    for (name, content) in parent.as_object().into_iter().flatten() {
        let pointer = format!("{parent_pointer}/{}", Token::new(name).encoded());
        match name.as_str() {
            "labels" | "podLabels" => found.push(LabelField { object, pointer, content, purpose: Purpose::Labels }),
            "selector" | "podSelector" | "labelSelector" | "endpointSelector" => {
                found.push(LabelField { object, pointer, content, purpose: Purpose::Selector })
            }
            "volumeClaimTemplates" => {}
            _ => collect(object, content, &pointer, found),
        }
    }
}

/// Each key and value of a map of labels, or of a selector's `matchLabels`.
pub fn pairs(content: &Value) -> impl Iterator<Item = (&str, &str)> {
    let entries = [content, &content["matchLabels"]].into_iter().filter_map(Value::as_object).flatten();
    entries.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
}

/// The keys that are given this value, in a pair or in an expression.
pub fn keys_with<'a>(content: &'a Value, value: &str) -> Vec<&'a str> {
    let mut keys: Vec<&str> = pairs(content).filter(|(_, held)| *held == value).map(|(key, _)| key).collect();
    for expression in items(&content["matchExpressions"]) {
        if items(&expression["values"]).iter().any(|held| held == value) {
            keys.push(text(&expression["key"]));
        }
    }
    keys
}
