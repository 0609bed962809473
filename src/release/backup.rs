//! The file that `releases export` writes: lines of JSON, so that neither end holds more than one record.
//!
//! The first line names the format. The last counts the records and has the SHA-256 of all lines before it.

use std::collections::BTreeMap;
use std::io::{BufRead, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest;
use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::record::{Header, Medium, Pairs, ReleaseRecord};

const KIND: &str = "tillerguard-releases";
const FORMAT: u32 = 1;
/// An object's data and annotations, in base64, with room to spare.
const MAX_LINE_BYTES: u64 = 4 << 20;

#[derive(Serialize, Deserialize)]
struct FirstLine {
    backup: String,
    format: u32,
    namespace: String,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Line {
    ReleaseRecord { kind: Medium, name: String, labels: Pairs, annotations: Pairs, data: BTreeMap<String, ByteString> },
    Last { records: usize, sha256: String },
}

pub struct BackupWriter<W> {
    output: W,
    hash: digest::Context,
    records: usize,
}

impl<W: Write> BackupWriter<W> {
    pub fn new(output: W, namespace: &str) -> Result<Self> {
        let mut writer = Self { output, hash: digest::Context::new(&digest::SHA256), records: 0 };
        writer.write(&FirstLine { backup: KIND.into(), format: FORMAT, namespace: namespace.into() })?;
        Ok(writer)
    }

    pub fn add(&mut self, ReleaseRecord { header, content, .. }: ReleaseRecord) -> Result<()> {
        let Header { medium: kind, name, labels, annotations, .. } = header;
        let data = content.into_iter().map(|(key, bytes)| (key, ByteString(bytes))).collect();
        self.records += 1;
        self.write(&Line::ReleaseRecord { kind, name, labels, annotations, data })
    }

    /// Returns how many records it holds.
    pub fn finish(mut self) -> Result<usize> {
        self.write(&Line::Last { records: self.records, sha256: hex::encode(self.hash.clone().finish()) })?;
        self.output.flush()?;
        Ok(self.records)
    }

    fn write(&mut self, line: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(line)?;
        line.push(b'\n');
        self.hash.update(&line);
        Ok(self.output.write_all(&line)?)
    }
}

/// Hands `visit` each record and its offset, and returns the namespace that they came from. Until it has returned,
/// nothing that `visit` has seen may be trusted. No error quotes the file, which holds passwords.
pub fn scan(mut input: impl BufRead, mut visit: impl FnMut(u64, ReleaseRecord)) -> Result<String> {
    let (mut hash, mut offset, mut count) = (digest::Context::new(&digest::SHA256), 0, 0);
    let (mut namespace, mut has_ended) = (None, false);
    for number in 1_u64.. {
        let Some((line, length)) = next_line(&mut input).with_context(|| format!("line {number}"))? else { break };
        offset += length;
        let damaged = || format!("line {number} is cut short or has been altered");
        match &namespace {
            _ if line.is_empty() => continue,
            None => namespace = Some(read_first_line(&line)?),
            Some(_) if has_ended => bail!("line {number} follows the end of the backup"),
            Some(namespace) => match serde_json::from_str(&line).ok().with_context(damaged)? {
                Line::Last { records, sha256 } => {
                    let is_whole = records == count && sha256 == hex::encode(hash.clone().finish());
                    ensure!(is_whole, "it has been altered: its checksum does not fit its records");
                    has_ended = true;
                }
                record @ Line::ReleaseRecord { .. } => {
                    count += 1;
                    visit(offset - length, record.into_record(namespace).with_context(damaged)?);
                }
            },
        }
        hash.update((line + "\n").as_bytes());
    }
    let namespace = namespace.context("it is empty")?;
    ensure!(has_ended, "it is cut short: its last line, the checksum, is missing");
    Ok(namespace)
}

/// The record at the start of `input`.
pub fn read_one(mut input: impl BufRead, namespace: &str) -> Result<Option<ReleaseRecord>> {
    let line = next_line(&mut input)?.and_then(|(line, _)| serde_json::from_str::<Line>(&line).ok());
    Ok(line.and_then(|line| line.into_record(namespace)))
}

fn read_first_line(line: &str) -> Result<String> {
    let first: serde_json::Value = serde_json::from_str(line).unwrap_or_default();
    ensure!(first["backup"] == KIND, "it is not a file from `releases export`");
    let format = first["format"].as_u64().filter(|format| *format > 0).context("line 1 has been altered")?;
    ensure!(format == u64::from(FORMAT), "it has format {format}, which needs a newer tillerguard");
    FirstLine::deserialize(first).map(|first| first.namespace).ok().context("line 1 has been altered")
}

/// Without a byte-order mark or a line ending, and how many bytes it took.
fn next_line(input: &mut impl BufRead) -> Result<Option<(String, u64)>> {
    let mut bytes = Vec::new();
    let length = input.take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut bytes)? as u64;
    ensure!(length <= MAX_LINE_BYTES, "it is longer than {} MiB, which no record is", MAX_LINE_BYTES >> 20);
    let (line, has_errors) = encoding_rs::UTF_8.decode_with_bom_removal(&bytes);
    ensure!(!has_errors, "it is not UTF-8 text, as `releases export` writes it");
    Ok((length > 0).then(|| (line.trim().to_owned(), length)))
}

impl Line {
    fn into_record(self, namespace: &str) -> Option<ReleaseRecord> {
        let Self::ReleaseRecord { kind: medium, name, labels, annotations, data } = self else { return None };
        let metadata = json!({"namespace": namespace, "name": name, "labels": labels, "annotations": annotations});
        let header = Header::of(medium, &json!({"metadata": metadata}));
        Some(ReleaseRecord {
            header,
            content: data.into_iter().map(|(key, bytes)| (key, bytes.0)).collect(),
            is_immutable: false,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn record(bytes: Vec<u8>) -> ReleaseRecord {
        let metadata = json!({"namespace": "team", "name": "shop.v1", "labels": {"OWNER": "TILLER"}});
        let header = Header::of(Medium::Secret, &json!({"metadata": metadata}));
        ReleaseRecord { header, content: [("release".into(), bytes)].into(), is_immutable: false }
    }

    fn written(records: &[ReleaseRecord]) -> Vec<u8> {
        let mut file = Vec::new();
        let mut writer = BackupWriter::new(&mut file, "team").unwrap();
        records.iter().try_for_each(|record| writer.add(record.clone())).unwrap();
        assert_eq!(writer.finish().unwrap(), records.len());
        file
    }

    fn read(file: &[u8]) -> Result<Vec<ReleaseRecord>> {
        let mut found = Vec::new();
        scan(file, |offset, record| found.push((usize::try_from(offset).unwrap(), record)))?;
        for (offset, record) in &found {
            assert_eq!(read_one(&file[*offset..], "team").unwrap().as_ref(), Some(record));
        }
        Ok(found.into_iter().map(|(_, record)| record).collect())
    }

    #[test]
    fn format_1_opens_and_a_later_one_is_named() {
        let file = concat!(
            "{\"backup\":\"tillerguard-releases\",\"format\":1,\"namespace\":\"team\"}\n",
            "{\"kind\":\"Secret\",\"name\":\"shop.v1\",\"labels\":{\"OWNER\":\"TILLER\"},\"annotations\":{},\"data\":{\"release\":\"YQ==\"}}\n",
            "{\"records\":1,\"sha256\":\"9bdca140ae54febcab7ed29551a4b205e14af542846b508cca45862dd186944c\"}\n"
        );
        assert_eq!(read(file.as_bytes()).unwrap(), [record(b"a".into())]);
        let error = read(file.replace("\"format\":1", "\"format\":2").as_bytes()).unwrap_err();
        assert!(error.to_string().contains("needs a newer tillerguard"));
        let error = read(file.replace("\"format\":1", "\"format\":\"1\"").as_bytes()).unwrap_err();
        assert_eq!(error.to_string(), "line 1 has been altered");
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn gives_back_every_byte_and_refuses_any_cut_or_change(
            contents in prop::collection::vec(any::<Vec<u8>>(), 0..4),
            place: prop::sample::Index,
        ) {
            let records: Vec<ReleaseRecord> = contents.into_iter().map(record).collect();
            let mut file = written(&records);
            let from_windows = format!("\u{feff}{}\r\n", String::from_utf8_lossy(&file).replace('\n', "\r\n"));
            prop_assert_eq!(&read(&file).unwrap(), &records);
            prop_assert_eq!(&read(from_windows.as_bytes()).unwrap(), &records);

            let place = place.index(file.len() - 1);
            prop_assert!(read(&file[..place]).is_err());
            file[place] ^= 1;
            prop_assert!(read(&file).is_err());
        }
    }
}
