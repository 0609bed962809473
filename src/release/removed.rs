//! The APIs that Kubernetes has removed, and their successors.

use super::served::Served;

/// A kind's versions from oldest to newest. An object moves to the newest that the server has, so that
/// the record outlasts the next upgrade of the cluster too.
struct VersionLine {
    kinds: &'static [&'static str],
    versions: &'static [&'static str],
}

/// The version that replaces this one, if the server lacks this one and has a later.
pub fn successor(api_version: &str, kind: &str, served: &Served) -> Option<&'static str> {
    let later = versions_of(api_version, kind).iter().rev().take_while(|version| **version != api_version);
    later.copied().find(|version| served.resource(version, kind).is_some()).filter(|_| served.lacks(api_version, kind))
}

/// Each version that this kind has had, from oldest to newest. Empty if none was removed.
pub fn versions_of(api_version: &str, kind: &str) -> &'static [&'static str] {
    let line = LINES.iter().find(|line| line.kinds.contains(&kind) && line.versions.contains(&api_version));
    line.map_or(&[], |line| line.versions)
}

/// Whether the server has the same objects in `extensions` and in the group that the kind has moved to.
pub fn is_in_two_groups(api_version: &str, kind: &str, served: &Served) -> bool {
    let is_served = |version: &str| served.resource(version, kind).is_some();
    matches!(versions_of(api_version, kind), [EXTENSIONS, later @ ..] if is_served(EXTENSIONS) && later.iter().copied().any(is_served))
}

/// Whether the conversion knows what to do with an object that the server does not serve.
pub fn is_convertible(api_version: &str, kind: &str, served: &Served) -> bool {
    successor(api_version, kind, served).is_some() || is_extinct(api_version, kind, served)
}

/// Whether Kubernetes gave the kind up altogether, and this server is past that.
pub fn is_extinct(api_version: &str, kind: &str, served: &Served) -> bool {
    let is_gone = |line: &VersionLine| line.versions.iter().all(|version| served.lacks(version, kind));
    EXTINCT.iter().any(|line| line.kinds.contains(&kind) && line.versions.contains(&api_version) && is_gone(line))
}

pub const EXTENSIONS: &str = "extensions/v1beta1";
pub const WORKLOADS: &[&str] = &["Deployment", "DaemonSet", "StatefulSet", "ReplicaSet"];
pub const WEBHOOKS: &[&str] = &["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];
pub const CRD: &str = "CustomResourceDefinition";

const fn line(kinds: &'static [&'static str], versions: &'static [&'static str]) -> VersionLine {
    VersionLine { kinds, versions }
}

const POD_SECURITY_POLICY: VersionLine = line(&["PodSecurityPolicy"], &[EXTENSIONS, "policy/v1beta1"]);

const LINES: &[VersionLine] = &[
    line(WORKLOADS, &[EXTENSIONS, "apps/v1beta1", "apps/v1beta2", "apps/v1"]),
    line(&["NetworkPolicy"], &[EXTENSIONS, "networking.k8s.io/v1"]),
    POD_SECURITY_POLICY,
    line(&["Ingress", "IngressClass"], &[EXTENSIONS, "networking.k8s.io/v1beta1", "networking.k8s.io/v1"]),
    line(&[CRD], &["apiextensions.k8s.io/v1beta1", "apiextensions.k8s.io/v1"]),
    line(WEBHOOKS, &["admissionregistration.k8s.io/v1beta1", "admissionregistration.k8s.io/v1"]),
    line(
        &["Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding"],
        &["rbac.authorization.k8s.io/v1alpha1", "rbac.authorization.k8s.io/v1beta1", "rbac.authorization.k8s.io/v1"],
    ),
    line(&["APIService"], &["apiregistration.k8s.io/v1beta1", "apiregistration.k8s.io/v1"]),
    line(&["PriorityClass"], &["scheduling.k8s.io/v1alpha1", "scheduling.k8s.io/v1beta1", "scheduling.k8s.io/v1"]),
    line(&["Lease"], &["coordination.k8s.io/v1beta1", "coordination.k8s.io/v1"]),
    line(
        &["StorageClass", "CSIDriver", "CSINode", "CSIStorageCapacity", "VolumeAttachment"],
        &["storage.k8s.io/v1beta1", "storage.k8s.io/v1"],
    ),
    line(&["CronJob"], &["batch/v2alpha1", "batch/v1beta1", "batch/v1"]),
    line(&["PodDisruptionBudget"], &["policy/v1beta1", "policy/v1"]),
    line(&["HorizontalPodAutoscaler"], &["autoscaling/v2beta1", "autoscaling/v2beta2", "autoscaling/v2"]),
    line(&["HorizontalPodAutoscaler"], &[EXTENSIONS, "autoscaling/v1"]),
    line(&["EndpointSlice"], &["discovery.k8s.io/v1beta1", "discovery.k8s.io/v1"]),
    line(
        &["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"],
        &["admissionregistration.k8s.io/v1beta1", "admissionregistration.k8s.io/v1"],
    ),
    line(&["RuntimeClass"], &["node.k8s.io/v1beta1", "node.k8s.io/v1"]),
    line(
        &["FlowSchema", "PriorityLevelConfiguration"],
        &[
            "flowcontrol.apiserver.k8s.io/v1alpha1",
            "flowcontrol.apiserver.k8s.io/v1beta1",
            "flowcontrol.apiserver.k8s.io/v1beta2",
            "flowcontrol.apiserver.k8s.io/v1beta3",
            "flowcontrol.apiserver.k8s.io/v1",
        ],
    ),
];

const EXTINCT: &[VersionLine] = &[
    POD_SECURITY_POLICY,
    line(&["PodPreset"], &["settings.k8s.io/v1alpha1"]),
    line(&["InitializerConfiguration"], &["admissionregistration.k8s.io/v1alpha1"]),
    line(&["AuditSink"], &["auditregistration.k8s.io/v1alpha1"]),
];
