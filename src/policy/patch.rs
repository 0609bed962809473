//! The patch that hardens a pod.

use std::collections::HashSet;

use json_patch::Patch;
use serde_json::{Value, json};

use super::istio::RelayedProbes;
use super::mounts::{MOUNT_PATH, is_token_mount, mount_path, trusted_volume};
use super::probes::{self, Breakage};
use super::{Action, Violation, gate};
use crate::finding::Rule;
use crate::json::{Edits, Json, Node, Place, items, text};
use crate::names::{HARDENED_LABEL, TILLER_ACCOUNT, TLS_SECRET};
use crate::tiller::{self, Address, CommandLine, GRPC_PORT, Storage, Tiller, containers, service_account};

/// Mends every finding whose action is `Patch`. `findings` has one list for each Tiller.
pub fn harden(pod: &Node<'_>, tillers: &[Tiller], findings: &[Vec<Violation>]) -> Patch {
    let (root, mut edits) = (Place::root(pod), Edits::default());
    let spec = root.field("spec");
    let (mut volume, mut relayed) = (None, RelayedProbes::of(pod));
    for (tiller, findings) in tillers.iter().zip(findings) {
        let takes_flags =
            !findings.iter().any(|finding| matches!(finding.rule, Rule::OldTiller | Rule::UnreadableCommand));
        let (Ok(line), true) = (&tiller.command_line, takes_flags) else { continue };
        if is_patched(findings, Rule::NoClientAuth) && volume.is_none() {
            volume = Some(add_volume(&spec, &mut edits));
        }
        let (container, settings) = (tiller.slot.place(&spec), line.settings());
        harden_container(&container, line, findings, volume.as_deref().unwrap_or_default(), &mut edits);
        if let (Some(broken), Some(port)) = (Breakage::of(settings, findings), probes::http_port(settings)) {
            broken.move_to(port, &container, relayed.as_mut(), &mut edits);
        }
    }
    if let Some(relayed) = relayed {
        relayed.write(&spec, &mut edits);
    }
    if findings.iter().any(|findings| is_patched(findings, Rule::DefaultServiceAccount)) {
        replace_default_account(&root, &mut edits);
    }
    // Without the label the signer would never write the Secret that the pod waits for.
    if pod["metadata"]["labels"][HARDENED_LABEL] != "true" && (!edits.is_empty() || uses_our_certificates(pod, tillers))
    {
        edits.set(&root, &["metadata", "labels", HARDENED_LABEL], json!("true"));
    }
    edits.into_patch()
}

/// What `setup` writes into a workload even where tillerguard is not installed.
pub fn account_and_storage(pod: &Node<'_>, tillers: &[Tiller]) -> Patch {
    let (root, mut edits) = (Place::root(pod), Edits::default());
    let spec = root.field("spec");
    for tiller in tillers {
        if let Ok(line) = &tiller.command_line
            && line.settings().storage() == Some(Storage::ConfigMap)
        {
            line.use_secret_storage(&tiller.slot.place(&spec), &mut edits);
        }
    }
    if service_account(pod) == "default" {
        replace_default_account(&root, &mut edits);
        // The API server would fill the alias in, and it would then outlive an undo.
        edits.set(&spec, &["serviceAccount"], json!(TILLER_ACCOUNT));
    }
    edits.into_patch()
}

/// Whether our certificates open one of the pod's Tillers, through the gate or directly.
pub fn uses_our_certificates(pod: &impl Json, tillers: &[Tiller]) -> bool {
    gate::address(pod, tillers).is_some() || trusted_volume(pod, tillers).is_some()
}

/// Answers `uses_our_certificates` for a pod whose Tillers have not been looked for yet.
pub fn reads_our_secret(pod: &Value) -> bool {
    uses_our_certificates(pod, &tiller::find(&pod.into()).unwrap_or_default())
}

fn harden_container(
    container: &Place<'_>,
    line: &CommandLine,
    findings: &[Violation],
    volume: &str,
    edits: &mut Edits,
) {
    let settings = line.settings();
    let mut flags = Vec::new();
    if is_patched(findings, Rule::ConfigmapStorage) {
        flags.push("--storage=secret".to_owned());
    }
    if is_patched(findings, Rule::NoClientAuth) {
        let folder = add_mount(container, volume, edits);
        flags.extend([
            "--tls-verify".to_owned(),
            format!("--tls-key={folder}/tls.key"),
            format!("--tls-cert={folder}/tls.crt"),
            format!("--tls-ca-cert={folder}/ca.crt"),
        ]);
    }
    if is_patched(findings, Rule::NetworkListen) {
        let port = Address::parse(&settings.listen).and_then(|address| address.port);
        flags.push(format!("--listen=127.0.0.1:{}", port.map_or(GRPC_PORT.to_string(), str::to_owned)));
    }
    if is_patched(findings, Rule::TracePort) {
        flags.push("--trace=false".to_owned());
    }
    if !flags.is_empty() {
        line.add_flags(container, flags, edits);
    }
}

