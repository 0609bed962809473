//! The type that `yaml.v2` gives a scalar.

use std::borrow::Cow;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use serde_saphyr::granit_parser::Tag;

pub fn read(text: Cow<'_, str>, is_plain: bool, tag: Option<&Tag>) -> Result<Value> {
    let core_tag = tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default());
    let typed = match core_tag.as_deref() {
        None if is_plain => resolve(&text)?,
        Some("bool" | "int" | "float" | "null") => resolve(&text)?,
        Some("binary") => {
            let bytes = BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).context("!!binary is not base64")?;
            Some(String::from_utf8_lossy(&bytes).into())
        }
        _ => None,
    };
    Ok(typed.unwrap_or_else(|| text.into()))
}

/// A key is typed first and then made text, so `on:` is the key `true`.
pub fn key(value: Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        _ => bail!("a key is null, a list or a map"),
    }
}

/// What unquoted text means, or `None` if it is a string. Dates and `1:30` are strings.
pub fn resolve(text: &str) -> Result<Option<Value>> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Some(true.into()),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Some(false.into()),
        ".nan" | ".NaN" | ".NAN" | ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" | "-.inf" | "-.Inf"
        | "-.INF" => bail!("{text} is a number that JSON can't hold"),
        _ if text.starts_with('.') => float(text),
        _ if text.starts_with(|first| matches!(first, '0'..='9' | '+' | '-')) => {
            let digits = text.replace('_', "");
            integer(&digits).or_else(|| float(&digits))
        }
        _ => None,
    })
}

fn integer(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let size = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    if text.starts_with('-') { 0_i64.checked_sub_unsigned(size).map(Value::from) } else { Some(size.into()) }
}

/// Go writes a whole float to JSON with no point, and from then on it is an integer.
fn float(text: &str) -> Option<Value> {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite())?;
    Some(integer(&number.to_string()).unwrap_or_else(|| number.into()))
}
