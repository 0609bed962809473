//! Building, naming and comparing objects.

use serde_json::{Value, json};

use super::kinds::{self, Kind};
use super::{name_of, namespace_of};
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
    let slash = if namespace_of(object).is_empty() { "" } else { "/" };
    format!("{} {}{slash}{}", kind.name, namespace_of(object), name_of(object))
}

pub fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

/// A Role and the RoleBinding of the same name, or with no namespace their cluster-wide forms.
pub fn role_and_binding(namespace: &str, name: &str, rules: &[Value], subjects: &[Value]) -> [(Kind, Value); 2] {
    let role = if namespace.is_empty() { kinds::CLUSTER_ROLE } else { kinds::ROLE };
    [(role, role.object(namespace, name, json!({"rules": rules}))), binding(namespace, name, role, name, subjects)]
}

pub fn binding(namespace: &str, name: &str, role_kind: Kind, role: &str, subjects: &[Value]) -> (Kind, Value) {
    let kind = if namespace.is_empty() { kinds::CLUSTER_ROLE_BINDING } else { kinds::ROLE_BINDING };
    let role = json!({"apiGroup": role_kind.group(), "kind": role_kind.name, "name": role});
    (kind, kind.object(namespace, name, json!({"roleRef": role, "subjects": subjects})))
}
