//! TLS that accepts the certificates that Go accepts, and no others.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use serde::{Deserialize, Serialize};
use x509_parser::oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA, OID_X509_EXT_NAME_CONSTRAINTS};
use x509_parser::prelude::{FromDer, X509Certificate, X509Version};

use crate::pki::Certificate;

#[derive(Default, PartialEq)]
pub struct TlsSettings {
    /// In PEM. `None` stands for the system's.
    pub authorities: Option<Vec<u8>>,
    pub is_insecure: bool,
    pub identity: Option<ClientIdentity>,
}

/// Both are in PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ClientIdentity {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

impl TlsSettings {
    /// `is_needed` is false where only plain HTTP is spoken, which spares reading the system's CAs.
    pub fn client_config(&self, is_needed: bool) -> Result<ClientConfig> {
        let roots = match &self.authorities {
            Some(pem) => {
                let roots: Vec<_> = certificates(pem).iter().map(|root| root.der().clone()).collect();
                ensure!(!roots.is_empty(), "the certificate-authority holds no certificate in PEM");
                roots
            }
            None if self.is_insecure || !is_needed => Vec::new(),
            None => rustls_native_certs::load_native_certs().certs,
        };
        let provider = Arc::new(default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?.dangerous();
        let builder = builder.with_custom_certificate_verifier(Arc::new(Verifier {
            roots,
            is_insecure: self.is_insecure,
            algorithms,
        }));
        Ok(match &self.identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.load()?))),
            None => builder.with_no_client_auth(),
        })
    }
}

impl ClientIdentity {
    /// rustls's own check of the pair would refuse X.509 version 1, which is for the server to judge.
    fn load(&self) -> Result<CertifiedKey> {
        let chain = certificates(&self.certificate);
        let own = chain.first().context("the client-certificate holds no certificate in PEM")?;
        let block = blocks(&self.key).into_iter().find(|block| block.tag().ends_with("PRIVATE KEY"));
        // A key's label is often not that of its format.
        let key = block.and_then(|block| PrivateKeyDer::try_from(block.into_contents()).ok());
        let key = key.context("the client-key holds no private key in PEM, or only an encrypted one")?;
        let key = default_provider().key_provider.load_private_key(key).ok();
        let key = key.context("the client-key must be ECDSA, Ed25519, or RSA of at least 2048 bits")?;
        let is_pair = key.public_key().is_none_or(|public| *public == *own.public_key().0);
        ensure!(is_pair, "the client-key is not that of the client-certificate");
        Ok(CertifiedKey::new(chain.iter().map(|certificate| certificate.der().clone()).collect(), key))
    }
}

pub fn certificates(pem: &[u8]) -> Vec<Certificate> {
    let blocks = blocks(pem).into_iter().filter(|block| block.tag() == "CERTIFICATE");
    blocks.filter_map(|block| Certificate::from_der(block.into_contents()).ok()).collect()
}

/// Like Go, this passes over a damaged block.
fn blocks(pem: &[u8]) -> Vec<pem::Pem> {
    const BEGIN: &str = "-----BEGIN ";
    let text = String::from_utf8_lossy(pem);
    text.split(BEGIN).skip(1).filter_map(|rest| pem::parse(format!("{BEGIN}{rest}")).ok()).collect()
}

#[derive(Debug)]
struct Verifier {
    roots: Vec<CertificateDer<'static>>,
    is_insecure: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn verify(&self, der: &CertificateDer<'_>, chain: &[CertificateDer<'_>], now: UnixTime) -> Result<(), Error> {
        let own = parse(der).ok_or(CertificateError::BadEncoding)?;
        check_in_force(&own, now)?;
        if self.roots.iter().any(|root| **root == **der) {
            return Ok(());
        }
        let issuers: Vec<_> =
            chain.iter().filter(|issuer| parse(issuer).is_some_and(|issuer| may_sign(&issuer))).cloned().collect();
        let mut fault = Error::from(CertificateError::UnknownIssuer);
        for root in &self.roots {
            match self.verify_with(root, (der, &own), &issuers, now) {
                Ok(()) => return Ok(()),
                Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {}
                Err(other) => fault = other,
            }
        }
        Err(fault)
    }

    /// webpki believes whatever it is given as a root. Go holds a root to its dates, usages and path length.
    fn verify_with(
        &self,
        root_der: &CertificateDer<'static>,
        (der, own): (&CertificateDer<'_>, &X509Certificate<'_>),
        issuers: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        let root = parse(root_der).filter(may_sign).ok_or(CertificateError::UnknownIssuer)?;
        let is_for_anything = own.extended_key_usage().ok().flatten().is_some_and(|usage| usage.value.any);
        if own.is_ca() || is_for_anything {
            // webpki lets neither serve, though `openssl req -x509` marks all that it makes as a CA.
            let is_trusted = has_plainly_signed(&root, own);
            is_trusted.then_some(()).ok_or(CertificateError::UnknownIssuer)?;
        } else {
            let longest = root.basic_constraints().ok().flatten().and_then(|limits| limits.value.path_len_constraint);
            let issuers = longest.and_then(|longest| issuers.get(..longest as usize)).unwrap_or(issuers);
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates([root_der.clone()]);
            let parsed = ParsedCertificate::try_from(der)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, &store, issuers, now, self.algorithms.all)?;
        }
        check_in_force(&root, now)
    }
}

fn parse<'a>(der: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
    X509Certificate::from_der(der).ok().map(|(_, parsed)| parsed)
}

/// What Go asks of each certificate in a server's chain.
fn check_in_force(certificate: &X509Certificate<'_>, now: UnixTime) -> Result<(), Error> {
    let (now, validity) = (now.as_secs().cast_signed(), certificate.validity());
    let usage = certificate.extended_key_usage();
    let is_for_servers = usage.is_ok_and(|usage| usage.is_none_or(|usage| usage.value.server_auth || usage.value.any));
    let mut critical = certificate.iter_extensions().filter(|extension| extension.critical);
    Err(Error::from(match () {
        () if now < validity.not_before.timestamp() => CertificateError::NotValidYet,
        () if now > validity.not_after.timestamp() => CertificateError::Expired,
        () if !is_for_servers => CertificateError::InvalidPurpose,
        () if critical.any(|one| one.parsed_extension().unsupported()) => CertificateError::UnhandledCriticalExtension,
        () => return Ok(()),
    }))
}

/// So a server's own certificate, given as the authority, vouches for no other.
fn may_sign(certificate: &X509Certificate<'_>) -> bool {
    (certificate.is_ca() || certificate.version() == X509Version::V1)
        && certificate.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()))
}

/// Directly, with a sound hash, and with no constraint on names that would have to be checked.
fn has_plainly_signed(root: &X509Certificate<'_>, own: &X509Certificate<'_>) -> bool {
    own.issuer().as_raw() == root.subject().as_raw()
        && own.public_key().raw != root.public_key().raw
        && root.iter_extensions().all(|extension| extension.oid != OID_X509_EXT_NAME_CONSTRAINTS)
        && ![OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA].contains(&own.signature_algorithm.algorithm)
        && own.verify_signature(Some(root.public_key())).is_ok()
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.is_insecure {
            self.verify(own, chain, now)?;
            verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.is_insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, own, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.is_insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, own, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
