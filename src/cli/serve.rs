//! The `webhook` and `signer` commands: the two containers.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::Outcome;
use super::connection::Connection;
use super::options::{self, CertificateOptions, IssuingOptions};
use crate::ops::services::{Listening, SignerSettings};
use crate::policy::Mode;

/// Run the admission webhook
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard webhook --kubeconfig service-account.conf --addr 127.0.0.1:8443")]
pub struct Webhook {
    /// The address to listen on
    #[arg(long, default_value = "0.0.0.0:8443")]
    addr: SocketAddr,
    /// The mode of a namespace with no tillerguard.dev/mode label
    #[arg(long, value_enum, default_value_t)]
    default_mode: Mode,
    /// The image that the gate runs from [default: this webhook's own]
    #[arg(long, value_name = "IMAGE")]
    gate_image: Option<String>,
    #[command(flatten)]
    service: Service,
}

/// Run the certificate signer
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard signer --kubeconfig service-account.conf --addr 127.0.0.1:9443")]
pub struct Signer {
    /// The address to listen on
    #[arg(long, default_value = "0.0.0.0:9443")]
    addr: SocketAddr,
    /// The webhook's --default-mode. A Tiller is restarted only if its mode would harden it again
    #[arg(long, value_enum, default_value_t)]
    default_mode: Mode,
    /// Where the webhook listens in this pod. A Tiller is then restarted only while it answers
    #[arg(long, value_name = "ADDR")]
    webhook_addr: Option<SocketAddr>,
    /// The longest that a revocation waits for Tiller's calls in flight [default: 300s, and 60s when they can't be
    /// counted or a CA is dropped]
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    revocation_wait: Option<Duration>,
    /// A label for each Secret tillerguard-tls; repeat for more
    #[arg(long = "secret-label", value_name = "KEY=VALUE", value_parser = options::key_value)]
    secret_labels: Vec<(String, String)>,
    /// An annotation for each Secret tillerguard-tls; repeat for more
    #[arg(long = "secret-annotation", value_name = "KEY=VALUE", value_parser = options::key_value)]
    secret_annotations: Vec<(String, String)>,
    #[command(flatten)]
    issuing: IssuingOptions,
    #[command(flatten)]
    service: Service,
}

#[derive(Args)]
struct Service {
    /// How long to keep serving after SIGTERM, while the API server stops calling
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    drain: Duration,
    #[command(flatten)]
    certificates: CertificateOptions,
    #[command(flatten)]
    connection: Connection,
}

impl Webhook {
    pub async fn run(self) -> Result<Outcome> {
        let profile = self.service.certificates.profile().checked()?;
        self.service.start(self.addr).await?.webhook(self.default_mode, self.gate_image, profile).await?;
        Ok(Outcome::Fine)
    }
}

impl Signer {
    pub async fn run(self) -> Result<Outcome> {
        let settings = SignerSettings {
            profile: self.issuing.apply(&self.service.certificates.profile()).checked()?,
            default_mode: self.default_mode,
            webhook_address: self.webhook_addr,
            revocation_wait: self.revocation_wait,
            secret_labels: self.secret_labels,
            secret_annotations: self.secret_annotations,
        };
        self.service.start(self.addr).await?.signer(settings).await?;
        Ok(Outcome::Fine)
    }
}

impl Service {
    async fn start(&self, address: SocketAddr) -> Result<Listening> {
        start_logging();
        Listening::start(self.connection.client().await?, address, self.drain).await
    }
}

/// JSON lines on stderr. Libraries stay quiet unless `RUST_LOG` names them, since they may log whole objects.
pub fn start_logging() {
    let filter = std::env::var("RUST_LOG").ok().and_then(|filter| filter.parse().ok());
    let filter = filter.unwrap_or_else(|| Targets::new().with_target("tillerguard", Level::INFO));
    let lines = tracing_subscriber::fmt::layer().json().flatten_event(true).with_writer(std::io::stderr);
    tracing_subscriber::registry().with(lines).with(filter).init();
}
