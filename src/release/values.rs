//! A release's values and a chart's defaults, as Helm 3 stores them.

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value};

use super::helm2::{Config, StoredChart};
use crate::yaml::YamlReader;

pub fn read(config: &Config, reader: &mut YamlReader) -> Result<Map<String, Value>> {
    match reader.read(&config.raw)? {
        Value::Object(values) => Ok(values),
        Value::Null => Ok(Map::new()),
        _ => bail!("they are not a map"),
    }
}

/// With each subchart's defaults under its name. A Helm 3 record holds no subcharts, so `--reuse-values` would
/// otherwise take the next subchart's defaults where Tiller kept the old ones.
pub fn defaults(chart: &StoredChart, reader: &mut YamlReader) -> Result<Map<String, Value>> {
    let name = &chart.metadata.name;
    let mut values =
        read(&chart.values, reader).with_context(|| format!("the values of chart {name} can't be read"))?;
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
