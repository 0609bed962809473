use anyhow::{Context, Result};
use clap::Args;

use super::connection::Connection;
use super::{Outcome, terminal};
use crate::ops::manifests::{self, ManifestOptions};
use crate::policy::Mode;

/// Print the install that suits a cluster's version
#[derive(Args)]
#[command(
    after_help = "No image is published. Build one in a checkout, push it to a registry of yours, and install it:\n  \
                        docker buildx build --push -t registry.example.com/tillerguard:0.1.0 .\n\nExample:\n  \
                        tillerguard manifests --image registry.example.com/tillerguard:0.1.0 --default-mode warn | kubectl apply -f -"
)]
pub struct Manifests {
    /// The image that you built from the Dockerfile and pushed
    #[arg(long)]
    image: Option<String>,
    /// The mode of a namespace with no label. Take warn if the cluster already has a Tiller
    #[arg(long, value_enum, default_value_t)]
    default_mode: Mode,
    /// Such as 1.21 [default: ask the cluster]
    #[arg(long, value_name = "VERSION", value_parser = minor_number)]
    kube_version: Option<u32>,
    /// Leave the aggregated API out; certificates then come through CertificateSigningRequests
    #[arg(long)]
    no_apiservice: bool,
    /// Name no user or group for our pods, since OpenShift assigns its own
    #[arg(long)]
    openshift: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Manifests {
    pub async fn run(self) -> Result<Outcome> {
        let asked = async { manifests::server_version(&self.connection.connect().await?).await };
        let version = match self.kube_version {
            Some(version) => version,
            None => asked.await.context("give --kube-version, or a cluster to ask")?,
        };
        let Self { image, default_mode, no_apiservice, openshift, .. } = self;
        let install = ManifestOptions { image, default_mode, no_apiservice, openshift };
        let objects = install.objects(version)?;
        if install.image.is_none() {
            terminal::note("warning: no image is published. Build one from the Dockerfile, and name it with --image");
        }
        objects.iter().try_for_each(terminal::yaml)?;
        Ok(Outcome::Fine)
    }
}

fn minor_number(text: &str) -> Result<u32, &'static str> {
    let minor = text.trim_start_matches('v').strip_prefix("1.").and_then(|rest| rest.split(['.', '+', '-']).next());
    minor.and_then(|minor| minor.parse().ok()).ok_or("write it as 1.21 or v1.21.2")
}
