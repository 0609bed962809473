//! Parsing only the fields of an object that a decision reads, and only so many of them.
//!
//! A few bytes of JSON make some 70 bytes of `Value`, so a review within the size limit could otherwise fill our memory.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

const MAX_VALUES: usize = 100_000;

pub enum Keep {
    All,
    /// Of a mapping, or of each mapping in a list.
    Only(&'static [(&'static str, &'static Keep)]),
}

pub fn parse(json: &RawValue, keep: &Keep) -> serde_json::Result<Value> {
    Seed { keep, room: &Cell::new(MAX_VALUES) }.deserialize(json)
}

/// The text at a JSON Pointer, found with nothing built.
pub fn find<'a>(json: &'a RawValue, pointer: &str) -> Option<&'a RawValue> {
    pointer.split('/').skip(1).try_fold(json, |json, name| json.deserialize_map(Field(name)).ok()?)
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
            found = if name == self.0 { Some(value) } else { found };
        }
        Ok(found)
    }
}

#[derive(Clone, Copy)]
struct Seed<'a> {
    keep: &'a Keep,
    room: &'a Cell<usize>,
}

impl<'de> DeserializeSeed<'de> for Seed<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        let too_many = || D::Error::custom(format!("it has more than the limit of {MAX_VALUES} fields and list items"));
        self.room.set(self.room.get().checked_sub(1).ok_or_else(too_many)?);
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Seed<'_> {
    type Value = Value;

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(Key(name)) = fields.next_key()? {
            let keep = match self.keep {
                Keep::All => Some(&Keep::All),
                Keep::Only(wanted) => wanted.iter().find(|(known, _)| *known == name).map(|(_, keep)| *keep),
            };
            match keep {
                Some(keep) => drop(kept.insert(name.into_owned(), fields.next_value_seed(Self { keep, ..self })?)),
                None => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        Ok(kept.into())
    }
}
