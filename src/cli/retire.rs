use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::Outcome;
use super::connection::Target;
use super::options::{self, ConsentOptions};
use super::terminal::Terminal;
use crate::ops::retire::Retirement;

/// Remove a Tiller whose releases have left, and keep new ones out of its namespace
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard retire -n team --backup prod-team-backup/releases.jsonl")]
pub struct Retire {
    /// The file for the Helm 2 records, as releases export writes it. It is never overwritten, and git ignores it
    #[arg(long, value_name = "FILE")]
    backup: PathBuf,
    /// A release that need not have been migrated. Its objects stay, and no Helm manages them; repeat for more
    #[arg(long = "abandon", value_name = "RELEASE")]
    abandoned: Vec<String>,
    /// How long to wait for Tiller to stop
    #[arg(long, default_value = "5m", value_parser = options::duration)]
    timeout: Duration,
    #[command(flatten)]
    consent: ConsentOptions,
    #[command(flatten)]
    target: Target,
}

impl Retire {
    pub async fn run(self) -> Result<Outcome> {
        let (cluster, namespace) = self.target.connect().await?;
        let Self { backup, abandoned, timeout, .. } = self;
        let retirement = Retirement { namespace, backup, abandoned, timeout };
        let may_go = retirement.run(&cluster, &Terminal, self.consent.into()).await?;
        Ok(if may_go { Outcome::Fine } else { Outcome::Findings })
    }
}
