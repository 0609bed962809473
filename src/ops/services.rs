//! Starting the webhook, the signer or the gate in a cluster.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use kube::Client;

use crate::cluster::Cluster;
pub use crate::gate::{GateSettings, make_key};
use crate::pki::Profile;
use crate::policy::Mode;
use crate::server::{Health, Listener};
pub use crate::signer::SignerSettings;
use crate::{gate, signer, webhook};

/// A process that has its port, and is yet to serve on it.
pub struct Listening {
    client: Client,
    listener: Listener,
    health: Health,
}

impl Listening {
    pub async fn start(client: Client, address: SocketAddr, drain: Duration) -> Result<Self> {
        let health = Health::default();
        health.stop_on_signal(drain)?;
        let listener = Listener::bind(address).await?;
        tracing::info!(address = %listener.address, version = env!("CARGO_PKG_VERSION"), "listening");
        Ok(Self { client, listener, health })
    }

    pub async fn webhook(self, default_mode: Mode, gate_image: Option<String>, profile: Profile) -> Result<()> {
        webhook::run(self.client, self.listener, default_mode, gate_image, profile, self.health).await
    }

    pub async fn signer(self, settings: SignerSettings) -> Result<()> {
        signer::run(self.client, self.listener, settings, self.health).await
    }
}

/// Serves the namespace of the client's account. It does not drain, since Tiller ends at the same signal.
pub async fn gate(client: Client, settings: GateSettings) -> Result<()> {
    let (health, namespace) = (Health::default(), client.default_namespace().to_owned());
    health.stop_on_signal(Duration::ZERO)?;
    gate::run(Cluster::new(client), namespace, settings, health).await
}
