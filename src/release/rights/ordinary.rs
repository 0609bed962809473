//! What Tiller may do in each namespace that it deploys to.

use std::sync::LazyLock;

use k8s_openapi::api::rbac::v1::PolicyRule;

use super::permission::{Permission, rule};
use super::scope::Scope;
use crate::names::SYSTEM_NAMESPACE;

/// What ordinary charts hold. All of it is in the built-in `admin` role, and none of it lets Tiller edit its
/// Namespace, as `*` in the core group would.
#[rustfmt::skip]
const CHART_RESOURCES: [(&str, &[&str]); 8] = [
    ("", &["configmaps", "persistentvolumeclaims", "pods", "replicationcontrollers", "secrets", "serviceaccounts", "services"]),
    ("apps", &["daemonsets", "deployments", "replicasets", "statefulsets"]),
    ("autoscaling", &["horizontalpodautoscalers"]),
    ("batch", &["cronjobs", "jobs"]),
    ("extensions", &["daemonsets", "deployments", "ingresses", "networkpolicies", "replicasets"]),
    ("networking.k8s.io", &["ingresses", "networkpolicies"]),
    ("policy", &["poddisruptionbudgets"]),
    (super::RBAC, &["rolebindings", "roles"]),
];
const CHART_VERBS: [&str; 7] = ["get", "list", "watch", "create", "update", "patch", "delete"];

pub fn ordinary_rules() -> Vec<PolicyRule> {
    let charts = CHART_RESOURCES.map(|(group, resources)| rule(group, resources, &CHART_VERBS));
    // Tiller looks for the namespace before each install, and reads the logs of test pods.
    charts.into_iter().chain([rule("", &["namespaces", "pods/log"], &["get"])]).collect()
}

/// Whether a plain `setup` gives the permission to a Tiller that deploys to the permission's namespace.
pub fn is_ordinary(permission: &Permission) -> bool {
    static RULES: LazyLock<Vec<PolicyRule>> = LazyLock::new(ordinary_rules);
    let Scope::Namespace(namespace) = &permission.scope else { return false };
    !["kube-system", SYSTEM_NAMESPACE].contains(&namespace.as_str()) && permission.matches(&RULES)
}
