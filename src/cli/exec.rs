use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::connection::Target;
use super::terminal::Terminal;
use super::{Outcome, options, terminal};
use crate::cluster::Cluster;
use crate::ops::access::exec::Execution;
use crate::ops::access::login::{Application, Via};
use crate::pki::KeyAlgorithm;

/// Run a command with a short-lived Helm certificate, and log out afterwards. It exits as the command does
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard exec -n team -- helm upgrade --install --wait shop ./chart")]
pub struct Exec {
    /// The command, and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Which door to ask through
    #[arg(long, value_enum, default_value_t)]
    via: Via,
    /// How long the command may go on starting Helm [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    lifetime: Option<Duration>,
    /// The kind and size of the key
    #[arg(long, value_enum, default_value_t)]
    key_algorithm: KeyAlgorithm,
    /// How long to wait for a Tiller that is about to restart, or with --via csr for approval
    #[arg(long, default_value = "10m", value_parser = options::duration)]
    timeout: Duration,
    #[command(flatten)]
    target: Target,
}

impl Exec {
    pub async fn run(mut self) -> Result<Outcome> {
        let (client, namespace) = self.target.connect().await?;
        if self.target.departs_from_context() {
            terminal::note(
                "warning: of the cluster flags only --kubeconfig and --context reach the command, so it may talk to \
                 another cluster, or as another user",
            );
        }
        let Self { via, lifetime, key_algorithm, timeout, .. } = self;
        let (kubeconfig, context) = self.target.kubeconfig_and_context();
        let execution = Execution {
            application: Application { via, lifetime, is_brief: true, key_algorithm, timeout },
            program: self.command.remove(0),
            arguments: self.command,
            kubeconfig,
            context,
        };
        execution.run(&Cluster::new(client), &namespace, &Terminal).await.map(Outcome::OfCommand)
    }
}
