//! Names that users, manifests and stored objects depend on. None of them may change.

/// The namespace that holds tillerguard, the CAs and the certificate records.
pub const SYSTEM_NAMESPACE: &str = "tillerguard-system";
/// The name of our Service and of both webhook configurations.
pub const PRODUCT: &str = "tillerguard";
/// The Secret, in Tiller's namespace, that holds Tiller's certificate.
pub const TLS_SECRET: &str = "tillerguard-tls";
/// The ServiceAccount that `setup` makes and `repair` mode assigns.
pub const TILLER_ACCOUNT: &str = "tiller";
/// The Role that `grant --view` binds.
pub const VIEW_ROLE: &str = "tillerguard-view";
/// The Role and the RoleBinding by which the gate may ask the signer.
pub const GATE_ROLE: &str = "tillerguard-gate";
/// The pod in which `setup` tries the gate's image. The name is fixed, so that a run finds what a killed one has left.
pub const GATE_TRIAL_POD: &str = "tillerguard-gate-trial";
/// The ConfigMap in kube-system that holds the CAs by which the API server knows its clients.
pub const CLUSTER_TRUST: &str = "extension-apiserver-authentication";

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const MODE_LABEL: &str = "tillerguard.dev/mode";
pub const LISTEN_LABEL: &str = "tillerguard.dev/listen";
/// On a Namespace: `true` if its Tiller pods get the gate, and `false` after `setup --no-gate`.
pub const GATE_LABEL: &str = "tillerguard.dev/gate";
/// On a Namespace whose Tiller has been removed for good.
pub const RETIRED_LABEL: &str = "tillerguard.dev/retired";
/// On the Namespace that a Tiller has moved to: the one that it came from. No Helm client can have Tiller change it.
pub const MOVED_FROM_LABEL: &str = "tillerguard.dev/moved-from";
/// On a Namespace that a Tiller has left: the account that it ran as, unless that account's name shows it.
pub const FORMER_ACCOUNT_LABEL: &str = "tillerguard.dev/former-account";
/// On a Namespace whose journal `uninstall` has destroyed: when, in seconds since 1970.
pub const HISTORY_DESTROYED_LABEL: &str = "tillerguard.dev/history-destroyed";
/// `tillerguard-system` can't be deleted while it has this label.
pub const KEEP_LABEL: &str = "tillerguard.dev/keep";
/// While we have Tiller stopped: its replica count before. `kubectl rollout undo` can bring it back at any time.
pub const REPLICAS_ANNOTATION: &str = "tillerguard.dev/stopped-replicas";
/// On a moved Tiller's workload, while it waits for its records: the replica count that it will start with.
pub const ARRIVING_ANNOTATION: &str = "tillerguard.dev/arriving";
/// Beside `ARRIVING_ANNOTATION`: the namespace that the records come from.
pub const ARRIVING_FROM_ANNOTATION: &str = "tillerguard.dev/arriving-from";
/// On the API server's copy of a static pod.
pub const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
/// On a pod that the webhook has patched.
pub const HARDENED_LABEL: &str = "tillerguard.dev/hardened";
/// On a release ConfigMap whose copy in a Secret has been verified.
pub const MOVED_LABEL: &str = "tillerguard.dev/moved";
/// On what `grant` made.
pub const GRANT_LABEL: &str = "tillerguard.dev/grant";
/// On every object that we store: the version of its layout.
pub const FORMAT_ANNOTATION: &str = "tillerguard.dev/format";

/// Selects the pods that Helm takes for Tillers.
pub const HELM_SELECTOR: &str = "app=helm,name=tiller";
/// Selects the pods of the webhook and the signer.
pub const OWN_PODS_SELECTOR: &str = "app.kubernetes.io/name=tillerguard";
/// Selects the objects that we store.
pub const STORED_SELECTOR: &str = "app.kubernetes.io/managed-by=tillerguard";

/// Selects the release ConfigMaps that a switch to Secrets would hide.
pub fn unmoved_releases_selector() -> String {
    format!("OWNER=TILLER,!{MOVED_LABEL}")
}

/// Whether `name` is a valid name for a namespace, and so safe in a path or a URL.
pub fn is_dns_label(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !name.starts_with('-')
        && !name.ends_with('-')
}

/// The two parts of `[NAMESPACE/]NAME`.
pub fn namespaced<'a>(reference: &'a str, default_namespace: &'a str) -> (&'a str, &'a str) {
    reference.split_once('/').unwrap_or((default_namespace, reference))
}
