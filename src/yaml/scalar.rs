//! The type that `yaml.v2` gives a scalar.

use std::borrow::Cow;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Number;
use serde_saphyr::granit_parser::Tag;

use crate::json::Node;

pub fn read<'a>(text: Cow<'a, str>, is_plain: bool, tag: Option<&Tag>) -> Result<Node<'a>> {
    let core_tag = tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default());
    let typed = match core_tag.as_deref() {
        None if is_plain => resolve(&text)?,
        Some("bool" | "int" | "float" | "null") => resolve(&text)?,
        Some("binary") => {
            let bytes = BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).context("!!binary is not base64")?;
            Some(Node::Text(String::from_utf8_lossy(&bytes).into_owned().into()))
        }
        _ => None,
    };
    Ok(typed.unwrap_or(Node::Text(text)))
}

/// A key is typed first and then made text, so `on:` is the key `true`.
pub fn key(value: Node<'_>) -> Result<Cow<'_, str>> {
    match value {
        Node::Text(text) => Ok(text),
        Node::Bool(_) | Node::Number(_) => Ok(value.scalar().into_owned().into()),
        _ => bail!("a key is null, a list or a map. If this is a chart's template, render it first"),
    }
}

/// What unquoted text means, or `None` if it is a string. Dates and `1:30` are strings.
pub fn resolve(text: &str) -> Result<Option<Node<'static>>> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Node::Null),
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Some(Node::Bool(true)),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Some(Node::Bool(false)),
        ".nan" | ".NaN" | ".NAN" | ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" | "-.inf" | "-.Inf"
        | "-.INF" => bail!("{text} is a number that JSON can't hold"),
        _ if text.starts_with('.') => float(text).map(Node::Number),
        _ if text.starts_with(|first| matches!(first, '0'..='9' | '+' | '-')) => {
            let digits = text.replace('_', "");
            integer(&digits).or_else(|| float(&digits)).map(Node::Number)
        }
        _ => None,
    })
}

fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let size = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    if text.starts_with('-') { 0_i64.checked_sub_unsigned(size).map(Number::from) } else { Some(size.into()) }
}

/// Go writes a whole float to JSON with no point, and from then on it is an integer.
fn float(text: &str) -> Option<Number> {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite())?;
    integer(&number.to_string()).or_else(|| Number::from_f64(number))
}
