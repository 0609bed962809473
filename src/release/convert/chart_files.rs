//! A stored chart as the files of a chart folder.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::Value;

use crate::json::{items, text};
use crate::release::helm2::given_values::{GivenSearch, GivenStrings};
use crate::release::helm2::{Release, StoredChart, reused_values};
use crate::release::helm3::chart_metadata;
use crate::text::printable;
use crate::yaml::{self, YamlReader};

/// Beside `Chart.yaml`: the values that the release was given.
pub const RELEASE_VALUES: &str = "release-values.yaml";
const HELM_IGNORE: &str = ".helmignore";
const GIT_IGNORE: &str = ".gitignore";
/// These programs run commands that the files in their folders name.
const VERSION_CONTROL: [&str; 5] = [".git", ".hg", ".svn", ".bzr", ".jj"];
/// What every common file system takes.
const MAX_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 1000;

#[derive(Default)]
pub struct ChartFiles {
    /// The files by their relative paths. No path leads out of the folder or through another file.
    pub files: BTreeMap<String, Vec<u8>>,
    pub refused: Vec<RefusedFile>,
    /// Whether values of the release's were taken out of a `values.yaml`.
    pub has_blanked_values: bool,
    /// The chart's files that hold one of the release's values, and that git is told to ignore.
    pub ignored: Vec<String>,
    /// Those that do too, but that git must take: from a chart that lacks a template, Helm deletes its objects.
    pub to_review: Vec<String>,
}

pub struct RefusedFile {
    pub path: String,
    pub reason: &'static str,
}

impl ChartFiles {
    /// `given` has the values of the release's other revisions, which may have reached this one's chart.
    pub fn of(release: &Release, mut given: GivenStrings) -> Result<Self> {
        given.add(&release.config);
        let search = given.search()?;
        let divided = reused_values::divide(release, &search);
        let mut chart = Self::default();
        chart.add(RELEASE_VALUES.to_owned(), divided.release.map_or_else(|| release.config.raw.clone(), Vec::from));
        for list in [HELM_IGNORE, GIT_IGNORE] {
            let stored = release.chart.files.iter().find(|file| file.name == list);
            chart.add(list.to_owned(), stored.map(|file| file.data.clone()).unwrap_or_default());
            // They may hold passwords, which neither `helm package` nor `git add` must take.
            chart.append(list, &format!("/{RELEASE_VALUES}"));
        }
        if release.chart.files.iter().all(|file| file.name != GIT_IGNORE) {
            // A template can list the chart's files.
            chart.append(HELM_IGNORE, &format!("/{GIT_IGNORE}"));
        }
        chart.add_chart(&release.chart, "");
        let mut others: Vec<String> = chart.files.keys().filter(|path| *path != RELEASE_VALUES).cloned().collect();
        for (path, defaults) in divided.defaults {
            others.retain(|other| *other != path);
            if let Some(stored) = chart.files.get_mut(&path) {
                chart.has_blanked_values |= *stored != defaults;
                *stored = defaults;
            }
        }
        chart.keep_from_git(others, &search);
        Ok(chart)
    }

    /// Helm 2 stored every file of a chart's folder, so a file of values that lay there is among them.
    fn keep_from_git(&mut self, mut paths: Vec<String>, search: &GivenSearch) {
        paths
            .retain(|path| ![HELM_IGNORE, GIT_IGNORE].contains(&path.as_str()) && search.is_in_file(&self.files[path]));
        for path in paths {
            let name = path.rsplit('/').next().unwrap_or_default();
            if ["Chart.yaml", "requirements.yaml"].contains(&name) || path.split('/').any(|part| part == "templates") {
                self.to_review.push(path);
                continue;
            }
            // The list nearest to a file has the last word.
            let mut folders = path.rmatch_indices('/').map(|(end, _)| &path[..=end]);
            let folder = folders.find(|folder| self.files.contains_key(&format!("{folder}{GIT_IGNORE}"))).unwrap_or("");
            self.append(&format!("{folder}{GIT_IGNORE}"), &git_pattern(&path[folder.len()..]));
            self.ignored.push(path);
        }
    }

    fn append(&mut self, list: &str, line: &str) {
        let content = self.files.entry(list.to_owned()).or_default();
        let line_break = if content.last().is_none_or(|last| *last == b'\n') { "" } else { "\n" };
        content.extend(format!("{line_break}{line}\n").bytes());
    }

    fn add_chart(&mut self, chart: &StoredChart, folder: &str) {
        self.add(format!("{folder}Chart.yaml"), yaml::write(&chart_metadata(&chart.metadata)).into());
        self.add(format!("{folder}values.yaml"), chart.values.raw.clone());
        let requirements = fitted_requirements(chart);
        for file in chart.templates.iter().chain(&chart.files) {
            match (file.name.as_str(), &requirements) {
                ("requirements.yaml", Some(fitted)) => {
                    self.add(format!("{folder}{}", file.name), fitted.clone().into())
                }
                ("requirements.lock", Some(_)) => {}
                (HELM_IGNORE | GIT_IGNORE, _) if folder.is_empty() => {}
                _ => self.add(format!("{folder}{}", file.name), file.data.clone()),
            }
        }
        for subchart in &chart.subcharts {
            self.add_chart(subchart, &format!("{folder}charts/{}/", subchart.metadata.name));
        }
    }

    fn add(&mut self, path: String, content: Vec<u8>) {
        match self.fault_of(&path) {
            Some(reason) => self.refused.push(RefusedFile { path, reason }),
            None => drop(self.files.insert(path, content)),
        }
    }

    fn fault_of(&self, path: &str) -> Option<&'static str> {
        let has_part = |test: fn(&str) -> bool| path.split('/').any(test);
        let below = format!("{path}/");
        let is_folder = || self.files.range(below.clone()..).next().is_some_and(|(other, _)| other.starts_with(&below));
        let meets_file = || below.match_indices('/').any(|(end, _)| self.files.contains_key(&below[..end]));
        if path.len() > MAX_PATH_BYTES || has_part(|part| part.len() > MAX_NAME_BYTES) {
            Some("its name is too long for a file")
        } else if has_part(|part| ["", ".", ".."].contains(&part) || part.contains('\\')) {
            Some("it leads out of the chart")
        } else if printable(path) != path {
            Some("its name holds a control character")
        } else if has_part(is_version_control) {
            Some("it belongs to version control, which can run commands from it")
        } else {
            (is_folder() || meets_file()).then_some("it would replace another of the chart's files")
        }
    }
}

/// The line of a `.gitignore` that names this file, and no other.
pub fn git_pattern(path: &str) -> String {
    let escape = |character| ["\\".repeat(usize::from("*?[ ".contains(character))), String::from(character)];
    format!("/{}", path.chars().flat_map(escape).collect::<String>())
}

/// Some file systems ignore case, invisible characters and a dot at the end.
fn is_version_control(name: &str) -> bool {
    let visible: String = name.chars().filter(char::is_ascii_graphic).collect();
    VERSION_CONTROL.iter().any(|folder| visible.trim_end_matches('.').eq_ignore_ascii_case(folder))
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
