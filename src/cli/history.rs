use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use super::connection::Scope;
use super::terminal::{ReportFormat, Terminal};
use super::{Outcome, options, terminal};
use crate::ledger::journal::Entry;
use crate::ledger::record::whole_second;
use crate::ops::history::{Found, Request};

const HEADER: [&str; 7] = ["TIME", "USER", "ACTION", "RELEASE", "REVISION", "CHART", "OUTCOME"];

/// Show who changed which release through the gate, when, and how it ended
#[derive(Args)]
#[command(
    after_help = "Examples:\n  tillerguard history -n team shop --since 7d\n  tillerguard history -A --user leaver"
)]
pub struct History {
    /// Only this release
    release: Option<String>,
    /// Only the calls of this user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only what began within this time, such as 24h or 30d
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    since: Option<Duration>,
    #[arg(long, short, value_enum, default_value_t)]
    output: ReportFormat,
    #[command(flatten)]
    scope: Scope,
}

impl History {
    pub async fn run(self) -> Result<Outcome> {
        let (cluster, namespace) = self.scope.connect().await?;
        let request = Request { namespace, release: self.release, user: self.user, since: self.since };
        let Found { calls, changes_whole_since, refusals_whole_since } = request.read(&cluster, &Terminal).await?;
        let place = request.namespace.as_deref().unwrap_or("the cluster");
        match self.output {
            ReportFormat::Json => terminal::json(&json!({
                "calls": calls.iter().map(object).collect::<Value>(),
                "wholeSince": changes_whole_since.map(whole_second),
                "refusalsWholeSince": refusals_whole_since.map(whole_second),
            }))?,
            ReportFormat::Text if calls.is_empty() && changes_whole_since.is_some() => {
                terminal::line(&format!("No such change is among those that {place} still has on record."))?
            }
            ReportFormat::Text if calls.is_empty() => terminal::line(&format!(
                "No such change is on record in {place}. Only a Tiller behind the gate records them."
            ))?,
            ReportFormat::Text if request.namespace.is_some() => {
                terminal::table(HEADER, calls.into_iter().map(|(_, call)| cells(call)))?
            }
            ReportFormat::Text => {
                let rows = calls.into_iter().map(|(namespace, call)| with_first(namespace, cells(call)));
                terminal::table(with_first("NAMESPACE", HEADER), rows)?
            }
        }
        Ok(Outcome::Fine)
    }
}

fn with_first<T>(first: T, [time, user, action, release, revision, chart, outcome]: [T; 7]) -> [T; 8] {
    [first, time, user, action, release, revision, chart, outcome]
}

fn object((namespace, call): &(String, Entry)) -> Value {
    json!({
        "time": whole_second(call.time), "user": call.user, "action": call.action, "release": call.release,
        "revision": call.revision, "chart": call.chart, "outcome": call.outcome, "cause": call.cause,
        "serial": call.serial, "namespace": namespace,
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
