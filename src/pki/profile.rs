//! The choices that shape the certificates we make.

use std::time::Duration;

use anyhow::{Context, Result};
use rcgen::{DistinguishedName, DnType, KeyPair};

#[derive(Clone, Debug)]
pub struct Profile {
    pub key_algorithm: KeyAlgorithm,
    pub ca_lifetime: Duration,
    pub server_lifetime: Duration,
    pub renew_before: Duration,
    pub client_lifetime: Duration,
    pub max_client_lifetime: Duration,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            key_algorithm: KeyAlgorithm::P256,
            ca_lifetime: Duration::from_hours(87_600),
            server_lifetime: Duration::from_hours(2160),
            renew_before: Duration::from_hours(360),
            client_lifetime: Duration::from_hours(720),
            max_client_lifetime: Duration::from_hours(2160),
        }
    }
}

impl Profile {
    pub(super) fn subject(&self, common_name: &str) -> DistinguishedName {
        let mut name = DistinguishedName::new();
        name.push(DnType::CommonName, common_name);
        name
    }

    /// The names by which clients reach the Tiller of a namespace. Helm dials 127.0.0.1, through a port-forward.
    pub fn tiller_names(&self, namespace: &str) -> Vec<String> {
        let service = ["", ".svc", ".svc.cluster.local"].map(|suffix| format!("tiller-deploy.{namespace}{suffix}"));
        ["127.0.0.1", "::1", "localhost", "tiller-deploy"].map(String::from).into_iter().chain(service).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyAlgorithm {
    P256,
}

impl KeyAlgorithm {
    pub(super) fn generate(self) -> Result<KeyPair> {
        match self {
            Self::P256 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256),
        }
        .context("could not generate a key")
    }
}
