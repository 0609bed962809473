//! The kinds that hold a pod, and where.

/// Where a kind that we don't know may keep a pod.
pub const USUAL_POD_POINTERS: [&str; 4] = ["/spec/template", "/spec/jobTemplate/spec/template", "/template", ""];

/// The JSON Pointer from an object to its pod. Old API groups have the same layout, so only the kind counts.
pub fn pod_pointer(kind: &str) -> Option<&'static str> {
    match kind {
        "Pod" => Some(""),
        "Deployment"
        | "ReplicaSet"
        | "StatefulSet"
        | "DaemonSet"
        | "ReplicationController"
        | "Job"
        | "DeploymentConfig" => Some("/spec/template"),
        "CronJob" => Some("/spec/jobTemplate/spec/template"),
        _ => None,
    }
}
