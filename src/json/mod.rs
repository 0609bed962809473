//! Reading and editing Kubernetes objects as raw JSON, which keeps the fields that typed models drop.
//! As for the API server, `null` and absent are the same. Nothing here panics.
//!
//! The tree is our own so that only the fields that the rules read are built: a `serde_json::Value` of a 3 MB pod and
//! its diff fill the webhook's memory. A library's diff would also overwrite the fields that were left out.

mod edits;
pub mod lean;
mod node;

use std::ops::Index;

use serde_json::{Map, Value};

pub use self::edits::{Edits, Place};
pub use self::node::Node;

/// A `Value` or a `Node`. Indexing gives null for what is not there.
pub trait Json: Sized + Index<usize, Output = Self> + for<'key> Index<&'key str, Output = Self> {
    fn as_text(&self) -> Option<&str>;
    fn as_list(&self) -> Option<&[Self]>;
}

impl Json for Value {
    fn as_text(&self) -> Option<&str> {
        self.as_str()
    }

    fn as_list(&self) -> Option<&[Self]> {
        self.as_array().map(Vec::as_slice)
    }
}

pub fn items<J: Json>(value: &J) -> &[J] {
    value.as_list().unwrap_or_default()
}

pub fn text(value: &impl Json) -> &str {
    value.as_text().unwrap_or_default()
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

#[cfg(test)]
mod tests;
