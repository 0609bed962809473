use anyhow::Result;
use clap::Args;
use serde_json::Value;

use super::connection::{Connection, Narrowing};
use super::terminal::FindingsFormat;
use super::{Outcome, sarif, terminal};
use crate::finding::Finding;
use crate::ops::audit::{self, AuditReport, AuditedWorkload};

/// List every Tiller in the cluster, its risks, and what to run next. It changes nothing
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard audit -o sarif > tillers.sarif")]
pub struct Audit {
    #[command(flatten)]
    narrowing: Narrowing,
    #[arg(long, short, value_enum, default_value_t = FindingsFormat::Text)]
    output: FindingsFormat,
    #[command(flatten)]
    connection: Connection,
}

impl Audit {
    pub async fn run(self) -> Result<Outcome> {
        let cluster = self.connection.connect().await?;
        let (_, report) = audit::run(cluster, self.narrowing.namespace).await?;
        match self.output {
            FindingsFormat::Text => print(&report)?,
            FindingsFormat::Json => terminal::json(&report)?,
            FindingsFormat::Sarif => terminal::json(&as_sarif(&report))?,
        }
        Ok(outcome(&report))
    }
}

fn outcome(report: &AuditReport) -> Outcome {
    Outcome::of(!report.unknown.is_empty(), Finding::count(report.all_findings()) > 0)
}

fn print(report: &AuditReport) -> Result<()> {
    if report.tillers.is_empty() {
        terminal::line(if report.unknown.is_empty() {
            "No Tiller found."
        } else {
            "No Tiller in what could be read."
        })?;
    } else {
        let header = ["NAMESPACE", "TILLER", "ACCOUNT", "STORAGE", "MODE", "NEXT POD, IF ENFORCED", "FINDINGS"];
        terminal::table(header, report.tillers.iter().map(|row| cells(report, row)))?;
    }
    if report.installed == Some(false) {
        terminal::line("tillerguard is not installed in this cluster.")?;
    }
    let mut object = None;
    for finding in report.all_findings() {
        if object.replace(&finding.object) != Some(&finding.object) {
            terminal::line("")?;
            terminal::line(&finding.object.to_string())?;
        }
        terminal::line(&format!("  {}: {}", finding.rule, finding.message))?;
        terminal::line(&format!("    fix: {}", finding.fix))?;
    }
    if !report.unknown.is_empty() {
        terminal::raw("\nUnknown, because it could not be read:\n")?;
        report.gaps().iter().try_for_each(|gap| terminal::line(&format!("  {gap}")))?;
    }
    Ok(())
}

fn as_sarif(report: &AuditReport) -> Value {
    let entries = report.all_findings().map(|finding| sarif::Entry {
        rule: finding.rule,
        level: finding.level,
        message: &finding.message,
        fix: &finding.fix,
        object: finding.object.to_string(),
        place: sarif::place_in_cluster(&finding.object),
    });
    sarif::log(entries, report.unknown.is_empty(), &report.unknown)
}

fn cells(report: &AuditReport, row: &AuditedWorkload) -> [String; 7] {
    let mode =
        row.mode.map_or(if report.installed == Some(false) { "-" } else { "unknown" }.into(), |mode| mode.to_string());
    let more = if report.unknown.is_empty() { "" } else { " + unknown" };
    [
        row.namespace.clone(),
        format!("{}/{}", row.kind, row.name),
        row.service_account.clone(),
        row.storage.map_or("unknown".into(), |storage| storage.to_string()),
        mode,
        row.next_restart.to_string(),
        format!("{}{more}", Finding::count(report.findings_of(row))),
    ]
}
