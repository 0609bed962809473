//! A manifest: YAML documents, each one object or a list of them.

use std::ops::Range;

use anyhow::{Result, bail};
use serde_json::Value;

use crate::json::{items, text};
use crate::yaml::{self, YamlReader};

/// The most YAML documents in a manifest, and in a record's manifest and hooks together.
pub const MAX_DOCUMENTS: usize = 20_000;
const SEPARATOR: &str = "\n---";

pub struct Manifest {
    source: String,
    documents: Vec<ManifestDocument>,
}

struct ManifestDocument {
    /// With the `---` before it.
    whole: Range<usize>,
    /// Where the separator and the leading comments end.
    body_start: usize,
    content: Result<Value, String>,
}

/// What an edit did to an object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edited {
    No,
    Yes,
    Dropped,
}

impl Manifest {
    /// Like Helm, it cuts the text at each line that starts with `---`, and only then parses the pieces.
    pub fn read(source: &str, reader: &mut YamlReader) -> Self {
        if count_documents(source) > MAX_DOCUMENTS {
            let content = Err(format!("it holds more than {MAX_DOCUMENTS} YAML documents"));
            let all = ManifestDocument { whole: 0..source.len(), body_start: 0, content };
            return Self { documents: vec![all], source: source.to_owned() };
        }
        let cuts = source.match_indices(SEPARATOR).map(|(at, _)| at + 1).chain([source.len()]);
        let mut start = 0;
        let documents = cuts.map(|end| ManifestDocument::read(source, std::mem::replace(&mut start, end)..end, reader));
        Self { documents: documents.collect(), source: source.to_owned() }
    }

    /// Why each unreadable document is so.
    pub fn faults(&self) -> impl Iterator<Item = &str> {
        self.documents.iter().filter_map(|document| document.content.as_ref().err().map(String::as_str))
    }

    pub fn check(&self) -> Result<()> {
        self.faults().next().map_or(Ok(()), |fault| bail!("its manifest can't be read: {fault}"))
    }

    pub fn objects(&self) -> impl Iterator<Item = &Value> {
        self.documents.iter().flat_map(|document| &document.content).flat_map(flatten)
    }

    /// The text after `edit` has seen each object that `concerns` picks. Untouched documents stay byte for byte.
    pub fn rewrite(&self, concerns: impl Fn(&Value) -> bool, mut edit: impl FnMut(&mut Value) -> Edited) -> String {
        let mut output = String::with_capacity(self.source.len());
        for ManifestDocument { whole, body_start, content } in &self.documents {
            let mut copy = content.iter().find(|content| flatten(content).into_iter().any(&concerns)).cloned();
            let mut edit = |object: &mut Value| if concerns(object) { edit(object) } else { Edited::No };
            match copy.as_mut().map(|copy| (edit_within(copy, &mut edit), copy)) {
                None | Some((Edited::No, _)) => output += &self.source[whole.clone()],
                Some((Edited::Dropped, _)) => {}
                Some((Edited::Yes, copy)) => {
                    let head = &self.source[whole.start..*body_start];
                    let line_break = if head.ends_with("---") { "\n" } else { "" };
                    output.extend([head, line_break, &yaml::write(copy)]);
                }
            }
        }
        output
    }
}

