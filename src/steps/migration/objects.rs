//! The live objects that a release's revisions name, and what each says of its owner.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::Value;

use super::converted::revision_in;
use super::marks::{self, Marking, RELEASE_NAME, RELEASE_NAMESPACE};
use super::snapshot::MigrateSnapshot;
use crate::cluster::discovery::path_of;
use crate::cluster::objects::contains;
use crate::cluster::{annotation, controller_of, created, is_unanswered};
use crate::finding::Finding;
use crate::names::is_dns_label;
use crate::release::convert::destination::LiveObjects;
use crate::release::convert::hazards;
use crate::release::convert::revision::Revision;
use crate::release::escalation::is_labelled;
use crate::release::helm2::{Release, Status};
use crate::release::record::{Header, KUBECTL_ANNOTATION};
use crate::release::rights::may_have_failed;
use crate::release::served::ObjectAddress;
use crate::store::{self, ReleaseInBothHelms};
use crate::survey::conversion::LiveObject;

/// How long Tiller works on a revision, unless it was told otherwise.
const TILLERS_TIMEOUT_SECONDS: i64 = 300;

#[derive(Default)]
pub struct ReleaseObjects {
    /// The objects of the deployed revision.
    pub deployed: Vec<ReleaseObject>,
    /// The objects that a later revision made before it failed, or that an unfinished deletion has left.
    pub made_by_failed: Vec<ReleaseObject>,
    /// The objects that such a revision names, and did not make. A failed revision needs no right to what it names.
    pub foreign: BTreeSet<ObjectAddress>,
    /// Whether the deployed revision names an object that deleting the release would delete.
    pub names_any: bool,
    /// What will surprise the release's owner under Helm 3.
    pub hazards: Vec<Finding>,
}

pub struct ReleaseObject {
    /// It changes nothing until its `to` is set.
    pub marking: Marking,
    /// Whether the labels that charts give their objects name this release.
    pub is_labelled: bool,
    /// Whether it has this release's Helm 3 annotations.
    pub is_marked: bool,
    /// Whether deleting the release would delete it.
    pub goes_with_release: bool,
    /// Another release that Helm 3 has it in, as `NAMESPACE/NAME`.
    pub helm3_owner: Option<String>,
    /// An object whose selector depends on this one's `managed-by` label.
    pub selected_by: Option<String>,
}

impl ReleaseObjects {
    /// `live` has the objects that have been read already.
    pub async fn read(snapshot: &MigrateSnapshot, release: &ReleaseInBothHelms, mut live: LiveObjects) -> Result<Self> {
        let (converter, mut objects, mut named) = (&snapshot.converter, Self::default(), BTreeSet::new());
        if let Some(deployed) = release.deployed() {
            let revision =
                Revision::read(store::fetch_revision(&snapshot.cluster, &release.helm2[deployed].header).await?.1);
            for object in converter.live_objects(&revision, &mut live).await? {
                named.insert(object.place.clone());
                objects.deployed.extend(ReleaseObject::read(snapshot, release, &revision, object).await);
            }
            objects.names_any = revision.manifest.objects().any(marks::goes_with_release);
            objects.hazards = hazards::of(&revision, converter.served(), &live);
        }
        objects.read_failed(snapshot, release, &named, live).await?;
        Ok(objects)
    }

    /// Goes back from the newest revision to the last that Tiller applied. `named` are the deployed revision's objects.
    async fn read_failed(
        &mut self,
        snapshot: &MigrateSnapshot,
        release: &ReleaseInBothHelms,
        named: &BTreeSet<ObjectAddress>,
        mut live: LiveObjects,
    ) -> Result<()> {
        let (converter, mut made) = (&snapshot.converter, BTreeMap::new());
        for later in release.helm2[release.deployed().map_or(0, |deployed| deployed + 1)..].iter().rev() {
            let (record, stored) = store::fetch_revision(&snapshot.cluster, &later.header).await?;
            // `helm uninstall` finishes a deletion that Tiller began, by the newest manifest.
            let is_half_deleted = later.status == Status::Deleting && later.header == release.newest().header;
            let is_deleted =
                stored.info.deleted.is_some() || matches!(later.status, Status::Deleted | Status::Deleting);
            if is_deleted && !is_half_deleted {
                break;
            }
            let was_applied = later.status == Status::Superseded && !may_have_failed(&stored);
            let revision = revision_in(&release.namespace, stored);
            for document in revision.manifest.objects() {
                let place = revision.destination(converter.served(), &live).place(document);
                let Some(place) = place.filter(|place| !named.contains(place) && !made.contains_key(place)) else {
                    continue;
                };
                let object = match converter.fetch([place.clone()].into(), &mut live).await {
                    Err(error) if is_unanswered(&error) => return Err(error),
                    // What the user may not read can't be shown to be the release's.
                    Err(_) => Value::Null,
                    Ok(()) if live[&place].is_none() => continue,
                    Ok(()) => live[&place].clone().unwrap_or_default(),
                };
                let is_own = marks::is_marked(&object, &release.history.name, &release.namespace)
                    || (!object.is_null()
                        && if is_half_deleted {
                            was_there_at_deletion(&revision.release, &object)
                        } else {
                            was_applied || was_made_by(&record.header, &revision.release, document, &object)
                        });
                if is_own {
                    self.foreign.remove(&place);
                    let found = LiveObject { path: path_of(&place), place: place.clone(), object: Some(object) };
                    made.insert(place, ReleaseObject::read(snapshot, release, &revision, found).await);
                } else {
                    self.foreign.insert(place);
                }
            }
            if was_applied || is_half_deleted {
                break;
            }
        }
        self.made_by_failed = made.into_values().flatten().collect();
        Ok(())
    }

