//! What a template draws anew at each rendering: passwords, certificates and the time.
//!
//! A trial renders a marker in the place of each draw. The text around a marker then shows, in the live object, what
//! Tiller drew there.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::Value;

use super::comparison::Comparison;
use super::differences::{Difference, decoded, named};
use super::original::OriginalChart;
use super::outline::{Line, documents};
use super::syntax::{Action, actions, is_balanced, quoted};
use super::template::Template;
use crate::json::text;
use crate::release::manifest::kind_of;

const RANDOM: [&str; 6] = ["randAlphaNum", "randAlpha", "randNumeric", "randAscii", "uuidv4", "genPrivateKey"];
const CERTIFICATES: [&str; 3] = ["genCA", "genSignedCert", "genSelfSignedCert"];
/// These only wrap or place a text, so the edit goes before them.
const WRAPPERS: [&str; 3] = ["quote", "squote", "b64enc"];
/// A pipeline with one of these may give more than the time as a text.
const STRUCTURES: [&str; 9] = ["default", "dict", "include", "list", "merge", "set", "ternary", "toYaml", "tpl"];
/// A marker is this and five digits. It outlasts `lower`, and can be part of a name.
const MARKER: &str = "tgmark";
const MARKER_LENGTH: usize = MARKER.len() + 5;
const STORED: &str = "It drew a value anew at each upgrade. The live one now comes from the values file.";
const STAMPED: &str = "It wrote a new text at each upgrade, to renew its pods. It now does so when a value changes.";

/// A template, and the position of a draw among those in it.
pub type Site = (String, usize);

#[derive(Clone, PartialEq)]
pub enum Draw {
    /// With this number.
    Marker(usize),
    Stored(String),
    /// A digest of the chart's values.
    Stamp,
}

/// A marker for each draw of the templates that may be edited.
pub fn markers(chart: &OriginalChart, may_edit: impl Fn(&str) -> bool) -> BTreeMap<Site, Draw> {
    let templates = chart.templates.values().filter(|template| !template.is_notes() && may_edit(&template.path));
    let sites =
        templates.flat_map(|template| (0..find(&template.text).len()).map(|index| (template.path.clone(), index)));
    sites.zip((0..100_000).map(Draw::Marker)).collect()
}

/// What to put in the place of each draw whose marker has reached a field for which `is_open` holds.
pub fn recover(
    chart: &OriginalChart,
    markers: &BTreeMap<Site, Draw>,
    trial: &Comparison,
    is_open: impl Fn(usize, &Difference) -> bool,
) -> BTreeMap<Site, Draw> {
    let mut drawn = BTreeMap::<usize, Vec<String>>::new();
    let (mut stamps, mut passwords) = (BTreeSet::new(), BTreeSet::new());
    for (position, pair) in trial.pairs.iter().enumerate() {
        for difference in pair.differences.iter().filter(|difference| is_open(position, difference)) {
            let keys = difference.keys();
            if keys == ["metadata", "name"] || keys.windows(2).any(|keys| keys == ["template", "metadata"]) {
                stamps.extend(split(text(&difference.rendered)).1);
            }
            let found = align_within(&difference.rendered, &difference.wanted);
            if kind_of(&pair.rendered) == "Secret" && keys[0] != "metadata" {
                passwords.extend(found.iter().map(|(number, _)| *number));
            }
            // A chart may run the text through `tpl`, and live text must stay text.
            for (number, value) in found.into_iter().filter(|(_, value)| !value.contains("{{")) {
                drawn.entry(number).or_default().push(value);
            }
        }
    }
    let mut draws = BTreeMap::new();
    for (site, marker) in markers {
        let Draw::Marker(number) = marker else { continue };
        let values = drawn.get(number).map_or(&[][..], Vec::as_slice);
        // The items of a list must not come to share one password.
        let is_in_range = || find(&chart.templates[&site.0].text)[site.1].is_in_range;
        if stamps.contains(number) && !passwords.contains(number) {
            draws.insert(site.clone(), Draw::Stamp);
        } else if let Some(first) =
            values.first().filter(|first| values.iter().all(|other| other == *first) || !is_in_range())
        {
            draws.insert(site.clone(), Draw::Stored(first.clone()));
        }
    }
    draws
}

