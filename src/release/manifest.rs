//! The objects in a release's manifest and hooks.

use anyhow::{Context, Result};
use serde::Deserialize;

use super::helm2::Release;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Object {
    pub api_version: String,
    pub kind: String,
    pub metadata: Option<Metadata>,
    pub items: Option<Vec<Object>>,
}

#[derive(Deserialize)]
pub struct Metadata {
    pub namespace: Option<String>,
}

pub fn objects(release: &Release) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for manifest in release.hooks.iter().map(|hook| &hook.manifest).chain([&release.manifest]) {
        let options = serde_saphyr::options! {
            duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
            with_snippet: false,
            budget: serde_saphyr::budget! { max_documents: usize::MAX, max_nodes: 4_000_000, max_events: 8_000_000 },
        };
        let parsed: Vec<Object> =
            serde_saphyr::from_str_multiple_with_options(manifest, options).context("its manifest")?;
        objects.extend(parsed.into_iter().flat_map(|mut object| object.items.take().unwrap_or_else(|| vec![object])));
    }
    objects.retain(|object| !object.kind.is_empty());
    Ok(objects)
}
