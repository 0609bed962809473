//! Bringing a recorded document into line with the live object, so that applying it changes nothing.

use serde_json::{Map, Value};

use super::differences::{decoded, named, names};
use crate::json::{field_mut, items, text};
use crate::names::MANAGED_BY;
use crate::release::manifest::kind_of;
use crate::release::quantity::quantity;

/// The server keeps every key of these, so one that is missing was taken away.
const OPEN_MAPS: [&str; 7] = ["annotations", "binaryData", "data", "labels", "matchLabels", "nodeSelector", "selector"];

/// What to do with a field of the document that the live object lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Missing {
    /// It may be one that the server does not know, and drops. A rehearsal will tell.
    Stays,
    Goes,
}

/// Gives each field that the document sets its live value. What only the live object has, Helm leaves alone.
pub fn follow(document: &mut Value, live: &Value, missing: Missing) {
    let live = as_written(live, document);
    for (key, field) in
        entries_mut(document).filter(|(key, _)| !["apiVersion", "kind", "status"].contains(&key.as_str()))
    {
        if key == "metadata" {
            for (key, map) in entries_mut(field).filter(|(key, _)| OPEN_MAPS.contains(&key.as_str())) {
                follow_field(key, map, &live["metadata"][key], missing);
            }
        } else {
            follow_field(key, field, &live[key], missing);
        }
    }
}

/// Gives the document the live value of each field that an upgrade to it would turn into that of `result`.
pub fn restore(document: &mut Value, live: &Value, result: &Value) {
    if let Some(Value::Object(strings)) = document.get_mut("stringData") {
        strings.retain(|key, _| live["data"][key] == result["data"][key]);
    }
    restore_field(document, &content(live), &content(result));
}

/// The live object as a document, without what the server writes.
pub fn content(live: &Value) -> Value {
    let mut object = live.clone();
    if let Some(fields) = object.as_object_mut() {
        fields.shift_remove("status");
    }
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, _| ["name", "namespace", "labels", "annotations"].contains(&key.as_str()));
        for map in metadata.values_mut().filter_map(Value::as_object_mut) {
            let is_bookkeeping = |key: &str| key.ends_with("/revision") || key.ends_with(".template.generation");
            map.retain(|key, _| key != MANAGED_BY && !key.starts_with("meta.helm.sh/") && !is_bookkeeping(key));
        }
        metadata.retain(|_, field| !is_blank(field));
    }
    object
}

/// The live object, with the fields that the server does not keep as the document spells them.
fn as_written(live: &Value, document: &Value) -> Value {
    let mut written = live.clone();
    // Helm sets this label on each object, whatever the chart says.
    if let Some(label) = document["metadata"]["labels"].get(MANAGED_BY) {
        *field_mut(&mut written, &["metadata", "labels", MANAGED_BY]) = label.clone();
    }
    if kind_of(document) != "Secret" {
        return written;
    }
    for (key, own) in document["data"].as_object().into_iter().flatten() {
        let is_overridden = document["stringData"].get(key).is_some();
        if is_overridden || live["data"][key] == text(own).replace(['\r', '\n'], "") {
            *field_mut(&mut written, &["data", key]) = own.clone();
        }
    }
    for (key, own) in document["stringData"].as_object().into_iter().flatten() {
        let stored = live["data"][key].as_str().and_then(decoded);
        *field_mut(&mut written, &["stringData", key]) = stored.map_or_else(|| own.clone(), Value::from);
    }
    written
}

fn follow_field(key: &str, own: &mut Value, live: &Value, missing: Missing) {
    let is_open = OPEN_MAPS.contains(&key);
    // The server may fill a blank in again, and it spells quantities in its own way.
    let is_left_blank = is_blank(own) && missing == Missing::Stays;
    if is_left_blank
        || own == live
        || (own.is_number() && own.as_f64() == live.as_f64())
        || (key != "value" && is_same_quantity(own, live))
    {
        return;
    }
    match (&mut *own, live) {
        (Value::Object(fields), Value::Object(_) | Value::Null) if is_open || live.is_object() => {
            fields.retain(|key, field| {
                let is_gone = live[key].is_null() && !is_blank(field) && (is_open || missing == Missing::Goes);
                if is_open && live[key].is_string() && !(field.is_null() && live[key] == "") {
                    *field = live[key].clone();
                }
                follow_field(key, field, &live[key], missing);
                !is_gone
            });
        }
        (Value::Array(list), Value::Array(theirs)) if !list.is_empty() => {
            if names(own).is_some() && names(live).is_some() {
                let Value::Array(list) = own else { return };
                list.retain(|item| !named(live, text(&item["name"])).is_null());
                for item in list {
                    follow_field("", item, named(live, text(&item["name"])), missing);
                }
            } else if items(own).len() == theirs.len() {
                for (item, live) in own.as_array_mut().into_iter().flatten().zip(theirs) {
                    follow_field("", item, live, missing);
                }
            } else {
                own.clone_from(live);
            }
        }
        (_, Value::Null) => {}
        _ => own.clone_from(live),
    }
}

fn restore_field(own: &mut Value, live: &Value, result: &Value) {
    if live == result {
        return;
    }
    match (&mut *own, live) {
        (Value::Object(fields), Value::Object(theirs)) if result.is_object() || result.is_null() => {
            let keys = theirs.keys().chain(result.as_object().into_iter().flat_map(Map::keys));
            for key in keys.filter(|key| live[key] != result[key]) {
                if live[key].is_null() {
                    fields.shift_remove(key);
                } else {
                    restore_field(fields.entry(key).or_insert(Value::Null), &live[key], &result[key]);
                }
            }
        }
        (Value::Array(list), Value::Array(theirs))
            if list.len() == theirs.len()
                && items(result).len() == theirs.len()
                && (0..list.len()).all(|index| {
                    [&list[index], &result[index]].iter().all(|item| item["name"] == live[index]["name"])
                }) =>
        {
            for (index, item) in list.iter_mut().enumerate() {
                restore_field(item, &live[index], &result[index]);
            }
        }
        // A sidecar that someone has added stays out of the chart.
        (Value::Array(list), Value::Array(_))
            if names(live).is_some()
                && names(live) == names(result)
                && list.iter().all(|item| item["name"].is_string()) =>
        {
            for item in list {
                let name = text(&item["name"]).to_owned();
                restore_field(item, named(live, &name), named(result, &name));
            }
        }
        _ => own.clone_from(live),
    }
}

fn entries_mut(value: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    value.as_object_mut().into_iter().flatten()
}

fn is_same_quantity(own: &Value, live: &Value) -> bool {
    live.is_string() && quantity(own).zip(quantity(live)).is_some_and(|(own, live)| (own - live).abs() <= live * 1e-9)
}

pub fn is_blank(value: &Value) -> bool {
    value.is_null()
        || *value == ""
        || value.as_object().is_some_and(Map::is_empty)
        || value.as_array().is_some_and(Vec::is_empty)
}
