//! `post-render`: fitting what an old chart renders to this cluster.

use anyhow::Result;

use crate::cluster::{Cluster, kinds};
use crate::ops::conversion::Converter;
use crate::release::destination::{Destination, LiveObjects};
use crate::release::manifest::Manifest;
use crate::release::post_render::{fit, needs_live_object};
use crate::release::selector_change::{self, SelectorChange};
use crate::yaml::YamlReader;

pub struct FittedManifest {
    pub manifest: String,
    /// With any of these, Helm must not get the manifest.
    pub selector_changes: Vec<SelectorChange>,
    /// False for someone who may not read Namespaces.
    pub is_namespace_missing: bool,
}

/// `namespace` is the release's.
pub async fn run(cluster: &Cluster, namespace: &str, rendered: &Manifest) -> Result<FittedManifest> {
    let converter = Converter::new(cluster).await?;
    let served = converter.served();
    let mut live = LiveObjects::default();
    let needed = rendered.objects().filter(|object| needs_live_object(object, served));
    converter.fetch(converter.places(needed, namespace), &mut live).await?;
    let destination = Destination { served, live: &live, namespace };
    let manifest = fit(rendered, destination);
    Ok(FittedManifest {
        selector_changes: selector_change::find(&Manifest::read(&manifest, &mut YamlReader::default()), destination),
        is_namespace_missing: matches!(cluster.get(kinds::NAMESPACE, "", namespace).await, Ok(None)),
        manifest,
    })
}
