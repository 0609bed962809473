use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::Outcome;
use super::connection::{Target, namespace_name};
use super::terminal::{ObjectsFormat, Terminal};
use crate::ops::setup::{self, Coverage, GateSwitch, Options};
use crate::plan::Consent;

/// Make a Tiller safe: its own account, least rights, releases in Secrets, mutual TLS and the gate
#[derive(Args)]
#[command(after_help = "Examples:\n  tillerguard setup -n team\n  tillerguard setup -n tiller --from kube-system")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Setup {
    /// Move the Tiller of this namespace here, with its releases and its Service
    #[arg(long, value_name = "OLD_NS", value_parser = namespace_name, conflicts_with = "output")]
    from: Option<String>,
    /// A namespace that Tiller may deploy to; repeat for more [default: those of its releases, or else its own]
    #[arg(long = "resource-namespace", value_name = "NS", value_parser = namespace_name)]
    resource_namespaces: Vec<String>,
    /// Bind Tiller's account to cluster-admin
    #[arg(long, conflicts_with = "undo")]
    cluster_admin: bool,
    /// Grant what the deployed releases need, even if Tiller has not had it. Exits 1 if one is left out
    #[arg(long, conflicts_with_all = ["undo", "cluster_admin"])]
    fit_releases: bool,
    /// As --fit-releases, and fit this release although its rights amount to cluster-admin, or its hooks reach beyond its namespace; repeat for more
    #[arg(long, value_name = "RELEASE", conflicts_with_all = ["undo", "cluster_admin"])]
    allow_escalation: Vec<String>,
    /// A label for every object that is made; repeat for more
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = super::options::key_value)]
    labels: Vec<(String, String)>,
    /// An annotation for every object that is made; repeat for more
    #[arg(long = "annotation", value_name = "KEY=VALUE", value_parser = super::options::key_value)]
    annotations: Vec<(String, String)>,
    /// Delete the records that have been moved, each once its copy has been read back
    #[arg(long)]
    prune: bool,
    /// Go on although a release is PENDING
    #[arg(long)]
    ignore_pending: bool,
    /// Set warn mode, move the releases back to ConfigMaps, and remove what setup made. After --from, move Tiller back
    #[arg(long)]
    undo: bool,
    /// Add the gate even after --no-gate, and fail if it can't run
    #[arg(long, conflicts_with = "undo")]
    gate: bool,
    /// Do without the gate, or take it away. Later runs remember this
    #[arg(long, conflicts_with_all = ["gate", "undo"])]
    no_gate: bool,
    /// How long to wait for Tiller to stop, and to be ready again
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Show the plan and change nothing
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run: print the objects, for a GitOps repository
    #[arg(long, short, value_enum, requires = "dry_run", conflicts_with = "undo")]
    output: Option<ObjectsFormat>,
    /// Do not ask before carrying out the plan
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    target: Target,
}

impl Setup {
    pub async fn run(self) -> Result<Outcome> {
        let (cluster, namespace) = self.target.connect().await?;
        let consent = Consent { dry_run: self.dry_run, yes: self.yes };
        let Self { resource_namespaces, cluster_admin, labels, annotations, prune, ignore_pending, timeout, .. } = self;
        let options = Options {
            namespace,
            from: self.from,
            gate: self.gate.then_some(GateSwitch::On).or(self.no_gate.then_some(GateSwitch::Off)),
            resource_namespaces,
            cluster_admin,
            fit_releases: self.fit_releases || !self.allow_escalation.is_empty(),
            allow_escalation: self.allow_escalation,
            labels,
            annotations,
            prune,
            ignore_pending,
            timeout,
        };
        match self.output {
            Some(format) => setup::objects(&cluster, &options, &Terminal)
                .await?
                .iter()
                .try_for_each(|object| format.print(object))?,
            None if self.undo => setup::undo(&cluster, &options, &Terminal, consent).await?,
            None => {
                let coverage = setup::run(&cluster, &options, &Terminal, consent).await?;
                return Ok(if coverage == Coverage::Whole { Outcome::Fine } else { Outcome::Findings });
            }
        }
        Ok(Outcome::Fine)
    }
}
