//! What releases need rights for.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::manifest::Object;
use crate::json::{items, text};
use crate::names::is_dns_label;

/// What ordinary charts hold. All of it is in the built-in `admin` role, and none of it lets Tiller edit its
/// Namespace, as `*` in the core group would.
pub const CHART_RESOURCES: [(&str, &[&str]); 8] = [
    (
        "",
        &[
            "configmaps",
            "persistentvolumeclaims",
            "pods",
            "replicationcontrollers",
            "secrets",
            "serviceaccounts",
            "services",
        ],
    ),
    ("apps", &["daemonsets", "deployments", "replicasets", "statefulsets"]),
    ("autoscaling", &["horizontalpodautoscalers"]),
    ("batch", &["cronjobs", "jobs"]),
    ("extensions", &["daemonsets", "deployments", "ingresses", "networkpolicies", "replicasets"]),
    ("networking.k8s.io", &["ingresses", "networkpolicies"]),
    ("policy", &["poddisruptionbudgets"]),
    ("rbac.authorization.k8s.io", &["rolebindings", "roles"]),
];

/// Each map leads to the names of releases.
#[derive(Default)]
pub struct Footprint {
    pub namespaces: BTreeMap<String, BTreeSet<String>>,
    /// Kinds that `setup`'s Roles don't cover.
    pub beyond_roles: BTreeMap<String, BTreeSet<String>>,
    pub unreadable: Vec<String>,
}

impl Footprint {
    pub fn add(&mut self, object: &Object, served: &Value, release: &str) {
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

    pub fn deploys_to(&mut self, namespace: &str, release: &str) {
        if is_dns_label(namespace) {
            self.namespaces.entry(namespace.to_owned()).or_default().insert(release.to_owned());
        }
    }
}

#[rustfmt::skip]
const CLUSTER_SCOPED: &[&str] = &[
    "APIService", "ClusterRole", "ClusterRoleBinding", "CSIDriver", "CustomResourceDefinition", "IngressClass",
    "MutatingWebhookConfiguration", "PodSecurityPolicy", "PriorityClass", "RuntimeClass", "StorageClass",
    "ValidatingWebhookConfiguration",
];
