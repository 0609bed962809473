//! `ca export`, and the file that it writes.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::{Deserialize, Serialize};

use crate::cli::connection::Target;
use crate::cli::terminal;
use crate::files::write_private;
use crate::ledger::record::Record;
use crate::pki::Lineage;

const FORMAT: u32 = 1;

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

#[derive(Serialize, Deserialize)]
pub struct Backup {
    format: u32,
    namespace: String,
    /// The files of the CA's Secret.
    files: BTreeMap<String, String>,
    records: Vec<Record>,
}

impl Export {
    pub async fn run(self) -> Result<()> {
        ensure!(
            self.file.is_some() || !std::io::stdout().is_terminal(),
            "a backup holds private keys: give --file, or pipe it somewhere"
        );
        let (store, namespace) = super::open(&self.target).await?;
        let files = super::existing_lineage(&store, &namespace).await?.lineage.to_files();
        let files =
            files.into_iter().map(|(name, bytes)| Ok((name, String::from_utf8(bytes)?))).collect::<Result<_>>()?;
        let backup =
            Backup { format: FORMAT, files, records: store.records(&namespace).await?, namespace: namespace.name };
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

impl Backup {
    pub fn read(text: &str) -> Result<(Lineage, Vec<Record>)> {
        // serde's own words could quote a key.
        let place = |error: serde_json::Error| {
            anyhow::anyhow!("not a whole backup from tillerguard ca export: see line {}", error.line())
        };
        let format = serde_json::from_str::<serde_json::Value>(text).map_err(place)?["format"].take();
        ensure!(
            format.as_u64().is_none_or(|format| format <= FORMAT.into()),
            "it has format {format}, which needs a newer tillerguard"
        );
        let backup: Self = serde_json::from_str(text).map_err(place)?;
        Ok((
            Lineage::from_files(&backup.files.into_iter().map(|(name, text)| (name, text.into())).collect())?,
            backup.records,
        ))
    }
}
