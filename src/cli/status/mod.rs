mod fleet;
mod html;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::json;

use super::connection::{Connection, ConnectionNames, Narrowing};
use super::{Outcome, options, terminal};
use crate::finding::Finding;
use crate::ops::status::{ClusterStatus, Request, TillerStatus};
use crate::text::some_of;

/// Show how far each Tiller has come, and the one command to run next. It changes nothing
#[derive(Args)]
#[command(after_help = "Examples:\n  tillerguard status\n  tillerguard status --all-contexts -o html > tillers.html")]
pub struct Status {
    #[command(flatten)]
    narrowing: Narrowing,
    /// Every cluster of the kubeconfig. Nothing is asked, not even by a credential plugin
    #[arg(long, conflicts_with_all = ["context", "kube_cluster", "server", "token"])]
    all_contexts: bool,
    /// With --all-contexts: how long one cluster may take in all
    #[arg(long, default_value = "5m", value_parser = options::duration)]
    timeout: Duration,
    /// html is one file for an auditor, with who can deploy and recent changes
    #[arg(long, short, value_enum, default_value_t = Format::Text)]
    output: Format,
    /// Read this context for the run with --all-contexts that has started this one
    #[arg(long, hide = true, requires = "all_contexts")]
    for_fleet: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
    Html,
}

impl Status {
    pub async fn run(self) -> Result<Outcome> {
        if let Some(context) = &self.for_fleet {
            return fleet::read_one(&self, context).await.map(|()| Outcome::Fine);
        }
        let clusters = if self.all_contexts {
            fleet::read_all(&self).await?
        } else {
            let mut status = unread(&self.connection);
            status.read(self.connection.connect().await, &self.request()).await;
            vec![status]
        };
        match self.output {
            Format::Text => self.print(&clusters)?,
            Format::Json => terminal::json(&json!({"clusters": clusters}))?,
            Format::Html => terminal::raw(&html::page(&clusters, self.narrowing.namespace.as_deref()))?,
        }
        Ok(clusters.iter().map(outcome).max().unwrap_or_default())
    }

    fn request(&self) -> Request {
        Request { namespace: self.narrowing.namespace.clone(), has_details: self.output == Format::Html }
    }

    fn print(&self, clusters: &[ClusterStatus]) -> Result<()> {
        let header = ["CLUSTER", "NAMESPACE", "STAGE", "FINDINGS", "MIGRATED", "UPGRADED", "NEXT"];
        let rows = clusters.iter().flat_map(rows);
        if self.all_contexts {
            terminal::table(header, rows)?;
        } else {
            let [_, header @ ..] = header;
            clusters.iter().try_for_each(|cluster| terminal::line(&format!("Cluster: {}", cluster.name())))?;
            terminal::table(header, rows.map(|[_, cells @ ..]| cells))?;
        }
        // Many Tillers wait for one thing, such as the install.
        let mut waiting: BTreeMap<&String, Vec<String>> = BTreeMap::new();
        for cluster in clusters {
            let own = cluster.tillers.iter().map(|tiller| (&tiller.needs, tiller.namespace.as_str()));
            for (needs, name) in own.chain([(&cluster.needs, "cluster")]) {
                let name = if self.all_contexts { format!("{}/{name}", cluster.context) } else { name.to_owned() };
                if let Some(needs) = needs {
                    waiting.entry(needs).or_default().push(name);
                }
            }
        }
        waiting.iter().try_for_each(|(needs, names)| {
            terminal::line("").and_then(|()| terminal::line(&format!("Needed for {}: {needs}", some_of(names))))
        })
    }
}

fn unread(connection: &Connection) -> ClusterStatus {
    let ConnectionNames { context, server, user } = connection.names();
    ClusterStatus { context, server, user, ..ClusterStatus::default() }
}

fn outcome(cluster: &ClusterStatus) -> Outcome {
    Outcome::of(cluster.error.is_some(), cluster.count_findings() > 0)
}

/// One for each Tiller, and one for what concerns the whole cluster.
fn rows(cluster: &ClusterStatus) -> Vec<[String; 7]> {
    let more = if cluster.error.is_some() { " + unknown" } else { "" };
    let of_tiller = |tiller: &TillerStatus| {
        [
            cluster.context.clone(),
            tiller.namespace.clone(),
            tiller.stage.to_string(),
            format!("{}{more}", tiller.findings),
            migrated(tiller),
            tiller.releases.map_or("unknown".into(), |count| count.upgraded.to_string()),
            if tiller.next.is_empty() { "nothing".into() } else { tiller.next.to_string() },
        ]
    };
    let of_cluster = |stage: &str, findings: &str, next: &str| {
        [&cluster.context, "-", stage, findings, "-", "-", next].map(str::to_owned)
    };
    let mut rows: Vec<[String; 7]> = cluster.tillers.iter().map(of_tiller).collect();
    let findings = Finding::count(&cluster.findings);
    if findings > 0 || (rows.is_empty() && cluster.error.is_none()) {
        let stage = if rows.is_empty() && cluster.error.is_none() { "no Tiller" } else { "cluster" };
        let next = if findings > 0 { cluster.next.to_string() } else { "nothing".into() };
        rows.push(of_cluster(stage, &findings.to_string(), &next));
    }
    rows.extend(cluster.error.iter().map(|error| of_cluster("unknown", "unknown", &format!("error: {error}"))));
    rows
}

fn migrated(tiller: &TillerStatus) -> String {
    tiller.releases.map_or("unknown".into(), |count| format!("{} of {}", count.migrated, count.helm2 + count.migrated))
}
