use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::connection::Scope;
use super::terminal::{ReportFormat, Terminal};
use super::{Outcome, terminal};
use crate::ops::access::holders::{self, Holder, Way};

/// List who may log in to a Tiller, through which binding, and who holds a certificate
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
        let holders = holders::list(&cluster, namespace.as_deref(), &Terminal).await?;
        match self.output {
            ReportFormat::Json => terminal::json(&json!({"subjects": holders}))?,
            ReportFormat::Text if holders.is_empty() => terminal::line("No Tiller found.")?,
            ReportFormat::Text => terminal::table(
                ["NAMESPACE", "KIND", "NAME", "ACCESS", "REACHES TILLER", "CERTIFICATES", "MAY LOG IN THROUGH"],
                holders.iter().map(cells),
            )?,
        }
        Ok(Outcome::Fine)
    }
}

fn cells(holder: &Holder) -> [String; 7] {
    let logged_out = holder.certificates.iter().filter(|held| held.logged_out).filter_map(|held| held.not_after).max();
    let logged_out = logged_out.map(|end| format!(", and logged out until {end}")).unwrap_or_default();
    let way = |Way { binding, group, .. }: &Way| match group {
        Some(group) => format!("{binding} (as {group})"),
        None => binding.clone(),
    };
    [
        holder.namespace.clone(),
        holder.kind.to_string(),
        holder.name.clone(),
        holder.access.map_or("none".into(), |access| access.to_string()),
        if holder.may_reach_tiller { "yes" } else { "no" }.into(),
        format!("{}{logged_out}", holder.live_certificates),
        if holder.may_log_in {
            holder.through.iter().map(way).collect::<Vec<_>>().join(", ")
        } else {
            "nothing".into()
        },
    ]
}
