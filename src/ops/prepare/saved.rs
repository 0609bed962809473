//! One release's folder: writing it whole, and telling later whether anyone has edited it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::folder::{
    FORMAT, Folder, STAGING_PREFIX, STATE, is_name, read_if_there, read_state, sha256_of_text, to_json,
};
use super::helmfile;
use super::report::TemplateCounts;
use crate::files;
use crate::release::chart_edits::{Draft, OriginalChart};
use crate::release::convert::chart_files::git_pattern;

pub const CHART: &str = "chart";
pub const VALUES: &str = "values.yaml";
const CHANGES: &str = "changes.diff";
const GIT_IGNORE: &str = ".gitignore";
/// The digest of the values stands in their own file, since in git it would let anyone test a guess at a password.
const VALUES_HEADER: &str = "# This file holds the release's passwords. Its digest, by which prepare sees an edit: ";

pub struct Saved {
    pub path: PathBuf,
    pub state: SavedState,
    /// `None` in a fresh clone.
    pub values: Option<String>,
    /// The files that are not as they were written, by their paths in the release's folder.
    pub edited: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedState {
    version: u32,
    #[serde(flatten)]
    pub origin: Origin,
    pub templates: TemplateCounts,
    /// The digest of each file that git takes.
    files: BTreeMap<String, String>,
    /// The chart's files that it does not.
    #[serde(rename = "privateFiles")]
    private_files: Vec<String>,
}

/// What a chart was made from.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    pub tiller_namespace: String,
    /// Tiller's.
    pub revision: u32,
    /// In Unix seconds. It tells a release from a later one of the same name.
    pub deployed_at: i64,
    /// `None` while the first upgrade is ahead.
    pub helm3_revision: Option<u32>,
    pub allows_escalation: bool,
}

impl Origin {
    /// Whether Tiller's revision, and what may be made of it, are the same, whatever Helm 3 has done.
    pub fn is_same_in_tiller(&self, other: &Self) -> bool {
        *self == Self { helm3_revision: self.helm3_revision, ..other.clone() }
    }
}

impl Saved {
    /// `None` if the release has no folder. Fails if something else is in its place.
    pub fn read(folder: &Folder, namespace: &str, name: &str) -> Result<Option<Self>> {
        let path = path_of(folder, namespace, name)?;
        let Some(state) = read_state::<SavedState>(&path)? else {
            let is_free = fs::read_dir(&path).map_or(!path.exists(), |mut entries| entries.next().is_none());
            ensure!(
                is_free,
                "{} holds files that prepare did not write; move them, or give another --dir",
                path.display()
            );
            return Ok(None);
        };
        let mut found = BTreeMap::new();
        let chart =
            walkdir::WalkDir::new(path.join(CHART)).into_iter().flatten().filter(|entry| !entry.file_type().is_dir());
        for file in chart.map(walkdir::DirEntry::into_path).chain([CHANGES, GIT_IGNORE].map(|name| path.join(name))) {
            let name = file.strip_prefix(&path)?.to_string_lossy().into_owned();
            found.extend(read_if_there(&file)?.map(|content| (name, sha256_of_text(&content))));
        }
        found.retain(|name, _| !state.private_files.contains(name));
        let names = found.keys().chain(state.files.keys().filter(|name| !found.contains_key(*name)));
        let mut edited: Vec<String> =
            names.filter(|name| found.get(*name) != state.files.get(*name)).cloned().collect();
        let mut values = None;
        if let Some(content) = read_if_there(&path.join(VALUES))? {
            let text =
                files::decode(&content).with_context(|| format!("{} is not text", path.join(VALUES).display()))?;
            let (header, rest) = text.split_once('\n').unwrap_or_default();
            if header.trim_end().strip_prefix(VALUES_HEADER) != Some(&sha256_of_text(rest.as_bytes())) {
                edited.push(VALUES.into());
            }
            values = Some(text.into_owned());
        }
        Ok(Some(Self { path, state, values, edited }))
    }

    /// Whether this is the text of one of the chart's files, as it was written.
    pub fn has_file(&self, name: &str, content: &[u8]) -> bool {
        self.state.files.get(&format!("{CHART}/{name}")) == Some(&sha256_of_text(content))
    }

    /// Whole or not at all. What else the user keeps in the release's folder stays there.
    pub fn write(
        folder: &Folder,
        namespace: &str,
        chart: &OriginalChart,
        draft: &Draft,
        origin: Origin,
        templates: TemplateCounts,
    ) -> Result<()> {
        let path = path_of(folder, namespace, &chart.release)?;
        let private_files: Vec<String> = chart.private_files.iter().map(|name| format!("{CHART}/{name}")).collect();
        let ignored = [VALUES].into_iter().chain(private_files.iter().map(String::as_str));
        let ignored: String = ignored.flat_map(|name| [git_pattern(name), "\n".into()]).collect();
        let changes = draft.changes(chart);
        let chart_files = draft.files.iter().map(|(name, content)| (format!("{CHART}/{name}"), content.as_slice()));
        let own_files = [(CHANGES.into(), changes.as_bytes()), (GIT_IGNORE.into(), ignored.as_bytes())];
        let (private, public): (Vec<_>, Vec<_>) =
            chart_files.chain(own_files).partition(|(name, _)| private_files.contains(name));
        let files = public.iter().map(|(name, content)| (name.clone(), sha256_of_text(content))).collect();
        let state = to_json(&SavedState { version: FORMAT, origin, templates, files, private_files })?;
        let values = helmfile::values(&draft.values)?;
        let values = format!("{VALUES_HEADER}{}\n{values}", sha256_of_text(values.as_bytes()));

        let write = || -> Result<()> {
            let staging = tempfile::Builder::new().prefix(STAGING_PREFIX).tempdir_in(&folder.path)?;
            // The folder's own list may be the user's, and a run that is killed leaves this behind.
            fs::write(staging.path().join(GIT_IGNORE), "*\n")?;
            let new = staging.path().join("new");
            for (name, content) in public.into_iter().chain([(STATE.into(), state.as_bytes())]) {
                fs::create_dir_all(new.join(&name).parent().unwrap_or(&new))?;
                fs::write(new.join(name), content)?;
            }
            for (name, content) in private.into_iter().chain([(VALUES.into(), values.as_bytes())]) {
                files::create_private(&new.join(name), content)?;
            }
            swap(&new, &path, &staging.path().join("old"))
        };
        write().with_context(|| format!("could not write {}", path.display()))
    }
}

fn path_of(folder: &Folder, namespace: &str, name: &str) -> Result<PathBuf> {
    ensure!(is_name(namespace) && is_name(name), "Helm 3 takes no release of that name or namespace");
    Ok(folder.path.join(namespace).join(name))
}

/// Puts `new` at `path`. What was there goes to `old`, but for the user's own files.
fn swap(new: &Path, path: &Path, old: &Path) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    if !path.exists() {
        return Ok(fs::rename(new, path)?);
    }
    let mut moves = vec![(path.to_owned(), old.to_owned()), (new.to_owned(), path.to_owned())];
    for entry in fs::read_dir(path)? {
        let name = entry?.file_name();
        if !new.join(&name).exists() {
            moves.push((old.join(&name), path.join(&name)));
        }
    }
    for (done, (from, to)) in moves.iter().enumerate() {
        if let Err(error) = fs::rename(from, to) {
            for (from, to) in moves[..done].iter().rev() {
                fs::rename(to, from)?;
            }
            return Err(error.into());
        }
    }
    Ok(())
}
