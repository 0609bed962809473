//! `helm upgrade --reuse-values` made Tiller store the release's values, passwords among them, as the chart's defaults.

use serde_json::{Value, json};

use super::helm2::{Release, StoredChart};
use super::values;
use crate::yaml::{self, YamlReader};

/// The chart's `values.yaml`, blank wherever the release sets a value, so that the two together render as before. It goes
/// by the key, since the stored value may be an earlier password. `None` if the stored text will do.
pub fn defaults_without_them(release: &Release) -> Option<String> {
    // Tiller writes no comments, so such a file is still its author's.
    if release.chart.values.raw.split(|byte| *byte == b'\n').any(|line| line.starts_with(b"#")) {
        return None;
    }
    let mut reader = YamlReader::default();
    let stored = Value::from(values::read(&release.chart.values, &mut reader).ok()?);
    let given = Value::from(values::read(&release.config, &mut reader).ok()?);
    let mut defaults = stored.clone();
    blank(&mut defaults, &given);
    blank_globals(&mut defaults, &given, &release.chart, &[]);
    (defaults != stored).then(|| yaml::write(&defaults))
}

fn blank(default: &mut Value, given: &Value) {
    match (default, given) {
        (Value::Object(defaults), Value::Object(given)) => {
            for (key, given) in given {
                if let Some(default) = defaults.get_mut(key) {
                    blank(default, given);
                }
            }
        }
        (Value::Null | Value::Bool(_), _) => {}
        (Value::Object(defaults), _) => defaults.clear(),
        (Value::Array(defaults), _) => defaults.clear(),
        (Value::String(default), _) => default.clear(),
        (number, _) => *number = json!(0),
    }
}

/// Tiller copied `global` into the values of each subchart.
fn blank_globals(defaults: &mut Value, given: &Value, chart: &StoredChart, inherited: &[&Value]) {
    let mut globals = inherited.to_vec();
    globals.extend(given.get("global").filter(|global| global.is_object()));
    if let Some(copy) = defaults.get_mut("global") {
        for global in &globals {
            blank(copy, global);
        }
    }
    for subchart in &chart.subcharts {
        if let Some(defaults) = defaults.get_mut(&subchart.metadata.name) {
            blank_globals(defaults, &given[&subchart.metadata.name], subchart, &globals);
        }
    }
}
