//! The choices that shape the certificates we make.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use rcgen::{CertificateParams, DistinguishedName, DnType, DnValue, KeyPair, RsaKeySize};
use rustls::pki_types::ServerName;

#[derive(Clone, Debug)]
pub struct Profile {
    pub subject: SubjectFields,
    pub key_algorithm: KeyAlgorithm,
    pub ca_lifetime: Duration,
    pub server_lifetime: Duration,
    pub renew_before: Duration,
    pub client_lifetime: Duration,
    pub max_client_lifetime: Duration,
    /// For Tiller's certificate. `{namespace}` stands for its namespace.
    pub extra_names: Vec<String>,
}

/// What a subject holds beside its common name.
#[derive(Clone, Debug, Default)]
pub struct SubjectFields {
    pub country: Option<String>,
    pub province: Option<String>,
    pub locality: Option<String>,
    pub organization: Option<String>,
    pub unit: Option<String>,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            subject: SubjectFields::default(),
            key_algorithm: KeyAlgorithm::default(),
            ca_lifetime: Duration::from_hours(87_600),
            server_lifetime: Duration::from_hours(2160),
            renew_before: Duration::from_hours(360),
            client_lifetime: Duration::from_hours(720),
            max_client_lifetime: Duration::from_hours(2160),
            extra_names: Vec::new(),
        }
    }
}

impl Profile {
    /// Refuses settings that would renew without end, or make certificates that no client accepts.
    pub fn checked(self) -> Result<Self> {
        ensure!(
            self.renew_before.saturating_mul(2) <= self.server_lifetime,
            "--renew-before must be at most half of --server-lifetime"
        );
        ensure!(
            self.server_lifetime.saturating_mul(2) <= self.ca_lifetime,
            "--ca-lifetime must be at least twice --server-lifetime"
        );
        ensure!(
            self.client_lifetime <= self.max_client_lifetime,
            "--client-lifetime must be at most --max-client-lifetime"
        );
        let is_code = |code: &String| code.len() == 2 && code.bytes().all(|byte| byte.is_ascii_uppercase());
        ensure!(self.subject.country.iter().all(is_code), "--country must be two capital letters, such as DE");
        for name in self.tiller_names("a") {
            let is_name = ServerName::try_from(name.strip_prefix("*.").unwrap_or(&name)).is_ok();
            ensure!(
                is_name && CertificateParams::new([name.clone()]).is_ok(),
                "--tiller-name {name:?} is no DNS name or IP address"
            );
        }
        Ok(self)
    }

    pub(super) fn subject(&self, common_name: &str) -> Result<DistinguishedName> {
        let SubjectFields { country, province, locality, organization, unit } = &self.subject;
        let mut name = DistinguishedName::new();
        if let Some(country) = country {
            name.push(DnType::CountryName, DnValue::PrintableString(country.as_str().try_into()?));
        }
        for (field, value) in [
            (DnType::StateOrProvinceName, province),
            (DnType::LocalityName, locality),
            (DnType::OrganizationName, organization),
            (DnType::OrganizationalUnitName, unit),
        ] {
            if let Some(value) = value {
                name.push(field, value.as_str());
            }
        }
        name.push(DnType::CommonName, common_name);
        Ok(name)
    }

    /// The names by which clients reach the Tiller of a namespace. Helm dials 127.0.0.1, through a port-forward.
    pub fn tiller_names(&self, namespace: &str) -> Vec<String> {
        let service = ["", ".svc", ".svc.cluster.local"].map(|suffix| format!("tiller-deploy.{namespace}{suffix}"));
        // A name that ends in a number, as in namespace 2024, is no DNS name.
        let service = service.into_iter().filter(|name| ServerName::try_from(name.as_str()).is_ok());
        let extra = self.extra_names.iter().map(|name| name.replace("{namespace}", namespace));
        ["127.0.0.1", "::1", "localhost", "tiller-deploy"]
            .map(String::from)
            .into_iter()
            .chain(service)
            .chain(extra)
            .collect()
    }
}

/// The key algorithms that every Helm 2 can use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum KeyAlgorithm {
    #[default]
    #[value(name = "ecdsa-p256")]
    P256,
    #[value(name = "ecdsa-p384")]
    P384,
    #[value(name = "ecdsa-p521")]
    P521,
    #[value(name = "rsa-2048")]
    Rsa2048,
    #[value(name = "rsa-3072")]
    Rsa3072,
    #[value(name = "rsa-4096")]
    Rsa4096,
}

impl KeyAlgorithm {
    pub(super) fn generate(self) -> Result<KeyPair> {
        let rsa = |size: RsaKeySize| KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, size);
        match self {
            Self::P256 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256),
            Self::P384 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384),
            Self::P521 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P521_SHA512),
            Self::Rsa2048 => rsa(RsaKeySize::_2048),
            Self::Rsa3072 => rsa(RsaKeySize::_3072),
            Self::Rsa4096 => rsa(RsaKeySize::_4096),
        }
        .context("could not generate a key")
    }
}
