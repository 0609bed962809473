use anyhow::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::{Cli, Outcome, terminal};
use crate::names::PRODUCT;

/// Print a completion script for a shell
#[derive(Args)]
#[command(after_help = "Example:\n  source <(tillerguard completions bash)")]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<Outcome> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), PRODUCT, &mut script);
        terminal::raw(&String::from_utf8(script)?)?;
        Ok(Outcome::Fine)
    }
}
