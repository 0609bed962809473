//! What a Helm 2 record holds.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use prost::Message;

const MAX_RELEASE_BYTES: u64 = 32 * 1024 * 1024;

/// The fields that we need of Helm's `hapi.release.Release`.
#[derive(Message)]
pub struct Release {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "5")]
    pub manifest: String,
    #[prost(message, repeated, tag = "6")]
    pub hooks: Vec<Hook>,
    #[prost(string, tag = "8")]
    pub namespace: String,
}

#[derive(Message)]
pub struct Hook {
    #[prost(string, tag = "4")]
    pub manifest: String,
}

impl Release {
    /// A record is base64 text of a protobuf, which all but the oldest Tillers gzip.
    pub fn unpack(record: &[u8]) -> Result<Self> {
        let mut bytes = BASE64_STANDARD.decode(record.trim_ascii()).context("its record is not base64")?;
        if bytes.starts_with(&[0x1f, 0x8b]) {
            let packed = std::mem::take(&mut bytes);
            GzDecoder::new(packed.as_slice())
                .take(MAX_RELEASE_BYTES + 1)
                .read_to_end(&mut bytes)
                .context("its record is damaged")?;
            ensure!(
                bytes.len() as u64 <= MAX_RELEASE_BYTES,
                "its record unpacks to more than {} MiB",
                MAX_RELEASE_BYTES >> 20
            );
        }
        Self::decode(bytes.as_slice()).context("its record is not a Helm 2 release")
    }
}
