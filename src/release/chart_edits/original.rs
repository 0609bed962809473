//! The stored chart as a folder, with the edits that need no rendering.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use super::draft::{OWN_HELPERS, OWN_KEY, OWN_TEMPLATE};
use super::rendering::Document;
use super::template::Template;
use super::{apis, builtins, hooks};
use crate::release::convert::chart_files::{ChartFiles, RELEASE_VALUES, RefusedFile};
use crate::release::convert::destination::Destination;
use crate::release::helm2::given_values::GivenStrings;
use crate::release::helm2::values::{self, UnreadableValues};
use crate::release::helm2::{Config, Release, StoredChart};
use crate::yaml::YamlReader;

const GIT_IGNORE: &str = ".gitignore";
const HELM_IGNORE: &str = ".helmignore";
/// A shorter string is no secret.
const SHORT: usize = crate::release::helm2::given_values::MIN_CHARACTERS - 1;
/// Kubernetes' own words, which an edit may write.
const VOCABULARY: [&str; 6] =
    ["matchLabels", "maxSurge", "maxUnavailable", "OnDelete", "RollingUpdate", "rollingUpdate"];

pub struct OriginalChart {
    pub release: String,
    /// As they are stored, less the release's values. No path leads out of the folder.
    pub files: BTreeMap<String, Vec<u8>>,
    pub refused: Vec<RefusedFile>,
    pub has_blanked_values: bool,
    /// The files that hold one of the release's values, which git must not take.
    pub private_files: Vec<String>,
    /// The values that the release was given.
    pub(super) given: Value,
    /// Those over the chart's defaults.
    pub(super) effective: Value,
    pub(super) templates: BTreeMap<String, Template>,
    /// What was a `crd-install` hook, as files of `crds/`.
    pub(super) definitions: BTreeMap<String, String>,
    /// As Tiller rendered them.
    pub(super) hooks: Vec<Document>,
}

impl OriginalChart {
    /// `given` has the values of the release's other revisions. `destination` knows the objects of its hooks.
    pub fn new(release: &Release, mut given: GivenStrings, destination: Destination<'_>) -> Result<Self> {
        ensure!(!release.chart.metadata.name.is_empty(), "its record stores no chart");
        given.add(&release.config);
        let search = given.search()?;
        let ChartFiles { mut files, refused, has_blanked_values, ignored, .. } = ChartFiles::of(release, given)?;
        if let Some(path) =
            [OWN_HELPERS, OWN_TEMPLATE].iter().find(|path| files.keys().any(|own| own.starts_with(**path)))
        {
            anyhow::bail!("its chart has a file {path} of its own, and that name is needed");
        }
        let (raw, mut reader) = (files.remove(RELEASE_VALUES).unwrap_or_default(), YamlReader::default());
        let mut given = values::read(&Config { raw }, &mut reader).context(UnreadableValues::OfRelease)?;
        given.shift_remove(OWN_KEY);
        let mut effective = Value::from(values::defaults(&release.chart, &mut reader)?);
        json_patch::merge(&mut effective, &given.clone().into());
        // Charts ignore their `charts/` folder, and from a clone that lacks a subchart Helm deletes its objects.
        files.retain(|path, _| path.rsplit('/').next() != Some(GIT_IGNORE));
        match release.chart.files.iter().find(|file| file.name == HELM_IGNORE) {
            Some(stored) => files.insert(HELM_IGNORE.into(), stored.data.clone()),
            None => files.remove(HELM_IGNORE),
        };

        let mut templates = BTreeMap::new();
        for (path, content) in files.iter().filter(|(path, _)| scope_of(path).1.starts_with("templates/")) {
            let mut template = Template::new(path, content);
            builtins::restore(&mut template, release.version.cast_unsigned());
            apis::convert(&mut template, destination.served);
            templates.insert(path.clone(), template);
        }
        // A clone must have each file that the chart puts into anything but a Secret.
        let is_private = |path: &String| {
            let mut readers = readers_of(path, &templates).peekable();
            files.contains_key(path)
                && (readers.peek().is_none()
                    || readers.any(|reader| reader.text.contains("kind: Secret") || reader.text.contains("b64enc")))
        };
        let private_files = ignored.into_iter().filter(is_private).collect();
        let mut definitions = hooks::move_definitions(release, &mut templates, &search, destination);
        definitions.retain(|path, _| !files.contains_key(path) && !files.contains_key("crds"));
        Ok(Self {
            release: release.name.clone(),
            given: given.into(),
            hooks: hooks::recorded(release),
            files,
            refused,
            has_blanked_values,
            private_files,
            effective,
            templates,
            definitions,
        })
    }

    /// Takes what an earlier preparation has added out of a release's values.
    pub fn remove_own_values(values: &mut Value, chart: &StoredChart) {
        let Some(values) = values.as_object_mut() else { return };
        values.shift_remove(OWN_KEY);
        for subchart in &chart.subcharts {
            if let Some(own) = values.get_mut(&subchart.metadata.name) {
                Self::remove_own_values(own, subchart);
            }
        }
    }

    /// Whether git may take the value: each string in it is short, or is the release's name, or stands in the chart.
    pub(super) fn is_public(&self, value: &Value) -> bool {
        let is_public = |text: &str| {
            let stands_in = |template: &Template| template.text.contains(text);
            text.chars().all(|next| next.is_ascii_alphanumeric() || "-_./%".contains(next))
                && (text.len() <= SHORT
                    || text == self.release
                    || VOCABULARY.contains(&text)
                    || self.templates.values().any(stands_in))
        };
        match value {
            Value::Object(fields) => fields.iter().all(|(key, field)| is_public(key) && self.is_public(field)),
            Value::Array(list) => list.iter().all(|item| self.is_public(item)),
            Value::String(text) => is_public(text),
            _ => true,
        }
    }

    /// The templates that only hold definitions, in the same chart or subchart as this one.
    pub(super) fn helpers_of(&self, path: &str) -> impl Iterator<Item = &Template> {
        let scope = scope_of(path).0;
        self.templates.values().filter(move |other| other.is_helper() && scope_of(&other.path).0 == scope)
    }

    /// The private files that a template may read, by their paths in the top chart.
    pub(super) fn needed_private_files(&self) -> BTreeSet<&str> {
        let is_needed = |path: &&str| readers_of(path, &self.templates).next().is_some();
        self.private_files.iter().map(String::as_str).filter(is_needed).collect()
    }
}

/// The templates that read files, and name this one or its folder.
fn readers_of<'a>(
    path: &str,
    templates: &'a BTreeMap<String, Template>,
) -> impl Iterator<Item = &'a Template> + use<'a> {
    let start = format!("\"{}", scope_of(path).1.split('/').next().unwrap_or_default());
    templates.values().filter(move |template| template.text.contains(".Files") && template.text.contains(&start))
}

/// The names of the subcharts that a path leads through, and the rest of it.
pub fn scope_of(path: &str) -> (Vec<&str>, &str) {
    let (mut scope, mut rest) = (Vec::new(), path);
    while let Some((name, below)) = rest.strip_prefix("charts/").and_then(|rest| rest.split_once('/')) {
        scope.push(name);
        rest = below;
    }
    (scope, rest)
}

/// The map under our own key in the values of the chart or subchart that a path is in.
pub fn own_values<'a>(values: &'a mut Value, path: &str) -> &'a mut Value {
    let own = crate::json::field_mut(values, &[&scope_of(path).0[..], &[OWN_KEY]].concat());
    if !own.is_object() {
        *own = Map::new().into();
    }
    own
}
