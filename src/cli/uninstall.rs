use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::Outcome;
use super::connection::Connection;
use super::options::{self, ConsentOptions};
use super::terminal::Terminal;
use crate::ops::uninstall;

/// Take tillerguard out of the cluster, and leave each Tiller as safe as it can be alone
#[derive(Args)]
#[command(after_help = "Examples:\n  tillerguard uninstall\n  tillerguard uninstall --destroy-cas --backup-dir cas")]
pub struct Uninstall {
    /// Write a copy of each CA and history to this folder. No file there is overwritten
    #[arg(long, value_name = "FOLDER")]
    backup_dir: Option<PathBuf>,
    /// Also delete every CA and history, once each copy has been read back
    #[arg(long, requires = "backup_dir")]
    destroy_cas: bool,
    /// How long to wait for each Tiller to stop, and to be ready again
    #[arg(long, default_value = "5m", value_parser = options::duration)]
    timeout: Duration,
    #[command(flatten)]
    consent: ConsentOptions,
    #[command(flatten)]
    connection: Connection,
}

impl Uninstall {
    pub async fn run(self) -> Result<Outcome> {
        let cluster = self.connection.connect().await?;
        let removal =
            uninstall::Uninstall { backup: self.backup_dir, destroys_cas: self.destroy_cas, timeout: self.timeout };
        removal.run(&cluster, &Terminal, self.consent.into()).await.map(|()| Outcome::Fine)
    }
}