impl ManifestDocument {
    fn read(source: &str, whole: Range<usize>, reader: &mut YamlReader) -> Self {
        let piece = &source[whole.clone()];
        let piece = piece.strip_prefix("---").unwrap_or(piece);
        let is_blank = |line: &&str| line.trim_ascii().is_empty() || line.trim_ascii_start().starts_with('#');
        let (head, body) = piece.split_at(piece.split_inclusive(['\n', '\r']).take_while(is_blank).map(str::len).sum());
        let content = match body {
            "" => Ok(Value::Null),
            _ if body.ends_with('\n') => reader.read(body),
            // Kubernetes ends the last line before it parses, which shows in a block scalar.
            _ => reader.read(&format!("{body}\n")),
        };
        let content = content.map_err(|error| {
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

/// How many documents `Manifest::read` would cut the text into. It stops counting just past the limit.
pub fn count_documents(source: &str) -> usize {
    1 + source.matches(SEPARATOR).take(MAX_DOCUMENTS).count()
}

pub fn api_version_of(object: &Value) -> &str {
    text(&object["apiVersion"])
}

pub fn kind_of(object: &Value) -> &str {
    text(&object["kind"])
}

/// Kubernetes takes whatever has `items` for a list, whatever its kind.
fn is_list(value: &Value) -> bool {
    value["items"].is_array() || (kind_of(value) == "List" && value["items"].is_null())
}

fn flatten(value: &Value) -> Vec<&Value> {
    match kind_of(value) {
        _ if is_list(value) => items(&value["items"]).iter().flat_map(flatten).collect(),
        "" => Vec::new(),
        _ => vec![value],
    }
}

fn edit_within(value: &mut Value, edit: &mut impl FnMut(&mut Value) -> Edited) -> Edited {
    if !is_list(value) {
        return if kind_of(value).is_empty() { Edited::No } else { edit(value) };
    }
    let Some(Value::Array(list)) = value.get_mut("items") else { return Edited::No };
    let mut is_edited = false;
    list.retain_mut(|item| {
        let edited = edit_within(item, edit);
        is_edited |= edited != Edited::No;
        edited != Edited::Dropped
    });
    match (is_edited, list.is_empty()) {
        (false, _) => Edited::No,
        (true, true) => Edited::Dropped,
        (true, false) => {
            // A typed list, such as a DeploymentList, would still name the removed version.
            (value["apiVersion"], value["kind"]) = ("v1".into(), "List".into());
            Edited::Yes
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn read(source: &str) -> Manifest {
        Manifest::read(source, &mut YamlReader::default())
    }

    /// Renames kind A to B, and drops kind X.
    fn rewrite(source: &str) -> String {
        read(source).rewrite(
            |object| ["A", "X"].contains(&kind_of(object)),
            |object| match std::mem::replace(&mut object["kind"], "B".into()).as_str() {
                Some("A") => Edited::Yes,
                _ => Edited::Dropped,
            },
        )
    }

    #[test]
    fn rewrites_only_the_documents_that_change() {
        let kept = "--- # c\r\nkind:   'C'  # as is\r\n---\n\n---\nkind: [\n";
        let source = format!("\n---\n# Source: a.yaml\n\nkind: A\n---\n# Source: x.yaml\nkind: X\n{kept}---kind: A");
        assert_eq!(rewrite(&source), format!("\n---\n# Source: a.yaml\n\nkind: B\n{kept}---\nkind: B\n"));
    }

    #[test]
    fn edits_the_items_of_a_list() {
        let list = "apiVersion: old/v1\nkind: AList\nitems: [{kind: A}, {kind: X}, {kind: List, items: [{kind: X}]}]";
        assert_eq!(read(list).objects().map(kind_of).collect::<Vec<_>>(), ["A", "X", "X"]);
        assert_eq!(rewrite(list), "apiVersion: v1\nkind: List\nitems:\n  - kind: B\n");
    }

    #[test]
    fn a_carriage_return_ends_a_leading_comment() {
        assert_eq!(rewrite("---\n# note\rkind: A\r"), "---\n# note\rkind: B\n");
    }

    #[test]
    fn ends_the_last_line_as_kubernetes_does() {
        assert_eq!(read("kind: A\ndata: |\n  text").objects().next().unwrap()["data"], "text\n");
    }

    #[test]
    fn names_the_template_of_an_unreadable_document() {
        let fault = read("---\n# Source: shop/a.yaml\nkind: A\nb: c: d\n").check().unwrap_err().to_string();
        assert!(fault.contains("a document of shop/a.yaml, line 2"), "{fault}");
    }

    #[test]
    fn countless_documents_are_one_fault_and_stay_as_they_are() {
        let source = "kind: A\n---\n".repeat(MAX_DOCUMENTS);
        assert_eq!(read(&source).faults().collect::<Vec<_>>(), ["it holds more than 20000 YAML documents"]);
        assert_eq!(rewrite(&source), source);
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn keeps_any_text_that_needs_no_change(source in "(---|\n|\r\n|# é|kind: C| |-|items:|\\[){0,20}") {
            prop_assert_eq!(rewrite(&source), source);
        }
    }
}
