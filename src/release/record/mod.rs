//! A Helm 2 record as a stored object: its name, labels and bytes, and our marks on it.

pub mod aside;
pub mod tombstone;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use aws_lc_rs::digest;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::helm2::{self, Release, Status};
use crate::json::{items, text};
use crate::names::MOVED_LABEL;
use crate::tiller::Storage;

/// Selects what Tiller takes for its records.
pub const TILLERS_OWN: &str = "OWNER=TILLER";
/// The `digest` that a record had when `setup` copied it. Tiller rewrites a record whole, and so drops our marks.
pub const DIGEST_ANNOTATION: &str = "tillerguard.dev/moved-sha256";
/// On a copy: the UID of its original, for as long as `setup` has not deleted that.
pub const ORIGINAL_ANNOTATION: &str = "tillerguard.dev/copy-of";
/// Stored copies and workloads may bear it. Nothing depends on it.
pub const RUN_ANNOTATION: &str = "tillerguard.dev/run";
/// `kubectl apply` copies a whole record into this annotation, passwords included.
pub const KUBECTL_ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub type Pairs = BTreeMap<String, String>;

/// The kind of object that holds a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
pub enum Medium {
    ConfigMap,
    Secret,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReleaseRecord {
    pub header: Header,
    pub content: BTreeMap<String, Vec<u8>>,
    pub is_immutable: bool,
}

/// What a list of metadata tells of a record. Labels are anyone's word, so nothing is deleted on theirs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub medium: Medium,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub created: Timestamp,
    /// A record with a finalizer survives its deletion.
    pub has_finalizers: bool,
    pub labels: Pairs,
    pub annotations: Pairs,
}

impl Medium {
    pub const BOTH: [Self; 2] = [Self::ConfigMap, Self::Secret];

    pub fn of(storage: Storage) -> Option<Self> {
        match storage {
            Storage::ConfigMap => Some(Self::ConfigMap),
            Storage::Secret => Some(Self::Secret),
            Storage::Sql | Storage::Memory => None,
        }
    }

    pub fn other(self) -> Self {
        if self == Self::Secret { Self::ConfigMap } else { Self::Secret }
    }
}

impl ReleaseRecord {
    pub fn of(medium: Medium, object: &Value) -> Result<Self> {
        let header = Header::of(medium, object);
        let mut content = BTreeMap::new();
        for (field, is_base64) in [("data", medium == Medium::Secret), ("binaryData", true)] {
            for (key, value) in object[field].as_object().into_iter().flatten() {
                let bytes = if is_base64 { BASE64_STANDARD.decode(text(value)) } else { Ok(text(value).into()) };
                content.insert(key.clone(), bytes.with_context(|| format!("{header} is not base64"))?);
            }
        }
        Ok(Self { header, content, is_immutable: object["immutable"] == true })
    }

    /// `None` for an object that only has a record's labels.
    pub fn payload(&self) -> Option<&[u8]> {
        self.content.get("release").map(Vec::as_slice)
    }

    pub fn release(&self) -> Result<Release> {
        self.decode().with_context(|| format!("{} can't be read", self.header))
    }

    /// As `release`, with an error that does not name the record.
    pub fn decode(&self) -> Result<Release> {
        Release::unpack(self.payload().context("it has no key named release, so it is not Tiller's")?)
    }

    /// A new object with this record's name, labels, annotations and bytes.
    pub fn to_object(&self) -> Value {
        let Header { medium, namespace, name, labels, annotations, .. } = &self.header;
        let metadata = json!({"name": name, "namespace": namespace, "labels": labels, "annotations": annotations});
        let mut object = json!({"apiVersion": "v1", "kind": medium, "metadata": metadata, "data": {}});
        for (key, bytes) in &self.content {
            match str::from_utf8(bytes) {
                _ if *medium == Medium::Secret => object["data"][key] = BASE64_STANDARD.encode(bytes).into(),
                Ok(text) => object["data"][key] = text.into(),
                Err(_) => object["binaryData"][key] = BASE64_STANDARD.encode(bytes).into(),
            }
        }
        if self.is_immutable {
            object["immutable"] = json!(true);
        }
        object
    }

