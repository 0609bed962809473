//! The gate as part of a pod: how it is added, and how a pod that has it is recognised.

use json_patch::Patch;
use serde_json::{Value, json};

use super::mounts::{MOUNT_PATH, is_token_mount, mount_path, trusted_volume};
use crate::json::{Edits, Json, Node, Place, items, text};
use crate::names::PRODUCT;
use crate::tiller::{self, Address, GRPC_PORT, Tiller, containers};

/// The name of the gate's container, and of the volume that holds the pod's key.
pub const NAME: &str = "tillerguard-gate";
const KEY_CONTAINER: &str = "tillerguard-gate-key";
const KEY_FOLDER: &str = "/etc/tillerguard-gate";
/// The pod's own key and its certificate. Tiller serves with them, and trusts nothing else.
pub const KEY_FILE: &str = "/etc/tillerguard-gate/pod.pem";
/// Where the gate finds Secret `tillerguard-tls`.
pub const TLS_FOLDER: &str = MOUNT_PATH;
/// Where Tiller listens behind the gate.
pub const TILLER_ADDRESS: &str = "127.0.0.1:44137";
/// The kubelet can't reach a loopback port, so readiness has a port of its own.
pub const PROBE_PORT: u16 = 44138;
/// On a pod that a PodSecurityPolicy has admitted.
pub const SECURITY_POLICY_ANNOTATION: &str = "kubernetes.io/psp";
/// The user of our image.
const NON_ROOT_USER: u32 = 65532;

/// Whether this pod's Tiller can be reached only through the gate.
pub fn is_in(pod: &Value) -> bool {
    container(pod).is_some() && address(pod, &tiller::find(&pod.into()).unwrap_or_default()).is_some()
}

pub fn container<J: Json>(pod: &J) -> Option<&J> {
    items(&pod["spec"]["containers"]).iter().find(|container| text(&container["name"]) == NAME)
}

/// Where the gate listens, if the pod has one and there is no way round it.
pub fn address<'a>(pod: &'a impl Json, tillers: &[Tiller]) -> Option<&'a str> {
    let (gate, [tiller]) = (container(pod)?, tillers) else { return None };
    let settings = tiller.settings()?;
    let key_volume = items(&pod["spec"]["volumes"]).iter().find(|volume| text(&volume["name"]) == NAME)?;
    let mounts = items(&tiller.slot.container(pod)["volumeMounts"]).iter();
    let key_mounts: Vec<_> = mounts.filter(|mount| mount_path(*mount).starts_with(KEY_FOLDER)).collect();
    let is_behind = settings.verifies_clients == Some(true)
        && settings.trusted_file == KEY_FILE
        && settings.listen == TILLER_ADDRESS
        && matches!(key_mounts[..], [mount] if text(&mount["name"]) == NAME && mount_path(mount) == KEY_FOLDER)
        && text(&key_volume["emptyDir"]["medium"]) == "Memory";
    let words: Vec<&str> = items(&gate["command"]).iter().chain(items(&gate["args"])).map(text).collect();
    match words[..] {
        [PRODUCT, "gate", listen] if is_behind => listen.strip_prefix("--listen="),
        _ => None,
    }
}

