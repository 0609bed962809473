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
    persist_new(stage(folder_of(path), bytes).with_context(|| unwritable(folder_of(path)))?, path)
}

/// As `create_private`, for a file that git is to ignore.
pub fn create_backup(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = stage_out_of_git(path)?;
    file.write_all(bytes).with_context(|| unwritable(folder_of(path)))?;
    persist_new(file, path)
}

/// A temporary file beside `path`, which only its owner can read. In a checkout, or in a folder that this makes, a
/// `.gitignore` names `path` first.
pub fn stage_out_of_git(path: &Path) -> Result<NamedTempFile> {
    let (folder, name) = (folder_of(path), path.file_name().context("the path must name a file")?);
    let stage = || -> Result<NamedTempFile> {
        let is_new = !folder.exists();
        create_private_folder(folder)?;
        let list = folder.join(".gitignore");
        let held = std::fs::read_to_string(&list).unwrap_or_default();
        // A backslash takes away whatever meaning a character has to git.
        let escape = |character| if r"\*?[ ".contains(character) { vec!['\\', character] } else { vec![character] };
        let own = format!("/{}", name.to_string_lossy().chars().flat_map(escape).collect::<String>());
        let is_in_checkout = folder.canonicalize()?.ancestors().any(|above| above.join(".git").exists());
        if (is_new || is_in_checkout) && !held.lines().any(|line| line == "*" || line == own) {
            let gap = if held.is_empty() || held.ends_with('\n') { "" } else { "\n" };
            writeln!(
                File::options().create(true).append(true).open(list)?,
                "{gap}{}",
                if is_new { "*" } else { &own }
            )?;
        }
        Ok(NamedTempFile::new_in(folder)?)
    };
    stage().with_context(|| unwritable(folder))
}

/// Once this returns, the file outlasts a crash. It never replaces another.
pub fn persist_new(file: NamedTempFile, path: &Path) -> Result<()> {
    let persist = || -> Result<()> {
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        Ok(File::open(folder_of(path))?.sync_all()?)
    };
    persist().with_context(|| format!("could not make {}", path.display()))
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}

/// Whether files could be written into `folder`, or it could be made. It leaves nothing behind.
pub fn check_creatable(folder: &Path) -> Result<()> {
    let nearest = folder.ancestors().find(|above| above.exists()).unwrap_or(Path::new("."));
    NamedTempFile::new_in(nearest).map(drop).with_context(|| unwritable(folder))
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
