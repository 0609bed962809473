//! A key, its certificate, and what verifies Tiller.

use anyhow::Result;

use super::signer_api;
use crate::cluster::Cluster;
use crate::ledger::resource::CertificateStatus;
use crate::pki::Certificate;
use crate::plan::Console;
use crate::text::explain;

/// Helm's three TLS files, in PEM. A missing file is empty.
#[derive(Clone, Default, PartialEq)]
pub struct Credentials {
    pub key: Vec<u8>,
    pub certificate: Vec<u8>,
    pub ca: Vec<u8>,
}

impl Credentials {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn certificate(&self) -> Result<Certificate> {
        Certificate::from_pem(&self.certificate)
    }

    pub fn shares_a_ca_with(&self, authorities: &[u8]) -> bool {
        let parse = |pem: &[u8]| Certificate::all_from_pem(pem).unwrap_or_default();
        let theirs = parse(authorities);
        parse(&self.ca).iter().any(|authority| theirs.contains(authority))
    }

    /// Whether these are for the Tiller whose signer gave `preview`.
    pub fn is_recognised_by(&self, preview: &CertificateStatus) -> bool {
        !preview.serial.is_empty() || self.shares_a_ca_with(&signer_api::authorities(preview))
    }

    /// Logs out a key that is stored nowhere. The caller has an outcome of its own, so a failure is only a warning.
    pub async fn give_up(self, cluster: &Cluster, namespace: &str, console: &dyn Console) {
        let Ok(certificate) = self.certificate() else { return };
        match signer_api::give_back(cluster, namespace, &certificate).await {
            Ok(None) => {}
            Ok(Some(reason)) => console.note(&format!("warning: only destroyed the key: {reason}")),
            Err(error) => console.note(&format!(
                "warning: the key is destroyed, but its certificate keeps its place until {}: {}",
                certificate.not_after,
                explain(&error)
            )),
        }
    }
}
