//! The file that `ca export` writes and `ca import --backup` reads.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::stored;
use crate::cluster::Cluster;
use crate::ledger::client::{Listing, UnreadableRecord};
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
    /// Records that can't be read, kept as they were found for a person or a newer release.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreadable: Vec<UnreadableRecord>,
}

impl Backup {
    pub async fn take(cluster: &Cluster, name: &str) -> Result<Self> {
        let files = stored::lineage(cluster, name).await?.to_files();
        let files =
            files.into_iter().map(|(name, bytes)| Ok((name, String::from_utf8(bytes)?))).collect::<Result<_>>()?;
        let (ledger, namespace) = stored::open(cluster, name).await?;
        let Listing { records, unreadable } = ledger.listing(&namespace.selector()).await?;
        Ok(Self { format: FORMAT, namespace: namespace.name, files, records, unreadable })
    }

    pub fn read(text: &str) -> Result<Self> {
        // serde's own words could quote a key.
        let place = |error: serde_json::Error| {
            anyhow::anyhow!("not a whole backup from `ca export`: see line {}", error.line())
        };
        let format = serde_json::from_str::<serde_json::Value>(text).map_err(place)?["format"].as_u64();
        let format = format.unwrap_or_default();
        ensure!(format <= FORMAT.into(), "it has format {format}, which needs a newer tillerguard");
        serde_json::from_str(text).map_err(place)
    }

    pub fn lineage(&self) -> Result<Lineage> {
        Lineage::from_files(&self.files.iter().map(|(name, text)| (name.clone(), text.clone().into())).collect())
    }
}