    /// Returns the record as Tiller would have written it there, with none of our marks.
    pub fn placed_in(mut self, medium: Medium, namespace: &str) -> Self {
        self.is_immutable = false;
        let header = &mut self.header;
        (header.medium, header.namespace) = (medium, namespace.to_owned());
        header.labels.remove(MOVED_LABEL);
        for key in [DIGEST_ANNOTATION, ORIGINAL_ANNOTATION, RUN_ANNOTATION, KUBECTL_ANNOTATION] {
            header.annotations.remove(key);
        }
        self
    }

    /// Over each key, its length in bytes and its value.
    pub fn digest(&self) -> String {
        let mut hash = digest::Context::new(&digest::SHA256);
        for (key, bytes) in &self.content {
            hash.update(format!("{key} {}\n", bytes.len()).as_bytes());
            hash.update(bytes);
        }
        hex::encode(hash.finish())
    }

    /// Whether it holds all that `other` does: the same bytes, or the same revision with another status, as when
    /// Tiller has superseded one of two copies.
    pub fn stands_in_for(&self, other: &Self) -> bool {
        let revision = |record: &Self| {
            let mut release = record.release().ok().filter(|_| record.content.len() == 1)?;
            let (info, state) = (&mut release.info, helm2::StatusReport::default());
            (info.deleted, info.description, info.state.code, info.state.last_tests) =
                (None, Vec::new(), 0, state.last_tests);
            release.hooks.iter_mut().for_each(|hook| hook.last_run = None);
            Some(release)
        };
        self.content == other.content || revision(self).is_some_and(|own| Some(own) == revision(other))
    }
}

impl Header {
    pub fn of(medium: Medium, object: &Value) -> Self {
        let metadata = &object["metadata"];
        let pairs = |map: &str| Pairs::deserialize(&metadata[map]).unwrap_or_default();
        let [namespace, name, uid, resource_version] =
            ["namespace", "name", "uid", "resourceVersion"].map(|field| text(&metadata[field]).to_owned());
        let mut annotations = pairs("annotations");
        annotations.remove(KUBECTL_ANNOTATION);
        let created = text(&metadata["creationTimestamp"]).parse().unwrap_or_default();
        let has_finalizers = !items(&metadata["finalizers"]).is_empty();
        Self {
            medium,
            namespace,
            name,
            uid,
            resource_version,
            created,
            has_finalizers,
            labels: pairs("labels"),
            annotations,
        }
    }

    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }

    pub fn annotation(&self, key: &str) -> &str {
        self.annotations.get(key).map_or("", String::as_str)
    }

    /// The name of its release. An object with no such label goes by its own, so that it can be reported.
    pub fn release(&self) -> &str {
        self.labels.get("NAME").filter(|name| !name.is_empty()).unwrap_or(&self.name)
    }

    pub fn revision(&self) -> u32 {
        self.label("VERSION").parse().unwrap_or_default()
    }

    pub fn status(&self) -> Status {
        Status::from_name(self.label("STATUS"))
    }

    /// When Tiller last wrote it.
    pub fn modified(&self) -> Timestamp {
        let label = self.label("MODIFIED_AT").parse().ok().and_then(|second| Timestamp::from_second(second).ok());
        label.unwrap_or_default().max(self.created)
    }

    pub fn is_tillers(&self) -> bool {
        self.label("OWNER") == "TILLER"
    }

    /// Marked by `setup` as the copy that Tiller is not meant to read.
    pub fn is_moved(&self) -> bool {
        !self.label(MOVED_LABEL).is_empty()
    }

    /// What a conditional write names: this object, as it was read.
    pub fn reference(&self) -> Value {
        let Self { namespace, name, uid, resource_version, .. } = self;
        json!({"metadata": {"namespace": namespace, "name": name, "uid": uid, "resourceVersion": resource_version}})
    }
}

impl std::fmt::Display for Header {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} {}/{}", self.medium, self.namespace, self.name)
    }
}
