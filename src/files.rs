//! Reading the files that users name, and writing those that hold keys.

use std::borrow::Cow;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

const MAX_FILE_BYTES: u64 = 64 * 1024 * 1024;

/// Writes files into `folder`, readable by their owner alone. All are complete before any replaces an old one.
pub fn write_private(folder: &Path, files: &[(&str, &[u8])]) -> Result<()> {
    let write = || -> Result<()> {
        let mut staged = Vec::new();
        for (name, bytes) in files {
            staged.push((stage(folder, bytes)?, folder.join(name)));
        }
        for (file, path) in staged {
            file.persist(path)?;
        }
        Ok(())
    };
    write().with_context(|| unwritable(folder))
}

/// As `write_private`, for one file that must not exist yet.
pub fn create_private(path: &Path, bytes: &[u8]) -> Result<()> {
    let absolute = std::path::absolute(path)?;
    let folder = absolute.parent().context("the path must name a file")?;
    let file = stage(folder, bytes).with_context(|| unwritable(folder))?;
    file.persist_noclobber(&absolute).map(drop).with_context(|| format!("could not make {}", path.display()))
}

/// Makes `folder`, and tries to write a file into it.
pub fn check_writable(folder: &Path) -> Result<()> {
    stage(folder, b"trial").map(drop).with_context(|| unwritable(folder))
}

fn stage(folder: &Path, bytes: &[u8]) -> std::io::Result<NamedTempFile> {
    create_private_folder(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn unwritable(folder: &Path) -> String {
    format!("could not write to {}; choose a folder that you can write to", folder.display())
}

fn create_private_folder(folder: &Path) -> std::io::Result<()> {
    std::fs::DirBuilder::new().mode(0o700).recursive(true).create(folder)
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
