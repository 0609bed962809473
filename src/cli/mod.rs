//! The command line: one file for each command, beside what they share.

mod audit;
mod ca;
mod certs;
mod check;
mod connection;
mod dev;
mod grant;
mod harden;
mod ledger;
mod login;
mod manifests;
mod options;
mod revoke;
mod sarif;
mod serve;
mod setup;
mod terminal;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Makes Helm 2's Tiller safe: an admission webhook, a certificate signer, and the commands around them.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 fine; 1 something would be rejected, or a finding; 2 could not do the job."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Dev(dev::Dev),
    Check(check::Check),
    Harden(harden::Harden),
    Audit(audit::Audit),
    Setup(setup::Setup),
    Login(login::Login),
    Grant(grant::Grant),
    Revoke(revoke::Revoke),
    Certs(certs::Certs),
    Ca(ca::Ca),
    Webhook(serve::Webhook),
    Signer(Box<serve::Signer>),
}

/// The exit code. When several apply, the highest counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    #[default]
    Fine = 0,
    Findings = 1,
    Failed = 2,
}

/// Runs the command that the process's arguments name.
#[must_use]
pub fn main() -> ExitCode {
    // Fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let outcome = Cli::parse().command.run().unwrap_or_else(|error| {
        terminal::error(&error);
        Outcome::Failed
    });
    ExitCode::from(outcome as u8)
}

impl Command {
    fn run(self) -> Result<Outcome> {
        match self {
            Self::Check(command) => command.run(),
            Self::Harden(command) => command.run(),
            Self::Dev(command) => block_on(command.run()),
            Self::Audit(command) => block_on(command.run()),
            Self::Setup(command) => block_on(command.run()),
            Self::Login(command) => block_on(command.run()),
            Self::Grant(command) => block_on(command.run()),
            Self::Revoke(command) => block_on(command.run()),
            Self::Certs(command) => block_on(command.run()),
            Self::Ca(command) => block_on(command.run()),
            Self::Webhook(command) => block_on(command.run()),
            Self::Signer(command) => block_on(command.run()),
        }
    }
}

fn block_on(work: impl Future<Output = Result<Outcome>>) -> Result<Outcome> {
    // More threads would only cost memory on a node with many cores.
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?.block_on(Box::pin(work))
}
