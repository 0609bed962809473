use anyhow::Result;
use clap::Args;

use super::connection::Scope;
use super::terminal::{ReportFormat, Terminal};
use super::{Outcome, terminal};
use crate::ops::access;
use crate::survey::exposure::TillerExposure;
use crate::survey::holders::Holder;

/// List who can command a Tiller, through which binding, and who holds a certificate
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard access -A -o json")]
pub struct Access {
    #[arg(long, short, value_enum, default_value_t)]
    output: ReportFormat,
    #[command(flatten)]
    scope: Scope,
}

impl Access {
    pub async fn run(self) -> Result<Outcome> {
        let (cluster, namespace) = self.scope.connect().await?;
        let report = access::list(&cluster, namespace.as_deref(), &Terminal).await?;
        for gap in &report.unknown {
            terminal::note(&format!("warning: a Tiller may be missing, and with it those who need no login: {gap}"));
        }
        match self.output {
            ReportFormat::Json => terminal::json(&report)?,
            ReportFormat::Text if report.subjects.is_empty() => terminal::line("No Tiller found.")?,
            ReportFormat::Text => {
                let header = ["NAMESPACE", "KIND", "NAME", "ACCESS", "REACHES TILLER", "CERTIFICATES", "THROUGH"];
                terminal::table(header, report.subjects.iter().map(cells))?;
                let is_sure = |exposure: &&TillerExposure| exposure.pods.is_some() || report.unknown.is_empty();
                let mut remarks = report.tillers.iter().filter(is_sure).flat_map(TillerExposure::remarks);
                remarks.try_for_each(|remark| terminal::line(&remark))?;
            }
        }
        Ok(Outcome::Fine)
    }
}

fn cells(holder: &Holder) -> [String; 7] {
    [
        holder.namespace.clone(),
        holder.kind.to_string(),
        holder.name.clone(),
        holder.access_text(),
        if holder.may_reach_tiller { "yes" } else { "no" }.into(),
        holder.certificates_text(),
        holder.ways_text(),
    ]
}
