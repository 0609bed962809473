//! The objects that no chart made, whatever a record says of them.

use serde_json::Value;

use super::agreement::is_labelled;
use crate::names::{MANAGED_BY, PRODUCT, SYSTEM_NAMESPACE};
use crate::release::served::ObjectAddress;

const KUBERNETES_LABELS: [&str; 3] =
    ["kubernetes.io/bootstrapping", "addonmanager.kubernetes.io/mode", "kube-aggregator.kubernetes.io/automanaged"];
const KUBERNETES_NAMESPACES: [&str; 3] = ["kube-system", "kube-public", "kube-node-lease"];
const KUBERNETES_KINDS: [&str; 5] = ["Node", "CSINode", "IPAddress", "ServiceCIDR", "ComponentStatus"];

/// Whose the live object is, if it is Kubernetes' own, ours or Helm's.
pub fn owner(address: &ObjectAddress, live: &Value, release: &str) -> Option<&'static str> {
    let ObjectAddress { kind, namespace, name, .. } = address;
    let (labels, annotations) = (&live["metadata"]["labels"], &live["metadata"]["annotations"]);
    let keys = || labels.as_object().into_iter().flat_map(|labels| labels.keys());

    let is_ours = namespace == SYSTEM_NAMESPACE
        || name.starts_with(PRODUCT)
        || name.ends_with(".tillerguard.dev")
        || keys().any(|key| key.starts_with("tillerguard.dev/"))
        || ["app.kubernetes.io/name", MANAGED_BY].iter().any(|key| labels[key] == PRODUCT);
    let is_helms = labels["OWNER"] == "TILLER" || labels["owner"] == "helm";
    // Charts deploy to kube-system and name roles `system:` too, and then label them.
    let looks_built_in = KUBERNETES_NAMESPACES.contains(&namespace.as_str())
        || name.starts_with("system:")
        || (kind == "PriorityClass" && name.starts_with("system-"));
    let is_kubernetes = keys().any(|key| KUBERNETES_LABELS.contains(&key.as_str()))
        || annotations["apf.kubernetes.io/autoupdate-spec"].is_string()
        || KUBERNETES_KINDS.contains(&kind.as_str())
        || (kind == "Namespace" && (name == "default" || KUBERNETES_NAMESPACES.contains(&name.as_str())))
        || (namespace == "default" && name == "kubernetes")
        || [("ConfigMap", "kube-root-ca.crt"), ("ServiceAccount", "default")].contains(&(kind, name))
        || (looks_built_in && !is_labelled(live, release));
    let owners = [(is_ours, "tillerguard's own"), (is_helms, "a release record"), (is_kubernetes, "Kubernetes' own")];
    owners.into_iter().find_map(|(is_theirs, owner)| is_theirs.then_some(owner))
}