pub(super) fn is_patched(findings: &[Violation], rule: Rule) -> bool {
    findings.iter().any(|finding| finding.rule == rule && finding.action == Action::Patch)
}

/// Returns the volume's name. Its default mode stays, since Tiller runs as a user that owns nothing.
fn add_volume(spec: &Place<'_>, edits: &mut Edits) -> String {
    let volumes = items(&spec.node["volumes"]);
    let is_ours = |source: &Node<'_>| {
        let has_default_mode = source["defaultMode"] == 0o644;
        source["secretName"] == TLS_SECRET
            && source.keys().all(|key| key == "secretName" || (key == "defaultMode" && has_default_mode))
    };
    if let Some(ours) = volumes.iter().find(|volume| is_ours(&volume["secret"]) && text(&volume["name"]).len() <= 63) {
        return text(&ours["name"]).to_owned();
    }
    let name = unused(TLS_SECRET, &volumes.iter().map(|volume| text(&volume["name"])).collect());
    edits.append(spec.field("volumes"), json!({"name": name, "secret": {"secretName": TLS_SECRET}}));
    name
}

/// Returns the folder in which the container will find the volume.
fn add_mount(container: &Place<'_>, volume: &str, edits: &mut Edits) -> String {
    let mounts = items(&container.node["volumeMounts"]);
    let ours = |folder: &str| json!({"name": volume, "mountPath": folder, "readOnly": true});
    let mut nearby = mounts.iter().filter(|mount| mount_path(*mount).starts_with(MOUNT_PATH));
    if nearby.next().is_some_and(|mount| Value::from(mount) == ours(MOUNT_PATH)) && nearby.next().is_none() {
        return MOUNT_PATH.to_owned();
    }
    // A mount below ours would shadow one of our files, so it takes the whole folder.
    let folders =
        mounts.iter().map(mount_path).map(|path| path.match_indices('/').nth(2).map_or(path, |(end, _)| &path[..end]));
    let folder = unused(MOUNT_PATH, &folders.collect());
    edits.append(container.field("volumeMounts"), ours(&folder));
    folder
}

fn unused(name: &str, taken: &HashSet<&str>) -> String {
    let mut candidate = name.to_owned();
    for suffix in 2.. {
        if !taken.contains(candidate.as_str()) {
            break;
        }
        candidate = format!("{name}-{suffix}");
    }
    candidate
}

/// Moves a pod from the `default` account to Tiller's own.
///
/// Before Kubernetes 1.21 the pod arrives with the old account's token Secret mounted, and the API server adds the
/// new account's only where nothing is mounted.
fn replace_default_account(pod: &Place<'_>, edits: &mut Edits) {
    let spec = pod.field("spec");
    edits.set(&spec, &["serviceAccountName"], json!(TILLER_ACCOUNT));
    if !spec.node["serviceAccount"].is_null() {
        edits.set(&spec, &["serviceAccount"], json!(TILLER_ACCOUNT));
    }
    let at_token_path: HashSet<&str> = containers(pod.node)
        .flat_map(|(_, container)| items(&container["volumeMounts"]))
        .filter(|mount| is_token_mount(*mount))
        .map(|mount| text(&mount["name"]))
        .collect();
    let stale: HashSet<&str> = items(&spec.node["volumes"])
        .iter()
        .filter(|volume| text(&volume["secret"]["secretName"]).starts_with("default-token-"))
        .map(|volume| text(&volume["name"]))
        .filter(|name| at_token_path.contains(name))
        .collect();
    if stale.is_empty() {
        return;
    }
    let mounts = containers(pod.node).map(|(slot, _)| slot.place(&spec).field("volumeMounts"));
    for list in mounts.chain([spec.field("volumes")]) {
        for (index, item) in items(list.node).iter().enumerate().rev() {
            if stale.contains(text(&item["name"])) {
                edits.remove(list.item(index));
            }
        }
    }
    // A token that was mounted by hand has no automatic successor unless we ask for one.
    if spec.node["automountServiceAccountToken"] == false {
        edits.set(&spec, &["automountServiceAccountToken"], json!(true));
    }
}
