//! The strings that a release was given, any of which may be a password, and where a chart's files hold them.

use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde_json::Value;

use super::Config;
use crate::yaml::YamlReader;

/// A shorter string is part of too many words.
pub const MIN_CHARACTERS: usize = 8;
/// A longer string is looked for by its start, which bounds the memory of the search.
const MAX_BYTES: usize = 200;

#[derive(Default)]
pub struct GivenStrings(BTreeSet<String>);

pub struct GivenSearch(AhoCorasick);

impl GivenStrings {
    /// Adds the values of one revision.
    pub fn add(&mut self, config: &Config) {
        let source = String::from_utf8_lossy(&config.raw);
        match YamlReader::default().read(&source) {
            Ok(values) => scalars(&values).iter().for_each(|value| self.add_string(value)),
            Err(_) => source.split([' ', '\n', '"', '\'']).for_each(|word| self.add_string(word)),
        }
    }

    /// Each line counts by itself, since a file may indent them.
    fn add_string(&mut self, value: &str) {
        let is_long = |part: &&str| part.chars().count() >= MIN_CHARACTERS;
        if is_long(&value) {
            let encoded = BASE64_STANDARD_NO_PAD.encode(value);
            let parts = value.lines().map(str::trim).chain([value, &encoded]).filter(is_long);
            let parts = parts.filter(|part| !part.trim().is_empty());
            self.0.extend(parts.map(|part| crate::text::cut(part, MAX_BYTES).to_owned()));
        }
    }

    pub fn search(&self) -> Result<GivenSearch> {
        let search = AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(&self.0);
        search.map(GivenSearch).context("the release's values are too many to look for in its chart")
    }
}

impl GivenSearch {
    pub fn is_in_text(&self, text: impl AsRef<[u8]>) -> bool {
        self.0.is_match(text.as_ref())
    }

    /// Keys do not count.
    pub fn is_in_value(&self, value: &Value) -> bool {
        scalars(value).iter().any(|scalar| self.is_in_text(scalar))
    }

    /// YAML and JSON may spell a string with escapes, or fold it.
    pub fn is_in_file(&self, content: &[u8]) -> bool {
        let parsed = || YamlReader::default().read(str::from_utf8(content).ok()?).ok();
        self.is_in_text(content) || parsed().is_some_and(|value| self.is_in_value(&value))
    }
}

/// Each string and number, as text.
pub fn scalars(value: &Value) -> Vec<String> {
    match value {
        Value::Object(fields) => fields.values().flat_map(scalars).collect(),
        Value::Array(list) => list.iter().flat_map(scalars).collect(),
        Value::String(text) => vec![text.clone()],
        // Helm holds each number as a float, and writes a large one with an exponent.
        Value::Number(number) => number.as_f64().iter().map(f64::to_string).chain([number.to_string()]).collect(),
        Value::Null | Value::Bool(_) => Vec::new(),
    }
}
