use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};

use super::connection::Connection;
use super::{Outcome, terminal};
use crate::cluster::{Cluster, name_of};
use crate::json::{items, list_mut, text};
use crate::policy::Mode;

macro_rules! deployed {
    ($($path:literal),*) => { [$(include_str!(concat!("../../deploy/", $path))),*] };
}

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

/// Print the install that suits a cluster's version
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard manifests --image \"$image\" --default-mode warn | kubectl apply -f -")]
pub struct Manifests {
    /// The image that you built from the Dockerfile and pushed
    #[arg(long)]
    image: Option<String>,
    /// The mode of a namespace with no label. Take warn if the cluster already has a Tiller
    #[arg(long, value_enum, default_value_t)]
    default_mode: Mode,
    /// Such as 1.21 [default: ask the cluster]
    #[arg(long, value_name = "VERSION", value_parser = minor_version)]
    kube_version: Option<u32>,
    /// Leave the aggregated API out; certificates then come through CertificateSigningRequests
    #[arg(long)]
    no_apiservice: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Manifests {
    pub async fn run(self) -> Result<Outcome> {
        let asked = async { Cluster::new(self.connection.connect().await?).minor_version().await };
        let version = match self.kube_version {
            Some(version) => version,
            None => asked.await.context("give --kube-version, or a cluster to ask")?,
        };
        ensure!(version >= 17, "tillerguard needs Kubernetes 1.17 or later, and this is 1.{version}");
        ensure!(
            version >= 19 || !self.no_apiservice,
            "before Kubernetes 1.19 nobody could log in without the APIService"
        );
        if self.image.is_none() {
            terminal::note("warning: no image is published. Build one from the Dockerfile, and name it with --image");
        }
        self.objects(version)?.iter().try_for_each(terminal::yaml)?;
        Ok(Outcome::Fine)
    }

    fn objects(&self, version: u32) -> Result<Vec<Value>> {
        let mut objects = read(&BASE)?;
        let is_lax = matches!(self.default_mode, Mode::Warn | Mode::Off);
        let for_version = FOR_OLD_SERVERS.into_iter().map(|(until, files)| (version < until, files));
        for (_, files) in for_version
            .chain([(is_lax, &WARN[..]), (self.no_apiservice, &NO_APISERVICE[..])])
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

fn minor_version(text: &str) -> Result<u32, &'static str> {
    let minor = text.trim_start_matches('v').strip_prefix("1.").and_then(|rest| rest.split(['.', '+', '-']).next());
    minor.and_then(|minor| minor.parse().ok()).ok_or("write it as 1.21 or v1.21.2")
}