/// `store` keeps a text in the values file under a name like the one given, and returns the expression for it.
pub fn replace(template: &mut Template, draws: &BTreeMap<Site, Draw>, mut store: impl FnMut(&str, Value) -> String) {
    let (source, mut splices, mut reasons) = (template.text.clone(), Vec::new(), Vec::new());
    let lines: Vec<_> = documents(&source).into_iter().flat_map(|document| document.lines).collect();
    for (index, Found { span, .. }) in find(&source).into_iter().enumerate() {
        let key = lines.iter().find(|line| line.span.contains(&span.start)).map_or("drawn", |line| line.key);
        let (expression, reason) = match draws.get(&(template.path.clone(), index)) {
            None => continue,
            Some(Draw::Marker(number)) => (quoted(&format!("{MARKER}{number:05}")), STORED),
            Some(Draw::Stored(value)) => (format!("({})", store(key, value.as_str().into())), STORED),
            Some(Draw::Stamp) => (r#"(include "tillerguard.stamp" $)"#.to_owned(), STAMPED),
        };
        splices.push((span, expression));
        reasons.push(reason);
    }
    template.edit(splices, reasons);
}

/// Has these annotations follow the chart's values. Each is a checksum of something that is drawn anew every time.
pub fn stamp(template: &mut Template, keys: &BTreeSet<String>) {
    let source = template.text.clone();
    let lines = documents(&source).into_iter().flat_map(|document| document.lines);
    let lines = lines.filter(|line| keys.contains(line.key) && line.literal().is_none() && is_balanced(line.value));
    let stamp = |line: Line<'_>| line.becomes(&format!(r#"{}: {{{{ include "tillerguard.stamp" $ }}}}"#, line.key));
    template.edit(lines.map(stamp).collect(), [STAMPED]);
}

/// As it is, or in base64.
pub fn has_marker(rendered: &str) -> bool {
    rendered.contains(MARKER) || decoded(rendered).is_some_and(|plain| plain.contains(MARKER))
}

struct Found {
    /// That of an expression which gives a text.
    span: Range<usize>,
    is_in_range: bool,
}

fn find(source: &str) -> Vec<Found> {
    let actions = actions(source);
    let has_certificates =
        actions.iter().flat_map(|action| &action.words).any(|word| CERTIFICATES.contains(&word.text));
    let mut found = Vec::new();
    for action in actions.iter().filter(|action| action.keyword().is_empty()) {
        for (index, word) in action.words.iter().enumerate() {
            let is_piped = index > 0 && action.words[index - 1].text == "|";
            let words = match word.text {
                "uuidv4" => index..index + 1,
                name if RANDOM.contains(&name) && !is_piped => index..action.end_of_call(index),
                // The certificate itself stays, since it may sign another.
                _ if has_certificates && (word.reads(".Cert") || word.reads(".Key")) => index..index + 1,
                _ if word.text == "now" || word.reads(".Release.Revision") => clock_reading(action, index),
                _ => continue,
            };
            found.push(Found { span: action.span_of(words), is_in_range: action.is_in_range });
        }
    }
    found
}

/// The time and the revision are no text, so the draw is the whole pipeline that makes one of them.
fn clock_reading(action: &Action<'_>, index: usize) -> Range<usize> {
    let whole = action.pipeline_around(
        action.words.iter().position(|word| [":=", "="].contains(&word.text)).map_or(0, |sign| sign + 1).min(index),
    );
    let makes_text =
        |words: &Range<usize>| action.words[words.clone()].iter().all(|word| !STRUCTURES.contains(&word.text));
    let mut words = [whole, action.pipeline_around(index)]
        .into_iter()
        .find(|words| words.contains(&index) && makes_text(words))
        .unwrap_or(index..index + 1);
    while words.end >= index + 3
        && action.words[words.end - 2].text == "|"
        && WRAPPERS.contains(&action.words[words.end - 1].text)
    {
        words.end -= 2;
    }
    words
}

/// A list is one difference, and its items may have been added to or taken from.
fn align_within(rendered: &Value, wanted: &Value) -> Vec<(usize, String)> {
    match (rendered, wanted) {
        (Value::String(own), Value::String(other)) => align_encoded(own, other),
        (Value::Object(fields), _) => {
            fields.iter().flat_map(|(key, field)| align_within(field, &wanted[key])).collect()
        }
        (Value::Array(own), Value::Array(others)) => {
            let align_item = |(index, item): (usize, &Value)| match item["name"].as_str() {
                Some(name) => align_within(item, named(wanted, name)),
                None if own.len() == others.len() => align_within(item, &others[index]),
                None if text(item).starts_with(MARKER) => Vec::new(),
                None => others.iter().find_map(|other| align(item.as_str()?, other.as_str()?)).unwrap_or_default(),
            };
            own.iter().enumerate().flat_map(align_item).collect()
        }
        _ => Vec::new(),
    }
}

/// Some charts encode a password twice.
fn align_encoded(rendered: &str, wanted: &str) -> Vec<(usize, String)> {
    let (mut rendered, mut wanted) = (rendered.to_owned(), wanted.to_owned());
    for _ in 0..3 {
        if rendered.contains(MARKER) {
            // The rest of a file may differ for another reason.
            let by_line = |line: &str| {
                wanted.lines().find_map(|other| align(line, other).filter(|_| !line.trim().starts_with(MARKER)))
            };
            return align(&rendered, &wanted)
                .unwrap_or_else(|| rendered.lines().filter_map(by_line).flatten().collect());
        }
        let Some(plain) = decoded(&rendered).zip(decoded(&wanted)) else { break };
        (rendered, wanted) = plain;
    }
    Vec::new()
}

/// What `wanted` has in the place of each marker. `None` if the text around them is not in it.
fn align(rendered: &str, wanted: &str) -> Option<Vec<(usize, String)>> {
    let (literals, numbers) = split(rendered);
    let (last, literals) = literals.split_last().filter(|_| !numbers.is_empty())?;
    let mut rest = wanted.strip_prefix(literals[0])?.strip_suffix(last)?;
    let mut values = Vec::new();
    for literal in &literals[1..] {
        let (value, after) = rest.split_once(literal)?;
        values.push(value.to_owned());
        rest = after;
    }
    Some(numbers.into_iter().zip(values.into_iter().chain([rest.to_owned()])).collect())
}

/// The texts around the markers, and the markers' numbers.
fn split(rendered: &str) -> (Vec<&str>, Vec<usize>) {
    let (mut literals, mut numbers, mut position) = (Vec::new(), Vec::new(), 0);
    for (start, _) in rendered.match_indices(MARKER) {
        let Some(Ok(number)) = rendered.get(start + MARKER.len()..start + MARKER_LENGTH).map(str::parse) else {
            continue;
        };
        literals.push(&rendered[position..start]);
        numbers.push(number);
        position = start + MARKER_LENGTH;
    }
    literals.push(&rendered[position..]);
    (literals, numbers)
}
