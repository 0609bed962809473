//! Where a rendered object departs from the one that is wanted, in steps that a template can follow.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::Value;

use crate::json::{items, text};

/// The fields of these depend on one another, so they are kept or given up together.
const INDIVISIBLE: [&str; 2] = ["strategy", "updateStrategy"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub enum Step {
    /// A key of a map, or the name of an item of a list.
    Name(String),
    Index(usize),
}

/// Null stands for a field that is absent.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    /// It ends with the key of a map, since a template can't set an item of a list.
    pub path: Vec<Step>,
    pub rendered: Value,
    pub wanted: Value,
}

pub fn between(rendered: &Value, wanted: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    compare(rendered, wanted, &mut Vec::new(), &mut found);
    found
}

/// Null if the object lacks it.
pub fn at<'a>(object: &'a Value, path: &[Step]) -> &'a Value {
    path.iter().fold(object, |parent, step| match step {
        Step::Name(name) if parent.is_array() => named(parent, name),
        Step::Name(key) => &parent[key],
        Step::Index(index) => &parent[*index],
    })
}

/// The names of a list's items, if each has one of its own.
pub fn names(list: &Value) -> Option<Vec<&str>> {
    let names: Vec<&str> = items(list).iter().map(|item| item["name"].as_str()).collect::<Option<_>>()?;
    (names.iter().collect::<BTreeSet<_>>().len() == names.len()).then_some(names)
}

pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list).iter().find(|item| item["name"] == name).unwrap_or(&Value::Null)
}

/// `None` unless it is the base64 of a text.
pub fn decoded(encoded: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], "")).ok()?).ok()
}

impl Step {
    /// Empty for an index.
    pub fn name(&self) -> &str {
        if let Self::Name(name) = self { name } else { "" }
    }
}

impl Difference {
    pub fn key(&self) -> &str {
        self.path.last().map_or("", Step::name)
    }

    pub fn keys(&self) -> Vec<&str> {
        self.path.iter().map(Step::name).collect()
    }

    /// Whether both sides look like a checksum, which differs whenever its input does.
    pub fn is_of_digest(&self) -> bool {
        let (one, other) = (text(&self.rendered), text(&self.wanted));
        one.len() >= 8
            && one.len() == other.len()
            && one.bytes().chain(other.bytes()).all(|byte| byte.is_ascii_hexdigit())
    }

    /// Whether two texts differ in blank lines alone, as they are or in base64.
    pub fn is_of_blank_lines(&self) -> bool {
        let is_alike = |one: &str, other: &str| {
            let is_filled = |line: &&str| !line.trim().is_empty();
            one != other && one.lines().filter(is_filled).eq(other.lines().filter(is_filled))
        };
        let (one, other) = (text(&self.rendered), text(&self.wanted));
        is_alike(one, other) || decoded(one).zip(decoded(other)).is_some_and(|(one, other)| is_alike(&one, &other))
    }
}

fn compare(rendered: &Value, wanted: &Value, path: &mut Vec<Step>, found: &mut Vec<Difference>) {
    if is_same(rendered, wanted) {
        return;
    }
    let is_divisible = !path.last().is_some_and(|step| INDIVISIBLE.contains(&step.name()));
    let Some(steps) = parts(rendered, wanted).filter(|_| is_divisible) else {
        return found.push(Difference { path: path.clone(), rendered: rendered.clone(), wanted: wanted.clone() });
    };
    for step in steps {
        let [rendered, wanted] = [rendered, wanted].map(|side| at(side, std::slice::from_ref(&step)));
        path.push(step);
        compare(rendered, wanted, path, found);
        path.pop();
    }
}

/// `None` if the two can only be taken whole.
fn parts(rendered: &Value, wanted: &Value) -> Option<Vec<Step>> {
    match (rendered, wanted) {
        (Value::Object(own), Value::Object(other)) => {
            let keys = own.keys().chain(other.keys().filter(|key| !own.contains_key(*key)));
            Some(keys.cloned().map(Step::Name).collect())
        }
        (Value::Array(own), Value::Array(other))
            if own.len() == other.len() && own.iter().chain(other).all(Value::is_object) =>
        {
            match names(rendered) {
                Some(own) if Some(&own) == names(wanted).as_ref() => {
                    Some(own.into_iter().map(|name| Step::Name(name.into())).collect())
                }
                Some(_) => None,
                None => Some((0..own.len()).map(Step::Index).collect()),
            }
        }
        _ => None,
    }
}

/// As Helm sees them: it holds each number as a float.
pub fn is_same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Object(own), Value::Object(theirs)) => {
            own.iter().all(|(key, field)| is_same(field, &other[key]))
                && theirs.iter().all(|(key, field)| field.is_null() || own.contains_key(key))
        }
        (Value::Array(own), Value::Array(theirs)) => {
            own.len() == theirs.len() && own.iter().zip(theirs).all(|(one, other)| is_same(one, other))
        }
        (Value::Number(_), Value::Number(_)) => one.as_f64() == other.as_f64(),
        _ => one == other,
    }
}