    pub fn all(&self) -> impl Iterator<Item = &ReleaseObject> {
        self.deployed.iter().chain(&self.made_by_failed)
    }
}

/// Whether Tiller made the object from this document while it worked on a revision. The times are Tiller's and the API
/// server's, so no Helm client can claim an object that was there before.
fn was_made_by(record: &Header, release: &Release, document: &Value, object: &Value) -> bool {
    let labels = &document["metadata"]["labels"];
    let looks_like_it = (labels.is_null() || contains(&object["metadata"]["labels"], labels))
        && annotation(object, KUBECTL_ANNOTATION).is_empty()
        && controller_of(object).is_none();
    let is_labelled = is_labelled(object, &release.name);
    let Some(began) = release.info.last_deployed.map(|time| time.seconds) else { return looks_like_it && is_labelled };
    let ended = record.label("MODIFIED_AT").parse().unwrap_or(began.saturating_add(TILLERS_TIMEOUT_SECONDS));
    let created = created(object).as_second();
    looks_like_it && created >= began && (created <= ended || is_labelled)
}

/// An object that was made after Tiller began to delete the release is someone else's.
fn was_there_at_deletion(release: &Release, object: &Value) -> bool {
    let began = release.info.deleted.map(|time| time.seconds);
    began.map_or(is_labelled(object, &release.name), |began| created(object).as_second() <= began)
}

impl ReleaseObject {
    /// `None` for an object that does not exist.
    async fn read(
        snapshot: &MigrateSnapshot,
        release: &ReleaseInBothHelms,
        revision: &Revision,
        live: LiveObject,
    ) -> Option<Self> {
        let (object, own, cluster) = (live.object.as_ref()?, release.history.name.as_str(), &snapshot.cluster);
        let is_marked = marks::is_marked(object, own, &release.namespace);
        let (name, namespace) = (annotation(object, RELEASE_NAME), annotation(object, RELEASE_NAMESPACE));
        let mut helm3_owner = None;
        if !is_marked && is_dns_label(namespace) {
            // An object that was kept by an uninstall still has the marks of a release that is gone.
            let theirs = snapshot.helm3.of(cluster, namespace, name).await;
            let is_gone = theirs.is_ok_and(|theirs| theirs.iter().all(|revision| revision.status == Status::Deleted));
            helm3_owner = (!is_gone).then(|| format!("{namespace}/{name}"));
        }
        let selected_by = snapshot.selectors.affected_by(
            cluster,
            snapshot.converter.served(),
            &revision.manifest,
            &live.place,
            object,
        );
        Some(Self {
            selected_by: selected_by.await,
            is_labelled: is_labelled(object, own),
            is_marked,
            goes_with_release: marks::goes_with_release(object),
            helm3_owner,
            marking: Marking::of(live)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::release::helm2::Timestamp;
    use crate::release::record::Medium;
    use crate::testing::{record, release};

    #[test]
    fn a_failed_revision_made_only_what_appeared_while_tiller_worked_on_it() {
        let mut failed = release("shop", 2, Status::Failed, "");
        failed.info.last_deployed = Some(Timestamp { seconds: 1000, nanos: 500 });
        let mut header = record(Medium::Secret, &failed).header;
        header.labels.insert("MODIFIED_AT".into(), "1010".into());
        let document = json!({"metadata": {"labels": {"app": "web"}}});
        for (created, labels, expected) in [
            (1000, json!({"app": "web"}), true),
            (1010, json!({"app": "web", "more": "labels"}), true),
            (1005, json!({"app": "other"}), false),
            (999, json!({"app": "web", "release": "shop"}), false),
            (1011, json!({"app": "web"}), false),
            (1011, json!({"app": "web", "release": "shop"}), true),
        ] {
            let created = jiff::Timestamp::from_second(created).unwrap();
            let object = json!({"metadata": {"creationTimestamp": created, "labels": labels}});
            assert_eq!(was_made_by(&header, &failed, &document, &object), expected, "{object}");
        }
    }
}
