//! Naming and comparing objects.

use serde_json::Value;

use super::kinds::Kind;
use super::{name_of, namespace_of};
use crate::finding::ObjectRef;
use crate::json::items;

/// Whether `stored` has all that `wanted` has. It may have more.
pub fn contains(stored: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(key, field)| contains(&stored[key], field)),
        Value::Array(list) => list.iter().all(|item| items(stored).iter().any(|held| contains(held, item))),
        _ => stored == wanted,
    }
}

/// Whether a Service leads to a pod, or to the pods of a template.
pub fn selects(service: &Value, pod: &Value) -> bool {
    let selector = service["spec"]["selector"].as_object().filter(|selector| !selector.is_empty());
    selector.is_some_and(|selector| selector.iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value))
}

pub fn describe(kind: Kind, object: &Value) -> String {
    reference(kind, object).to_string()
}

pub fn reference(kind: Kind, object: &Value) -> ObjectRef {
    ObjectRef::new(kind.name, namespace_of(object), name_of(object))
}
