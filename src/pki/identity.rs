//! A certificate together with its private key.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose};
use rustls::RootCertStore;
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;

use super::{Certificate, KeyAlgorithm};

#[derive(Clone)]
pub struct Identity {
    pub certificate: Certificate,
    pub key_pem: String,
}

impl Identity {
    pub fn from_pem(certificate: &[u8], key: &[u8]) -> Result<Self> {
        let key_pem = String::from_utf8(key.to_vec()).map_err(|_| anyhow!("the key is not PEM text"))?;
        let identity = Self { certificate: Certificate::from_pem(certificate)?, key_pem };
        identity.certified_key()?;
        Ok(identity)
    }

    /// A key whose certificate vouches for itself, as the server at 127.0.0.1 and as its client, for two thousand years.
    pub fn self_signed(name: &str) -> Result<Self> {
        let key = KeyAlgorithm::P256.generate()?;
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, name);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let certificate = Certificate::from_der(params.self_signed(&key)?.der().to_vec())?;
        Ok(Self { certificate, key_pem: key.serialize_pem() })
    }

    pub fn certified_key(&self) -> Result<Arc<CertifiedKey>> {
        let key =
            PrivateKeyDer::from_pem_slice(self.key_pem.as_bytes()).map_err(|_| anyhow!("there is no private key"))?;
        let chain = vec![self.certificate.der().clone()];
        let certified = CertifiedKey::from_der(chain, key, &default_provider());
        Ok(Arc::new(certified.context("the key does not match the certificate")?))
    }

    /// Whether a client that trusts `authorities` would accept this as the server for each of `names`, at `time`.
    pub fn serves<'a>(
        &self,
        names: &[String],
        authorities: impl IntoIterator<Item = &'a Certificate>,
        time: Timestamp,
    ) -> bool {
        let Ok(certificate) = ParsedCertificate::try_from(self.certificate.der()) else { return false };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.into_iter().map(|authority| authority.der().clone()));
        let time = UnixTime::since_unix_epoch(Duration::from_secs(time.as_second().unsigned_abs()));
        let algorithms = default_provider().signature_verification_algorithms.all;
        let has_name = |name: &String| {
            // A wildcard is checked through a name that it covers.
            ServerName::try_from(name.replace('*', "any"))
                .is_ok_and(|name| verify_server_name(&certificate, &name).is_ok())
        };
        verify_server_cert_signed_by_trust_anchor(&certificate, &roots, &[], time, algorithms).is_ok()
            && names.iter().all(has_name)
    }
}
