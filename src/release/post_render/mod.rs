//! Fits what Helm 3 or 4 has rendered from an old chart to the cluster and its live objects.

use serde_json::Value;

use super::bodies;
use super::destination::Destination;
use super::frozen::{self, Frozen};
use super::manifest::Manifest;
use super::served::Served;
use crate::yaml::YamlReader;

/// Whether `fit` consults the live object.
pub fn needs_live_object(object: &Value, served: &Served) -> bool {
    frozen::concerns(object) || bodies::needs_live_object(object, served)
}

pub fn fit(rendered: &Manifest, destination: Destination<'_>) -> String {
    let frozen = Frozen::of(rendered, destination);
    let relabelled = rendered.rewrite(frozen::concerns, |object| frozen.restore(object));
    // Helm shows nothing that a post-renderer says unless it fails, so the notes have no reader.
    bodies::convert_all(&Manifest::read(&relabelled, &mut YamlReader::default()), destination, &mut Vec::new())
}
