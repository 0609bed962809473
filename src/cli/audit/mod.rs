mod accounts;
mod certificates;
mod releases;
mod report;
mod survey;
mod tillers;

use anyhow::Result;
use clap::Args;

use self::report::Report;
use self::survey::Survey;
use super::connection::{Connection, namespace_name};
use super::terminal::FindingsFormat;
use super::{Outcome, terminal};
use crate::cluster::Cluster;

/// List every Tiller in the cluster, its risks, and what to run next. It changes nothing
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard audit -o sarif > tillers.sarif")]
pub struct Audit {
    /// Look at one namespace only
    #[arg(long, short, value_parser = namespace_name)]
    namespace: Option<String>,
    #[arg(long, short, value_enum, default_value_t = FindingsFormat::Text)]
    output: FindingsFormat,
    #[command(flatten)]
    connection: Connection,
}

impl Audit {
    pub async fn run(self) -> Result<Outcome> {
        let cluster = Cluster(self.connection.connect().await?);
        let mut report = Report::default();
        let survey = Survey::take(cluster, self.namespace.unwrap_or_default(), &mut report).await?;
        tillers::check(&survey, &mut report).await;
        accounts::check(&survey, &mut report).await;
        releases::check(&survey, &mut report);
        certificates::check(&survey, &mut report).await;
        match self.output {
            FindingsFormat::Text => report.print()?,
            FindingsFormat::Json => terminal::json(&report)?,
            FindingsFormat::Sarif => terminal::json(&report.sarif())?,
        }
        Ok(report.outcome())
    }
}
