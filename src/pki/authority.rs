//! One CA: a certificate and its key.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod, KeyPair,
    KeyUsagePurpose, PublicKeyData, SerialNumber,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use time::OffsetDateTime;
use x509_parser::extensions::ParsedExtension;

use super::certificate::{CLOCK_SKEW, VIEWER_USAGE};
use super::names::{self, NameField, Unsigned};
use super::{Certificate, Identity, Profile, VerifiedRequest, earlier, later};

#[derive(Clone)]
pub struct Authority {
    pub certificate: Certificate,
    /// The CAs above an intermediate. They are sent in handshakes, and never trusted.
    pub parents: Vec<Certificate>,
    pub key_pem: String,
    key: Arc<KeyPair>,
}

/// What an end-entity certificate is good for: only one of these.
#[derive(Clone, Copy)]
pub enum Usage<'a> {
    Server {
        names: &'a [String],
    },
    Client,
    /// Good only at the gate, since Tiller wants `clientAuth`. Early Go ignores a usage that it does not know, so this
    /// is `ipsecUser`, which every Go knows.
    Viewer,
}

/// A certificate's serial number: positive, and always 32 hexadecimal digits long.
#[derive(Clone, Copy)]
pub struct Serial([u8; 16]);

/// What a certificate says of its holder.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub name: &'a str,
    pub serial: Serial,
    pub now: Timestamp,
    /// The end that is asked for. The certificate ends sooner if its CA does.
    pub not_after: Timestamp,
}

impl Authority {
    pub fn generate(name: &str, profile: &Profile, now: Timestamp) -> Result<Self> {
        let key = profile.key_algorithm.generate()?;
        let mut params = Terms { name, serial: Serial::random()?, now, not_after: later(now, profile.ca_lifetime) }
            .params(profile)?;
        // Keeps the CA's subject apart from that of a user with the same name.
        params.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 13]), "tillerguard CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let certificate = Certificate::from_der(params.self_signed(&key)?.der().to_vec())?;
        Ok(Self { certificate, parents: Vec::new(), key_pem: key.serialize_pem(), key: Arc::new(key) })
    }

    /// A new key under the same subject. Go's clients offer a certificate only if the server names its issuer.
    pub fn successor(&self, profile: &Profile, now: Timestamp) -> Result<Self> {
        let mut next = Self::generate("successor", profile, now)?;
        let subject = self.certificate.subject();
        next.certificate =
            names::sign(next.certificate.der(), &[NameField::Issuer, NameField::Subject], &subject, &next.key)?;
        Ok(next)
    }

    /// `certificates` starts with the CA's own. The key may be PKCS#1, SEC1 or PKCS#8.
    pub fn from_pem(certificates: &[u8], key: &[u8]) -> Result<Self> {
        let mut parents = Certificate::all_from_pem(certificates)?.into_iter();
        let certificate = parents.next().context("there is no BEGIN CERTIFICATE block")?;
        let pair = read_key(key)?;
        ensure!(certificate.has_key(&pair), "the key does not match the certificate");
        ensure!(certificate.parsed().is_ca(), "the certificate is not a CA: it lacks basicConstraints CA:TRUE");
        Ok(Self {
            certificate,
            parents: parents.collect(),
            key_pem: String::from_utf8_lossy(key).into(),
            key: Arc::new(pair),
        })
    }

    /// Issues a certificate, and takes nothing from the request but its key.
    pub fn sign_request(&self, request: &VerifiedRequest, terms: Terms<'_>, profile: &Profile) -> Result<Certificate> {
        self.issue(request.public_key(), terms, Usage::Client, profile)
    }

    /// As `sign_request`, for someone who may only look.
    pub fn sign_viewers_request(
        &self,
        request: &VerifiedRequest,
        terms: Terms<'_>,
        profile: &Profile,
    ) -> Result<Certificate> {
        self.issue(request.public_key(), terms, Usage::Viewer, profile)
    }

    /// Makes a key and its certificate.
    pub fn new_identity(&self, name: &str, usage: Usage<'_>, profile: &Profile, now: Timestamp) -> Result<Identity> {
        let key = profile.key_algorithm.generate()?;
        let terms = Terms { name, serial: Serial::random()?, now, not_after: later(now, profile.server_lifetime) };
        Ok(Identity { certificate: self.issue(&key, terms, usage, profile)?, key_pem: key.serialize_pem() })
    }

    /// What a server sends after its own certificate, for clients that know only a CA above this one.
    pub fn chain(&self) -> impl Iterator<Item = &Certificate> {
        [&self.certificate].into_iter().chain(&self.parents).filter(|certificate| !certificate.is_root())
    }

    fn issue(
        &self,
        key: &impl PublicKeyData,
        terms: Terms<'_>,
        usage: Usage<'_>,
        profile: &Profile,
    ) -> Result<Certificate> {
        ensure!(terms.now < self.certificate.not_after, "the CA ended at {}", self.certificate.not_after);
        let mut params =
            Terms { not_after: terms.not_after.min(self.certificate.not_after), ..terms }.params(profile)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![match usage {
            Usage::Client => ExtendedKeyUsagePurpose::ClientAuth,
            Usage::Viewer => ExtendedKeyUsagePurpose::Other(VIEWER_USAGE.into()),
            Usage::Server { names } => {
                params.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
                ExtendedKeyUsagePurpose::ServerAuth
            }
        }];

        let parsed = self.certificate.parsed();
        let key_id = parsed.iter_extensions().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0.to_vec()),
            _ => None,
        });
        params.use_authority_key_identifier_extension = key_id.is_some();
        let mut issuer = CertificateParams::default();
        issuer.key_identifier_method = KeyIdMethod::PreSpecified(key_id.unwrap_or_default());
        let draft = params.signed_by(key, &Issuer::new(issuer, Unsigned(&self.key)))?;
        names::sign(draft.der(), &[NameField::Issuer], parsed.subject().as_raw(), &self.key)
    }
}

pub(super) fn read_key(pem: &[u8]) -> Result<KeyPair> {
    let key = PrivateKeyDer::from_pem_slice(pem).map_err(|_| anyhow!("there is no private key in PEM form"))?;
    let pair = KeyPair::try_from(&key).ok().filter(|pair| pair.algorithm() != &rcgen::PKCS_ED25519);
    pair.context("the private key is damaged, or is not RSA from 2048 bits or ECDSA on P-256, P-384 or P-521")
}

impl Serial {
    pub fn random() -> Result<Self> {
        super::random_bytes().map(Self::from_bytes)
    }

    /// The same for the same `seed`, and as random as it is.
    pub fn derived_from(seed: &str) -> Self {
        Self::from_bytes(super::fingerprint(seed.as_bytes()))
    }

    fn from_bytes(mut bytes: [u8; 16]) -> Self {
        bytes[0] = bytes[0] & 0x3f | 0x40;
        Self(bytes)
    }
}

impl Terms<'_> {
    fn params(&self, profile: &Profile) -> Result<CertificateParams> {
        let mut params = CertificateParams::default();
        params.distinguished_name = profile.subject(self.name)?;
        params.serial_number = Some(SerialNumber::from_slice(&self.serial.0));
        params.not_before = OffsetDateTime::from_unix_timestamp(earlier(self.now, CLOCK_SKEW).as_second())?;
        params.not_after = OffsetDateTime::from_unix_timestamp(self.not_after.as_second())?;
        Ok(params)
    }
}
