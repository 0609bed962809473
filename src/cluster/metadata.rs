//! Reading an object and its metadata.

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::Value;

use crate::json::{items, text};

pub fn parse(json: &str) -> Result<Value> {
    let mut object: Value = serde_json::from_str(json).context("the API server's reply is not JSON")?;
    // Half of most objects. The server keeps its own copy when a write leaves it out.
    object.get_mut("metadata").and_then(Value::as_object_mut).map(|metadata| metadata.shift_remove("managedFields"));
    Ok(object)
}

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn namespace_of(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

pub fn label<'a>(object: &'a Value, key: &str) -> &'a str {
    text(&object["metadata"]["labels"][key])
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    text(&object["metadata"]["annotations"][key])
}

pub fn created(object: &Value) -> Timestamp {
    text(&object["metadata"]["creationTimestamp"]).parse().unwrap_or_default()
}

/// The reference to the owner that manages it.
pub fn controller_of(object: &Value) -> Option<&Value> {
    items(&object["metadata"]["ownerReferences"]).iter().find(|owner| owner["controller"] == true)
}
