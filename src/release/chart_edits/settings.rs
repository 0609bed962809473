//! The chart's own value behind a field that differs. Each is a guess, until a rendering bears it out.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::comparison::{Comparison, Pair};
use super::differences::{Difference, Step, at, decoded, is_same};
use super::draws::has_marker;
use super::live::is_blank;
use super::original::{OriginalChart, scope_of};
use super::outline::documents;
use super::syntax::{actions, definitions};
use crate::json::text;
use crate::release::manifest::kind_of;

/// A value that stands on another line than the field's could be any short text by chance.
const DISTINCTIVE: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    /// The keys in the release's values.
    pub(super) path: Vec<String>,
    pub(super) value: Value,
    /// The keys up to the last that a template names. Any further one may be the user's own text.
    pub(super) public_name: String,
    /// The fields that it is to mend, each with the position of its object among the goal's targets.
    pub(super) mends: Vec<(Option<usize>, Vec<Step>)>,
    is_secret: bool,
}

/// A value that the template, or a definition that it uses, reads.
struct Candidate<'a> {
    path: Vec<&'a str>,
    /// How many of those keys the template names.
    named_keys: usize,
    value: &'a Value,
    /// The key of the line on which it is read.
    line_key: &'a str,
}

pub fn propose(chart: &OriginalChart, trial: &Comparison) -> Vec<Setting> {
    let mut settings = BTreeMap::<Vec<String>, Setting>::new();
    for pair in trial.pairs.iter().filter(|pair| {
        pair.target.is_some() && pair.wanted.is_some() && !pair.escalates && !pair.differences.is_empty()
    }) {
        let candidates = candidates(chart, &pair.template);
        for difference in
            pair.differences.iter().filter(|difference| !difference.is_of_digest() && !difference.is_of_blank_lines())
        {
            let found =
                for_scalar(&candidates, pair, difference).or_else(|| for_structure(&candidates, pair, difference));
            // A chart may run a value through `tpl`, and live text must stay text.
            for (candidate, value) in found.into_iter().flatten().filter(|(_, value)| !value.to_string().contains("{{"))
            {
                let path: Vec<String> = candidate.path.iter().map(|key| (*key).to_owned()).collect();
                let setting = settings.entry(path.clone()).or_insert_with(|| Setting {
                    path,
                    value: value.clone(),
                    public_name: candidate.path[..candidate.named_keys].join("."),
                    mends: Vec::new(),
                    is_secret: false,
                });
                if setting.value == value {
                    setting.mends.push((pair.target, difference.path.clone()));
                    setting.is_secret |= kind_of(&pair.rendered) == "Secret";
                }
            }
        }
    }
    settings.into_values().collect()
}

impl Setting {
    /// Whether the fields that it was to mend are right in this rendering, and it has reached no other object with a
    /// Secret's content.
    pub(super) fn is_borne_out(&self, after: &Comparison) -> bool {
        let is_mended = |(target, path): &(Option<usize>, Vec<Step>)| {
            let pair = after.pairs.iter().find(|pair| pair.target == *target);
            pair.is_some_and(|pair| {
                pair.wanted.as_ref().is_some_and(|wanted| is_same(at(&pair.rendered, path), at(wanted, path)))
            })
        };
        let secret = Some(text(&self.value)).filter(|secret| self.is_secret && !secret.is_empty());
        let is_exposed = |secret: &str| {
            let spellings =
                [Value::from(secret).to_string().trim_matches('"').to_owned(), BASE64_STANDARD.encode(secret)];
            let holds = |object: &Value| spellings.iter().any(|spelling| object.to_string().contains(spelling));
            let mut open = after.pairs.iter().filter(|pair| kind_of(&pair.rendered) != "Secret");
            open.any(|pair| {
                holds(&pair.rendered) && (pair.target.is_none() || !pair.wanted.as_ref().is_some_and(holds))
            })
        };
        self.mends.iter().all(is_mended) && !secret.is_some_and(is_exposed)
    }
}

/// Those that the template reads itself come first.
fn candidates<'a>(chart: &'a OriginalChart, path: &'a str) -> Vec<Candidate<'a>> {
    let Some(template) = chart.templates.get(path) else { return Vec::new() };
    let mut bodies = BTreeMap::new();
    for helper in chart.helpers_of(path) {
        bodies.extend(definitions(&helper.text).into_iter().map(|(name, span)| (name, &helper.text[span])));
    }
    let lines: Vec<_> = documents(&template.text).into_iter().flat_map(|document| document.lines).collect();
    let (scope, mut own, mut indirect) = (scope_of(path).0, Vec::new(), Vec::new());
    for word in actions(&template.text).iter().flat_map(|action| &action.words) {
        let line = lines.get(lines.partition_point(|line| line.span.end <= word.start));
        let line_key = line.filter(|line| line.span.contains(&word.start)).map_or("", |line| line.key);
        own.extend(word.value_path().map(|path| (path, line_key)));
        let body = bodies.get(word.text.trim_matches('"')).copied().unwrap_or_default();
        // A definition tries the global value first, and then the chart's own.
        let words = actions(body).into_iter().flat_map(|action| action.words).rev();
        indirect.extend(words.filter_map(|word| word.value_path()).map(|path| (path, line_key)));
    }
    let mut found = Vec::new();
    for (keys, line_key) in own.into_iter().chain(indirect) {
        let path = [&scope[..], &keys].concat();
        let value = path.iter().fold(&chart.effective, |parent, key| &parent[key]);
        add_with_descendants(Candidate { named_keys: path.len(), path, value, line_key }, &mut found);
    }
    found
}

