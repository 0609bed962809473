//! One release record with its content, as a ConfigMap or a Secret.

use anyhow::Result;
use aws_lc_rs::digest;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::{HASH_ANNOTATION, RUN_ANNOTATION};
use crate::cluster::kinds::{self, Kind};
use crate::cluster::{annotation, label, name_of};
use crate::json::text;
use crate::names::MOVED_LABEL;
use crate::server::secret::Files;

pub struct Stored {
    pub object: Value,
    pub content: Files,
}

impl Stored {
    pub fn of(kind: Kind, mut object: Value) -> Result<Self> {
        let mut content = Files::new();
        for (field, is_base64) in [("data", kind == kinds::SECRET), ("binaryData", true)] {
            for (key, value) in object[field].take().as_object().into_iter().flatten() {
                content.insert(
                    key.clone(),
                    if is_base64 { BASE64_STANDARD.decode(text(value))? } else { text(value).into() },
                );
            }
        }
        Ok(Self { object, content })
    }

    /// The same name, labels and bytes, as the other kind.
    pub fn as_kind(&self, kind: Kind, namespace: &str) -> Result<Value> {
        let mut copy = kind.object(namespace, name_of(&self.object), json!({"data": {}}));
        copy["metadata"]["labels"] = self.object["metadata"]["labels"].clone();
        let mut annotations: Map<String, Value> =
            serde_json::from_value::<Option<_>>(self.object["metadata"]["annotations"].clone())?.unwrap_or_default();
        // kubectl's annotation holds the record's values once more, in the old kind's form.
        annotations.retain(|key, _| {
            ![HASH_ANNOTATION, RUN_ANNOTATION, "kubectl.kubernetes.io/last-applied-configuration"]
                .contains(&key.as_str())
        });
        copy["metadata"]["annotations"] = annotations.into();
        for (key, bytes) in &self.content {
            match str::from_utf8(bytes) {
                _ if kind == kinds::SECRET => copy["data"][key] = BASE64_STANDARD.encode(bytes).into(),
                Ok(text) => copy["data"][key] = text.into(),
                Err(_) => copy["binaryData"][key] = BASE64_STANDARD.encode(bytes).into(),
            }
        }
        Ok(copy)
    }

    pub fn may_give_way_to(&self, source: &Self, run: &str) -> bool {
        self.content == source.content || self.is_stale_copy(run)
    }

    pub fn is_stale_copy(&self, run: &str) -> bool {
        (!label(&self.object, MOVED_LABEL).is_empty() || annotation(&self.object, RUN_ANNOTATION) == run)
            && annotation(&self.object, HASH_ANNOTATION) == self.hash()
    }

    /// Over each key, its length in bytes and its value.
    pub fn hash(&self) -> String {
        let mut hash = digest::Context::new(&digest::SHA256);
        for (key, bytes) in &self.content {
            hash.update(format!("{key} {}\n", bytes.len()).as_bytes());
            hash.update(bytes);
        }
        hex::encode(hash.finish())
    }
}
