//! The label and the two annotations by which Helm 3 knows its objects.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::cluster::inventory::is_leaving;
use crate::cluster::{Cluster, Right, annotation, if_found, refusal_code, unless_untestable};
use crate::concurrent;
use crate::json::text;
use crate::names::MANAGED_BY;
use crate::plan::Stale;
use crate::release::record::Header;
use crate::release::served::ObjectAddress;
use crate::survey::conversion::LiveObject;

pub const RELEASE_NAME: &str = "meta.helm.sh/release-name";
pub const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
/// A set-aside record keeps here what each object's three marks were before, by the object's UID.
pub const EARLIER_ANNOTATION: &str = "tillerguard.dev/earlier-marks";
const ATTEMPTS: usize = 5;

/// The values of `MANAGED_BY`, `RELEASE_NAME` and `RELEASE_NAMESPACE`.
pub type Marks = [Option<String>; 3];
pub type EarlierMarks = BTreeMap<String, Marks>;

/// A change of one object's top-level metadata, which restarts no pod.
#[derive(Clone)]
pub struct Marking {
    pub address: ObjectAddress,
    pub path: String,
    /// The object as it was read, without all but its identity.
    seen: Value,
    pub from: Marks,
    pub to: Marks,
}

pub fn helms(release: &str, namespace: &str) -> Marks {
    ["Helm", release, namespace].map(|value| Some(value.to_owned()))
}

pub fn earlier(set_aside: &[Header]) -> EarlierMarks {
    let notes = set_aside
        .iter()
        .filter_map(|header| serde_json::from_str::<EarlierMarks>(header.annotation(EARLIER_ANNOTATION)).ok());
    notes.flatten().collect()
}

/// Whether the object has this release's annotations. Its label may have been left as it was.
pub fn is_marked(object: &Value, release: &str, namespace: &str) -> bool {
    marks_of(object)[1..] == helms(release, namespace)[1..]
}

/// Whether deleting its release, with either Helm, would have deleted it too.
pub fn goes_with_release(object: &Value) -> bool {
    annotation(object, "helm.sh/resource-policy").is_empty() && !is_leaving(object)
}

/// Whether the object shows that Helm 3 did not uninstall this release, though it has no record of it.
pub fn outlives_its_records(object: &Value, release: &str, namespace: &str) -> bool {
    is_marked(object, release, namespace) && goes_with_release(object)
}

pub async fn try_out(cluster: &Cluster, markings: &[Marking]) -> Result<()> {
    concurrent::all(markings, async |marking| unless_untestable(marking.apply(&cluster.dry()).await)).await.map(drop)
}

pub async fn apply(cluster: &Cluster, markings: &[Marking]) -> Result<()> {
    concurrent::all(markings, async |marking| marking.apply(cluster).await).await.map(drop)
}

fn marks_of(object: &Value) -> Marks {
    let metadata = &object["metadata"];
    [
        &metadata["labels"][MANAGED_BY],
        &metadata["annotations"][RELEASE_NAME],
        &metadata["annotations"][RELEASE_NAMESPACE],
    ]
    .map(|value| value.as_str().map(str::to_owned))
}

impl Marking {
    /// `None` for an object that does not exist. It changes nothing until `to` is set.
    pub fn of(LiveObject { place, path, object }: LiveObject) -> Option<Self> {
        let (from, metadata) = object.map(|mut object| (marks_of(&object), object["metadata"].take()))?;
        let seen = json!({"metadata": {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]}});
        Some(Self { address: place, path, seen, to: from.clone(), from })
    }

    pub fn uid(&self) -> &str {
        text(&self.seen["metadata"]["uid"])
    }

    /// Whether the object has been deleted since it was read.
    pub async fn is_gone(&self, cluster: &Cluster) -> Result<bool> {
        let now = if_found(cluster.get_path(&self.path).await)?;
        Ok(now.is_none_or(|now| now["metadata"]["uid"] != self.uid() || is_leaving(&now)))
    }

    pub fn right(&self) -> Right {
        let ObjectAddress { plural, namespace, .. } = &self.address;
        let [verb, group, resource, namespace, name] =
            ["patch", self.address.group(), plural, namespace, ""].map(str::to_owned);
        Right { verb, group, resource, namespace, name }
    }

    /// The change as a merge patch.
    pub fn patch(&self) -> Value {
        let [managed_by, name, namespace] = &self.to;
        let annotations = json!({RELEASE_NAME: name, RELEASE_NAMESPACE: namespace});
        json!({"metadata": {"labels": {MANAGED_BY: managed_by}, "annotations": annotations}})
    }

    /// Controllers write to these objects all the time, so a conflict is tried again while the marks are as we saw them.
    async fn apply(&self, cluster: &Cluster) -> Result<()> {
        let (change, mut seen) = (self.patch(), self.seen.clone());
        for _ in 0..ATTEMPTS {
            match if_found(cluster.change_at(&self.path, &seen, change.clone()).await) {
                Err(error) if refusal_code(&error) == Some(409) => {}
                marked => return marked.map(drop).with_context(|| format!("could not mark {}", self.address)),
            }
            let Some(now) = if_found(cluster.get_path(&self.path).await)? else { return Ok(()) };
            if now["metadata"]["uid"] != self.uid() || ![&self.from, &self.to].contains(&&marks_of(&now)) {
                break;
            }
            seen = now;
        }
        bail!(Stale(self.address.to_string()))
    }
}
