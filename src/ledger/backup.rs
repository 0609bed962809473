//! The file that `ca export` writes and `ca import --backup` reads.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::error::Category;

use super::client::{LedgerClient, Listing, UnreadableRecord};
use super::namespace::NamespaceId;
use super::record::Record;
use crate::pki::Lineage;
use crate::server::secret::Files;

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
    /// `files` are those of the CA's Secret.
    pub async fn of(ledger: &LedgerClient, namespace: &NamespaceId, files: Files) -> Result<Self> {
        let as_text = |(name, bytes): (String, Vec<u8>)| {
            let fault = || format!("{name} in the CA of {} is not text: save that Secret by hand", namespace.name);
            String::from_utf8(bytes).ok().with_context(fault).map(|text| (name.clone(), text))
        };
        let files = files.into_iter().map(as_text).collect::<Result<_>>()?;
        let Listing { records, unreadable } = ledger.listing(&namespace.selector()).await?;
        Ok(Self { format: FORMAT, namespace: namespace.name.clone(), files, records, unreadable })
    }

    pub fn read(text: &str) -> Result<Self> {
        let damaged = |error| anyhow!("not a whole backup from `ca export`: {}", cause(text, &error));
        let format = serde_json::from_str::<serde_json::Value>(text).map_err(damaged)?["format"].as_u64();
        let format = format.unwrap_or_default();
        ensure!(format <= FORMAT.into(), "it has format {format}, which needs a newer tillerguard");
        serde_json::from_str(text).map_err(damaged)
    }

    pub fn lineage(&self) -> Result<Lineage> {
        Lineage::from_files(&self.files.iter().map(|(name, text)| (name.clone(), text.clone().into())).collect())
    }
}

/// Only some of serde's own words are safe to show, since the others could quote a key.
fn cause(text: &str, error: &serde_json::Error) -> String {
    let (start, line, words) = (text.trim_start(), error.line(), error.to_string());
    match error.classify() {
        _ if start.is_empty() => "it is empty. Take another copy".into(),
        _ if ["age-encryption", "-----BEGIN AGE", "-----BEGIN PGP"].iter().any(|head| start.starts_with(head)) => {
            "it is encrypted. Decrypt it first".into()
        }
        _ if start.starts_with("-----BEGIN") => "it is PEM. Give that to --cert and --key".into(),
        Category::Eof => format!("it is cut short at line {line}. Take another copy"),
        Category::Syntax if words.starts_with("control character") => {
            format!("a long line has been wrapped before line {line}. Join it again, or take another copy")
        }
        Category::Syntax => format!("it is not JSON ({words}). Mend that, or take another copy"),
        _ if words.starts_with("missing field") => format!("{words}. Take another copy"),
        _ => format!("a value in line {line} is of the wrong kind. Take another copy"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_is_named_and_no_key_is_quoted() {
        for (text, cause) in [
            ("", "empty"),
            ("age-encryption.org/v1\nSECRET", "encrypted"),
            ("-----BEGIN PRIVATE KEY-----\nSECRET", "PEM"),
            ("{\"format\": 1,\n\"files\": {\"a\": \"SECRET", "cut short at line 2"),
            ("{\"files\": {\"a\": \"SECRET\nSECRET\"}}", "wrapped"),
            ("{\"format\": 1} SECRET", "trailing characters"),
            ("{\"format\": 1, \"files\": {\"a\": \"SECRET\"}}", "missing field `namespace`"),
            ("{\"format\": 1, \"records\": \"SECRET\"}", "line 1 is of the wrong kind"),
        ] {
            let message = Backup::read(text).err().unwrap().to_string();
            assert!(message.contains(cause) && !message.contains("SECRET"), "{message}");
        }
    }
}
