//! The Tillers in one document, each with its verdict.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Deserializer};

use crate::json::lean::{self, FieldMask};
use crate::json::{Json, Node, items, text};
use crate::policy::workload::{USUAL_POD_POINTERS, pod_pointer};
use crate::policy::{self, Mode, Verdict, fields};
use crate::tiller;

/// An object that holds a Tiller.
pub struct Workload {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// The line on which its document starts.
    pub line: u64,
    /// From the document to the pod.
    pub pointer: String,
    pub verdict: Verdict,
}

/// The fields that `search` reads.
pub static DOCUMENT: FieldMask = FieldMask::Only(&[
    ("kind", &FieldMask::All),
    ("metadata", fields::METADATA),
    ("spec", &fields::SPEC),
    ("template", &fields::OBJECT),
    ("items", &ITEMS),
    ("objects", &ITEMS),
]);
static ITEMS: FieldMask = FieldMask::Unless(is_sound_with_no_tiller, &DOCUMENT);

/// A document with only those fields. The limit on a file's size bounds it.
pub struct Lean<'a>(pub Node<'a>);

impl<'a> From<Node<'a>> for Lean<'a> {
    fn from(document: Node<'a>) -> Self {
        Self(document)
    }
}

impl<'de> Deserialize<'de> for Lean<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        lean::parse(deserializer, &DOCUMENT, usize::MAX).map(Self)
    }
}

fn is_sound_with_no_tiller(item: &Node<'_>) -> bool {
    search(item, 0, Mode::Off).is_ok_and(|found| found.is_empty())
}

pub fn search(document: &Node<'_>, line: u64, mode: Mode) -> Result<Vec<Workload>> {
    let mut search = Search { mode, line, found: Vec::new() };
    search.object(document, "", "")?;
    Ok(search.found)
}

struct Search {
    mode: Mode,
    line: u64,
    found: Vec<Workload>,
}

impl Search {
    /// `implied_kind` is for the items of a typed list, which the API server sends with no kind.
    fn object(&mut self, object: &Node<'_>, pointer: &str, implied_kind: &str) -> Result<()> {
        let kind = object["kind"].as_text().unwrap_or(implied_kind);
        let place = if pointer.is_empty() { "this" } else { pointer };
        ensure!(object.is_map() && !kind.is_empty(), "{place} is not a Kubernetes object: it needs a kind");
        let list = if kind.eq_ignore_ascii_case("Template") && !object["objects"].is_null() {
            Some(("objects", ""))
        } else if kind.eq_ignore_ascii_case("List") {
            Some(("items", ""))
        } else {
            // kubectl takes whatever has `items` for a list, whatever its kind.
            kind.strip_suffix("List").or(object["items"].is_list().then_some(kind)).map(|item| ("items", item))
        };
        if let Some((field, item_kind)) = list {
            ensure!(object[field].is_list() || object[field].is_null(), "the {field} of a {kind} must be a list");
            for (index, item) in items(&object[field]).iter().enumerate().filter(|(_, item)| !item.is_null()) {
                self.object(item, &format!("{pointer}/{field}/{index}"), item_kind)?;
            }
        }
        // An unknown kind is a misspelt one, or a controller's own whose pods will meet the webhook.
        let holds_tiller = |to_pod: &&str| tiller::find(object.at(to_pod)).is_ok_and(|tillers| !tillers.is_empty());
        let Some(to_pod) = pod_pointer(kind).or_else(|| USUAL_POD_POINTERS.into_iter().find(holds_tiller)) else {
            return Ok(());
        };
        let metadata = &object["metadata"];
        let namespace = metadata["namespace"].scalar();
        let name = Some(metadata["name"].scalar()).filter(|name| !name.is_empty());
        let name = name.unwrap_or(text(&metadata["generateName"]).into());
        let verdict = policy::judge(object.at(to_pod), &policy::Context::new(&namespace, self.mode.into()));
        if let Some(verdict) = verdict.with_context(|| format!("{kind} {name}"))? {
            let (namespace, name, pointer) = (namespace.into(), name.into(), format!("{pointer}{to_pod}"));
            self.found.push(Workload { kind: kind.into(), namespace, name, line: self.line, pointer, verdict });
        }
        Ok(())
    }
}

impl Workload {
    /// One line with the verdict, then one for each finding and each fix.
    pub fn report(&self, source: &str) -> Vec<String> {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        let verdict = if self.verdict.is_allowed() { "allowed" } else { "rejected" };
        let mut lines =
            vec![format!("{source}:{}: {} {}{slash}{}: {verdict}", self.line, self.kind, self.namespace, self.name)];
        let mut fixes = Vec::new();
        for finding in &self.verdict.findings {
            lines.push(format!(
                "  {:<6} {} (container {}): {}",
                finding.action, finding.rule, finding.container, finding.message
            ));
            if finding.action != policy::Action::Patch && !fixes.contains(&&finding.fix) {
                fixes.push(&finding.fix);
            }
        }
        lines.extend(fixes.iter().map(|fix| format!("  fix:   {fix}")));
        lines
    }
}
