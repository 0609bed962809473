//! One document of a manifest, read as Helm reads it.
//!
//! Helm has two readers: `uninstall` cuts and trims the text itself, and the other commands give it to Kubernetes' library.
//! Text that they or their versions read differently is a fault, since it could hide an object from us.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::{Result, ensure};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::lists;
use crate::yaml::YamlReader;

/// Helm's parser reads YAML 1.1, where the last three end a line too. Ours takes them for text.
const LINE_BREAKS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

pub struct ManifestDocument {
    /// With the `---` before it.
    pub whole: Range<usize>,
    /// Where the separator and the leading comments end.
    pub body_start: usize,
    pub content: Result<Value, String>,
}

impl ManifestDocument {
    pub fn read(source: &str, whole: Range<usize>, reader: &mut YamlReader) -> Self {
        let text = &source[whole.clone()];
        let piece = text.strip_prefix("---").unwrap_or(text);
        let (head, body) = split_head(piece);
        let content = ensure_unambiguous(text, body).and_then(|()| read_body(head, body, reader)).map_err(|error| {
            // Both the file's name and the parser's message come from the record, and may be of any length.
            let error = format!("{error:#}");
            match head.lines().find_map(|line| line.strip_prefix("# Source: ")) {
                Some(file) => format!("a document of {file:.200}, {error:.200}"),
                None => format!("the document at byte {}, {error:.200}", whole.start),
            }
        });
        Self { body_start: whole.end - body.len(), whole, content }
    }
}

/// The leading comments and blank lines, and the rest.
fn split_head(piece: &str) -> (&str, &str) {
    let is_blank = |line: &&str| {
        let line = line.trim_end_matches(LINE_BREAKS).trim_ascii();
        line.is_empty() || line.starts_with('#')
    };
    piece.split_at(piece.split_inclusive(LINE_BREAKS).take_while(is_blank).map(str::len).sum())
}

fn ensure_unambiguous(text: &str, body: &str) -> Result<()> {
    let piece = text.strip_prefix("---").unwrap_or(text);
    ensure!(
        body.is_empty() || piece.trim() == piece.trim_ascii(),
        "it begins or ends with a space that is not ASCII, which only some of Helm's commands drop"
    );
    ensure!(
        !body.starts_with('\u{feff}') || body == text,
        "it holds a byte-order mark, which only some of Helm's commands drop"
    );
    let first_line = text.split('\n').next().unwrap_or_default();
    ensure!(
        !first_line.starts_with("---") || !first_line.trim_end().contains(LINE_BREAKS),
        "text follows an unusual line break on the line of its ---, which only some of Helm's commands drop"
    );
    // Kubernetes takes a text that begins with a brace for a stream of JSON values, and reads on after the first.
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    if text.trim_start().starts_with('{') && matches!(values.next(), Some(Ok(_))) {
        let (_, rest) = split_head(&text[values.byte_offset()..]);
        ensure!(rest.is_empty(), "more follows its JSON object, with no --- between them");
    }
    Ok(())
}

fn read_body(head: &str, body: &str, reader: &mut YamlReader) -> Result<Value> {
    let mut content = parse(body, reader)?;
    if head.trim().is_empty() && body.starts_with([' ', '\t']) {
        ensure!(
            parse(body.trim_start(), reader).is_ok_and(|trimmed| trimmed == content),
            "its first line is indented, which only some of Helm's commands undo"
        );
    }
    lists::complete(&mut content, reader)?;
    Ok(content)
}

fn parse(body: &str, reader: &mut YamlReader) -> Result<Value> {
    if body.is_empty() {
        return Ok(Value::Null);
    }
    let mut body = Cow::Borrowed(body);
    if !body.is_ascii() && body.contains(&LINE_BREAKS[2..]) {
        body = body.replace(&LINE_BREAKS[2..], "\n").into();
    }
    // Kubernetes ends the last line before it parses, which shows in a block scalar.
    if !body.ends_with('\n') {
        body.to_mut().push('\n');
    }
    reader.read(&body)
}
