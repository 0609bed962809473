use anyhow::{Result, bail};
use clap::Args;

use crate::cli::Outcome;

#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard releases")]
pub struct List {}

impl List {
    #[expect(clippy::unused_async, reason = "not built yet")]
    pub async fn run(self) -> Result<Outcome> {
        bail!("this command is not built yet")
    }
}
