//! A parsed X.509 certificate.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{KeyPair, PublicKeyData};
use rustls::pki_types::CertificateDer;
use x509_parser::oid_registry::Oid;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate, X509Error};

/// Certificates start this much early, for clocks that run behind ours.
pub(super) const CLOCK_SKEW: Duration = Duration::from_mins(5);
/// The extended key usage `ipsecUser`.
pub(super) const VIEWER_USAGE: [u64; 9] = [1, 3, 6, 1, 5, 5, 7, 3, 7];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    der: CertificateDer<'static>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Certificate {
    pub fn from_der(der: Vec<u8>) -> Result<Self> {
        let (_, parsed) = X509Certificate::from_der(&der).map_err(|error| anyhow!("not a certificate: {error}"))?;
        let not_before = Timestamp::from_second(parsed.validity().not_before.timestamp())?;
        // The year 9999, which stands for "no end", is just past what a Timestamp holds.
        let not_after = Timestamp::from_second(parsed.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX);
        Ok(Self { der: der.into(), not_before, not_after })
    }

    /// The first certificate in a PEM text.
    pub fn from_pem(text: impl AsRef<[u8]>) -> Result<Self> {
        Self::all_from_pem(text)?.into_iter().next().context("there is no BEGIN CERTIFICATE block")
    }

    pub fn all_from_pem(text: impl AsRef<[u8]>) -> Result<Vec<Self>> {
        let blocks = pem::parse_many(text).context("the PEM text is damaged")?;
        let certificates = blocks.into_iter().filter(|block| block.tag() == "CERTIFICATE");
        certificates.map(|block| Self::from_der(block.into_contents())).collect()
    }

    pub fn der(&self) -> &CertificateDer<'static> {
        &self.der
    }

    pub fn pem(&self) -> String {
        let block = Pem::new("CERTIFICATE", self.der.to_vec());
        pem::encode_config(&block, EncodeConfig::new().set_line_ending(LineEnding::LF))
    }

    /// The serial number, in lower-case hexadecimal.
    pub fn serial(&self) -> String {
        hex::encode(self.parsed().raw_serial())
    }

    pub fn common_name(&self) -> Option<String> {
        self.parsed().subject().iter_common_name().last()?.as_str().ok().map(str::to_owned)
    }

    /// The subject's name, in DER.
    pub fn subject(&self) -> Vec<u8> {
        self.parsed().subject().as_raw().to_vec()
    }

    /// The issuer's name, in DER.
    pub fn issuer(&self) -> Vec<u8> {
        self.parsed().issuer().as_raw().to_vec()
    }

    pub fn subject_text(&self) -> String {
        self.parsed().subject().to_string()
    }

    /// Names its public key, whatever certificate that is in.
    pub fn key_id(&self) -> String {
        hex::encode(super::fingerprint(&self.parsed().public_key().subject_public_key.data))
    }

    /// A hash that tells this certificate from every other, also from one for the same key.
    pub fn fingerprint(&self) -> String {
        hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &self.der))
    }

    pub fn dns_names(&self) -> Vec<String> {
        let parsed = self.parsed();
        let names = parsed.subject_alternative_name().ok().flatten().map(|extension| &extension.value.general_names);
        let dns = |name: &GeneralName<'_>| {
            if let GeneralName::DNSName(name) = name { Some((*name).to_owned()) } else { None }
        };
        names.into_iter().flatten().filter_map(dns).collect()
    }

    pub fn lifetime(&self) -> Duration {
        self.not_after.duration_since(self.not_before).unsigned_abs().saturating_sub(CLOCK_SKEW)
    }

    pub fn is_root(&self) -> bool {
        self.names_as_issuer(self)
    }

    pub fn names_as_issuer(&self, other: &Self) -> bool {
        self.issuer() == other.subject()
    }

    /// By name and signature. A signature that we can't check counts as good, since this is used to find relatives.
    pub fn is_issued_by(&self, other: &Self) -> bool {
        let verify = || self.parsed().verify_signature(Some(other.parsed().public_key()));
        self.names_as_issuer(other) && matches!(verify(), Ok(()) | Err(X509Error::SignatureUnsupportedAlgorithm))
    }

    /// As `is_issued_by`, for where trust depends on it: a signature that we can't check is bad.
    pub fn is_signed_by(&self, other: &Self) -> bool {
        self.names_as_issuer(other) && self.parsed().verify_signature(Some(other.parsed().public_key())).is_ok()
    }

    /// Whether Go lets a client use it: it names no usage or the right one, and demands no unknown extension.
    pub fn is_for_clients(&self) -> bool {
        let parsed = self.parsed();
        let usage = parsed.extended_key_usage();
        usage.is_ok_and(|usage| usage.is_none_or(|usage| usage.value.client_auth || usage.value.any))
            && !parsed
                .iter_extensions()
                .any(|extension| extension.critical && extension.parsed_extension().unsupported())
    }

    /// Whether it is that of someone who may only look.
    pub fn is_for_viewing(&self) -> bool {
        let is_viewers = |usage: &Oid<'_>| usage.iter().is_some_and(|arcs| arcs.eq(VIEWER_USAGE));
        self.parsed().extended_key_usage().ok().flatten().is_some_and(|usage| usage.value.other.iter().any(is_viewers))
    }

    /// Its `SubjectPublicKeyInfo`, and the bare key in that.
    pub fn public_key(&self) -> (Vec<u8>, Vec<u8>) {
        let parsed = self.parsed();
        (parsed.public_key().raw.to_vec(), parsed.public_key().subject_public_key.data.to_vec())
    }

    pub(super) fn has_key(&self, key: &KeyPair) -> bool {
        self.parsed().public_key().subject_public_key.data == key.der_bytes()
    }

    pub(super) fn parsed(&self) -> X509Certificate<'_> {
        X509Certificate::from_der(&self.der).expect("the constructor parsed these bytes").1
    }
}

pub fn bundle<'a>(certificates: impl IntoIterator<Item = &'a Certificate>) -> String {
    certificates.into_iter().map(Certificate::pem).collect()
}
