//! A read-only JSON tree that borrows its text.
//!
//! A `Value` hashes each key and copies each string, which costs several times more than all the rules together.

use std::borrow::Cow;
use std::ops::Index;

use serde_json::{Number, Value};

use super::Json;

#[derive(Clone, Debug, Default)]
pub enum Node<'a> {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    Text(Cow<'a, str>),
    List(Vec<Node<'a>>),
    /// Of two entries with one key the last counts, as for the API server.
    Map(Vec<(Cow<'a, str>, Node<'a>)>),
}

static NULL: Node<'static> = Node::Null;

impl Node<'_> {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn is_list(&self) -> bool {
        matches!(self, Self::List(_))
    }

    pub fn is_map(&self) -> bool {
        matches!(self, Self::Map(_))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let entries = if let Self::Map(entries) = self { entries.as_slice() } else { &[] };
        entries.iter().map(|(key, _)| key.as_ref())
    }

    /// The text of a scalar. Manifests often leave the quotes off a number that should be a string.
    pub fn scalar(&self) -> Cow<'_, str> {
        match self {
            Self::Bool(value) => value.to_string().into(),
            Self::Number(value) => value.to_string().into(),
            _ => super::text(self).into(),
        }
    }

    /// What is at a JSON Pointer of plain keys.
    pub fn at(&self, pointer: &str) -> &Self {
        pointer.split('/').skip(1).fold(self, |node, key| &node[key])
    }
}

impl Json for Node<'_> {
    fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    fn as_list(&self) -> Option<&[Self]> {
        if let Self::List(items) = self { Some(items) } else { None }
    }
}

impl Index<&str> for Node<'_> {
    type Output = Self;

    fn index(&self, key: &str) -> &Self {
        let Self::Map(entries) = self else { return &NULL };
        entries.iter().rfind(|(known, _)| known == key).map_or(&NULL, |(_, value)| value)
    }
}

impl Index<usize> for Node<'_> {
    type Output = Self;

    fn index(&self, index: usize) -> &Self {
        super::items(self).get(index).unwrap_or(&NULL)
    }
}

impl PartialEq<&str> for Node<'_> {
    fn eq(&self, other: &&str) -> bool {
        self.as_text() == Some(other)
    }
}

impl PartialEq<bool> for Node<'_> {
    fn eq(&self, other: &bool) -> bool {
        matches!(self, Self::Bool(value) if value == other)
    }
}

impl PartialEq<u16> for Node<'_> {
    fn eq(&self, other: &u16) -> bool {
        matches!(self, Self::Number(value) if value.as_u64() == Some((*other).into()))
    }
}

impl<'a> From<&'a Value> for Node<'a> {
    fn from(value: &'a Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(*value),
            Value::Number(value) => Self::Number(value.clone()),
            Value::String(text) => Self::Text(text.into()),
            Value::Array(items) => Self::List(items.iter().map(Self::from).collect()),
            Value::Object(fields) => Self::Map(fields.iter().map(|(key, value)| (key.into(), value.into())).collect()),
        }
    }
}

impl From<Node<'_>> for Value {
    fn from(node: Node<'_>) -> Self {
        Self::from(&node)
    }
}

impl From<&Node<'_>> for Value {
    fn from(node: &Node<'_>) -> Self {
        match node {
            Node::Null => Self::Null,
            Node::Bool(value) => Self::Bool(*value),
            Node::Number(value) => Self::Number(value.clone()),
            Node::Text(text) => text.as_ref().into(),
            Node::List(items) => items.iter().collect(),
            Node::Map(entries) => entries.iter().map(|(key, value)| (key.as_ref(), value)).collect(),
        }
    }
}
