use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use super::connection::Target;
use super::terminal::{ReportFormat, Terminal};
use super::{Outcome, options, terminal};
use crate::finding::Command;
use crate::ledger::journal::Entry;
use crate::ledger::record::whole_second;
use crate::ops::history::{self, CallHistory};

/// Show who changed which release through the gate, when, and how it ended
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard history -n team shop --since 7d")]
pub struct History {
    /// Only this release
    release: Option<String>,
    /// Only what began within this time, such as 24h or 30d
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    since: Option<Duration>,
    #[arg(long, short, value_enum, default_value_t)]
    output: ReportFormat,
    #[command(flatten)]
    target: Target,
}

impl History {
    pub async fn run(self) -> Result<Outcome> {
        let (cluster, namespace) = self.target.connect().await?;
        let CallHistory { calls, changes_whole_since, refusals_whole_since } =
            history::read(&cluster, &namespace, self.release.as_deref(), self.since, &Terminal).await?;
        match self.output {
            ReportFormat::Json => terminal::json(&json!({
                "calls": calls.iter().map(object).collect::<Value>(),
                "wholeSince": changes_whole_since.map(whole_second),
                "refusalsWholeSince": refusals_whole_since.map(whole_second),
            }))?,
            ReportFormat::Text if calls.is_empty() && changes_whole_since.is_some() => {
                terminal::line(&format!("No such change is among those that {namespace} still has on record."))?
            }
            ReportFormat::Text if calls.is_empty() => terminal::line(&format!(
                "No such change is on record in {namespace}. Changes are recorded after {}",
                Command::setup(&namespace).words("--gate")
            ))?,
            ReportFormat::Text => terminal::table(
                ["TIME", "USER", "ACTION", "RELEASE", "REVISION", "CHART", "OUTCOME"],
                calls.into_iter().map(cells),
            )?,
        }
        Ok(Outcome::Fine)
    }
}

fn object(call: &Entry) -> Value {
    json!({
        "time": whole_second(call.time), "user": call.user, "action": call.action, "release": call.release,
        "revision": call.revision, "chart": call.chart, "outcome": call.outcome, "cause": call.cause,
        "serial": call.serial,
    })
}

pub fn cells(call: Entry) -> [String; 7] {
    [
        whole_second(call.time).to_string(),
        call.user,
        call.action.to_string(),
        call.release,
        call.revision.map(|revision| revision.to_string()).unwrap_or_default(),
        call.chart.unwrap_or_default(),
        call.cause.map_or(call.outcome.to_string(), |cause| format!("{} ({cause})", call.outcome)),
    ]
}
