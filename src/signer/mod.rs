//! The signer: holds the namespace CAs, writes Tiller's Secret, and signs people's certificate requests.

mod api;
pub mod authorities;
mod cluster;
mod events;
mod folder;
mod front_proxy;
mod issue;
pub mod record;
pub mod resource;
mod status;
mod tiller_secret;
mod tillers;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::Client;
use kube::api::ApiResource;

pub use self::api::routes;
use self::cluster::Cluster;
pub use self::folder::Folder;
pub use self::front_proxy::FrontProxy;
use crate::pki::Profile;
use crate::server::{CaBundleTarget, ClientCertificates, Health, Listener, ServingCertificate};

/// An unready signer takes the webhook beside it out of the Service too, so it waits no longer than this.
const LONGEST_START: Duration = Duration::from_secs(10);

/// Serves a cluster until `health` stops. What it can't do, it reports and tries again.
pub async fn run(client: Client, listener: Listener, profile: Profile, health: Health) -> Result<()> {
    let target = CaBundleTarget { resource: ApiResource::erase::<APIService>(&()), name: "v1.tillerguard.dev" };
    let certificate = ServingCertificate::new(
        client.clone(),
        "tillerguard-signer-tls",
        vec![target],
        listener.address,
        profile.clone(),
    )?;
    let front_proxy = FrontProxy::watch(&client);
    let cluster = Arc::new(Cluster::new(client, profile));
    tokio::spawn(tillers::maintain(cluster.clone()));

    let serving = listener.serve(
        routes(cluster, front_proxy.clone()),
        certificate.slot.clone(),
        ClientCertificates::Optional,
        health.clone(),
    );
    let late = health.clone();
    tokio::spawn(async move {
        tokio::time::sleep(LONGEST_START).await;
        late.set_ready();
    });
    tokio::spawn(async move {
        let _ = tokio::time::timeout(LONGEST_START, front_proxy.synced()).await;
        certificate.maintain(|| health.set_ready()).await;
    });
    serving.await;
    Ok(())
}
