//! Fits what Helm 3 or 4 has rendered from an old chart to the cluster and its live objects.

mod groups;

use serde_json::Value;

pub use self::groups::keep_recorded_groups;
use super::bodies;
use super::destination::Destination;
use super::frozen::{self, Frozen};
use super::selector_change::keep_longer_live_selector;
use crate::release::manifest::{Edited, Manifest, api_version_of, kind_of};
use crate::release::removed::is_in_two_groups;
use crate::release::served::Served;
use crate::yaml::YamlReader;

/// Whether `fit` or `keep_recorded_groups` consults the live object.
pub fn needs_live_object(object: &Value, served: &Served) -> bool {
    frozen::may_hold_label(object)
        || bodies::needs_live_object(object, served)
        || is_in_two_groups(api_version_of(object), kind_of(object), served)
}

pub fn fit(rendered: &Manifest, destination: Destination<'_>) -> String {
    let frozen = Frozen::of(rendered, destination);
    let relabelled = rendered.rewrite(frozen::may_hold_label, |object| {
        let edits = [frozen.restore(object), keep_longer_live_selector(object, destination)];
        if edits.contains(&Edited::Yes) { Edited::Yes } else { Edited::No }
    });
    // Helm shows nothing that a post-renderer says unless it fails, so the notes have no reader.
    bodies::convert_all(&Manifest::read(&relabelled, &mut YamlReader::default()), destination, &mut Vec::new())
}

#[cfg(test)]
mod tests;
