//! What both services share: the TLS listener, probes, shutdown, watches and the serving certificate.

mod body;
mod client;
mod connections;
mod health;
mod listener;
mod metrics;
mod mirror;
mod refusal;
pub mod secret;
mod serving;
mod tls;

pub use self::body::{BodyError, read_body};
pub use self::client::{connect_tls, fetch};
pub use self::health::Health;
pub use self::listener::{Listener, Peer};
pub use self::metrics::METRICS;
pub use self::mirror::{Mirror, named};
pub use self::refusal::Refusal;
pub use self::serving::{CaBundleTarget, ServingCertificate};
pub use self::tls::{CertificateSlot, ClientCertificates};

/// How long one round of calls to the API server may take before it is given up and tried again.
pub const API_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(15);

/// Runs `work`, and fails if the API server does not answer in time.
pub async fn within_timeout<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let elapsed = |_| anyhow::anyhow!("the API server did not answer within {API_TIMEOUT:?}");
    tokio::time::timeout(API_TIMEOUT, work).await.map_err(elapsed)?
}