fn add_with_descendants<'a>(candidate: Candidate<'a>, found: &mut Vec<Candidate<'a>>) {
    if found.iter().any(|known| (&known.path, known.line_key) == (&candidate.path, candidate.line_key)) {
        return;
    }
    let (path, named_keys, value) = (candidate.path.clone(), candidate.named_keys, candidate.value);
    found.push(candidate);
    for (key, value) in value.as_object().into_iter().flatten() {
        add_with_descendants(Candidate { path: [&path[..], &[key]].concat(), named_keys, value, line_key: key }, found);
    }
}

type Found<'a> = Option<Vec<(&'a Candidate<'a>, Value)>>;

fn for_scalar<'a>(candidates: &'a [Candidate<'a>], pair: &Pair, difference: &Difference) -> Found<'a> {
    let (mut rendered, mut wanted) = (difference.rendered.clone(), difference.wanted.clone());
    scalar_text(&wanted)?;
    let is_drawn = has_marker(text(&rendered));
    if kind_of(&pair.rendered) == "Secret" && difference.keys()[0] == "data" {
        (rendered, wanted) = (decoded(text(&rendered))?.into(), decoded(text(&wanted))?.into());
    }
    let key = difference.key();
    if let (Some((repository, tag)), Some((wanted_repository, wanted_tag))) =
        (text(&rendered).rsplit_once(':'), text(&wanted).rsplit_once(':'))
        && key == "image"
    {
        let halves =
            [(repository, wanted_repository), (tag, wanted_tag)].into_iter().filter(|(own, other)| own != other);
        let found: Found<'a> =
            halves.map(|(own, other)| explain(candidates, key, &own.into(), &other.into())).collect();
        if found.is_some() {
            return found;
        }
    }
    let unset = || {
        let on_line = candidates
            .iter()
            .find(|candidate| candidate.line_key == key && (candidate.value.is_null() || candidate.value == ""));
        on_line.map(|candidate| (candidate, wanted.clone()))
    };
    let explained = if is_drawn { None } else { explain(candidates, key, &rendered, &wanted) };
    explained.or_else(unset).map(|found| vec![found])
}

/// The value that the rendered text holds, and what it must become.
fn explain<'a>(
    candidates: &'a [Candidate<'a>],
    key: &str,
    rendered: &Value,
    wanted: &Value,
) -> Option<(&'a Candidate<'a>, Value)> {
    let (whole, goal) = (scalar_text(rendered)?, scalar_text(wanted)?);
    let mut found = Vec::new();
    for candidate in candidates {
        let Some(part) = scalar_text(candidate.value).filter(|part| !part.is_empty()) else { continue };
        let is_on_line = candidate.line_key == key;
        let replaced = whole
            .match_indices(&part)
            .find_map(|(start, _)| goal.strip_prefix(&whole[..start])?.strip_suffix(&whole[start + part.len()..]));
        let Some(new) = replaced.filter(|_| is_on_line || part.len() >= DISTINCTIVE) else { continue };
        let typed = serde_json::from_str(new).ok().filter(|typed: &Value| {
            let is_alike =
                typed.is_number() && candidate.value.is_number() || typed.is_boolean() && candidate.value.is_boolean();
            is_alike && scalar_text(typed).as_deref() == Some(new)
        });
        found.push(((!is_on_line, whole.len() - part.len()), candidate, typed.unwrap_or_else(|| new.into())));
    }
    found.into_iter().min_by_key(|(rank, ..)| *rank).map(|(_, candidate, value)| (candidate, value))
}

/// A map or a list that the template copies from the values, as with `toYaml`.
fn for_structure<'a>(candidates: &'a [Candidate<'a>], pair: &Pair, difference: &Difference) -> Found<'a> {
    let wanted = pair.wanted.as_ref()?;
    (1..=difference.path.len()).rev().find_map(|length| {
        let path = &difference.path[..length];
        let (rendered, wanted) = (at(&pair.rendered, path), at(wanted, path));
        let is_it = |candidate: &&Candidate<'_>| match rendered {
            _ if is_blank(rendered) => {
                is_blank(candidate.value) && candidate.path.last() == Some(&path[length - 1].name())
            }
            Value::Object(_) | Value::Array(_) => is_same(candidate.value, rendered),
            _ => false,
        };
        let candidate = candidates.iter().find(is_it).filter(|_| wanted.is_object() || wanted.is_array())?;
        Some(vec![(candidate, over(candidate.value, wanted))])
    })
}

/// Helm merges a map with the chart's default, so a key that must go needs a null.
fn over(old: &Value, wanted: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, wanted) else { return wanted.clone() };
    let gone = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    new.iter()
        .map(|(key, field)| (key.clone(), over(old.get(key).unwrap_or(&Value::Null), field)))
        .chain(gone)
        .collect()
}

fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
