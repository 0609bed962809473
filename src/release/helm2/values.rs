//! A release's values and a chart's defaults, as Helm 3 stores them.

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value};

use super::{Config, StoredChart};
use crate::text::some_of;
use crate::yaml::YamlReader;

/// A fault in the values of a record that is otherwise whole.
#[derive(Debug, thiserror::Error)]
pub enum UnreadableValues {
    #[error("its values can't be read")]
    OfRelease,
    #[error("the values of chart {0} can't be read")]
    OfChart(String),
}

pub fn read(config: &Config, reader: &mut YamlReader) -> Result<Map<String, Value>> {
    let values = reader.read(&String::from_utf8_lossy(&config.raw))?;
    // A stray byte in a comment changes no value.
    if str::from_utf8(&config.raw).is_err() && values.to_string().contains(char::REPLACEMENT_CHARACTER) {
        let lines = config.raw.split(|byte| *byte == b'\n').zip(1..).filter(|(line, _)| str::from_utf8(line).is_err());
        bail!("line {}: a byte is not UTF-8", some_of(lines.map(|(_, number)| number)));
    }
    match values {
        Value::Object(values) => Ok(values),
        Value::Null => Ok(Map::new()),
        _ => bail!("they are not a map"),
    }
}

/// With each subchart's defaults under its name. A Helm 3 record holds no subcharts, so `--reuse-values` would
/// otherwise take the next subchart's defaults where Tiller kept the old ones.
pub fn defaults(chart: &StoredChart, reader: &mut YamlReader) -> Result<Map<String, Value>> {
    let name = &chart.metadata.name;
    let mut values = read(&chart.values, reader).with_context(|| UnreadableValues::OfChart(name.clone()))?;
    for subchart in &chart.subcharts {
        let inner = defaults(subchart, reader)?;
        if !inner.is_empty() {
            fill(&mut values, subchart.metadata.name.clone(), inner.into());
        }
    }
    Ok(values)
}

/// What is there wins. That goes for a null too, which removes the default when the chart is rendered.
fn fill(values: &mut Map<String, Value>, key: String, default: Value) {
    match (values.get_mut(&key), default) {
        // In the parent's values, it would remove the next subchart's default.
        (_, Value::Null) => {}
        (None, default) => drop(values.insert(key, default)),
        (Some(Value::Object(own)), Value::Object(defaults)) => {
            defaults.into_iter().for_each(|(key, default)| fill(own, key, default))
        }
        _ => {}
    }
}
