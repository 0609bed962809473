use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::connection::Target;
use super::options::{self, ApplicationOptions, help};
use super::terminal::Terminal;
use super::{Outcome, terminal};
use crate::ops::exec::Execution;
use crate::steps::login::LoginRequest;

/// Run a command with a short-lived Helm certificate, and log out afterwards. It exits as the command does
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard exec -n team -- helm upgrade --install --wait shop ./chart")]
#[command(mut_arg("lifetime", help("How long the command may go on starting Helm [default: 1h]")))]
pub struct Exec {
    /// The command, and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    certificate: ApplicationOptions,
    /// How long to wait for a Tiller that is about to restart, or with --via csr for approval
    #[arg(long, default_value = "10m", value_parser = options::duration)]
    timeout: Duration,
    #[command(flatten)]
    target: Target,
}

impl Exec {
    pub async fn run(mut self) -> Result<Outcome> {
        let (cluster, namespace) = self.target.connect().await?;
        if self.target.departs_from_context() {
            terminal::note(
                "warning: of the cluster flags only --kubeconfig and --context reach the command, so it may talk to \
                 another cluster, or as another user",
            );
        }
        let (kubeconfig, context) = self.target.kubeconfig_and_context();
        let execution = Execution {
            application: LoginRequest { is_brief: true, ..self.certificate.application(self.timeout) },
            program: self.command.remove(0),
            arguments: self.command,
            kubeconfig,
            context,
        };
        execution.run(&cluster, &namespace, &Terminal).await.map(Outcome::OfCommand)
    }
}
