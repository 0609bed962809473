//! A parsed X.509 certificate.

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use pem::{EncodeConfig, LineEnding, Pem};
use rustls::pki_types::CertificateDer;
use x509_parser::prelude::{FromDer, X509Certificate};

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

    /// In lower-case hexadecimal.
    pub fn serial(&self) -> String {
        hex::encode(self.parsed().raw_serial())
    }

    pub fn common_name(&self) -> Option<String> {
        self.parsed().subject().iter_common_name().last()?.as_str().ok().map(str::to_owned)
    }

    pub(super) fn parsed(&self) -> X509Certificate<'_> {
        X509Certificate::from_der(&self.der).expect("the constructor parsed these bytes").1
    }
}

pub fn bundle<'a>(certificates: impl IntoIterator<Item = &'a Certificate>) -> String {
    certificates.into_iter().map(Certificate::pem).collect()
}
