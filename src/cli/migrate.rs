use anyhow::{Result, bail};
use clap::Args;

use super::Outcome;

#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard migrate")]
pub struct Migrate {}

impl Migrate {
    #[expect(clippy::unused_async, reason = "not built yet")]
    pub async fn run(self) -> Result<Outcome> {
        bail!("this command is not built yet")
    }
}
