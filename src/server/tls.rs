//! The TLS side of a listener: a certificate that can be swapped while serving, and optional client certificates.

use std::sync::Arc;

use anyhow::Result;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};
use tokio::sync::watch;

use crate::pki::{Certificate, Identity};

#[derive(Debug)]
pub struct CertificateSlot(watch::Sender<Arc<CertifiedKey>>);

impl CertificateSlot {
    pub fn new(identity: &Identity) -> Result<Arc<Self>> {
        Ok(Arc::new(Self(watch::Sender::new(identity.certified_key()?))))
    }

    pub fn replace(&self, identity: &Identity) -> Result<()> {
        self.0.send_replace(identity.certified_key()?);
        Ok(())
    }

    /// As `replace`, for a PEM text in which CAs may follow the certificate. Clients are sent those too.
    pub fn replace_with_chain(&self, chain: &[u8], key: &[u8]) -> Result<()> {
        let mut certified = CertifiedKey::clone(&*Identity::from_pem(chain, key)?.certified_key()?);
        certified.cert = Certificate::all_from_pem(chain)?.iter().map(|link| link.der().clone()).collect();
        self.0.send_replace(Arc::new(certified));
        Ok(())
    }
}

impl ResolvesServerCert for CertificateSlot {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.borrow().clone())
    }
}

#[derive(Clone, Copy)]
pub enum ClientCertificates {
    NotAsked,
    /// The handshake proves only that the peer holds its certificate's key. Handlers must check who signed it.
    Optional,
}

pub fn config(slot: Arc<CertificateSlot>, clients: ClientCertificates, protocol: &str) -> ServerConfig {
    let builder = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("aws-lc-rs has cipher suites for the default versions");
    let builder = match clients {
        ClientCertificates::NotAsked => builder.with_no_client_auth(),
        ClientCertificates::Optional => {
            builder.with_client_cert_verifier(Arc::new(KeyHolder(default_provider().signature_verification_algorithms)))
        }
    };
    let mut config = builder.with_cert_resolver(slot);
    config.alpn_protocols = vec![protocol.into()];
    config
}

/// Leaves the chain to each request, since what is trusted may change during a connection's life.
///
/// It takes the key out of the certificate itself. rustls would refuse X.509 version 1, which is what Helm 2's own
/// guide had people make.
#[derive(Debug)]
struct KeyHolder(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for KeyHolder {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let (_, key) = public_key(certificate)?;
        let schemes = self.0.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        let is_valid =
            algorithms.any(|algorithm| algorithm.verify_signature(&key, message, signature.signature()).is_ok());
        is_valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(certificate)?.0.into(), signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

fn public_key(certificate: &CertificateDer<'_>) -> Result<(Vec<u8>, Vec<u8>), CertificateError> {
    Ok(Certificate::from_der(certificate.to_vec()).map_err(|_| CertificateError::BadEncoding)?.public_key())
}
