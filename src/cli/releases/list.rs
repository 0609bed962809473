use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::cli::by_fix::{self, Found};
use crate::cli::connection::{ReleaseNamespace, Target};
use crate::cli::terminal::ReportFormat;
use crate::cli::{Outcome, terminal};
use crate::cluster::Namespaces;
use crate::ops::releases::list::{self, Listed, ListedState};

#[derive(Args)]
pub struct List {
    /// Those of every Tiller
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    #[arg(long, short, value_enum, default_value_t)]
    output: ReportFormat,
    #[command(flatten)]
    within: ReleaseNamespace,
    #[command(flatten)]
    target: Target,
}

impl List {
    pub async fn run(self) -> Result<Outcome> {
        let (cluster, namespace) = self.target.connect().await?;
        let scope = if self.all_namespaces { Namespaces::All } else { Namespaces::One(&namespace) };
        let mut releases = list::run(&cluster, scope).await?;
        let within = self.within.release_namespace;
        releases.retain(|release| within.as_ref().is_none_or(|within| release.namespace == *within));
        match self.output {
            ReportFormat::Json => terminal::json(&json!({"releases": releases}))?,
            ReportFormat::Text if !releases.is_empty() => print(&releases)?,
            ReportFormat::Text if let Some(within) = within => {
                terminal::line(&format!("None of these Helm 2 releases is deployed in {within}."))?
            }
            ReportFormat::Text if self.all_namespaces => terminal::line("No Helm 2 release in the cluster.")?,
            ReportFormat::Text => terminal::line(&format!("No Helm 2 release in {namespace}; -A looks everywhere."))?,
        }
        Ok(if releases.iter().all(|release| release.findings.is_empty()) { Outcome::Fine } else { Outcome::Findings })
    }
}

fn print(releases: &[Listed]) -> Result<()> {
    let header = ["TILLER", "NAME", "NAMESPACE", "CHART", "REVISION", "STATUS", "STATE", "FINDINGS"];
    terminal::table(header, releases.iter().map(row))?;
    let has_one_tiller = releases.iter().all(|release| release.tiller_namespace == releases[0].tiller_namespace);
    let mut found = Vec::new();
    for Listed { tiller_namespace, name, findings, .. } in releases {
        found.extend(findings.iter().map(|finding| Found {
            release: if has_one_tiller { name.clone() } else { format!("{tiller_namespace}/{name}") },
            name: finding.rule.to_string(),
            object: finding.object.to_string(),
            message: &finding.message,
            fix: &finding.fix,
        }));
    }
    by_fix::print(&found)?;
    terminal::line("")?;
    terminal::line(&summary(releases))
}

fn row(release: &Listed) -> [String; 8] {
    let mut rules: Vec<&str> = release.findings.iter().map(|finding| finding.rule.into()).collect();
    rules.dedup();
    let Listed { tiller_namespace, name, namespace, chart, revision, status, state, .. } = release;
    [
        tiller_namespace,
        name,
        namespace,
        chart,
        &revision.to_string(),
        &status.to_string(),
        &state.to_string(),
        &rules.join(","),
    ]
    .map(String::clone)
}

fn summary(releases: &[Listed]) -> String {
    let count = |test: fn(&Listed) -> bool| releases.iter().filter(|release| test(release)).count();
    let (ready, migrated) = (count(Listed::is_ready), count(|release| release.state == ListedState::Migrated));
    let (clean, left) = (count(|release| release.is_ready() && release.findings.is_empty()), releases.len() - migrated);
    if left == 0 {
        return format!("Every release has been migrated: {migrated} of {migrated}.");
    }
    format!(
        "{ready} of {left} ready to migrate ({clean} with no finding), {migrated} migrated, {} to be mended first.",
        left - ready
    )
}
