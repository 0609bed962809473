//! `post-render`: fitting what an old chart renders to this cluster.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::cluster::{Cluster, annotation, kinds};
use crate::release::convert::destination::{Destination, LiveObjects};
use crate::release::convert::post_render::{fit, keep_recorded_groups, needs_live_object};
use crate::release::convert::selector_change::{self, SelectorChange};
use crate::release::helm2::Status;
use crate::release::helm3::content::HelmRecord;
use crate::release::manifest::{Manifest, api_version_of, kind_of};
use crate::release::removed::{is_in_two_groups, versions_of};
use crate::release::served::Served;
use crate::store::{self, helm3};
use crate::survey::conversion::Converter;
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
    ensure_known(rendered, served)?;
    let read = |text: &str| Manifest::read(text, &mut YamlReader::default());
    let mut live = LiveObjects::default();
    let mut look_up = async |manifest: &Manifest| {
        let needed = manifest.objects().filter(|object| needs_live_object(object, served));
        converter.fetch(converter.places(needed, namespace), &mut live).await.map(|()| live.clone())
    };
    let live = look_up(rendered).await?;
    let destination = Destination { served, live: &live, namespace };
    let mut manifest = fit(rendered, destination);
    let fitted = read(&manifest);
    let mut selector_changes = selector_change::find(&fitted, destination);

    let is_at_risk = |object: &Value| is_in_two_groups(api_version_of(object), kind_of(object), served);
    if selector_changes.is_empty() && fitted.objects().any(is_at_risk) {
        let live = look_up(&fitted).await?;
        let recorded = recorded_objects(cluster, live.values().flatten().filter(|live| is_at_risk(live))).await?;
        manifest = keep_recorded_groups(&fitted, &recorded, Destination { live: &live, ..destination });
        // A selector may be frozen only in the recorded group.
        let regrouped = read(&manifest);
        let live = look_up(&regrouped).await?;
        selector_changes = selector_change::find(&regrouped, Destination { live: &live, ..destination });
    }
    let is_namespace_missing = matches!(cluster.get(kinds::NAMESPACE, "", namespace).await, Ok(None));
    Ok(FittedManifest { manifest, selector_changes, is_namespace_missing })
}

/// Helm may get the answer that we did not, and would then apply an object that was never fitted.
fn ensure_known(rendered: &Manifest, served: &Served) -> Result<()> {
    for object in rendered.objects() {
        let (own, kind) = (api_version_of(object), kind_of(object));
        if let Some(version) = versions_of(own, kind).iter().chain([&own]).find(|version| served.is_silent(version)) {
            bail!("the API server did not say whether it serves {kind} in {version}; upgrade again once it answers");
        }
    }
    Ok(())
}

/// The objects of the revision that Helm upgrades from, for each release that has marked one of these as its own.
async fn recorded_objects(cluster: &Cluster, live: impl Iterator<Item = &Value>) -> Result<Vec<Value>> {
    let owner = |live| ["meta.helm.sh/release-namespace", "meta.helm.sh/release-name"].map(|key| annotation(live, key));
    let mut objects = Vec::new();
    for [namespace, name] in live.map(owner).filter(|owner| !owner.contains(&"")).collect::<BTreeSet<_>>() {
        let read = async {
            let revisions = helm3::revisions(cluster, namespace, name).await?;
            let deployed = revisions.iter().rfind(|revision| revision.status == Status::Deployed);
            let Some(current) = deployed.or(revisions.last()) else { return Ok(Vec::new()) };
            anyhow::Ok(HelmRecord::of_secret(&store::fetch(cluster, &current.header).await?.to_object())?.objects())
        };
        objects.extend(read.await.with_context(|| format!("could not read Helm's record of {namespace}/{name}"))?);
    }
    Ok(objects)
}
