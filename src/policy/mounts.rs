//! Where a pod mounts our certificates, and its token.

use std::collections::HashSet;

use crate::json::{Json, items, text};
use crate::names::TLS_SECRET;
use crate::tiller::Tiller;

pub const MOUNT_PATH: &str = "/etc/tillerguard-tls";
const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The volume of our Secret, if one of the pod's Tillers verifies clients against it.
pub fn trusted_volume<'a>(pod: &'a impl Json, tillers: &[Tiller]) -> Option<&'a str> {
    let volumes: HashSet<&str> = items(&pod["spec"]["volumes"])
        .iter()
        .filter(|volume| text(&volume["secret"]["secretName"]) == TLS_SECRET)
        .map(|volume| text(&volume["name"]))
        .collect();
    tillers.iter().find_map(|tiller| {
        let settings = tiller.settings().filter(|settings| settings.verifies_clients == Some(true))?;
        let mounts = items(&tiller.slot.container(pod)["volumeMounts"]).iter();
        let trusted = mounts.filter(|mount| settings.trusted_file == format!("{}/ca.crt", mount_path(*mount)));
        trusted.map(|mount| text(&mount["name"])).find(|name| volumes.contains(name))
    })
}

pub fn is_token_mount(mount: &impl Json) -> bool {
    mount_path(mount) == TOKEN_PATH
}

pub fn mount_path(mount: &impl Json) -> &str {
    text(&mount["mountPath"]).trim_end_matches('/')
}
