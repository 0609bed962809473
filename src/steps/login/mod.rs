//! Asking the signer for a certificate, and keeping it where Helm finds it.

mod credentials;
mod csr;
pub mod helm;
mod home;
pub mod signer_api;

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;

pub use self::credentials::Credentials;
pub use self::helm::helm_variables;
pub use self::home::{LoginLocation, read_if_there};
use crate::cluster::Cluster;
use crate::pki::{KeyAlgorithm, new_request};
use crate::plan::Console;

/// The lifetime of a certificate for one command.
const BRIEF: Duration = Duration::from_hours(1);

pub struct LoginRequest {
    pub via: Via,
    pub lifetime: Option<Duration>,
    /// With no `lifetime`, whether to ask for an hour and not for the signer's default.
    pub is_brief: bool,
    pub key_algorithm: KeyAlgorithm,
    /// How long to wait for a CSR's approval.
    pub timeout: Duration,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Via {
    /// The signer's ClientCertificate API
    #[default]
    Api,
    /// A CertificateSigningRequest, from Kubernetes 1.19
    Csr,
}

impl LoginRequest {
    /// A new key, and its certificate.
    pub async fn obtain(&self, cluster: &Cluster, namespace: &str, console: &dyn Console) -> Result<Credentials> {
        let lifetime = self.lifetime_to_ask(cluster).await?;
        let (key, request) = new_request(self.key_algorithm)?;
        let (certificate, ca) = match self.via {
            Via::Api => signer_api::obtain(cluster, namespace, &request, lifetime).await?,
            Via::Csr => csr::obtain(cluster, console, namespace, &request, lifetime, self.timeout).await?,
        };
        Ok(Credentials { key: key.into(), certificate, ca })
    }

    pub async fn lifetime_to_ask(&self, cluster: &Cluster) -> Result<Option<Duration>> {
        let can_ask = self.via == Via::Api || csr::takes_a_lifetime(cluster, self.lifetime).await?;
        Ok(self.lifetime.or((self.is_brief && can_ask).then_some(BRIEF)))
    }
}
