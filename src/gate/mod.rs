//! The gate: a gRPC proxy in Tiller's pod. It decides nothing, and asks the signer about each call.

mod call;
mod connection;
mod files;
mod finished;
mod lookups;
mod messages;
mod proto;
mod responder;
mod signer;
mod status;
mod upstream;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

pub use self::files::make_key;
use self::finished::FinishedChanges;
use self::signer::Signer;
use self::upstream::Upstream;
pub use self::upstream::try_call;
use crate::cluster::Cluster;
use crate::server::{
    BodyBudget, ClientCertificates, Connections, Health, accept, spawn_vital, tls_config, while_tasks_live,
};

const MAX_CONNECTIONS: usize = 256;
/// Three messages of the largest size, and room for ordinary ones beside them.
const LARGE_MESSAGE_BYTES: usize = 64 << 20;
const STRANGERS_AT_ONCE: usize = 32;
const REFUSED_REQUESTS_AT_ONCE: usize = 8;

pub struct GateSettings {
    /// `HOST:PORT`, where an empty host means every address.
    pub listen: String,
    pub probe_listen: String,
    pub tiller: SocketAddr,
    /// Holds `tls.crt` and `tls.key`.
    pub tls_folder: PathBuf,
    pub key_file: PathBuf,
}

/// What all calls share.
struct Gate {
    signer: Signer,
    tiller: Upstream,
    large_messages: BodyBudget,
    /// Limits the work for callers who have not been admitted, so that they can't flood the API server or Tiller.
    strangers: Semaphore,
    /// Limits the requests that are read only to name them in a refusal.
    refused_requests: Semaphore,
    finished: FinishedChanges,
}

/// Serves until `health` stops.
pub async fn run(cluster: Cluster, namespace: String, settings: GateSettings, health: Health) -> Result<()> {
    let identity = files::read_key(&settings.key_file)?;
    let slot = files::serving_certificate(&settings.tls_folder)?;
    spawn_vital("serving-certificate", files::keep_reloading(settings.tls_folder, slot.clone()));
    let acceptor = TlsAcceptor::from(Arc::new(tls_config(slot, ClientCertificates::Optional, "h2")));
    let (calls, probes) = (bind(&settings.listen).await?, bind(&settings.probe_listen).await?);
    tracing::info!(address = %calls.local_addr()?, namespace, version = env!("CARGO_PKG_VERSION"), "listening");
    let gate = Arc::new(Gate {
        signer: Signer::new(&cluster, namespace),
        tiller: Upstream { address: settings.tiller, identity },
        large_messages: BodyBudget::new(LARGE_MESSAGE_BYTES),
        strangers: Semaphore::new(STRANGERS_AT_ONCE),
        refused_requests: Semaphore::new(REFUSED_REQUESTS_AT_ONCE),
        finished: FinishedChanges::default(),
    });
    let connections = Connections::new(MAX_CONNECTIONS);
    let serving = async {
        loop {
            tokio::select! {
                stream = accept(&calls) => {
                    tokio::spawn(connection::serve(gate.clone(), acceptor.clone(), stream, connections.admit()));
                }
                // The kubelet only wants to connect.
                _ = accept(&probes) => {}
                () = health.stopped() => break,
            }
        }
    };
    while_tasks_live(serving).await
}

async fn bind(address: &str) -> Result<TcpListener> {
    let bound = match address.strip_prefix(':').and_then(|port| port.parse::<u16>().ok()) {
        // The first takes both families, on a node that has IPv6.
        Some(port) => {
            let any: [SocketAddr; 2] = [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
            TcpListener::bind(any.as_slice()).await
        }
        None => TcpListener::bind(address).await,
    };
    bound.with_context(|| format!("can't listen on {address}; choose another address"))
}
