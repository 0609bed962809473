//! A Secret as a set of named files.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;

use crate::names::{FORMAT_ANNOTATION, MANAGED_BY, PRODUCT};

pub type Files = BTreeMap<String, Vec<u8>>;

pub fn files(secret: &Secret) -> Files {
    secret.data.iter().flatten().map(|(name, bytes)| (name.clone(), bytes.0.clone())).collect()
}

/// The value of one key of a Secret, which is empty when there is no such key.
pub fn file<'a>(secret: &'a Secret, name: &str) -> &'a [u8] {
    secret.data.as_ref().and_then(|data| data.get(name)).map_or(&[], |bytes| &bytes.0)
}

pub fn data(files: Files) -> BTreeMap<String, ByteString> {
    files.into_iter().map(|(name, bytes)| (name, ByteString(bytes))).collect()
}

/// The metadata of an object that we store. It has no owner, so that nothing collects it as garbage.
pub fn stored(name: &str, labels: &[(&str, &str)]) -> ObjectMeta {
    let labels = labels.iter().chain(&[(MANAGED_BY, PRODUCT)]);
    ObjectMeta {
        name: Some(name.to_owned()),
        labels: Some(labels.map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect()),
        annotations: Some([(FORMAT_ANNOTATION.to_owned(), "1".to_owned())].into()),
        ..ObjectMeta::default()
    }
}
