//! Which of a chart's values fills a field, read from the line of the template that writes it.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::fields::FieldPath;
use super::proxy::Write;
use super::record::{HelmRecord, objects_of};
use crate::cluster::name_of;
use crate::release::manifest::kind_of;
use crate::text::some_of;

pub struct Templates<'a> {
    chart: &'a Path,
    manifest: &'a str,
}

impl<'a> Templates<'a> {
    pub fn new(chart: &'a Path, record: &'a HelmRecord) -> Self {
        Self { chart, manifest: &record.manifest }
    }

    /// How to make the chart render what is live in these fields.
    pub fn how_to_keep(&self, write: &Write, fields: &[&FieldPath], live: &Value) -> String {
        let (prefix, template) = self.template_of(write).unwrap_or_default();
        let (mut settings, mut names, mut is_complete) = (Vec::new(), Vec::new(), true);
        for field in fields {
            let found = values_behind(&template, field.last_key());
            is_complete &= !found.is_empty();
            match (found.as_slice(), field.of(live)) {
                ([only], value @ (Value::Number(_) | Value::Bool(_))) => {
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
            steps.push(format!("put {which} into the chart's values or its template"));
        }
        format!("to keep what is live, {}", steps.join(", and "))
    }

    /// With the prefix of its values, which is that of its subchart. `None` for a chart that is an archive.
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
