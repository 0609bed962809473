//! One CA: a certificate and its key.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod, KeyPair,
    KeyUsagePurpose, PublicKeyData, SerialNumber, SignatureAlgorithm, SigningKey,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use time::OffsetDateTime;
use x509_parser::extensions::ParsedExtension;

use super::{Certificate, Identity, Profile, VerifiedRequest};

/// Certificates start this much early, for clocks that run behind ours.
const CLOCK_SKEW: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub struct Authority {
    pub certificate: Certificate,
    key: Arc<KeyPair>,
}

/// What an end-entity certificate is good for: one of these, never both.
#[derive(Clone, Copy)]
pub enum Usage<'a> {
    Server { names: &'a [String] },
    Client,
}

impl Authority {
    pub fn generate(name: &str, profile: &Profile, now: Timestamp) -> Result<Self> {
        let key = profile.key_algorithm.generate()?;
        let mut params = base_params(now, now + profile.ca_lifetime)?;
        params.distinguished_name = profile.subject(name);
        // Keeps the CA's subject apart from that of a user with the same name.
        params.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 13]), "tillerguard CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let certificate = Certificate::from_der(params.self_signed(&key)?.der().to_vec())?;
        Ok(Self { certificate, key: Arc::new(key) })
    }

    pub fn from_pem(certificate: &[u8], key: &[u8]) -> Result<Self> {
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| anyhow!("there is no private key in PEM form"))?;
        let key = KeyPair::try_from(&key).map_err(|_| anyhow!("the private key is damaged, or not RSA or ECDSA"))?;
        let certificate = Certificate::from_pem(certificate)?;
        let parsed = certificate.parsed();
        ensure!(
            parsed.public_key().subject_public_key.data == key.der_bytes(),
            "the key does not match the certificate"
        );
        ensure!(parsed.is_ca(), "the certificate is not a CA");
        Ok(Self { certificate, key: Arc::new(key) })
    }

    pub fn key_pem(&self) -> String {
        self.key.serialize_pem()
    }

    /// Takes nothing from the request but its key.
    pub fn sign_request(
        &self,
        request: &VerifiedRequest,
        username: &str,
        lifetime: Duration,
        profile: &Profile,
        now: Timestamp,
    ) -> Result<Certificate> {
        self.issue(request.public_key(), username, Usage::Client, lifetime, profile, now)
    }

    /// Makes a key and its certificate.
    pub fn new_identity(&self, name: &str, usage: Usage<'_>, profile: &Profile, now: Timestamp) -> Result<Identity> {
        let key = profile.key_algorithm.generate()?;
        let certificate = self.issue(&key, name, usage, profile.server_lifetime, profile, now)?;
        Ok(Identity { certificate, key_pem: key.serialize_pem() })
    }

    fn issue(
        &self,
        key: &impl PublicKeyData,
        name: &str,
        usage: Usage<'_>,
        lifetime: Duration,
        profile: &Profile,
        now: Timestamp,
    ) -> Result<Certificate> {
        ensure!(now < self.certificate.not_after, "the CA ended at {}", self.certificate.not_after);
        let mut params = base_params(now, self.certificate.not_after.min(now + lifetime))?;
        params.distinguished_name = profile.subject(name);
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![match usage {
            Usage::Client => ExtendedKeyUsagePurpose::ClientAuth,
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
        sign_with_names(draft.der(), &[ISSUER_FIELD], parsed.subject().as_raw(), &self.key)
    }
}

fn base_params(now: Timestamp, not_after: Timestamp) -> Result<CertificateParams> {
    let mut serial = [0; 16];
    aws_lc_rs::rand::fill(&mut serial).map_err(|_| anyhow!("the system gave no random bytes"))?;
    // Positive, and always 32 digits long.
    serial[0] = serial[0] & 0x3f | 0x40;
    let mut params = CertificateParams::default();
    params.serial_number = Some(SerialNumber::from_slice(&serial));
    params.not_before = OffsetDateTime::from_unix_timestamp((now - CLOCK_SKEW).as_second())?;
    params.not_after = OffsetDateTime::from_unix_timestamp(not_after.as_second())?;
    Ok(params)
}

/// The position of the issuer's name in a `TBSCertificate`.
const ISSUER_FIELD: usize = 3;

/// Signs rcgen's draft with `name` written into `fields`, byte for byte.
///
/// rcgen holds one value for each attribute of a name, so it would misspell a CA with two OUs and break the chain.
fn sign_with_names(draft: &[u8], fields: &[usize], name: &[u8], key: &KeyPair) -> Result<Certificate> {
    let split = |der: &[u8]| {
        yasna::parse_der(der, |reader| reader.collect_sequence_of(|item: yasna::BERReader<'_, '_>| item.read_der()))
    };
    let join = |items: &[Vec<u8>]| {
        yasna::construct_der(|writer| {
            writer.write_sequence(|list| items.iter().for_each(|item| list.next().write_der(item)));
        })
    };
    let [body, algorithm, _] = split(draft).ok().and_then(|parts| parts.try_into().ok()).context("bad draft")?;
    let mut body: Vec<Vec<u8>> = split(&body).ok().context("bad draft")?;
    for field in fields {
        name.clone_into(&mut body[*field]);
    }
    let body = join(&body);
    let signature = key.sign(&body)?;
    let signature = yasna::construct_der(|writer| writer.write_bitvec_bytes(&signature, signature.len() * 8));
    Certificate::from_der(join(&[body, algorithm, signature]))
}

/// Lets rcgen lay out a certificate for a key without spending a signature on it.
struct Unsigned<'a>(&'a KeyPair);

impl PublicKeyData for Unsigned<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0.der_bytes()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.0.algorithm()
    }
}

impl SigningKey for Unsigned<'_> {
    fn sign(&self, _: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(Vec::new())
    }
}
