//! Which of a chart's values fills a field, read from the line of the template that writes it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::exposure::Exposures;
use super::fields::{self, FieldPath};
use super::proxy::redact::is_harmless;
use super::proxy::{Outcome, Write};
use crate::cluster::name_of;
use crate::release::helm3::content::{HelmRecord, objects_of};
use crate::release::manifest::kind_of;
use crate::text::some_of;

pub struct Templates<'a> {
    chart: &'a Path,
    manifest: &'a str,
    pub exposures: Exposures,
}

impl<'a> Templates<'a> {
    pub fn new(chart: &'a Path, record: &'a HelmRecord) -> Self {
        Self { chart, manifest: &record.manifest, exposures: Exposures::new() }
    }

    /// The values that a fix could name for a key of a Secret which the upgrade changes.
    pub fn values_behind_secrets(&self, writes: &[Write]) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for write in writes.iter().filter(|write| write.resource.is_of_secrets()) {
            let mut changed = match &write.outcome {
                Outcome::Updated { live, result } => fields::changed(live, result),
                Outcome::Deleted { live, hook: Some(_) } => fields::changed(live, &serde_json::json!({})),
                _ => continue,
            };
            changed.retain(|field| field.is_under(&["data"]));
            let (prefix, template) = self.template_of(write).unwrap_or_default();
            let found = changed.iter().flat_map(|field| values_behind(&template, field.last_key()));
            names.extend(found.map(|name| format!("{prefix}{name}")));
        }
        names
    }

    /// How to make the chart render what is live in these fields.
    pub fn how_to_keep(&self, write: &Write, fields: &[&FieldPath], live: &Value) -> String {
        let (prefix, template) = self.template_of(write).unwrap_or_default();
        let (mut settings, mut names, mut is_complete) = (Vec::new(), Vec::new(), true);
        let mut warnings = BTreeSet::new();
        let is_secret = |field: &&FieldPath| write.resource.is_of_secrets() && field.is_under(&["data"]);
        for field in fields {
            let mut found = values_behind(&template, field.last_key());
            if is_secret(field) {
                found.retain(|name| {
                    let warning = self.why_not_to_give(&format!("{prefix}{name}"));
                    warnings.extend(warning.clone());
                    warning.is_none()
                });
            }
            is_complete &= !found.is_empty();
            match (found.as_slice(), field.of(live)) {
                ([only], value @ (Value::Number(_) | Value::Bool(_))) if is_harmless(write, field) => {
                    settings.push(format!("--set {prefix}{only}={value}"))
                }
                _ => names.extend(found.iter().map(|name| format!("{prefix}{name}"))),
            }
        }
        names.dedup();
        let mut steps = Vec::new();
        if !settings.is_empty() {
            steps.push(format!("upgrade with {}", settings.join(" ")));
        }
        if !names.is_empty() {
            steps.push(format!("give the live value in {}", some_of(&names)));
        }
        if !is_complete {
            let which = if steps.is_empty() { "it" } else { "the rest" };
            steps.push(if fields.iter().any(is_secret) {
                format!("make the Secret's template read {which} from a new value, which you give beside the chart")
            } else {
                format!("put {which} into the chart's values or its template")
            });
        }
        format!("to keep what is live, {}{}", steps.join(", and "), String::from_iter(warnings))
    }

    /// `None` if the chart is known to write this value into Secrets alone.
    fn why_not_to_give(&self, name: &str) -> Option<String> {
        match self.exposures.get(name).map(Vec::as_slice) {
            Some([]) => None,
            Some(objects) => Some(format!(
                ". Do not set {name} to it: the chart also writes that into {}, where it is not secret",
                some_of(objects)
            )),
            None => Some(format!(". Before you set {name} to it, see that the chart writes that only into Secrets")),
        }
    }

    /// Returns the prefix of its subchart's values, and the template's text. `None` for a chart that is an archive.
    fn template_of(&self, write: &Write) -> Option<(String, String)> {
        let is_it = |object: &Value| kind_of(object) == write.kind && name_of(object) == write.resource.name;
        let mut documents = self.manifest.split("\n---").filter(|document| document.contains(&write.resource.name));
        let document = documents.find(|document| objects_of(document).iter().any(is_it))?;
        let source = document.lines().find_map(|line| line.strip_prefix("# Source: "))?;
        let parts: Vec<&str> = source.split('/').skip(1).collect();
        if parts.contains(&"..") {
            return None;
        }
        let subcharts = parts.chunks_exact(2).take_while(|pair| pair[0] == "charts");
        let prefix = subcharts.flat_map(|pair| [pair[1], "."]).collect();
        Some((prefix, std::fs::read_to_string(self.chart.join(PathBuf::from_iter(parts))).ok()?))
    }
}

/// The values that are named on the template's lines for this key.
fn values_behind<'a>(template: &'a str, key: &str) -> Vec<&'a str> {
    let mut names = Vec::new();
    for line in
        template.lines().filter_map(|line| line.trim_start_matches([' ', '-']).strip_prefix(key)?.strip_prefix(':'))
    {
        for rest in line.split(".Values.").skip(1) {
            let name = rest.split(|next: char| !next.is_ascii_alphanumeric() && !"._".contains(next)).next();
            names.extend(name.filter(|name| !name.is_empty() && !names.contains(name)));
        }
    }
    names
}
