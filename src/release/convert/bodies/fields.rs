//! Edits that can't panic, whatever shape a stored object has.

use serde_json::{Map, Value};

use crate::json::field_mut;

/// Removes a field. Null counts as absent.
pub fn take(parent: &mut Value, key: &str) -> Option<Value> {
    parent.as_object_mut()?.shift_remove(key).filter(|value| !value.is_null())
}

/// Moves a field to a path below the same parent.
pub fn shift(parent: &mut Value, key: &str, path: &[&str]) {
    if let Some(value) = take(parent, key) {
        *field_mut(parent, path) = value;
    }
}

pub fn rename(parent: &mut Value, old: &str, new: &str) {
    shift(parent, old, &[new]);
}

pub fn at<'a>(value: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(value, |parent, key| &parent[key])
}

/// Writes out a default that the successor has changed. The live value comes first: Tiller left a field alone that no
/// manifest set, so someone may have set it by hand.
pub fn keep_default(object: &mut Value, live: &Value, path: &[&str], default: impl Into<Value>) {
    if is_empty(at(object, path)) {
        let live = Some(at(live, path)).filter(|value| !value.is_null());
        *field_mut(object, path) = live.cloned().unwrap_or_else(|| default.into());
    }
}

/// The items of the list at a JSON pointer.
pub fn each<'a>(parent: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    parent.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

pub fn is_empty(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_object().is_some_and(Map::is_empty) || *value == Value::Array(Vec::new())
}
