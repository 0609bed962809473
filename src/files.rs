//! Writing files that hold keys.

use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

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