/// Why a pod with no gate can't be given one.
pub fn obstacle(pod: &Node<'_>, tillers: &[Tiller]) -> Option<&'static str> {
    let [tiller] = tillers else { return Some("the pod has several Tillers") };
    let settings = tiller.settings()?;
    let has_our_name = |item: &Node<'_>| [NAME, KEY_CONTAINER].contains(&text(&item["name"]));
    let mut mounts = items(&tiller.slot.container(pod)["volumeMounts"]).iter();
    let port = Address::parse(&settings.listen).and_then(|address| address.port);
    if !tiller.slot.is_main() {
        Some("Tiller is not one of the pod's main containers")
    } else if settings.verifies_clients == Some(true)
        && !settings.trusted_file.is_empty()
        && trusted_volume(pod, tillers).is_none()
        && settings.trusted_file != KEY_FILE
    {
        Some("Tiller has certificates of its own")
    } else if containers(pod).map(|(_, container)| container).chain(items(&pod["spec"]["volumes"])).any(has_our_name)
        || mounts.any(|mount| mount_path(mount).starts_with(KEY_FOLDER))
        || settings.trusted_file == KEY_FILE
    {
        Some("the pod holds parts of a gate that were changed or written by hand")
    } else if matches!(port, Some("44137" | "44138")) {
        Some("Tiller listens on port 44137 or 44138, which the gate needs")
    } else {
        None
    }
}

/// Extends the patch that hardens `pod`. A pod that it leaves without our certificates gets no gate, and is refused.
pub fn add_to(patch: &mut Patch, pod: &Node<'_>, image: &str) {
    let mut hardened = Value::from(pod);
    if json_patch::patch(&mut hardened, patch).is_ok()
        && let Some(more) = patch_for(&(&hardened).into(), image)
    {
        patch.0.extend(more.0);
    }
}

fn patch_for(pod: &Node<'_>, image: &str) -> Option<Patch> {
    let tillers = tiller::find(pod).ok()?;
    let (tiller, tls_volume) = (tillers.first()?, trusted_volume(pod, &tillers)?);
    let line = tiller.command_line.as_ref().ok()?;
    let public = Address::parse(&line.settings().listen)?;
    let port = public.port.and_then(|port| port.parse().ok()).unwrap_or(GRPC_PORT);
    let listen = format!("--listen={}:{port}", if public.is_loopback { "127.0.0.1" } else { "" });

    let (spec, mut edits) = (Place::root(pod).field("spec"), Edits::default());
    let own = tiller.slot.place(&spec);
    let key_mount = json!({"name": NAME, "mountPath": KEY_FOLDER, "readOnly": true});
    let files = ["key", "cert", "ca-cert"].map(|flag| format!("--tls-{flag}={KEY_FILE}"));
    line.add_flags(&own, files.into_iter().chain([format!("--listen={TILLER_ADDRESS}")]).collect(), &mut edits);
    edits.append(own.field("volumeMounts"), key_mount.clone());
    edits.append(spec.field("volumes"), json!({"name": NAME, "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}));

    let container = |name: &str, flag: &str, mounts: Vec<Value>| {
        json!({
            "name": name, "image": image, "command": [PRODUCT], "args": ["gate", flag], "volumeMounts": mounts,
            "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"cpu": "500m", "memory": "160Mi"}},
            "securityContext": security_context(pod, own.node), "terminationMessagePolicy": "FallbackToLogsOnError",
        })
    };
    let writable = json!({"name": NAME, "mountPath": KEY_FOLDER});
    edits.append(spec.field("initContainers"), container(KEY_CONTAINER, "--make-key", vec![writable]));
    let token = items(&own.node["volumeMounts"]).iter().filter(|mount| is_token_mount(*mount)).map(Value::from);
    let mounts = [key_mount, json!({"name": tls_volume, "mountPath": TLS_FOLDER, "readOnly": true})];
    let mut gate = container(NAME, &listen, mounts.into_iter().chain(token).collect());
    gate["readinessProbe"] = json!({"tcpSocket": {"port": PROBE_PORT}, "periodSeconds": 2});
    // Left to itself, glibc raises this as large messages are freed, and then keeps their memory.
    gate["env"] = json!([{"name": "MALLOC_MMAP_THRESHOLD_", "value": "131072"}]);
    edits.append(spec.field("containers"), gate);
    Some(edits.into_patch())
}

/// Meets the restricted level. A PodSecurityPolicy, or OpenShift, has chosen Tiller's user before we are called, and
/// may allow no other user and no seccomp profile.
fn security_context(pod: &Node<'_>, tiller: &Node<'_>) -> Value {
    let mut context = json!({
        "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "runAsNonRoot": true,
        "capabilities": {"drop": ["ALL"]},
    });
    let (shared, own_user) = (&pod["spec"]["securityContext"], &tiller["securityContext"]["runAsUser"]);
    if !own_user.is_null() && *own_user != 0 {
        context["runAsUser"] = own_user.into();
    } else if shared["runAsUser"] == 0 {
        context["runAsUser"] = json!(NON_ROOT_USER);
    }
    if shared["seccompProfile"].is_null() && pod["metadata"]["annotations"][SECURITY_POLICY_ANNOTATION].is_null() {
        context["seccompProfile"] = json!({"type": "RuntimeDefault"});
    }
    context
}

#[cfg(test)]
mod tests;
