//! A stored chart as the files of a chart folder.

use std::collections::BTreeMap;

use serde_json::Value;

use super::helm2::{Release, StoredChart};
use super::helm3::chart_metadata;
use crate::json::{items, text};
use crate::yaml::{self, YamlReader};

/// Beside `Chart.yaml`: the values that the release was given.
pub const RELEASE_VALUES: &str = "release-values.yaml";
const IGNORE_LIST: &str = ".helmignore";

#[derive(Default)]
pub struct ChartFiles {
    /// By relative path, none of which leads out of the folder or through another file.
    pub files: BTreeMap<String, Vec<u8>>,
    /// The stored names that would.
    pub refused: Vec<String>,
}

impl ChartFiles {
    pub fn of(release: &Release) -> Self {
        let mut chart = Self::default();
        chart.add(RELEASE_VALUES.to_owned(), release.config.raw.clone().into());
        // They may hold passwords, which `helm package` must not publish.
        let stored = release.chart.files.iter().find(|file| file.name == IGNORE_LIST);
        let ignored = [stored.map_or(&[][..], |file| &file.data), format!("\n/{RELEASE_VALUES}\n").as_bytes()].concat();
        chart.add(IGNORE_LIST.to_owned(), ignored);
        chart.add_chart(&release.chart, "");
        chart
    }

    fn add_chart(&mut self, chart: &StoredChart, folder: &str) {
        self.add(format!("{folder}Chart.yaml"), yaml::write(&chart_metadata(&chart.metadata)).into());
        self.add(format!("{folder}values.yaml"), chart.values.raw.clone().into());
        let requirements = fitted_requirements(chart);
        for file in chart.templates.iter().chain(&chart.files) {
            match (file.name.as_str(), &requirements) {
                ("requirements.yaml", Some(fitted)) => {
                    self.add(format!("{folder}{}", file.name), fitted.clone().into())
                }
                ("requirements.lock", Some(_)) => {}
                (IGNORE_LIST, _) if folder.is_empty() => {}
                _ => self.add(format!("{folder}{}", file.name), file.data.clone()),
            }
        }
        for subchart in &chart.subcharts {
            self.add_chart(subchart, &format!("{folder}charts/{}/", subchart.metadata.name));
        }
    }

    fn add(&mut self, path: String, content: Vec<u8>) {
        let is_plain = |part: &str| !["", ".", ".."].contains(&part) && !part.contains(['\\', '\0']);
        let below = format!("{path}/");
        let is_folder = self.files.range(below.clone()..).next().is_some_and(|(other, _)| other.starts_with(&below));
        let meets_file = below.match_indices('/').any(|(end, _)| self.files.contains_key(&below[..end]));
        if path.split('/').all(is_plain) && !is_folder && !meets_file {
            self.files.insert(path, content);
        } else {
            self.refused.push(path);
        }
    }
}

/// Helm 2 stored only the subcharts that were switched on, each under its alias, and Helm 3 refuses a chart that lacks
/// one which it requires. `None` if the stored `requirements.yaml` will do.
fn fitted_requirements(chart: &StoredChart) -> Option<String> {
    let file = chart.files.iter().find(|file| file.name == "requirements.yaml")?;
    let mut requirements = YamlReader::default().read(&String::from_utf8_lossy(&file.data)).ok()?;
    let fit = |required: &Value| {
        let mut required = required.as_object()?.clone();
        if let Some(alias) = required.shift_remove("alias").filter(|alias| !text(alias).is_empty()) {
            required.insert("name".into(), alias);
        }
        let name = required.get("name")?;
        chart.subcharts.iter().any(|stored| *name == stored.metadata.name).then(|| required.into())
    };
    let fitted: Vec<Value> = items(&requirements["dependencies"]).iter().filter_map(fit).collect();
    (fitted != items(&requirements["dependencies"])).then(|| {
        requirements["dependencies"] = fitted.into();
        yaml::write(&requirements)
    })
}
