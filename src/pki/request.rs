//! Intake of certificate signing requests.

use anyhow::Result;
use aws_lc_rs::signature::{self, EcdsaVerificationAlgorithm, UnparsedPublicKey};
use rcgen::{CertificateParams, DistinguishedName, DnType, SubjectPublicKeyInfo};
use x509_parser::error::X509Error;
use x509_parser::objects::{oid_registry, oid2sn};
use x509_parser::oid_registry::{self as oids, Oid};
use x509_parser::prelude::{FromDer, X509CertificationRequest};
use x509_parser::public_key::PublicKey;

use super::KeyAlgorithm;

const MAX_REQUEST_BYTES: usize = 64 * 1024;
const ADVICE: &str = "use RSA with 2048 to 8192 bits, or ECDSA on P-256, P-384 or P-521";

/// The public key of a request whose sender has shown that they hold the private key.
#[derive(Debug)]
pub struct VerifiedRequest {
    public_key: SubjectPublicKeyInfo,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    #[error("the request is larger than {} KiB: send the CERTIFICATE REQUEST block alone", MAX_REQUEST_BYTES / 1024)]
    TooLarge,
    #[error(
        "there is no BEGIN CERTIFICATE REQUEST block: make one with `openssl req -new`, or use `tillerguard login`"
    )]
    NoRequest,
    #[error("there are several certificate requests: send one")]
    Several,
    #[error("the certificate request is damaged ({0}): make it again")]
    Damaged(String),
    #[error("weak key: RSA with {0} bits; {ADVICE}")]
    WeakKey(usize),
    #[error("unsupported key: {0}; {ADVICE}")]
    UnsupportedKey(String),
    #[error("weak or unsupported signature algorithm {0}: sign the request with SHA-256, SHA-384 or SHA-512")]
    UnsupportedSignature(String),
    #[error(
        "unsupported signature: RSA-PSS is taken only with SHA-256, SHA-384 or SHA-512 and a salt as long as the hash. \
         Make the request again without `-sigopt rsa_padding_mode:pss`, or add `-sigopt rsa_pss_saltlen:digest`"
    )]
    UnsupportedPss,
    #[error("bad signature: the request was not signed by its own key, or was changed afterwards; make it again")]
    BadSignature,
}

impl VerifiedRequest {
    pub fn from_pem(bytes: &[u8]) -> Result<Self, RequestError> {
        if bytes.len() > MAX_REQUEST_BYTES {
            return Err(RequestError::TooLarge);
        }
        // Text above the block may be in any encoding.
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let mut blocks = pem::parse_many(text.as_bytes()).map_err(|_| damaged("bad PEM"))?;
        blocks.retain(|block| matches!(block.tag(), "CERTIFICATE REQUEST" | "NEW CERTIFICATE REQUEST"));
        match blocks.as_slice() {
            [] => Err(RequestError::NoRequest),
            [block] => Self::from_der(block.contents()),
            _ => Err(RequestError::Several),
        }
    }

    fn from_der(der: &[u8]) -> Result<Self, RequestError> {
        let Ok(([], request)) = X509CertificationRequest::from_der(der) else { return Err(damaged("not PKCS#10")) };
        let key = &request.certification_request_info.subject_pki;
        match &key.algorithm.algorithm {
            rsa if *rsa == oids::OID_PKCS1_RSAENCRYPTION => verify_rsa(&request)?,
            ecdsa if *ecdsa == oids::OID_KEY_TYPE_EC_PUBLIC_KEY => verify_ecdsa(&request)?,
            other => return Err(RequestError::UnsupportedKey(name_of(other))),
        }
        let public_key = SubjectPublicKeyInfo::from_der(key.raw).map_err(|_| damaged("bad key parameters"))?;
        Ok(Self { public_key })
    }

    pub(super) fn public_key(&self) -> &SubjectPublicKeyInfo {
        &self.public_key
    }
}

/// A new private key and a request for it, both in PEM.
pub fn new_request(algorithm: KeyAlgorithm) -> Result<(String, String)> {
    let key = algorithm.generate()?;
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, "helm");
    Ok((key.serialize_pem(), params.serialize_request(&key)?.pem()?))
}

