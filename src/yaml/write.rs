//! From JSON to YAML that reads the same in YAML 1.1 and 1.2. Helm 4 passes a post-renderer's output through both.

use std::fmt::Write;

use serde_json::Value;

use super::scalar;

/// A parser looks only 1,024 characters ahead for the colon after a key.
const MAX_SIMPLE_KEY: usize = 1000;

/// One document, which ends with a line break.
pub fn write(value: &Value) -> String {
    let mut output = String::new();
    block(&mut output, value, 0);
    output
}

/// The first line's indent is written already.
fn block(output: &mut String, value: &Value, indent: usize) {
    let start_line = |output: &mut String, indent: usize| {
        if output.ends_with('\n') {
            output.extend(std::iter::repeat_n(' ', indent));
        }
    };
    match value {
        Value::Object(map) if is_block(value) => {
            for (key, field) in map {
                start_line(output, indent);
                let key = string(key);
                if key.len() > MAX_SIMPLE_KEY {
                    output.extend(["? ", &key, "\n"]);
                    start_line(output, indent);
                } else {
                    output.push_str(&key);
                }
                output.push_str(if is_block(field) { ":\n" } else { ": " });
                block(output, field, indent + 2);
            }
        }
        Value::Array(list) if is_block(value) => {
            for item in list {
                start_line(output, indent);
                output.push_str("- ");
                block(output, item, indent + 2);
            }
        }
        Value::String(text) => output.extend([&string(text), "\n"]),
        _ => output.extend([&value.to_string(), "\n"]),
    }
}

fn is_block(value: &Value) -> bool {
    value.as_object().is_some_and(|map| !map.is_empty()) || value.as_array().is_some_and(|list| !list.is_empty())
}

fn string(text: &str) -> String {
    let is_word = text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '/')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:".contains(&byte))
        && !text.ends_with(':');
    if is_word && matches!(scalar::resolve(text), Ok(None)) {
        return text.to_owned();
    }
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            '\n' => quoted.push_str("\\n"),
            // YAML 1.1 forbids these, or takes them for line breaks.
            '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                let _ = write!(quoted, "\\u{:04x}", u32::from(character));
            }
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}
