use std::num::NonZeroUsize;

use anyhow::Result;
use clap::Args;

use super::Outcome;
use super::connection::{ReleaseNamespace, Target};
use super::options::{ConsentOptions, help};
use super::terminal::Terminal;
use crate::ops::migrate::{self, MigrateOptions};

/// Make Helm 2 releases Helm 3 releases, with no object replaced and no pod restarted
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard migrate -n kube-system shop blog")]
#[command(mut_arg("dry_run", help("Convert and check everything, show the plan, and change nothing")))]
pub struct Migrate {
    /// The releases [default: all of this Tiller's]
    #[arg(value_name = "RELEASE")]
    releases: Vec<String>,
    /// Give Helm 3 only the last N revisions, and the deployed one [default: all]
    #[arg(long, value_name = "N", conflicts_with = "undo")]
    history: Option<NonZeroUsize>,
    /// Give Helm 3 this release whole, though it holds what Tiller may not write; repeat it for others
    #[arg(long, value_name = "RELEASE", conflicts_with = "undo")]
    allow_escalation: Vec<String>,
    /// Give Helm 3 this release without what Tiller may not write; repeat it for others
    #[arg(long, value_name = "RELEASE", conflicts_with = "undo")]
    drop_escalation: Vec<String>,
    /// Give the releases back to Tiller, unless Helm 3 has changed them
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    consent: ConsentOptions,
    #[command(flatten)]
    within: ReleaseNamespace,
    #[command(flatten)]
    target: Target,
}

impl Migrate {
    pub async fn run(self) -> Result<Outcome> {
        let (cluster, namespace) = self.target.connect().await?;
        let consent = self.consent.into();
        let options = MigrateOptions {
            tiller_namespace: namespace,
            releases: self.releases,
            release_namespace: self.within.release_namespace,
            history: self.history.map(usize::from),
            allow_escalation: self.allow_escalation,
            drop_escalation: self.drop_escalation,
        };
        let refused = if self.undo {
            migrate::undo(&cluster, &options, &Terminal, consent).await?
        } else {
            migrate::migrate(&cluster, &options, &Terminal, consent).await?
        };
        Ok(if refused == 0 { Outcome::Fine } else { Outcome::Findings })
    }
}
