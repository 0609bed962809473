//! What the releases need rights for, read from their records.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Read;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use prost::Message;
use serde::Deserialize;
use serde_json::Value;

use super::access::CHART_RESOURCES;
use super::records::Move;
use crate::cluster::Cluster;
use crate::json::{items, text};
use crate::names::is_dns_label;
use crate::text::explain;

const MAX_RELEASE_BYTES: u64 = 32 * 1024 * 1024;

/// Each map leads to the names of releases.
#[derive(Default)]
pub struct Footprint {
    pub namespaces: BTreeMap<String, BTreeSet<String>>,
    /// Kinds that `setup`'s Roles don't cover.
    pub beyond_roles: BTreeMap<String, BTreeSet<String>>,
    pub unreadable: Vec<String>,
}

/// The fields that we need of Helm's `hapi.release.Release`.
#[derive(Message)]
struct Release {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "5")]
    manifest: String,
    #[prost(message, repeated, tag = "6")]
    hooks: Vec<Hook>,
    #[prost(string, tag = "8")]
    namespace: String,
}

#[derive(Message)]
struct Hook {
    #[prost(string, tag = "4")]
    manifest: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Object {
    api_version: String,
    kind: String,
    metadata: Option<Metadata>,
    items: Option<Vec<Object>>,
}

#[derive(Deserialize)]
struct Metadata {
    namespace: Option<String>,
}

impl Footprint {
    pub async fn of(cluster: &Cluster, records: &Move) -> Result<Self> {
        let mut footprint = Self::default();
        let mut served: HashMap<String, Value> = HashMap::new();
        for record in records.current() {
            let Some(stored) = records.content(record).await? else { continue };
            let read = unpack(stored.get("release").map_or(&[], Vec::as_slice)).and_then(|release| {
                footprint.deploys_to(&release.namespace, &release.name);
                Ok((objects(&release)?, release))
            });
            let report =
                |error: anyhow::Error| footprint.unreadable.push(format!("{}: {}", record.name, explain(&error)));
            let Ok((objects, release)) = read.map_err(report) else { continue };
            for object in objects {
                if !served.contains_key(&object.api_version) {
                    served.insert(object.api_version.clone(), discover(cluster, &object.api_version).await);
                }
                footprint.add(&object, &served[&object.api_version], &release.name);
            }
        }
        Ok(footprint)
    }

    fn add(&mut self, object: &Object, served: &Value, release: &str) {
        let resource = items(&served["resources"])
            .iter()
            .find(|found| found["kind"] == object.kind && !text(&found["name"]).contains('/'));
        let group = object.api_version.split_once('/').map_or("", |(group, _)| group);
        // A kind in a version that the server has dropped can only be judged by its name.
        let is_namespaced =
            resource.map_or(!CLUSTER_SCOPED.contains(&object.kind.as_str()), |found| found["namespaced"] == true);
        let is_listed = |plurals: &[&str]| resource.is_none_or(|found| plurals.contains(&text(&found["name"])));
        if !is_namespaced || !CHART_RESOURCES.iter().any(|(known, plurals)| *known == group && is_listed(plurals)) {
            let scope = if is_namespaced { "" } else { "cluster-scoped " };
            self.beyond_roles.entry(format!("the {scope}{}", object.kind)).or_default().insert(release.to_owned());
        }
        if let Some(namespace) =
            object.metadata.as_ref().and_then(|metadata| metadata.namespace.as_ref()).filter(|_| is_namespaced)
        {
            self.deploys_to(namespace, release);
        }
    }

    fn deploys_to(&mut self, namespace: &str, release: &str) {
        if is_dns_label(namespace) {
            self.namespaces.entry(namespace.to_owned()).or_default().insert(release.to_owned());
        }
    }
}

/// Null for a version that the server does not serve.
async fn discover(cluster: &Cluster, api_version: &str) -> Value {
    let path = match api_version.split_once('/') {
        None if api_version == "v1" => "/api/v1".to_owned(),
        Some((group, version)) if group.split('.').chain([version]).all(is_dns_label) => format!("/apis/{api_version}"),
        _ => return Value::Null,
    };
    cluster.get_path(&path).await.unwrap_or_default()
}

/// A record is base64 text of a protobuf, which all but the oldest Tillers gzip.
fn unpack(record: &[u8]) -> Result<Release> {
    let mut bytes = BASE64_STANDARD.decode(record.trim_ascii()).context("its record is not base64")?;
    if bytes.starts_with(&[0x1f, 0x8b]) {
        let packed = std::mem::take(&mut bytes);
        GzDecoder::new(packed.as_slice())
            .take(MAX_RELEASE_BYTES + 1)
            .read_to_end(&mut bytes)
            .context("its record is damaged")?;
        ensure!(
            bytes.len() as u64 <= MAX_RELEASE_BYTES,
            "its record unpacks to more than {} MiB",
            MAX_RELEASE_BYTES >> 20
        );
    }
    Release::decode(bytes.as_slice()).context("its record is not a Helm 2 release")
}

fn objects(release: &Release) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for manifest in release.hooks.iter().map(|hook| &hook.manifest).chain([&release.manifest]) {
        let options = serde_saphyr::options! {
            duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
            with_snippet: false,
            budget: serde_saphyr::budget! { max_documents: usize::MAX, max_nodes: 4_000_000, max_events: 8_000_000 },
        };
        let parsed: Vec<Object> =
            serde_saphyr::from_str_multiple_with_options(manifest, options).context("its manifest")?;
        objects.extend(parsed.into_iter().flat_map(|mut object| object.items.take().unwrap_or_else(|| vec![object])));
    }
    objects.retain(|object| !object.kind.is_empty());
    Ok(objects)
}

#[rustfmt::skip]
const CLUSTER_SCOPED: &[&str] = &[
    "APIService", "ClusterRole", "ClusterRoleBinding", "CSIDriver", "CustomResourceDefinition", "IngressClass",
    "MutatingWebhookConfiguration", "PodSecurityPolicy", "PriorityClass", "RuntimeClass", "StorageClass",
    "ValidatingWebhookConfiguration",
];
