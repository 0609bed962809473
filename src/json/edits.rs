//! Writing a JSON Patch step by step, for a document that itself stays as it is.

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation, ReplaceOperation};
use serde_json::Value;

use super::{Node, items};

/// A part of the document, which may be absent.
#[derive(Clone)]
pub struct Place<'a> {
    pub node: &'a Node<'a>,
    pointer: PointerBuf,
}

impl<'a> Place<'a> {
    pub fn root(node: &'a Node<'a>) -> Self {
        Self { node, pointer: PointerBuf::new() }
    }

    pub fn field(&self, name: &str) -> Self {
        Self { node: &self.node[name], pointer: self.pointer.with_trailing_token(name) }
    }

    pub fn item(&self, index: usize) -> Self {
        Self { node: &self.node[index], pointer: self.pointer.with_trailing_token(index) }
    }
}

/// Each step is written against the document as it was, so no two may make the same missing parent, and a removal from
/// a list must be the last step on that list.
#[derive(Default)]
pub struct Edits(Patch);

impl Edits {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_patch(self) -> Patch {
        self.0
    }

    /// Sets what is at `path` in a mapping, and makes its parents if need be.
    pub fn set(&mut self, mapping: &Place<'_>, path: &[&str], value: Value) {
        let Some((name, rest)) = path.split_first() else { return };
        let field = mapping.field(name);
        if !rest.is_empty() && field.node.is_map() {
            return self.set(&field, rest, value);
        }
        self.add(field.pointer, rest.iter().rfold(value, |inner, key| Value::from_iter([(*key, inner)])));
    }

    /// Inserts `values` into a list, which is made if there is none.
    pub fn insert(&mut self, list: Place<'_>, index: usize, values: impl Iterator<Item = Value>) {
        if !list.node.is_list() {
            return self.add(list.pointer, values.collect());
        }
        for (value, index) in values.zip(index..) {
            self.add(list.item(index).pointer, value);
        }
    }

    pub fn append(&mut self, list: Place<'_>, value: Value) {
        let end = items(list.node).len();
        self.insert(list, end, std::iter::once(value));
    }

    pub fn replace(&mut self, place: Place<'_>, value: Value) {
        self.0.0.push(PatchOperation::Replace(ReplaceOperation { path: place.pointer, value }));
    }

    pub fn remove(&mut self, place: Place<'_>) {
        self.0.0.push(PatchOperation::Remove(RemoveOperation { path: place.pointer }));
    }

    fn add(&mut self, path: PointerBuf, value: Value) {
        self.0.0.push(PatchOperation::Add(AddOperation { path, value }));
    }
}
