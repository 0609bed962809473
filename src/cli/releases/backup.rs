use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use crate::cli::Outcome;
use crate::cli::connection::Target;
use crate::cli::options::{ConsentOptions, help};
use crate::cli::terminal::Terminal;
use crate::ops::releases::export::export;
use crate::ops::releases::import::import;

/// Write a backup of every Helm 2 record of a Tiller
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard releases export -n team --file team-releases.jsonl")]
pub struct ReleasesExport {
    /// A new file, which only you can read
    #[arg(long, short)]
    file: PathBuf,
    #[command(flatten)]
    target: Target,
}

/// Restore a backup into the storage that the Tiller reads. Nothing is overwritten
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard releases import -n team --file team-releases.jsonl")]
#[command(mut_arg("dry_run", help("Check the file, show the plan and change nothing")))]
pub struct ReleasesImport {
    /// Restore only these releases [default: all in the file]
    #[arg(value_name = "RELEASE")]
    releases: Vec<String>,
    /// A file from releases export or retire
    #[arg(long, short)]
    file: PathBuf,
    #[command(flatten)]
    consent: ConsentOptions,
    #[command(flatten)]
    target: Target,
}

impl ReleasesExport {
    pub async fn run(self) -> Result<Outcome> {
        let (cluster, namespace) = self.target.connect().await?;
        export(&cluster, &namespace, &self.file, &Terminal).await?;
        Ok(Outcome::Fine)
    }
}

impl ReleasesImport {
    pub async fn run(self) -> Result<Outcome> {
        let (cluster, namespace) = self.target.connect().await?;
        let consent = self.consent.into();
        import(&cluster, &namespace, &self.file, &self.releases, &Terminal, consent).await?;
        Ok(Outcome::Fine)
    }
}
