//! The fields that an old API filled in and its successor does not, written into the template.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::apis::REMOVED_API;
use super::comparison::{Comparison, Pair};
use super::differences::Difference;
use super::original::OriginalChart;
use super::outline::documents;
use super::syntax::{actions, is_balanced};
use super::template::Template;
use crate::json::text;
use crate::release::manifest::{api_version_of, kind_of};
use crate::release::removed::{CRD, WEBHOOKS, WORKLOADS, versions_of};
use crate::yaml;

const OLD_DEFAULTS: &str = "The old API filled in a selector, labels or defaults, and apps/v1 has none or others.";
const FIELDS: [[&str; 2]; 6] = [
    ["metadata", "labels"],
    ["spec", "selector"],
    ["spec", "strategy"],
    ["spec", "updateStrategy"],
    ["spec", "revisionHistoryLimit"],
    ["spec", "progressDeadlineSeconds"],
];

#[derive(Clone, PartialEq)]
pub struct Addition {
    /// The position of the document in its template.
    document: usize,
    path: Vec<String>,
    value: Value,
}

/// By template. `is_open` says whether a field of the pair at this position is still to be mended.
pub fn find(
    chart: &OriginalChart,
    trial: &Comparison,
    is_open: impl Fn(usize, &Difference) -> bool,
) -> BTreeMap<String, Vec<Addition>> {
    let mut found = BTreeMap::<String, Vec<Addition>>::new();
    for (position, pair) in trial.pairs.iter().enumerate() {
        for difference in
            pair.differences.iter().filter(|difference| is_addition(pair, difference) && is_open(position, difference))
        {
            let Some(document) =
                chart.templates.get(&pair.template).and_then(|template| source_of(template, position, trial))
            else {
                continue;
            };
            let path = difference.keys().into_iter().map(str::to_owned).collect();
            found.entry(pair.template.clone()).or_default().push(Addition {
                document,
                path,
                value: difference.wanted.clone(),
            });
        }
    }
    found
}

/// `store` keeps what git must not take in the values file, and returns the expression for it.
pub fn make(
    chart: &OriginalChart,
    template: &mut Template,
    additions: &[Addition],
    mut store: impl FnMut(&str, Value) -> String,
) {
    let (source, mut splices, mut reasons) = (template.text.clone(), Vec::new(), Vec::new());
    let documents = documents(&source);
    for Addition { document, path, value } in additions {
        let Some(document) = documents.get(*document) else { continue };
        let Some(parent) = document.find(&[&path[0]]) else { continue };
        let (line, children) = (&document.lines[parent], document.children(parent));
        match path.get(1) {
            None if is_balanced(line.value) && !line.value.is_empty() => {
                splices.push(line.becomes(&format!("apiVersion: {}", text(value))));
                reasons.push(REMOVED_API);
            }
            // A key that a condition hides today would later be there twice.
            Some(key)
                if line.value.is_empty()
                    && !children.is_empty()
                    && children.iter().all(|child| document.lines[*child].key != key) =>
            {
                let lines = if chart.is_public(value) {
                    yaml::write(&json!({key: value}))
                } else {
                    format!("{key}: {{{{ {} }}}}", store(key, value.clone()))
                };
                let indent = " ".repeat(document.lines[children[0]].column);
                splices.push((
                    line.span.end..line.span.end,
                    lines.lines().flat_map(|line| ["\n", &indent, line]).collect(),
                ));
                reasons.push(OLD_DEFAULTS);
            }
            _ => {}
        }
    }
    template.edit(splices, reasons);
}

fn is_addition(pair: &Pair, difference: &Difference) -> bool {
    let kind = kind_of(&pair.rendered);
    match difference.keys()[..] {
        ["apiVersion"] => {
            kind != CRD
                && !WEBHOOKS.contains(&kind)
                && versions_of(api_version_of(&pair.rendered), kind).contains(&text(&difference.wanted))
        }
        [parent, key] => WORKLOADS.contains(&kind) && difference.rendered.is_null() && FIELDS.contains(&[parent, key]),
        _ => false,
    }
}

/// The position in its template of the document that renders this object, and no other.
fn source_of(template: &Template, pair: usize, trial: &Comparison) -> Option<usize> {
    let kind = kind_of(&trial.pairs[pair].rendered);
    let is_sibling =
        |other: &usize| trial.pairs[*other].template == template.path && kind_of(&trial.pairs[*other].rendered) == kind;
    let rendered: Vec<usize> = (0..trial.pairs.len()).filter(is_sibling).collect();
    let documents = documents(&template.text);
    let sources: Vec<usize> = (0..documents.len()).filter(|index| documents[*index].kind() == Some(kind)).collect();
    let source =
        *sources.get(rendered.iter().position(|other| *other == pair)?).filter(|_| sources.len() == rendered.len())?;
    // Each item of a list needs a selector of its own.
    let start = documents[source].top("kind").next()?.start;
    let next_action = actions(&template.text).into_iter().find(|action| action.span.start > start);
    next_action.is_none_or(|action| !action.is_in_range).then_some(source)
}
