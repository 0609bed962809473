//! The plugin through which Helm 4 runs a post-renderer. Helm 3 loads no plugin at all from a folder that holds it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::cli::terminal;
use crate::text::shell_word;

const NAME: &str = "tillerguard";
const MANIFEST: &str = include_str!("../../../examples/helm-plugin/plugin.yaml");

pub fn write(folder: &Path) -> Result<()> {
    let folder = std::path::absolute(folder).context("--write-plugin must name a folder")?;
    let word = shell_word(&folder.to_string_lossy());
    ensure!(!folder.to_string_lossy().contains(':'), "HELM_PLUGINS can't name {word}: give a folder with no colon");
    let mut entries = fs::read_dir(&folder).into_iter().flatten().flatten();
    ensure!(
        entries.all(|entry| entry.file_name() == NAME),
        "{word} holds other files, and Helm 3 loads no plugin that shares a folder with this one. Give a new folder"
    );
    let own = folder.join(NAME);
    // Readable by all, since an image is often built by one user and run by another.
    let written = fs::create_dir_all(&own).and_then(|()| fs::write(own.join("plugin.yaml"), MANIFEST));
    written.with_context(|| format!("could not write to {word}; choose a folder that you can write to"))?;
    terminal::line("Wrote the plugin. Name its folder in each command of Helm 4, and in none of Helm 3:")?;
    terminal::line(&format!("  HELM_PLUGINS={word} helm upgrade ..."))
}

/// Whether Helm 4 is running this process.
pub fn is_caller() -> bool {
    std::env::var_os("HELM_PLUGIN_NAME").is_some_and(|name| name == NAME)
}
