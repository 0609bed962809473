//! Writing files that hold keys.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// Writes files into `folder`, readable by their owner alone. All are complete before any replaces an old one.
pub fn write_private(folder: &Path, files: &[(&str, &[u8])]) -> Result<()> {
    let write = || -> Result<()> {
        create_private_folder(folder)?;
        let mut staged = Vec::new();
        for (name, bytes) in files {
            let mut file = NamedTempFile::new_in(folder)?;
            file.write_all(bytes)?;
            file.as_file().sync_all()?;
            staged.push((file, folder.join(name)));
        }
        for (file, path) in staged {
            file.persist(path)?;
        }
        Ok(())
    };
    write().with_context(|| format!("could not write to {}; choose a folder that you can write to", folder.display()))
}

fn create_private_folder(folder: &Path) -> std::io::Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}
