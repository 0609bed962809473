//! What a conversion knows of the cluster that a manifest is for.

use std::collections::HashMap;

use serde_json::Value;

use crate::json::text;
use crate::names::is_dns_label;
use crate::release::manifest::{api_version_of, kind_of};
use crate::release::removed;
use crate::release::served::{ObjectAddress, Served};

/// The objects that have been looked up, with `None` for those that don't exist.
pub type LiveObjects = HashMap<ObjectAddress, Option<Value>>;

#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub served: &'a Served,
    pub live: &'a LiveObjects,
    /// The release's, for objects that name none.
    pub namespace: &'a str,
}

impl<'a> Destination<'a> {
    /// Where the object is, once converted. `None` if no object can be there.
    pub fn place(self, object: &Value) -> Option<ObjectAddress> {
        let (api_version, kind) = (api_version_of(object), kind_of(object));
        let api_version = removed::successor(api_version, kind, self.served).unwrap_or(api_version);
        let resource = self.served.resource(api_version, kind)?;
        let namespace = if resource.is_namespaced { self.namespace_of(object) } else { "" };
        let name = text(&object["metadata"]["name"]);
        let is_addressable = !["", ".", ".."].contains(&name)
            && !name.contains(['/', '%'])
            && (!resource.is_namespaced || is_dns_label(namespace));
        is_addressable.then(|| ObjectAddress {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            plural: resource.plural.clone(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        })
    }

    /// Null if it does not exist, or was not looked up.
    pub fn live_object(self, object: &Value) -> &'a Value {
        self.place(object).and_then(|place| self.live.get(&place)?.as_ref()).unwrap_or(&Value::Null)
    }

    /// `Deployment default/shop`.
    pub fn describe(self, object: &Value) -> String {
        let unplaced = || format!("{} {}", kind_of(object), text(&object["metadata"]["name"]));
        self.place(object).map_or_else(unplaced, |place| place.to_string())
    }

    fn namespace_of(self, object: &'a Value) -> &'a str {
        Some(text(&object["metadata"]["namespace"])).filter(|own| !own.is_empty()).unwrap_or(self.namespace)
    }
}
