//! What takes the place of the first record of a release that was migrated, moved or abandoned.
//!
//! Early Tillers may get past a tombstone, and then overwrite `NAME.v1` with a FAILED record, whose purge would delete
//! the workload. From Kubernetes 1.19, an immutable object under that name stops the overwrite.

use anyhow::{Context, Result};
use serde_json::json;

use super::{StoreSnapshot, fetch};
use crate::cluster::Cluster;
use crate::cluster::kinds::kind_of;
use crate::names::FORMAT_ANNOTATION;
use crate::plan::objects::stale_on_conflict;
use crate::release::record::{Header, Medium, ReleaseRecord};

pub(super) const LABEL: &str = "tillerguard.dev/placeholder";
pub(super) const SELECTOR: &str = "tillerguard.dev/placeholder,!tillerguard.dev/set-aside,OWNER!=TILLER";
/// It stands under the key `release`, since an older Tiller panics on an empty one, and is no base64. Every
/// version knows a placeholder by these words, so they are the same whatever became of the release.
const NOTICE: &str = "This release has moved to Helm 3.";

pub fn name(release: &str) -> String {
    format!("{release}.v1")
}

pub(super) fn release_of(header: &Header) -> Option<&str> {
    header.name.strip_suffix(".v1").filter(|_| !header.label(LABEL).is_empty())
}

pub fn record(medium: Medium, namespace: &str, release: &str) -> ReleaseRecord {
    let (labels, annotations) = (json!({LABEL: "true"}), json!({FORMAT_ANNOTATION: "1"}));
    let metadata = json!({"namespace": namespace, "name": name(release), "labels": labels, "annotations": annotations});
    let header = Header::of(medium, &json!({"metadata": metadata}));
    ReleaseRecord { header, content: [("release".into(), NOTICE.into())].into(), is_immutable: true }
}

/// The storages in which a release needs one. Someone's own object of that name is left alone.
pub fn missing(records: &StoreSnapshot, release: &str) -> Vec<Medium> {
    Medium::BOTH.into_iter().filter(|medium| !records.is_taken(*medium, &name(release))).collect()
}

pub async fn create(cluster: &Cluster, medium: Medium, namespace: &str, release: &str) -> Result<()> {
    let object = record(medium, namespace, release).to_object();
    let made = stale_on_conflict(cluster.create(kind_of(medium), &object).await, kind_of(medium), &object);
    made.map(drop).with_context(|| format!("could not keep Tiller from writing {} again", name(release)))
}

/// Deletes it only if its content is a placeholder's, since a label is anyone's word.
pub async fn delete(cluster: &Cluster, header: &Header) -> Result<()> {
    let is_one = fetch(cluster, header).await?.payload() == Some(NOTICE.as_bytes());
    if is_one { super::delete(cluster, header).await } else { Ok(()) }
}
