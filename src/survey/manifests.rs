//! The install that suits a cluster, made from the same files as the kustomizations in `deploy/`.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::cluster::name_of;
use crate::json::{items, list_mut, text};
use crate::policy::Mode;

macro_rules! deployed {
    ($($path:literal),*) => { [$(include_str!(concat!("../../deploy/", $path))),*] };
}

pub const OLDEST_SERVER: u32 = 17;
/// In the order in which they should be applied.
const BASE: [&str; 6] = deployed!(
    "base/namespace.yaml",
    "base/rbac.yaml",
    "base/rbac-csr.yaml",
    "base/deployment.yaml",
    "base/apiservice.yaml",
    "base/webhooks.yaml"
);
/// Each with the first Kubernetes that no longer needs it: its kustomization, then the objects that it adds.
const FOR_OLD_SERVERS: [(u32, &[&str]); 4] = [
    (28, &deployed!("components/before-1.28/kustomization.yaml")),
    (25, &deployed!("components/before-1.25/kustomization.yaml", "components/before-1.25/pod-security-policy.yaml")),
    (21, &deployed!("components/before-1.21/kustomization.yaml")),
    (19, &deployed!("components/before-1.19/kustomization.yaml")),
];
const WARN: [&str; 1] = deployed!("components/warn/kustomization.yaml");
const NO_APISERVICE: [&str; 1] = deployed!("components/no-apiservice/kustomization.yaml");
const OPENSHIFT: [&str; 1] = deployed!("components/openshift/kustomization.yaml");

#[derive(Default)]
pub struct ManifestOptions {
    pub image: Option<String>,
    pub default_mode: Mode,
    pub no_apiservice: bool,
    pub openshift: bool,
}

impl ManifestOptions {
    pub fn objects(&self, version: u32) -> Result<Vec<Value>> {
        ensure!(version >= OLDEST_SERVER, "tillerguard needs Kubernetes 1.17 or later, and this is 1.{version}");
        ensure!(
            version >= 19 || !self.no_apiservice,
            "before Kubernetes 1.19 nobody could log in without the APIService"
        );
        let mut objects = read(&BASE)?;
        let is_lax = matches!(self.default_mode, Mode::Warn | Mode::Off);
        let for_version = FOR_OLD_SERVERS.into_iter().map(|(until, files)| (version < until, files));
        for (_, files) in for_version
            .chain([(is_lax, &WARN[..]), (self.no_apiservice, &NO_APISERVICE[..]), (self.openshift, &OPENSHIFT[..])])
            .filter(|(applies, _)| *applies)
        {
            apply_component(&mut objects, files)?;
        }
        for deployment in objects.iter_mut().filter(|object| object["kind"] == "Deployment") {
            for container in list_mut(deployment, &["spec", "template", "spec", "containers"]) {
                if let Some(image) = &self.image {
                    container["image"] = json!(image);
                }
                let args = list_mut(container, &["args"]);
                args.retain(|word| !text(word).starts_with("--default-mode="));
                args.extend(
                    (self.default_mode != Mode::Enforce)
                        .then(|| json!(format!("--default-mode={}", self.default_mode))),
                );
            }
        }
        Ok(objects)
    }
}

/// The little of kustomize that `deploy/` uses: added objects, JSON Patches, and deletions.
fn apply_component(objects: &mut Vec<Value>, files: &[&str]) -> Result<()> {
    let mut added = read(files)?;
    let kustomization = added.remove(0);
    // After the namespace, and before the pods that need them.
    objects.splice(1..1, added);
    for entry in items(&kustomization["patches"]) {
        let (target, patch) = (&entry["target"], serde_saphyr::from_str::<Value>(text(&entry["patch"]))?);
        if patch["$patch"] == "delete" {
            objects.retain(|object| object["kind"] != patch["kind"] || name_of(object) != name_of(&patch));
        } else {
            let object =
                objects.iter_mut().find(|object| object["kind"] == target["kind"] && target["name"] == name_of(object));
            json_patch::patch(
                object.context("a patch has no target")?,
                &serde_json::from_value::<json_patch::Patch>(patch)?,
            )?;
        }
    }
    Ok(())
}

fn read(files: &[&str]) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_str_multiple(&files.join("---\n"))?)
}
