//! Taking what a release was given out of its chart's defaults. `helm upgrade --reuse-values` made Tiller store the
//! release's values there, passwords among them, and people also keep them there themselves.

use serde_json::{Map, Value, json};

use super::given_values::{GivenSearch, MIN_CHARACTERS};
use super::{Release, StoredChart, values};
use crate::yaml::{self, YamlReader};

/// A chart's values, divided anew so that the two parts together render as before.
#[derive(Default)]
pub struct DividedValues {
    /// The text of each `values.yaml`, by its path.
    pub defaults: Vec<(String, Vec<u8>)>,
    /// The release's values, if defaults have joined them.
    pub release: Option<String>,
}

/// Where any of the values can't be read, none is touched, since what is taken out could not be put back.
pub fn divide(release: &Release, search: &GivenSearch) -> DividedValues {
    let (mut reader, mut divided, mut taken) = (YamlReader::default(), DividedValues::default(), Value::Null);
    let given = values::read(&release.config, &mut reader).map(Value::from);
    if let (Ok(given), Ok(effective)) = (given, values::defaults(&release.chart, &mut reader)) {
        add_chart(&release.chart, "", Some(&given), search, &mut divided, &mut taken);
        let mut joined = given.clone();
        join(&mut joined, &taken, &effective.into());
        divided.release = (joined != given).then(|| yaml::write(&joined));
    }
    divided
}

/// `given` is for the top chart alone. `taken` gets a `true` in the place of each default that is taken out.
fn add_chart(
    chart: &StoredChart,
    folder: &str,
    given: Option<&Value>,
    search: &GivenSearch,
    divided: &mut DividedValues,
    taken: &mut Value,
) {
    if let Ok(stored) = values::read(&chart.values, &mut YamlReader::default()).map(Value::from) {
        let mut defaults = stored.clone();
        // Tiller writes no comments, so such a file is still its author's.
        let is_authors = chart.values.raw.split(|byte| *byte == b'\n').any(|line| line.starts_with(b"#"));
        // This goes by the key, since the stored value may be an earlier password whose revision is gone.
        if let Some(given) = given.filter(|_| !is_authors) {
            blank(&mut defaults, given, chart);
            blank_globals(&mut defaults, given, chart, &[], chart);
        }
        take_out(&mut defaults, search, taken);
        divided.defaults.push((format!("{folder}values.yaml"), text_of(&chart.values.raw, &stored, &defaults, search)));
    }
    for subchart in &chart.subcharts {
        let name = &subchart.metadata.name;
        let taken = crate::json::field_mut(taken, &[name]);
        add_chart(subchart, &format!("{folder}charts/{name}/"), None, search, divided, taken);
    }
}

fn blank(default: &mut Value, given: &Value, chart: &StoredChart) {
    let (Value::Object(defaults), Value::Object(given)) = (&mut *default, given) else { return clear(default) };
    for (key, given) in given {
        let Some(default) = defaults.get_mut(key) else { continue };
        // A key that no template names is the user's own text, as in a map from tokens to their holders.
        if given.is_string() && key.chars().count() >= MIN_CHARACTERS && !is_named(key, chart) {
            defaults.shift_remove(key);
        } else {
            blank(default, given, chart);
        }
    }
}

fn is_named(key: &str, chart: &StoredChart) -> bool {
    chart.templates.iter().any(|template| String::from_utf8_lossy(&template.data).contains(key))
        || chart.subcharts.iter().any(|subchart| is_named(key, subchart))
}

fn clear(value: &mut Value) {
    match value {
        Value::Null | Value::Bool(_) => {}
        Value::Object(fields) => fields.clear(),
        Value::Array(list) => list.clear(),
        Value::String(text) => text.clear(),
        Value::Number(_) => *value = json!(0),
    }
}

/// Tiller copied `global` into the values of each subchart.
fn blank_globals(defaults: &mut Value, given: &Value, chart: &StoredChart, inherited: &[&Value], top: &StoredChart) {
    let mut globals = inherited.to_vec();
    globals.extend(given.get("global").filter(|global| global.is_object()));
    if let Some(copy) = defaults.get_mut("global") {
        for global in &globals {
            blank(copy, global, top);
        }
    }
    for subchart in &chart.subcharts {
        if let Some(defaults) = defaults.get_mut(&subchart.metadata.name) {
            blank_globals(defaults, &given[&subchart.metadata.name], subchart, &globals, top);
        }
    }
}

/// Blanks each default that holds a given string. Helm merges no lists, so a list goes whole.
fn take_out(default: &mut Value, search: &GivenSearch, taken: &mut Value) {
    if !search.is_in_value(default) {
        return;
    }
    if let Value::Object(fields) = default {
        for (key, field) in fields.iter_mut().filter(|(_, field)| search.is_in_value(field)) {
            take_out(field, search, crate::json::field_mut(taken, &[key]));
        }
    } else {
        clear(default);
        *taken = true.into();
    }
}

/// Adds the defaults that were taken out, where the release has no value of its own.
fn join(given: &mut Value, taken: &Value, effective: &Value) {
    let (Value::Object(given), Value::Object(taken)) = (given, taken) else { return };
    for (key, taken) in taken {
        let default = &effective[key];
        match given.get_mut(key) {
            Some(own) => join(own, taken, default),
            None if *taken == true && !default.is_null() => drop(given.insert(key.clone(), default.clone())),
            None => {
                let mut inner = Value::Object(Map::new());
                join(&mut inner, taken, default);
                given.extend((inner != json!({})).then(|| (key.clone(), inner)));
            }
        }
    }
}

/// Where each value can be blanked on its own line, the file keeps its layout and its other comments.
fn text_of(raw: &[u8], stored: &Value, defaults: &Value, search: &GivenSearch) -> Vec<u8> {
    if stored == defaults && !search.is_in_text(raw) {
        return raw.to_vec();
    }
    let source = String::from_utf8_lossy(raw);
    let edited: String = source.split_inclusive('\n').map(|line| blank_line(line, search)).collect();
    let is_right = YamlReader::default().read(&edited).is_ok_and(|read| read == *defaults);
    // What is left may be a key, or a value that a later entry with the same key hides.
    let keys = yaml::write(defaults);
    let is_clean = edited.lines().all(|line| {
        !search.is_in_text(line)
            || line.split_once(':').is_some_and(|(key, value)| {
                !search.is_in_text(value) && keys.contains(&format!("{}:", key.trim_start()))
            })
    });
    if is_right && is_clean { edited.into() } else { keys.into() }
}

fn blank_line(line: &str, search: &GivenSearch) -> String {
    if !search.is_in_text(line) {
        return line.to_owned();
    }
    if line.trim_start().starts_with('#') {
        return String::new();
    }
    let (entry, comment) = line.split_at(line.find(" #").unwrap_or(line.trim_end().len()));
    let comment = if search.is_in_text(comment) { "\n" } else { comment };
    match entry.split_once(": ") {
        Some((key, value)) if search.is_in_text(value) => format!("{key}: \"\"{comment}"),
        _ => format!("{entry}{comment}"),
    }
}
