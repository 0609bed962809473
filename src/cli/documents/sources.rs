//! Finding the manifests in a folder.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use walkdir::WalkDir;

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
