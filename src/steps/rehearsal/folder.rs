//! Where one rehearsal keeps its chart, its values and Helm's own files.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::release::convert::chart_files::{ChartFiles, RELEASE_VALUES};
use crate::release::helm2::Release;
use crate::release::helm2::given_values::GivenStrings;

/// A folder that only its owner can read, since values hold passwords. It is removed when dropped.
pub struct PrivateFolder(TempDir);

impl PrivateFolder {
    pub fn new() -> Result<Self> {
        let mut builder = tempfile::Builder::new();
        let folder = builder.prefix("tillerguard-rehearse-").permissions(Permissions::from_mode(0o700)).tempdir();
        folder.map(Self).context("could not make a private folder; set TMPDIR to one that you can write to")
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Saves what `releases chart` would. Returns the chart's folder, and adds the release's file to `values`.
    pub fn save_chart(&self, release: &Release, values: &mut Vec<PathBuf>) -> Result<PathBuf> {
        ensure!(!release.chart.metadata.name.is_empty(), "its record stores no chart; give --chart");
        let chart = self.write_chart(&ChartFiles::of(release, GivenStrings::default())?.files)?;
        values.push(chart.join(RELEASE_VALUES));
        Ok(chart)
    }

    /// Takes the place of any earlier chart, and returns its folder.
    pub fn write_chart(&self, files: &BTreeMap<String, Vec<u8>>) -> Result<PathBuf> {
        let chart = self.path().join("chart");
        if chart.exists() {
            fs::remove_dir_all(&chart).with_context(|| format!("could not remove {}", chart.display()))?;
        }
        for (name, content) in files {
            self.write(&format!("chart/{name}"), content)?;
        }
        Ok(chart)
    }

    pub fn write(&self, name: &str, content: &[u8]) -> Result<PathBuf> {
        let path = self.path().join(name);
        let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, content));
        written.with_context(|| format!("could not write {}", path.display()))?;
        Ok(path)
    }
}
