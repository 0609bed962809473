//! `post-render`: fitting what an old chart renders to this cluster.

use anyhow::Result;

use crate::cluster::Cluster;
use crate::ops::conversion::Converter;
use crate::release::destination::{Destination, LiveObjects};
use crate::release::manifest::Manifest;
use crate::release::post_render::{fit, needs_live_object};

/// `namespace` is the release's.
pub async fn run(cluster: &Cluster, namespace: &str, rendered: &Manifest) -> Result<String> {
    let converter = Converter::new(cluster).await?;
    let served = converter.served();
    let mut live = LiveObjects::default();
    let needed = rendered.objects().filter(|object| needs_live_object(object, served));
    converter.fetch(converter.places(needed, namespace), &mut live).await?;
    Ok(fit(rendered, Destination { served, live: &live, namespace }))
}
