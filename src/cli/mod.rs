//! The command line: one file for each command, beside what they share.

mod access;
mod audit;
mod by_fix;
mod ca;
mod certs;
mod check;
mod completions;
mod connection;
mod dev;
mod documents;
mod exec;
mod gate;
mod grant;
mod harden;
mod help;
mod history;
mod leading_flags;
mod login;
mod logout;
mod manifests;
mod migrate;
mod options;
mod post_render;
mod prepare;
mod rehearse;
mod releases;
mod retire;
mod revoke;
mod sarif;
mod serve;
mod setup;
mod status;
mod terminal;
mod uninstall;
mod version;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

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
    Status(status::Status),
    Dev(dev::Dev),
    Check(check::Check),
    Harden(harden::Harden),
    Audit(audit::Audit),
    Setup(setup::Setup),
    Login(login::Login),
    Logout(logout::Logout),
    Exec(exec::Exec),
    Grant(grant::Grant),
    Revoke(revoke::Revoke),
    Certs(certs::Certs),
    Access(access::Access),
    History(history::History),
    Ca(ca::Ca),
    Releases(releases::Releases),
    Rehearse(rehearse::Rehearse),
    Prepare(prepare::Prepare),
    Migrate(migrate::Migrate),
    PostRender(post_render::PostRender),
    Retire(retire::Retire),
    Manifests(manifests::Manifests),
    Uninstall(uninstall::Uninstall),
    Completions(completions::Completions),
    Version(version::Version),
    Webhook(serve::Webhook),
    Signer(Box<serve::Signer>),
    Gate(gate::Gate),
}

/// The exit code. When several apply, the highest counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    #[default]
    Fine,
    Findings,
    Failed,
    /// That of the command which `exec` ran.
    OfCommand(u8),
}

impl Outcome {
    fn of(has_failed: bool, has_findings: bool) -> Self {
        match (has_failed, has_findings) {
            (true, _) => Self::Failed,
            (false, true) => Self::Findings,
            (false, false) => Self::Fine,
        }
    }
}

/// Runs the command that the process's arguments name.
#[must_use]
pub fn main() -> ExitCode {
    // Fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let outcome = Cli::from_command_line().command.run();
    let reported = |outcome| terminal::lost_output().context("the command ran to its end").map(|()| outcome);
    let outcome = outcome.and_then(reported).unwrap_or_else(|error| {
        terminal::error(&error);
        Outcome::Failed
    });
    ExitCode::from(match outcome {
        Outcome::Fine => 0,
        Outcome::Findings => 1,
        Outcome::Failed => 2,
        Outcome::OfCommand(code) => code,
    })
}

impl Cli {
    fn from_command_line() -> Self {
        let mut arguments = std::env::args_os();
        let program = arguments.next().unwrap_or_default();
        let command = help::for_program(Self::command(), Path::new(&program));
        let arguments = leading_flags::after_the_command(&command, arguments.collect());
        let matches = command.get_matches_from([program].into_iter().chain(arguments));
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }
}

impl Command {
    fn run(self) -> Result<Outcome> {
        match self {
            Self::Check(command) => command.run(),
            Self::Harden(command) => command.run(),
            Self::Completions(command) => command.run(),
            Self::Version(command) => command.run(),
            Self::Status(command) => block_on(command.run()),
            Self::Manifests(command) => block_on(command.run()),
            Self::Uninstall(command) => block_on(command.run()),
            Self::Dev(command) => block_on(command.run()),
            Self::Audit(command) => block_on(command.run()),
            Self::Setup(command) => block_on(command.run()),
            Self::Login(command) => block_on(command.run()),
            Self::Logout(command) => block_on(command.run()),
            Self::Exec(command) => block_on(command.run()),
            Self::Access(command) => block_on(command.run()),
            Self::Grant(command) => block_on(command.run()),
            Self::Revoke(command) => block_on(command.run()),
            Self::Certs(command) => block_on(command.run()),
            Self::History(command) => block_on(command.run()),
            Self::Gate(command) => block_on(command.run()),
            Self::Ca(command) => block_on(command.run()),
            Self::Releases(command) => block_on(command.run()),
            Self::Rehearse(command) => block_on(command.run()),
            Self::Prepare(command) => block_on(command.run()),
            Self::Migrate(command) => block_on(command.run()),
            Self::PostRender(command) => block_on(command.run()),
            Self::Retire(command) => block_on(command.run()),
            Self::Webhook(command) => block_on(command.run()),
            Self::Signer(command) => block_on(command.run()),
        }
    }
}

fn block_on(work: impl Future<Output = Result<Outcome>>) -> Result<Outcome> {
    // One worker answers thousands of calls a second, and a second would spend its time being woken. This is the
    // runtime that lets key generation step aside with `block_in_place`.
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?.block_on(Box::pin(work))
}
