//! Finding and reading files, folders and standard input.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use walkdir::WalkDir;

const MAX_FILE_BYTES: u64 = 64 * 1024 * 1024;

pub struct Source {
    pub path: PathBuf,
    /// A folder may hold other YAML, such as a chart's values, beside its manifests.
    pub is_from_folder: bool,
}

pub fn sources(path: &Path) -> Vec<Result<Source>> {
    if !path.is_dir() {
        return vec![Ok(Source { path: path.to_owned(), is_from_folder: false })];
    }
    let is_manifest = |path: &Path| {
        path.extension()
            .is_some_and(|found| ["yaml", "yml", "json"].iter().any(|known| found.eq_ignore_ascii_case(known)))
    };
    let entries = WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(|entry| entry.file_name() != ".git");
    let mut sources: Vec<Result<Source>> = entries
        .filter(|entry| entry.as_ref().map_or(true, |entry| is_manifest(entry.path()) && !entry.path().is_dir()))
        .map(|entry| Ok(Source { path: entry?.into_path(), is_from_folder: true }))
        .collect();
    if sources.is_empty() {
        sources.push(Err(anyhow!("{}: this folder holds no .yaml, .yml or .json file", path.display())));
    }
    sources
}

/// The text of a file, or with `-` of standard input.
pub fn read_text(path: &Path) -> Result<String> {
    Ok(decode(&read(path)?)?.into_owned())
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let reader: Box<dyn Read> = if path == "-" {
        Box::new(std::io::stdin().lock())
    } else {
        let file = File::open(path).context("can't be opened")?;
        bytes.reserve(file.metadata().map_or(0, |found| found.len()).min(MAX_FILE_BYTES).try_into()?);
        Box::new(file)
    };
    reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).context("can't be read")?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "larger than the limit of {} MiB: split it", MAX_FILE_BYTES >> 20);
    Ok(bytes)
}

pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    crate::text::decode(bytes).context("not UTF-8 text: save it as UTF-8")
}
