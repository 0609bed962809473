//! The kinds that an API server serves, and where an object of a manifest lives on it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::Value;

use crate::finding::Command;
use crate::json::{items, text};

#[derive(Default)]
pub struct Served {
    /// By `apiVersion`, then by kind.
    resources: BTreeMap<String, BTreeMap<String, Resource>>,
    /// Versions that are registered but did not answer, as when an aggregated server is down.
    silent: BTreeSet<String>,
}

pub struct Resource {
    pub plural: String,
    pub is_namespaced: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectAddress {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    /// Empty for a cluster-scoped kind.
    pub namespace: String,
    pub name: String,
}

impl Served {
    /// Fails if the server did not say what it serves in this version. `holder` is what has an object of it.
    pub fn ensure_answers(&self, holder: &str, version: &str) -> anyhow::Result<()> {
        let see = || Command::kubectl("get apiservices");
        anyhow::ensure!(!self.is_silent(version), "{holder} {version}, which does not answer; see `{}`", see());
        Ok(())
    }

    /// From the `APIResourceList` of one version.
    pub fn add(&mut self, api_version: &str, list: &Value) {
        let resources = items(&list["resources"]).iter().filter(|found| !text(&found["name"]).contains('/'));
        let by_kind = resources.map(|found| {
            let plural = text(&found["name"]).to_owned();
            (text(&found["kind"]).to_owned(), Resource { plural, is_namespaced: found["namespaced"] == true })
        });
        self.resources.entry(api_version.to_owned()).or_default().extend(by_kind);
    }

    /// From the `APIVersionDiscovery` of one version.
    pub fn add_aggregated(&mut self, api_version: &str, version: &Value) {
        let by_kind = items(&version["resources"]).iter().map(|found| {
            let (plural, is_namespaced) = (text(&found["resource"]).to_owned(), found["scope"] == "Namespaced");
            (text(&found["responseKind"]["kind"]).to_owned(), Resource { plural, is_namespaced })
        });
        // A resource that has only subresources has no kind.
        self.resources.entry(api_version.to_owned()).or_default().extend(by_kind.filter(|(kind, _)| !kind.is_empty()));
    }

    pub fn add_silent(&mut self, api_version: &str) {
        self.silent.insert(api_version.to_owned());
    }

    pub fn resource(&self, api_version: &str, kind: &str) -> Option<&Resource> {
        self.resources.get(api_version)?.get(kind)
    }

    /// The kind in any version of the group.
    pub fn resource_in_group(&self, group: &str, kind: &str) -> Option<&Resource> {
        let is_in_group = |api_version: &str| api_version.split_once('/').is_some_and(|(own, _)| own == group);
        self.resources.iter().filter(|(api_version, _)| is_in_group(api_version)).find_map(|(_, kinds)| kinds.get(kind))
    }

    pub fn versions_of(&self, kind: &str) -> impl Iterator<Item = &str> {
        self.resources.iter().filter(move |(_, kinds)| kinds.contains_key(kind)).map(|(version, _)| version.as_str())
    }

    /// Each version, and each kind after its version, as a template's `.Capabilities.APIVersions` lists them.
    pub fn api_versions(&self) -> impl Iterator<Item = String> {
        let versions = self.resources.keys().chain(&self.silent).cloned();
        let kinds = self
            .resources
            .iter()
            .flat_map(|(version, kinds)| kinds.keys().map(move |kind| format!("{version}/{kind}")));
        versions.chain(kinds)
    }

    pub fn is_silent(&self, api_version: &str) -> bool {
        self.silent.contains(api_version)
    }

    /// Whether the kind is known not to be served in this version.
    pub fn lacks(&self, api_version: &str, kind: &str) -> bool {
        self.resource(api_version, kind).is_none() && !self.is_silent(api_version)
    }
}

impl ObjectAddress {
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }
}

impl fmt::Display for ObjectAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(formatter, "{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}
