mod export;
mod import;
mod rotate;
mod show;

use anyhow::Result;
use clap::{Args, Subcommand};

use super::Outcome;
use crate::ops::ca;

/// Show, import, export or rotate a namespace's CA. For cluster administrators
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard ca export -n team --file team-ca.json")]
pub struct Ca {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Show(show::Show),
    Import(import::Import),
    Export(export::Export),
    Rotate(rotate::Rotate),
}

impl Ca {
    pub async fn run(self) -> Result<Outcome> {
        let done = match self.command {
            Command::Show(command) => command.run().await.map(|()| Outcome::Fine),
            Command::Import(command) => command.run().await.map(|()| Outcome::Fine),
            Command::Export(command) => command.run().await,
            Command::Rotate(command) => command.run().await.map(|()| Outcome::Fine),
        };
        done.map_err(ca::advise)
    }
}
