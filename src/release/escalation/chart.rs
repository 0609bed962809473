//! The templates that could render under Helm 3 what they never showed to Tiller. Only a rehearsal can be sure.

use serde_json::json;

use crate::finding::{Finding, Fix, Rule};
use crate::release::convert::destination::Destination;
use crate::release::helm2::StoredChart;
use crate::release::rights::{Permission, Scope, TillerRights};

/// What a template can read to learn which Helm renders it.
const TELLTALES: [&str; 4] = [".Release.Service", ".Release.Time", "HelmVersion", "TillerVersion"];
/// The words by which an action chooses, where most charts only print `.Release.Service` in a label.
const CHOICES: [&str; 8] = ["if", "with", "eq", "ne", "contains", "hasPrefix", "hasKey", "ternary"];

/// One finding for each template with a kind that Tiller may not create, in a chart that asks which Helm renders it.
pub fn findings(chart: &StoredChart, rights: &TillerRights, destination: Destination<'_>) -> Vec<Finding> {
    let mut templates = Vec::new();
    collect(chart, &chart.metadata.name, &mut templates);
    // A helper in one file can choose for any other.
    let is_helper = |path: &str| path.rsplit('/').next().is_some_and(|file| file.starts_with('_'));
    let has_choosing_helper = templates.iter().any(|(path, source)| is_helper(path) && chooses_by_helm(source));
    templates.retain(|(_, source)| has_choosing_helper || chooses_by_helm(source));
    let finding = |(path, source): &(String, String)| {
        let kind = kinds(source).find(|kind| may_escalate(kind, source, rights, destination))?;
        let message = format!(
            "the chart asks which Helm renders it, and this template holds a {kind}, which may be beyond Tiller's rights"
        );
        Some(Finding::warning(Rule::Escalates, path.clone(), message, Fix::default()))
    };
    templates.iter().filter_map(finding).collect()
}

fn collect(chart: &StoredChart, folder: &str, templates: &mut Vec<(String, String)>) {
    for file in &chart.templates {
        templates.push((format!("{folder}/{}", file.name), String::from_utf8_lossy(&file.data).into_owned()));
    }
    for subchart in &chart.subcharts {
        collect(subchart, &format!("{folder}/charts/{}", subchart.metadata.name), templates);
    }
}

fn chooses_by_helm(source: &str) -> bool {
    source.split("{{").skip(1).filter_map(|rest| rest.split("}}").next()).any(|action| {
        let mut words = action.split(|character: char| !character.is_alphanumeric());
        let sets_variable = action.trim_start_matches(['-', ' ']).starts_with('$') && action.contains('=');
        TELLTALES.iter().any(|telltale| action.contains(telltale))
            && (sets_variable || words.any(|word| CHOICES.contains(&word)))
    })
}

fn kinds(source: &str) -> impl Iterator<Item = &str> {
    let values = source.split("kind").skip(1).filter_map(|rest| rest.trim_start_matches('"').strip_prefix(':'));
    values
        .filter_map(|rest| rest.trim_start_matches([' ', '"', '\'']).split(|next: char| !next.is_alphanumeric()).next())
}

/// What a role or a binding would say can't be known from its template, nor where a `namespace` field leads.
fn may_escalate(kind: &str, source: &str, rights: &TillerRights, destination: Destination<'_>) -> bool {
    let names_namespace = source
        .split("namespace:")
        .skip(1)
        .any(|rest| !rest.lines().next().is_some_and(|value| value.contains(".Release.Namespace")));
    destination.served.versions_of(kind).filter(|version| source.contains(version)).any(|api_version| {
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "any"}});
        destination.place(&object).is_some_and(|address| {
            let scope = if names_namespace { Scope::Cluster } else { Scope::of(&address) };
            let create = Permission::new("create", address.group(), &address.plural, &scope);
            ["Role", "RoleBinding"].contains(&kind) || !rights.holds(&create, destination.namespace)
        })
    })
}
