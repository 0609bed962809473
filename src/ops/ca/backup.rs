//! The file that `ca export` writes and `ca import --backup` reads.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::stored;
use crate::cluster::Cluster;
use crate::ledger::record::Record;
use crate::pki::Lineage;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Backup {
    format: u32,
    pub namespace: String,
    /// The files of the CA's Secret.
    files: BTreeMap<String, String>,
    pub records: Vec<Record>,
}

impl Backup {
    pub async fn take(cluster: &Cluster, name: &str) -> Result<Self> {
        let files = stored::lineage(cluster, name).await?.to_files();
        let files =
            files.into_iter().map(|(name, bytes)| Ok((name, String::from_utf8(bytes)?))).collect::<Result<_>>()?;
        let (store, namespace) = stored::open(cluster, name).await?;
        Ok(Self { format: FORMAT, files, records: store.records(&namespace).await?, namespace: namespace.name })
    }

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