fn verify_rsa(request: &X509CertificationRequest<'_>) -> Result<(), RequestError> {
    let Ok(PublicKey::RSA(key)) = request.certification_request_info.subject_pki.parsed() else {
        return Err(damaged("bad RSA key"));
    };
    let modulus = &key.modulus[key.modulus.iter().take_while(|byte| **byte == 0).count()..];
    let bits =
        modulus.len().saturating_mul(8).saturating_sub(modulus.first().map_or(0, |byte| byte.leading_zeros() as usize));
    if bits < 2048 {
        return Err(RequestError::WeakKey(bits));
    }
    if bits > 8192 {
        return Err(RequestError::UnsupportedKey(format!("RSA with {bits} bits")));
    }
    let algorithm = &request.signature_algorithm.algorithm;
    let is_sha1 = [oids::OID_PKCS1_SHA1WITHRSA, oids::OID_SHA1_WITH_RSA].contains(algorithm);
    match request.verify_signature() {
        Ok(()) if !is_sha1 => Ok(()),
        // The verifier does not tell parameters that it lacks from a signature that is wrong.
        Err(_) if *algorithm == oids::OID_PKCS1_RSASSAPSS => Err(RequestError::UnsupportedPss),
        Ok(()) | Err(X509Error::SignatureUnsupportedAlgorithm) => {
            Err(RequestError::UnsupportedSignature(name_of(algorithm)))
        }
        Err(_) => Err(RequestError::BadSignature),
    }
}

/// x509-parser can't verify P-521 or SHA-512, which cfssl and keytool use.
fn verify_ecdsa(request: &X509CertificationRequest<'_>) -> Result<(), RequestError> {
    const CURVES: [Oid<'static>; 3] = [oids::OID_EC_P256, oids::OID_NIST_EC_P384, oids::OID_NIST_EC_P521];
    const HASHES: [Oid<'static>; 3] =
        [oids::OID_SIG_ECDSA_WITH_SHA256, oids::OID_SIG_ECDSA_WITH_SHA384, oids::OID_SIG_ECDSA_WITH_SHA512];
    static VERIFIERS: [[&EcdsaVerificationAlgorithm; 3]; 3] = [
        [&signature::ECDSA_P256_SHA256_ASN1, &signature::ECDSA_P256_SHA384_ASN1, &signature::ECDSA_P256_SHA512_ASN1],
        [&signature::ECDSA_P384_SHA256_ASN1, &signature::ECDSA_P384_SHA384_ASN1, &signature::ECDSA_P384_SHA512_ASN1],
        [&signature::ECDSA_P521_SHA256_ASN1, &signature::ECDSA_P521_SHA384_ASN1, &signature::ECDSA_P521_SHA512_ASN1],
    ];
    let info = &request.certification_request_info;
    let curve = info.subject_pki.algorithm.parameters.as_ref().and_then(|parameters| parameters.as_oid().ok());
    let curve = curve.ok_or_else(|| RequestError::UnsupportedKey("a curve with no name".into()))?;
    let row = CURVES.iter().position(|known| *known == curve);
    let row = row.ok_or_else(|| RequestError::UnsupportedKey(format!("curve {}", name_of(&curve))))?;
    let point = &info.subject_pki.subject_public_key.data;
    if point.first() != Some(&4) {
        return Err(RequestError::UnsupportedKey("a compressed point, which Tiller can't read".into()));
    }
    let hash = &request.signature_algorithm.algorithm;
    let column = HASHES.iter().position(|known| known == hash);
    let column = column.ok_or_else(|| RequestError::UnsupportedSignature(name_of(hash)))?;
    UnparsedPublicKey::new(VERIFIERS[row][column], point)
        .verify(info.raw, &request.signature_value.data)
        .map_err(|_| RequestError::BadSignature)
}

fn name_of(oid: &Oid<'_>) -> String {
    let number = oid.to_id_string();
    let name = match number.as_str() {
        "1.3.132.0.33" => Some("P-224"),
        "1.2.840.10045.3.1.1" => Some("P-192"),
        "1.3.132.0.10" => Some("secp256k1"),
        "1.2.840.10045.4.1" => Some("ecdsa-with-SHA1"),
        "1.2.840.113549.1.1.10" => Some("RSA-PSS"),
        "1.3.101.112" => Some("Ed25519"),
        _ => oid2sn(oid, oid_registry()).ok(),
    };
    name.map_or(number, str::to_owned)
}

fn damaged(detail: &str) -> RequestError {
    RequestError::Damaged(detail.to_owned())
}
