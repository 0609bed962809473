//! Which release each live object belongs to, so that none is taken from another.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::objects::ReleaseObject;
use super::snapshot::MigrateSnapshot;
use crate::cluster::Namespaces;
use crate::concurrent::Room;
use crate::release::convert::revision::Revision;
use crate::release::record::ReleaseRecord;
use crate::release::served::ObjectAddress;
use crate::store::{self, DeployedRecords, History, Outlines, ReleaseState, StoreSnapshot};

/// A release of some Tiller: that Tiller's namespace, and its name.
type Owner = (String, String);

#[derive(Default)]
pub struct Ownership {
    /// The Helm 2 releases whose deployed revision names each object.
    objects: BTreeMap<ObjectKey, Vec<Owner>>,
    /// The Tillers whose migrated releases have this namespace and name in Helm 3.
    names: BTreeMap<(String, String), Vec<String>>,
}

/// An object, in whichever version it is named.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ObjectKey([String; 4]);

impl Ownership {
    /// Reads the releases of every Tiller that the user may look at. What can't be read claims nothing.
    pub async fn read(snapshot: &MigrateSnapshot) -> Result<Self> {
        let (cluster, namespace, mut ownership) = (&snapshot.cluster, &snapshot.records.namespace, Self::default());
        if snapshot.records.releases().next().is_none() {
            return Ok(ownership);
        }
        let (scope, stores) = match Outlines::read(cluster, Namespaces::All).await.complete() {
            Err(_) => (namespace.into(), Outlines::read(cluster, namespace).await.complete()?),
            all => (Namespaces::All, all?),
        };
        let has_left = |history: &History| matches!(history.state(), ReleaseState::Migrated | ReleaseState::Diverged);
        let histories = stores.iter().flat_map(StoreSnapshot::releases);
        let histories: Vec<&History> =
            histories.filter(|history| !has_left(history) || history.tiller_namespace != *namespace).collect();
        let room = Room::default();
        let claims = |record: &ReleaseRecord| {
            room.note(record.payload()?.len());
            let revision = Revision::read(record.release().ok()?);
            let addresses = snapshot.converter.places(revision.manifest.objects(), &revision.release.namespace);
            Some((revision.release.namespace, addresses))
        };
        let (mut deployed, mut listed) = (DeployedRecords::of(cluster, scope, &stores)?, BTreeMap::new());
        while let Some(page) = deployed.next_page().await? {
            listed.extend(page.iter().map(|record| (record.header.uid.clone(), claims(record))));
        }
        let read = async |history: &History| {
            let header = history.deployed().or(has_left(history).then(|| history.newest()))?;
            let (home, addresses) = match listed.get(&header.uid) {
                Some(claims) => claims.clone()?,
                None => claims(&store::fetch(cluster, header).await.ok()?)?,
            };
            Some((home, if has_left(history) { <_>::default() } else { addresses }))
        };
        let found = room.each(&histories, async |history| Ok(read(history).await)).await?;
        for (history, found) in histories.into_iter().zip(found) {
            let Some((home, addresses)) = found else { continue };
            let (tiller, name) = (&history.tiller_namespace, &history.name);
            if has_left(history) {
                ownership.names.entry((home, name.clone())).or_default().push(tiller.clone());
            }
            for address in addresses {
                ownership.objects.entry(ObjectKey::of(&address)).or_default().push((tiller.clone(), name.clone()));
            }
        }
        Ok(ownership)
    }

    pub fn ensure_name_is_free(&self, namespace: &str, name: &str) -> Result<()> {
        match self.names.get(&(namespace.to_owned(), name.to_owned())).and_then(|tillers| tillers.first()) {
            Some(tiller) => bail!(
                "its name is taken in {namespace} by a release that came from the Tiller of {tiller}. Keep one of the two, \
                 and leave the other behind with retire --abandon"
            ),
            None => Ok(()),
        }
    }

    /// Fails if another deployed release, of Helm 2 or 3, owns the object.
    pub fn ensure_own(&self, history: &History, object: &ReleaseObject) -> Result<()> {
        let address = &object.marking.address;
        if let Some(owner) = &object.helm3_owner {
            bail!("{address} belongs to the Helm 3 release {owner}: take it out of one of the two charts");
        }
        for (tiller, other) in self.objects.get(&ObjectKey::of(address)).into_iter().flatten() {
            // The object's label settles it when two manifests name the object.
            let is_settled =
                if *other == history.name { *tiller == history.tiller_namespace } else { object.is_labelled };
            if !is_settled {
                bail!(
                    "{address} also belongs to the deployed release {other} of the Tiller in {tiller}. Label the object \
                     app.kubernetes.io/instance with the release that owns it, and leave the other behind with \
                     retire --abandon"
                );
            }
        }
        Ok(())
    }
}

impl ObjectKey {
    fn of(address: &ObjectAddress) -> Self {
        // Up to Kubernetes 1.21, one Ingress is served in two groups.
        let group = if address.group() == "extensions" { "networking.k8s.io" } else { address.group() };
        Self([group, &address.kind, &address.namespace, &address.name].map(str::to_owned))
    }
}
