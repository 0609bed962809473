use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::cli::connection::Target;
use crate::cli::terminal;
use crate::cluster::Cluster;
use crate::files::write_private;
use crate::ops::ca::backup::Backup;

/// Write a backup of a namespace's CA keys and certificate records, for ca import --backup
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard ca export -n team | age -r \"$RECIPIENT\" > team-ca.json.age")]
pub struct Export {
    /// A new file, which only you can read [default: standard output]
    #[arg(long, short)]
    file: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

impl Export {
    pub async fn run(self) -> Result<()> {
        ensure!(
            self.file.is_some() || !std::io::stdout().is_terminal(),
            "a backup holds private keys: give --file, or pipe it somewhere"
        );
        let (client, namespace) = self.target.connect().await?;
        let backup = Backup::take(&Cluster::new(client), &namespace).await?;
        let Some(path) = self.file else { return terminal::json(&backup) };
        ensure!(
            !path.exists(),
            "{} exists, and may be the only copy of an older CA: choose another name",
            path.display()
        );
        let name = path.file_name().context("--file must name a file")?.to_string_lossy();
        write_private(
            std::path::absolute(&path)?.parent().unwrap_or(Path::new("/")),
            &[(&name, &serde_json::to_vec_pretty(&backup)?)],
        )?;
        terminal::line(&format!(
            "Wrote the CA of {} and {} records to {}. Keep it secret.",
            backup.namespace,
            backup.records.len(),
            path.display()
        ))
    }
}
