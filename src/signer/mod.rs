//! The signer: holds the namespace CAs, writes Tiller's Secret, and signs people's certificate requests.
#![cfg_attr(not(test), warn(clippy::arithmetic_side_effects, reason = "times and counts come from objects"))]

mod api;
mod csr;
mod events;
mod folder;
mod front_proxy;
mod gate_access;
mod in_cluster;
mod issue;
mod upkeep;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::Client;
use kube::api::ApiResource;

pub use self::api::routes;
pub use self::folder::Folder;
pub use self::front_proxy::FrontProxy;
use self::in_cluster::InCluster;
use crate::pki::Profile;
use crate::policy::Mode;
use crate::server::{
    CaBundleTarget, ClientCertificates, Health, Listener, ServingCertificate, spawn_vital, while_tasks_live,
};

/// An unready signer takes the webhook beside it out of the Service too, so it waits no longer than this.
const LONGEST_START: Duration = Duration::from_secs(10);
const SHORT_WAIT: Duration = Duration::from_mins(1);

pub struct SignerSettings {
    pub profile: Profile,
    /// The webhook's, by which we foresee what becomes of an evicted Tiller.
    pub default_mode: Mode,
    /// Where the webhook beside us listens.
    pub webhook_address: Option<SocketAddr>,
    /// The longest that a revocation waits for Tiller's calls to end, if the operator has chosen one.
    pub revocation_wait: Option<Duration>,
    pub secret_labels: Vec<(String, String)>,
    pub secret_annotations: Vec<(String, String)>,
}

impl SignerSettings {
    /// For a call that is known to be in flight. Helm's own `--timeout` is 300 s unless it is told otherwise.
    fn long_wait(&self) -> Duration {
        self.revocation_wait.unwrap_or(Duration::from_mins(5))
    }

    /// How long an eviction waits when Tiller's metrics can't be read to count its calls.
    fn blind_wait(&self) -> Duration {
        self.revocation_wait.unwrap_or(SHORT_WAIT)
    }

    /// For when a CA's key or Tiller's Secret may be in the wrong hands.
    fn short_wait(&self) -> Duration {
        self.blind_wait().min(SHORT_WAIT)
    }
}

/// Serves a cluster until `health` stops. What it can't do, it reports and tries again.
pub async fn run(client: Client, listener: Listener, settings: SignerSettings, health: Health) -> Result<()> {
    let target = CaBundleTarget { resource: ApiResource::erase::<APIService>(&()), name: "v1.tillerguard.dev" };
    let certificate = ServingCertificate::new(
        client.clone(),
        "tillerguard-signer-tls",
        vec![target],
        listener.address,
        settings.profile.clone(),
    )?;
    let front_proxy = FrontProxy::watch(&client);
    let signer = Arc::new(InCluster::new(client, settings));
    spawn_vital("upkeep", upkeep::maintain(signer.clone()));
    spawn_vital("prune-records", upkeep::prune_records(signer.clone()));
    spawn_vital("csr", csr::maintain(signer.clone()));

    let serving = listener.serve(
        routes(signer, front_proxy.clone()),
        certificate.slot.clone(),
        ClientCertificates::Optional,
        health.clone(),
    );
    let late = health.clone();
    tokio::spawn(async move {
        tokio::time::sleep(LONGEST_START).await;
        late.set_ready();
    });
    spawn_vital("serving-certificate", async move {
        let _ = tokio::time::timeout(LONGEST_START, front_proxy.synced()).await;
        certificate.maintain(|| health.set_ready()).await;
    });
    while_tasks_live(serving).await
}
