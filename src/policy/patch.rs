//! The hardened form of a pod.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::probes::{self, Breakage};
use super::{Action, Finding, Rule};
use crate::json::{field_mut, items, list_mut, text};
use crate::names::{HARDENED_LABEL, TILLER_ACCOUNT, TLS_SECRET};
use crate::tiller::{Address, CONTAINER_LISTS, CommandLine, GRPC_PORT, Tiller, containers, service_account};

const MOUNT_PATH: &str = "/etc/tillerguard-tls";
const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The pod with every finding mended whose action is `Patch`. `findings` has one list for each Tiller.
pub fn harden(pod: &Value, tillers: &[Tiller<'_>], findings: &[Vec<Finding>]) -> Value {
    let mut hardened = pod.clone();
    let mut volume = None;
    for (tiller, findings) in tillers.iter().zip(findings) {
        let takes_flags =
            !findings.iter().any(|finding| matches!(finding.rule, Rule::OldTiller | Rule::UnreadableCommand));
        let (Ok(line), true) = (&tiller.command_line, takes_flags) else { continue };
        if is_patched(findings, Rule::NoClientAuth) && volume.is_none() {
            volume = Some(add_volume(&mut hardened));
        }
        if let Some(container) = tiller.slot.get_mut(&mut hardened) {
            harden_container(container, line, findings, volume.as_deref().unwrap_or_default());
        }
    }
    if findings.iter().any(|findings| is_patched(findings, Rule::DefaultServiceAccount)) {
        replace_default_account(&mut hardened);
    }
    // Without the label the signer would never write the Secret that the pod waits for.
    if hardened != *pod || uses_our_certificates(pod, tillers) {
        *field_mut(&mut hardened, &["metadata", "labels", HARDENED_LABEL]) = json!("true");
    }
    hardened
}

/// What `setup` writes into a workload: the account and the storage. The rest is left to the webhook.
pub fn with_account_and_storage(pod: &Value, tillers: &[Tiller<'_>]) -> Value {
    let mut mended = pod.clone();
    for tiller in tillers {
        if let (Ok(line), Some(container)) = (&tiller.command_line, tiller.slot.get_mut(&mut mended))
            && line.settings().storage == "configmap"
        {
            line.use_secret_storage(container);
        }
    }
    if service_account(pod) == "default" {
        replace_default_account(&mut mended);
        // The API server would fill the alias in, and it would then outlive an undo.
        *field_mut(&mut mended, &["spec", "serviceAccount"]) = json!(TILLER_ACCOUNT);
    }
    mended
}

/// Whether one of the pod's Tillers verifies clients against our Secret.
pub fn uses_our_certificates(pod: &Value, tillers: &[Tiller<'_>]) -> bool {
    let volumes: HashSet<&str> = items(&pod["spec"]["volumes"])
        .iter()
        .filter(|volume| volume["secret"]["secretName"] == TLS_SECRET)
        .map(|volume| text(&volume["name"]))
        .collect();
    tillers.iter().any(|tiller| {
        let Some(settings) = tiller.settings() else { return false };
        settings.verifies_clients == Some(true)
            && items(&tiller.container["volumeMounts"]).iter().any(|mount| {
                volumes.contains(text(&mount["name"]))
                    && settings.trusted_file == format!("{}/ca.crt", mount_path(mount))
            })
    })
}

pub fn is_token_mount(mount: &Value) -> bool {
    mount_path(mount) == TOKEN_PATH
}

fn harden_container(container: &mut Value, line: &CommandLine, findings: &[Finding], volume: &str) {
    let settings = line.settings();
    let mut flags = Vec::new();
    if is_patched(findings, Rule::ConfigmapStorage) {
        flags.push("--storage=secret".to_owned());
    }
    if is_patched(findings, Rule::NoClientAuth) {
        let folder = add_mount(container, volume);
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
        line.add_flags(container, &flags);
    }
    if let (Some(broken), Some(port)) = (Breakage::of(settings, findings), probes::http_port(settings)) {
        broken.move_to(port, container);
    }
}

fn is_patched(findings: &[Finding], rule: Rule) -> bool {
    findings.iter().any(|finding| finding.rule == rule && finding.action == Action::Patch)
}

/// Returns the volume's name. Its default mode stays, since Tiller runs as a user that owns nothing.
fn add_volume(pod: &mut Value) -> String {
    let volumes = list_mut(pod, &["spec", "volumes"]);
    let source = json!({"secretName": TLS_SECRET});
    let as_defaulted = json!({"secretName": TLS_SECRET, "defaultMode": 0o644});
    if let Some(ours) = volumes.iter().find(|volume| volume["secret"] == source || volume["secret"] == as_defaulted) {
        return text(&ours["name"]).to_owned();
    }
    let name = unused(TLS_SECRET, &volumes.iter().map(|volume| text(&volume["name"])).collect());
    volumes.push(json!({"name": name, "secret": source}));
    name
}

/// Returns the folder in which the container will find the volume.
fn add_mount(container: &mut Value, volume: &str) -> String {
    let mounts = list_mut(container, &["volumeMounts"]);
    let ours = |folder: &str| json!({"name": volume, "mountPath": folder, "readOnly": true});
    if mounts.contains(&ours(MOUNT_PATH))
        && mounts.iter().filter(|m| mount_path(m).starts_with(MOUNT_PATH)).count() == 1
    {
        return MOUNT_PATH.to_owned();
    }
    // A mount below ours would shadow one of our files, so it takes the whole folder.
    let folders =
        mounts.iter().map(mount_path).map(|path| path.match_indices('/').nth(2).map_or(path, |(end, _)| &path[..end]));
    let folder = unused(MOUNT_PATH, &folders.collect());
    mounts.push(ours(&folder));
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

fn mount_path(mount: &Value) -> &str {
    text(&mount["mountPath"]).trim_end_matches('/')
}

/// Moves a pod from the `default` account to Tiller's own.
///
/// Before Kubernetes 1.21 the pod arrives with the old account's token Secret mounted, and the API server adds the
/// new account's only where nothing is mounted.
fn replace_default_account(pod: &mut Value) {
    *field_mut(pod, &["spec", "serviceAccountName"]) = json!(TILLER_ACCOUNT);
    if !pod["spec"]["serviceAccount"].is_null() {
        *field_mut(pod, &["spec", "serviceAccount"]) = json!(TILLER_ACCOUNT);
    }
    let at_token_path: HashSet<&str> = containers(pod)
        .flat_map(|(_, container)| items(&container["volumeMounts"]))
        .filter(|mount| is_token_mount(mount))
        .map(|mount| text(&mount["name"]))
        .collect();
    let stale: HashSet<String> = items(&pod["spec"]["volumes"])
        .iter()
        .filter(|volume| text(&volume["secret"]["secretName"]).starts_with("default-token-"))
        .map(|volume| text(&volume["name"]).to_owned())
        .filter(|name| at_token_path.contains(name.as_str()))
        .collect();
    if stale.is_empty() {
        return;
    }
    let drop_stale = |list: Option<&mut Value>| {
        if let Some(Value::Array(list)) = list {
            list.retain(|item| !stale.contains(text(&item["name"])));
        }
    };
    let spec = field_mut(pod, &["spec"]);
    drop_stale(spec.get_mut("volumes"));
    for list in CONTAINER_LISTS {
        for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            drop_stale(container.get_mut("volumeMounts"));
        }
    }
    // A token that was mounted by hand has no automatic successor unless we ask for one.
    if spec["automountServiceAccountToken"] == false {
        *field_mut(spec, &["automountServiceAccountToken"]) = json!(true);
    }
}
