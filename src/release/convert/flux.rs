//! Releases that Flux v1's helm-operator drives. It goes on calling Tiller after a migration.

use super::destination::Destination;
use crate::finding::{Finding, Rule};
use crate::release::manifest::Manifest;

/// The operator puts one on each live object of a release. Its value is `NAMESPACE:helmrelease/NAME`.
const ANNOTATIONS: [&str; 2] = ["helm.fluxcd.io/antecedent", "flux.weave.works/antecedent"];

pub fn finding(manifest: &Manifest, destination: Destination<'_>) -> Option<Finding> {
    let mut objects = manifest.objects().map(|object| destination.live_object(object));
    let owner =
        objects.find_map(|live| ANNOTATIONS.iter().find_map(|key| live["metadata"]["annotations"][key].as_str()))?;
    let object = match owner.split_once(':').and_then(|(namespace, rest)| Some((namespace, rest.split_once('/')?.1))) {
        Some((namespace, name)) => format!("HelmRelease {namespace}/{name}"),
        None => format!("HelmRelease {owner}"),
    };
    let message =
        "Flux v1 manages this release, and goes on driving Helm 2: it tries to install a release that Tiller lacks";
    let fix = "stop the helm-operator while the release changes hands, and start it only once the HelmRelease says \
               helmVersion: v3";
    Some(Finding::warning(Rule::ManagedByFlux, object, message, fix))
}
