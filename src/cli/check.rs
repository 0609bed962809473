use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::documents::{self, Detail, Workload};
use super::terminal::FindingsFormat;
use super::{Outcome, sarif, terminal};
use crate::policy::Mode;

/// Give the webhook's verdict on manifests
#[derive(Args)]
#[command(after_help = "Example:\n  helm init -o yaml | tillerguard check -")]
pub struct Check {
    /// Judge as in a namespace with this mode
    #[arg(long, value_enum, default_value_t)]
    mode: Mode,
    #[arg(long, short, value_enum, default_value_t = FindingsFormat::Text)]
    output: FindingsFormat,
    /// YAML or JSON files, folders, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

impl Check {
    pub fn run(self) -> Result<Outcome> {
        let mut tillers: Vec<(String, Workload)> = Vec::new();
        let outcome = documents::judge_all(&self.files, self.mode, Detail::Verdicts, |source, documents| {
            let workloads = documents.into_iter().flat_map(|document| document.workloads);
            tillers.extend(workloads.map(|workload| (source.to_owned(), workload)));
            Ok(())
        })?;
        match self.output {
            FindingsFormat::Text if tillers.is_empty() && outcome == Outcome::Fine => {
                terminal::line("No Tiller found.")?
            }
            FindingsFormat::Text => {
                tillers
                    .iter()
                    .flat_map(|(source, found)| found.report(source))
                    .try_for_each(|line| terminal::line(&line))?;
            }
            FindingsFormat::Sarif => {
                let results = tillers.iter().flat_map(|(source, found)| {
                    found.verdict.findings.iter().map(|finding| sarif::Entry {
                        rule: finding.rule,
                        level: finding.action.into(),
                        message: &finding.message,
                        fix: &finding.fix,
                        object: format!("{}/{}/{}", found.namespace, found.kind, found.name),
                        place: (source.clone(), found.line),
                    })
                });
                terminal::json(&sarif::log(results, outcome != Outcome::Failed, &[]))?;
            }
            FindingsFormat::Json => {
                let entry = |(source, found): &(String, Workload)| {
                    json!({
                        "source": source, "kind": found.kind, "namespace": found.namespace, "name": found.name,
                        "allowed": found.verdict.is_allowed(), "findings": found.verdict.findings,
                    })
                };
                terminal::json(&json!({"tillers": tillers.iter().map(entry).collect::<Vec<_>>()}))?;
            }
        }
        Ok(outcome)
    }
}
