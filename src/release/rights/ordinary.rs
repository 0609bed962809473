//! What Tiller may do in each namespace that it deploys to.

use serde_json::{Value, json};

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

pub fn ordinary_rules() -> Vec<Value> {
    let charts =
        CHART_RESOURCES.map(|(group, all)| json!({"apiGroups": [group], "resources": all, "verbs": CHART_VERBS}));
    // Tiller looks for the namespace before each install, and reads the logs of test pods.
    let reading = json!({"apiGroups": [""], "resources": ["namespaces", "pods/log"], "verbs": ["get"]});
    charts.into_iter().chain([reading]).collect()
}
