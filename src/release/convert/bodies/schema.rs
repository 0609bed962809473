//! Makes a CRD's schema structural, as v1 demands, so that it prunes nothing and refuses nothing that it took before.

use serde_json::{Map, Value, json};

use super::fields::take;
use crate::json::items;

const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
const JUNCTORS: [&str; 4] = ["allOf", "anyOf", "oneOf", "not"];

pub fn make_structural(root: &mut Value) {
    if !root.is_object() {
        *root = json!({});
    }
    root["type"] = "object".into();
    take(root, "additionalProperties");
    // The server owns these three, and lets a schema say next to nothing of them.
    for (key, own_type) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
        if let Some(Value::Object(field)) = root.pointer_mut(&format!("/properties/{key}")) {
            field.insert("type".into(), own_type.into());
        }
    }
    let metadata = root.pointer_mut("/properties/metadata").map(|metadata| std::mem::replace(metadata, json!({})));
    visit(root);
    if let Some(old) = metadata {
        let metadata = &mut root["properties"]["metadata"];
        *metadata = json!({"type": "object"});
        for key in ["name", "generateName"].into_iter().filter(|key| old["properties"][key]["type"] == "string") {
            metadata["properties"][key] = old["properties"][key].clone();
        }
    }
}

fn visit(node: &mut Value) {
    if !node.is_object() {
        *node = json!({});
    }
    if node["type"] == "array" || !node["items"].is_null() {
        visit(&mut node["items"]);
    }
    node.get_mut("properties").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut).for_each(visit);
    node.get_mut("additionalProperties").filter(|schema| schema.is_object()).map(visit);

    let types: Vec<&Value> = items(&node["anyOf"]).iter().map(|choice| &choice["type"]).collect();
    if node["type"].is_null() && (types == ["integer", "string"] || types == ["string", "integer"]) {
        node[INT_OR_STRING] = true.into();
    }
    for junctor in JUNCTORS {
        if !members(&node[junctor]).iter().all(|member| only_checks_values(member, node)) {
            take(node, junctor);
        }
    }
    let is_untyped = node["type"].is_null() || node["type"] == "";
    let has_open_fields = node["type"] == "object" && !node["additionalProperties"].is_object();
    if (is_untyped || has_open_fields) && node[INT_OR_STRING] != true {
        // Pruning would empty the objects that `true` lets in.
        if node["additionalProperties"] == true {
            take(node, "additionalProperties");
        }
        node[PRESERVE] = true.into();
    }
}

/// A junctor may not describe structure, and may check only the fields that are described outside it.
fn only_checks_values(member: &Value, outside: &Value) -> bool {
    member.as_object().into_iter().flatten().all(|(key, inner)| match key.as_str() {
        "properties" => inner.as_object().into_iter().flatten().all(|(name, field)| {
            let described = &outside["properties"][name];
            name != "metadata" && described.is_object() && only_checks_values(field, described)
        }),
        "items" => outside["items"].is_object() && only_checks_values(inner, &outside["items"]),
        key if JUNCTORS.contains(&key) => members(inner).iter().all(|member| only_checks_values(member, outside)),
        "type" | "title" | "description" | "default" | "nullable" | "additionalProperties" => false,
        key => !key.starts_with("x-kubernetes-"),
    })
}

fn members(junctor: &Value) -> &[Value] {
    junctor.as_array().map_or(std::slice::from_ref(junctor), Vec::as_slice)
}
