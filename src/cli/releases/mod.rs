mod backup;
mod chart;
mod list;

use anyhow::Result;
use clap::{Args, Subcommand};

use super::Outcome;

/// List the Helm 2 releases and what stands between each and Helm 3; or back them up, restore them, or save a chart
#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, after_help = "Example:\n  tillerguard releases -A")]
pub struct Releases {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    list: list::List,
}

#[derive(Subcommand)]
enum Command {
    Export(backup::ReleasesExport),
    Import(backup::ReleasesImport),
    Chart(chart::Chart),
}

impl Releases {
    pub async fn run(self) -> Result<Outcome> {
        match self.command {
            None => self.list.run().await,
            Some(Command::Export(command)) => command.run().await,
            Some(Command::Import(command)) => command.run().await,
            Some(Command::Chart(command)) => command.run().await,
        }
    }
}
