//! Reading and editing Kubernetes objects as raw JSON, which keeps the fields that typed models drop.
//! As for the API server, `null` and absent are the same. Nothing here panics.

use std::borrow::Cow;

use serde_json::{Map, Value};

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The text of a scalar. Manifests often leave the quotes off a number that should be a string.
pub fn scalar(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Bool(_) | Value::Number(_) => value.to_string().into(),
        _ => text(value).into(),
    }
}

/// The field at `path`, made along with its parents if need be.
pub fn field_mut<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(value, |parent, key| {
        if !parent.is_object() {
            *parent = Value::Object(Map::new());
        }
        &mut parent[*key]
    })
}

/// The list at `path`, made empty if there is none.
pub fn list_mut<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Vec<Value> {
    let field = field_mut(value, path);
    if !field.is_array() {
        *field = Value::Array(Vec::new());
    }
    field.as_array_mut().expect("the field was just made a list")
}
