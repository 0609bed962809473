//! Looks up what the conversion of a release needs to know of the cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::cluster::discovery::{discover, path_of};
use crate::cluster::{Cluster, if_found};
use crate::concurrent;
use crate::release::convert::destination::{Destination, LiveObjects};
use crate::release::convert::revision::Revision;
use crate::release::convert::{bodies, hazards};
use crate::release::manifest::{Manifest, api_version_of};
use crate::release::served::{ObjectAddress, Served};

#[derive(Clone)]
pub struct Converter {
    cluster: Cluster,
    served: Arc<Served>,
}

/// An object of a manifest, in the version that the server serves.
pub struct LiveObject {
    pub place: ObjectAddress,
    pub path: String,
    /// `None` if it does not exist.
    pub object: Option<Value>,
}

impl Converter {
    pub async fn new(cluster: &Cluster) -> Result<Self> {
        Ok(Self { cluster: cluster.clone(), served: Arc::new(discover(cluster).await?) })
    }

    pub fn served(&self) -> &Served {
        &self.served
    }

    /// The objects of the revision's manifest, each once. Hooks are not among them, nor kinds that the server lacks.
    pub async fn live_objects(&self, revision: &Revision, live: &mut LiveObjects) -> Result<Vec<LiveObject>> {
        revision.manifest.check()?;
        for version in revision.manifest.objects().map(api_version_of) {
            self.served.ensure_answers("it holds objects of", version)?;
        }
        let places = self.places(revision.manifest.objects(), &revision.release.namespace);
        self.fetch(places.clone(), live).await?;
        let found = |place| LiveObject { path: path_of(&place), object: live.get(&place).cloned().flatten(), place };
        Ok(places.into_iter().map(found).collect())
    }

    /// Adds to `live` what converting the revision consults.
    pub async fn look_up(&self, revision: &Revision, live: &mut LiveObjects) -> Result<()> {
        let objects = revision.manifests().flat_map(Manifest::objects);
        let needed = objects.filter(|object| bodies::needs_live_object(object, &self.served));
        let places = self.places(needed, &revision.release.namespace);
        self.fetch(places, live).await
    }

    /// What `hazards::of` consults, as far as the user may read it. For the rest, the manifest stands in.
    pub async fn look_up_for_hazards(&self, revision: &Revision) -> LiveObjects {
        let needed = revision.manifest.objects().filter(|object| hazards::needs_live_object(object));
        // Flux marks every object, so any one shows it.
        let places = self.places(needed.chain(revision.manifest.objects().take(1)), &revision.release.namespace);
        let get = async |place: ObjectAddress| {
            Ok(if_found(self.cluster.get_path(&path_of(&place)).await).ok().map(|object| (place, object)))
        };
        concurrent::all(places, get).await.unwrap_or_default().into_iter().flatten().collect()
    }

    pub fn places<'a>(&self, objects: impl Iterator<Item = &'a Value>, namespace: &str) -> BTreeSet<ObjectAddress> {
        let destination = Destination { served: &self.served, live: &LiveObjects::default(), namespace };
        objects.filter_map(|object| destination.place(object)).collect()
    }

    /// Reads those that `live` does not know yet.
    pub async fn fetch(&self, mut places: BTreeSet<ObjectAddress>, live: &mut LiveObjects) -> Result<()> {
        places.retain(|place| !live.contains_key(place));
        let get = |place: ObjectAddress| async move {
            let object = if_found(self.cluster.get_path(&path_of(&place)).await);
            object.with_context(|| format!("could not read {place}")).map(|object| (place, object))
        };
        live.extend(concurrent::all(places, get).await?);
        Ok(())
    }
}
