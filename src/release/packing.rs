//! How every Helm packs a record: gzip, then base64.

use std::io::{Cursor, Read, Write};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use serde_json::Value;

const MAX_UNPACKED_BYTES: usize = 32 << 20;

pub fn pack(bytes: &[u8], level: Compression) -> String {
    let mut gzip = GzEncoder::new(Vec::with_capacity(bytes.len() / 2), level);
    BASE64_STANDARD.encode(gzip.write_all(bytes).and_then(|()| gzip.finish()).expect("memory takes every write"))
}

/// `None` if the text is longer than `unpack` takes. It stops there, since escapes can make it six times as long.
pub fn to_json(record: &Value) -> Option<Vec<u8>> {
    // Zeroed pages take no memory until they are written.
    let mut json = Cursor::new(vec![0; MAX_UNPACKED_BYTES].into_boxed_slice());
    serde_json::to_writer(&mut json, record).ok()?;
    let length = usize::try_from(json.position()).ok()?;
    Some(json.get_ref()[..length].to_vec())
}

/// The bytes of a record. It also takes one that is not gzipped, as the oldest Tillers wrote them.
pub fn unpack(record: &[u8]) -> Result<Vec<u8>> {
    let packed = BASE64_STANDARD.decode(record.trim_ascii()).context("its record is not base64")?;
    if !packed.starts_with(&[0x1f, 0x8b, 0x08]) {
        return Ok(packed);
    }
    let mut bytes = Vec::with_capacity(packed.len() * 5);
    let mut gzip = MultiGzDecoder::new(packed.as_slice()).take(MAX_UNPACKED_BYTES as u64 + 1);
    gzip.read_to_end(&mut bytes).context("its record is damaged")?;
    ensure!(bytes.len() <= MAX_UNPACKED_BYTES, "its record unpacks to more than {} MiB", MAX_UNPACKED_BYTES >> 20);
    Ok(bytes)
}
