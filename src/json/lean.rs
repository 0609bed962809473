//! Parsing only the fields of an object that a decision reads, and only so many of them.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Number;
use serde_json::value::RawValue;

use super::Node;

/// Which parts of a JSON or YAML value to build.
pub enum FieldMask {
    All,
    /// Keeps nothing but still checks the syntax, so that an unrendered `{{ .Values.x }}` is a fault anywhere.
    Nothing,
    /// Keeps these fields of a mapping, or of each mapping in a list.
    Only(&'static [(&'static str, &'static FieldMask)]),
    /// Of a list: an item for which the test is true is left as null, so that a long list needs little memory.
    Unless(fn(&Node<'_>) -> bool, &'static FieldMask),
}

impl FieldMask {
    pub fn field(&self, name: &str) -> &'static Self {
        match self {
            Self::All => &Self::All,
            Self::Nothing => &Self::Nothing,
            Self::Only(wanted) => {
                wanted.iter().find(|(known, _)| *known == name).map_or(&Self::Nothing, |(_, mask)| mask)
            }
            Self::Unless(_, mask) => mask.field(name),
        }
    }

    /// What a list keeps in the place of this item.
    pub fn item<'a>(&self, item: Node<'a>) -> Option<Node<'a>> {
        match self {
            Self::Nothing => None,
            Self::Unless(test, _) if test(&item) => Some(Node::Null),
            _ => Some(item),
        }
    }
}

/// Fails when what is kept has more than `limit` values.
pub fn parse<'de, D: Deserializer<'de>>(source: D, mask: &FieldMask, limit: usize) -> Result<Node<'de>, D::Error> {
    Seed { mask, limit, count: &Cell::new(0) }.deserialize(source)
}

pub fn parse_json<'a>(json: &'a str, mask: &FieldMask, limit: usize) -> serde_json::Result<Node<'a>> {
    let mut source = serde_json::Deserializer::from_str(json);
    let node = parse(&mut source, mask, limit)?;
    source.end().map(|()| node)
}

/// The text at a JSON Pointer, found with nothing built. `None` for a null too.
pub fn find<'a>(json: &'a str, pointer: &str) -> Option<&'a str> {
    pointer.split('/').skip(1).try_fold(json, |json, name| {
        serde_json::Deserializer::from_str(json).deserialize_map(Field(name)).ok()?.map(RawValue::get)
    })
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

struct Field<'a>(&'a str);

impl<'de> Visitor<'de> for Field<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a mapping")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some((Key(name), value)) = fields.next_entry()? {
            found = if name == self.0 { value } else { found };
        }
        Ok(found)
    }
}

#[derive(Clone, Copy)]
struct Seed<'a> {
    mask: &'a FieldMask,
    limit: usize,
    count: &'a Cell<usize>,
}

impl<'de> DeserializeSeed<'de> for Seed<'_> {
    type Value = Node<'de>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node<'de>, D::Error> {
        if matches!(self.mask, FieldMask::Nothing) {
            return deserializer.deserialize_ignored_any(self);
        }
        if self.count.replace(self.count.get() + 1) == self.limit {
            let limit = self.limit;
            return Err(D::Error::custom(format!("it has more than the limit of {limit} fields and list items")));
        }
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident($value:ident: $type:ty) => $node:expr;)*) => {$(
        fn $method<E>(self, $value: $type) -> Result<Node<'de>, E> {
            Ok($node)
        }
    )*};
}

impl<'de> Visitor<'de> for Seed<'_> {
    type Value = Node<'de>;

    scalars! {
        visit_bool(value: bool) => Node::Bool(value);
        visit_i64(value: i64) => Node::Number(value.into());
        visit_u64(value: u64) => Node::Number(value.into());
        visit_f64(value: f64) => Number::from_f64(value).map_or(Node::Null, Node::Number);
        visit_str(text: &str) => Node::Text(text.to_owned().into());
        visit_borrowed_str(text: &'de str) => Node::Text(text.into());
    }

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Node<'de>, E> {
        Ok(Node::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node<'de>, A::Error> {
        let mut kept = Vec::new();
        while let Some(item) = items.next_element_seed(self)? {
            kept.extend(self.mask.item(item));
        }
        Ok(Node::List(kept))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Node<'de>, A::Error> {
        let mut kept = Vec::new();
        while let Some(Key(name)) = fields.next_key()? {
            let mask = self.mask.field(&name);
            let value = fields.next_value_seed(Self { mask, ..self })?;
            if !matches!(mask, FieldMask::Nothing) {
                kept.push((name, value));
            }
        }
        Ok(Node::Map(kept))
    }
}
