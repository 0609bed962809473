//! An object in a watch. Decoding it never fails, since one object that can't be decoded would fail the whole list.

use std::borrow::Cow;

use kube::api::ObjectMeta;
use kube::core::DynamicResourceScope;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

#[derive(Clone, Debug)]
pub enum Watched<K> {
    Whole(K),
    /// With only what names it. The API server stores times that our types can't hold, for one.
    Unreadable(Box<ObjectMeta>),
}

impl<K: Resource> Watched<K> {
    /// The same collection as `api`.
    pub fn api(api: Api<K>) -> Api<Self> {
        let path = api.resource_url().to_owned();
        Api::all_with(api.into_client(), &path)
    }
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Watched<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut object = Value::deserialize(deserializer)?;
        // We never read these, and whoever writes the object chooses their times.
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.swap_remove("managedFields");
        }
        Ok(K::deserialize(&object).map_or_else(
            |_| {
                let [name, namespace, resource_version] = ["name", "namespace", "resourceVersion"]
                    .map(|field| object["metadata"][field].as_str().map(str::to_owned));
                Self::Unreadable(Box::new(ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() }))
            },
            Self::Whole,
        ))
    }
}

/// Its dynamic type is the path of its collection, which is all that a watch asks of it.
impl<K: Resource> Resource for Watched<K> {
    type DynamicType = String;
    type Scope = DynamicResourceScope;

    fn url_path(path: &String, _: Option<&str>) -> String {
        path.clone()
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Whole(object) => object.meta(),
            Self::Unreadable(metadata) => metadata,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Whole(object) => object.meta_mut(),
            Self::Unreadable(metadata) => metadata,
        }
    }

    fn kind(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn group(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn version(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn plural(_: &String) -> Cow<'_, str> {
        Cow::default()
    }
}
