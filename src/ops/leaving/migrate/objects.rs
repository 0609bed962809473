//! The live objects of a release, and what they say of their owner.

use anyhow::Result;

use super::marks::{Marking, RELEASE_NAME, RELEASE_NAMESPACE};
use super::snapshot::MigrateSnapshot;
use crate::cluster::{annotation, label};
use crate::names::is_dns_label;
use crate::ops::conversion::LiveObject;
use crate::release::destination::LiveObjects;
use crate::release::finding::ReleaseFinding;
use crate::release::hazards;
use crate::release::helm2::Status;
use crate::release::revision::Revision;
use crate::store::{self, ReleaseInBothHelms};

#[derive(Default)]
pub struct ReleaseObjects {
    pub live: Vec<ReleaseObject>,
    /// What will surprise the release's owner under Helm 3.
    pub hazards: Vec<ReleaseFinding>,
}

pub struct ReleaseObject {
    /// It changes nothing until its `to` is set.
    pub marking: Marking,
    /// Whether the labels that charts give their objects name this release.
    pub is_labelled: bool,
    /// Another release that Helm 3 has it in, as `NAMESPACE/NAME`.
    pub helm3_owner: Option<String>,
}

impl ReleaseObjects {
    /// Reads the objects of the deployed revision, but for those that `live` has already.
    pub async fn read(snapshot: &MigrateSnapshot, release: &ReleaseInBothHelms, mut live: LiveObjects) -> Result<Self> {
        let (converter, mut objects) = (&snapshot.converter, Self::default());
        let Some(deployed) = release.deployed() else { return Ok(objects) };
        let revision =
            Revision::read(store::fetch_revision(&snapshot.cluster, &release.helm2[deployed].header).await?.1);
        for object in converter.live_objects(&revision, &mut live).await? {
            objects.live.extend(ReleaseObject::read(snapshot, release, object).await);
        }
        objects.hazards = hazards::of(&revision, converter.served(), &live);
        Ok(objects)
    }
}

impl ReleaseObject {
    /// `None` for an object that does not exist.
    async fn read(snapshot: &MigrateSnapshot, release: &ReleaseInBothHelms, live: LiveObject) -> Option<Self> {
        let (object, own) = (live.object.as_ref()?, release.history.name.as_str());
        let is_labelled = [label(object, "release"), label(object, "app.kubernetes.io/instance")].contains(&own);
        let (name, namespace) = (annotation(object, RELEASE_NAME), annotation(object, RELEASE_NAMESPACE));
        let mut helm3_owner = None;
        if (name, namespace) != (own, &release.namespace) && is_dns_label(namespace) {
            // An object that was kept by an uninstall still has the marks of a release that is gone.
            let theirs = snapshot.helm3.of(&snapshot.cluster, namespace, name).await;
            let is_gone = theirs.is_ok_and(|theirs| theirs.iter().all(|revision| revision.status == Status::Deleted));
            helm3_owner = (!is_gone).then(|| format!("{namespace}/{name}"));
        }
        Some(Self { marking: Marking::of(live)?, is_labelled, helm3_owner })
    }
}
