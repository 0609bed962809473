use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use crate::cli::connection::Target;
use crate::cli::{Outcome, terminal};
use crate::files::create_backup;
use crate::ops::ca;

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
    pub async fn run(self) -> Result<Outcome> {
        ensure!(
            self.file.is_some() || !std::io::stdout().is_terminal(),
            "a backup holds private keys: give --file, or pipe it somewhere"
        );
        let (cluster, namespace) = self.target.connect().await?;
        let backup = ca::backup(&cluster, &namespace).await?;
        for record in &backup.unreadable {
            terminal::note(&format!("warning: {}. The backup holds it as it is, and won't restore it", record.fault));
        }
        let outcome = if backup.unreadable.is_empty() { Outcome::Fine } else { Outcome::Findings };
        let Some(path) = self.file else { return terminal::json(&backup).map(|()| outcome) };
        let file = path.display();
        ensure!(!path.exists(), "{file} exists, and may be the only copy of an older CA: choose another name");
        create_backup(&path, &serde_json::to_vec_pretty(&backup)?)?;
        let count = backup.records.len();
        terminal::line(&format!("Wrote the CA of {namespace} and {count} records to {file}. Keep it secret."))?;
        Ok(outcome)
    }
}
