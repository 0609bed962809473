//! A manifest: YAML documents, each one object or a list of them.

mod document;
mod lists;

use anyhow::{Result, bail};
use serde_json::Value;

use self::document::ManifestDocument;
use self::lists::{edit_within, flatten};
use crate::json::text;
use crate::yaml::{self, YamlReader};

/// The most YAML documents in a manifest, and in a record's manifest and hooks together.
pub const MAX_DOCUMENTS: usize = 20_000;
const SEPARATOR: &str = "\n---";

pub struct Manifest {
    source: String,
    documents: Vec<ManifestDocument>,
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

    /// Why each unreadable document is so. Helm may well find objects in one.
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
    pub fn rewrite(&self, concerns: impl Fn(&Value) -> bool, edit: impl FnMut(&mut Value) -> Edited) -> String {
        self.rewrite_with_lists(|_, _| false, concerns, edit)
    }

    /// The same, and a typed list whose version and kind of item `is_removed` picks becomes a plain one. Helm looks
    /// up the list's own kind, even if it is empty or its items name others.
    pub fn rewrite_with_lists(
        &self,
        is_removed: impl Fn(&str, &str) -> bool,
        concerns: impl Fn(&Value) -> bool,
        mut edit: impl FnMut(&mut Value) -> Edited,
    ) -> String {
        let is_removed =
            |list: &Value| lists::is_list(list) && is_removed(api_version_of(list), lists::item_kind_of(list));
        let is_concerned = |content: &&Value| is_removed(content) || flatten(content).into_iter().any(&concerns);
        let mut edit_object = |object: &mut Value| if concerns(object) { edit(object) } else { Edited::No };
        let mut edit_document = |content: &mut Value| match edit_within(content, &mut edit_object) {
            Edited::No if is_removed(content) => lists::make_plain(content),
            edited => edited,
        };
        let mut output = String::with_capacity(self.source.len());
        for ManifestDocument { whole, body_start, content } in &self.documents {
            let mut copy = content.iter().find(is_concerned).cloned();
            match copy.as_mut().map(|copy| (edit_document(copy), copy)) {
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

    fn kinds(source: &str) -> Vec<String> {
        let manifest = read(source);
        manifest.check().unwrap();
        manifest.objects().map(|object| format!("{} {}", api_version_of(object), kind_of(object))).collect()
    }

    #[test]
    fn the_items_of_a_typed_list_get_its_kind() {
        let list = "{apiVersion: old/v1, kind: AList, items: [{a: b}, {apiVersion: v2, kind: C}]}";
        assert_eq!(kinds(list), ["old/v1 A", "v2 C"]);
        assert_eq!(kinds(&rewrite(list)), ["old/v1 B", "v2 C"]);
        assert_eq!(
            kinds("{apiVersion: v1, kind: A, items: [{}, {items: [{apiVersion: v2, kind: C}]}]}"),
            ["v1 A", "v2 C"]
        );
        assert_eq!(kinds("{apiVersion: v1, kind: AList, items: null}"), [""; 0]);
    }

    #[test]
    fn a_list_of_a_removed_version_becomes_plain_whatever_it_holds() {
        let convert = |items: &str| {
            let list = read(&format!("{{apiVersion: old/v1, kind: AList, items: {items}}}"));
            list.rewrite_with_lists(|version, kind| (version, kind) == ("old/v1", "A"), |_| false, |_| Edited::No)
        };
        assert_eq!(convert("[{kind: C}]"), "apiVersion: v1\nkind: List\nitems:\n  - kind: C\n");
        assert_eq!(convert("[]"), "");
    }

    #[test]
    fn inferred_kinds_count_toward_the_limit_on_memory() {
        let list = format!("{{kind: {}List, items: [{}]}}", "A".repeat(1 << 20), "{},".repeat(100));
        assert!(read(&list).check().unwrap_err().to_string().contains("past the limit"));
    }

    #[test]
    fn each_line_break_of_yaml_1_1_ends_a_comment() {
        for line_break in ['\u{85}', '\u{2028}', '\u{2029}'] {
            assert_eq!(kinds(&format!("---\n# note{line_break}kind: A")), [" A"]);
            assert_eq!(kinds(&format!("kind: C # note{line_break}kind: A")), [" A"]);
        }
    }

    #[test]
    fn text_that_helms_readers_disagree_on_is_a_fault() {
        for source in [
            r#"{"kind": "C"} {"kind": "A"}"#,
            "{\"kind\": \"C\"}\nkind: A",
            "---\n\u{a0}kind: A",
            "kind: A\nname: a\u{a0}",
            "---\n# note\n\u{feff}items: []\nkind: A",
            "--- #\ritems: []\nkind: A",
            "---\n  kind: C\nkind: A",
            "kind: C\nItems: [{kind: A}]",
        ] {
            assert_eq!(read(source).faults().count(), 1, "{source:?}");
        }
        assert_eq!(
            kinds("{\"kind\": \"A\"} # note\n--- {kind: B}\n---\n# note\n  kind: C\n  a: b"),
            [" A", " B", " C"]
        );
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
