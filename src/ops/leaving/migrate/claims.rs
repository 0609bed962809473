//! Which release each live object belongs to, so that none is taken from another.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use futures::{StreamExt, stream};

use super::context::Surroundings;
use super::marks::{RELEASE_NAME, RELEASE_NAMESPACE};
use crate::cluster::{annotation, label};
use crate::names::is_dns_label;
use crate::ops::conversion::LiveObject;
use crate::release::revision::Revision;
use crate::release::served::ObjectAddress;
use crate::store::{self, History, State};

const AT_ONCE: usize = 6;

/// A release of some Tiller: that Tiller's namespace, and its name.
type Owner = (String, String);

#[derive(Default)]
pub struct Ownership {
    /// By the deployed revisions that Helm 2 still has.
    objects: BTreeMap<ObjectKey, Vec<Owner>>,
    /// The Tillers whose migrated releases have this namespace and name in Helm 3.
    names: BTreeMap<(String, String), Vec<String>>,
}

/// An object, in whichever version it is named.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ObjectKey([String; 4]);

impl Ownership {
    /// Of every Tiller that the user may look at. What can't be read claims nothing.
    pub async fn read(context: &Surroundings, chosen: &[History]) -> Result<Self> {
        let (cluster, mut claims) = (&context.cluster, Self::default());
        if chosen.is_empty() {
            return Ok(claims);
        }
        let histories = match store::histories(cluster, "").await {
            Err(_) => store::histories(cluster, &context.namespace).await?,
            all => all?,
        };
        let is_needed =
            |history: &&History| history.state() == State::Helm2 || history.tiller_namespace != context.namespace;
        let read = async |history: &History| {
            let header = history.deployed().or((history.state() != State::Helm2).then(|| history.newest()))?;
            let release = store::fetch(cluster, header).await.ok()?.release().ok()?;
            Some((history.clone(), release))
        };
        let mut releases = stream::iter(histories.iter().filter(is_needed)).map(read).buffered(AT_ONCE);
        while let Some(found) = releases.next().await {
            let Some((history, release)) = found else { continue };
            if history.state() != State::Helm2 {
                claims.names.entry((release.namespace, history.name)).or_default().push(history.tiller_namespace);
                continue;
            }
            let revision = Revision::read(release);
            for address in context.converter.places(revision.manifest.objects(), &revision.release.namespace) {
                let owner = (history.tiller_namespace.clone(), history.name.clone());
                claims.objects.entry(ObjectKey::of(&address)).or_default().push(owner);
            }
        }
        Ok(claims)
    }

    pub fn ensure_name_is_free(&self, namespace: &str, name: &str) -> Result<()> {
        match self.names.get(&(namespace.to_owned(), name.to_owned())).and_then(|tillers| tillers.first()) {
            Some(tiller) => bail!(
                "its name is taken in {namespace} by a release that came from the Tiller of {tiller}. Keep one of the two, \
                 and leave the other behind with tillerguard retire --abandon"
            ),
            None => Ok(()),
        }
    }

    /// Fails if another deployed release, of Helm 2 or 3, owns the object.
    pub async fn ensure_own(
        &self,
        context: &Surroundings,
        history: &History,
        namespace: &str,
        live: &LiveObject,
    ) -> Result<()> {
        let Some(object) = &live.object else { return Ok(()) };
        let (name, home) = (annotation(object, RELEASE_NAME), annotation(object, RELEASE_NAMESPACE));
        if (name, home) != (&history.name, namespace) && is_dns_label(home) {
            // An object that was kept by an uninstall still has the marks of a release that is gone.
            let theirs = context.helm3_records(home, name).await;
            if !theirs.is_ok_and(|theirs| theirs.iter().all(|record| record.label("status") == "uninstalled")) {
                bail!(
                    "{} belongs to the Helm 3 release {home}/{name}: take it out of one of the two charts",
                    live.place
                );
            }
        }
        // Charts label an object with its release, which settles it when two manifests name the object.
        let labelled = [label(object, "release"), label(object, "app.kubernetes.io/instance")];
        let is_settled = |other: &str| other != history.name && labelled.contains(&history.name.as_str());
        let mut rivals = self.objects.get(&ObjectKey::of(&live.place)).into_iter().flatten();
        match rivals
            .find(|(tiller, other)| (tiller, other) != (&history.tiller_namespace, &history.name) && !is_settled(other))
        {
            Some((tiller, other)) => bail!(
                "{} also belongs to the deployed release {other} of the Tiller in {tiller}. Label the object \
                 app.kubernetes.io/instance with the release that owns it, and leave the other behind with tillerguard \
                 retire --abandon",
                live.place
            ),
            None => Ok(()),
        }
    }
}

impl ObjectKey {
    fn of(address: &ObjectAddress) -> Self {
        // Up to Kubernetes 1.21, one Ingress is served in two groups.
        let group = if address.group() == "extensions" { "networking.k8s.io" } else { address.group() };
        Self([group, &address.kind, &address.namespace, &address.name].map(str::to_owned))
    }
}
