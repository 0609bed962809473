//! Flags that several commands share.

use std::time::Duration;

use clap::{Arg, Args};

use crate::pki::{KeyAlgorithm, Profile, SubjectFields};
use crate::plan::Consent;
use crate::steps::login::{LoginRequest, Via};

/// Far enough for any CA, and near enough that no sum of times overflows.
const MAX_DURATION: Duration = Duration::from_hours(100 * 365 * 24);

#[derive(Args, Clone, Copy)]
pub struct ConsentOptions {
    /// Show the plan and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before carrying out the plan
    #[arg(long, short)]
    yes: bool,
}

#[derive(Args)]
pub struct RestartWait {
    /// Return once the revocation is recorded, before Tiller has restarted
    #[arg(long)]
    no_wait: bool,
    /// How long to wait for Tiller's restart
    #[arg(long, default_value = "8m", value_parser = duration)]
    timeout: Duration,
}

#[derive(Args)]
pub struct ApplicationOptions {
    /// Which way to ask for the certificate
    #[arg(long, value_enum, default_value_t)]
    via: Via,
    /// How long the certificate should last, such as 8h [default: the signer's, 720h]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    lifetime: Option<Duration>,
    /// The kind and size of the key
    #[arg(long, value_enum, default_value_t)]
    key_algorithm: KeyAlgorithm,
}

#[derive(Args)]
#[command(next_help_heading = "Certificates")]
pub struct CertificateOptions {
    /// The kind and size of the keys that are made
    #[arg(long, value_enum, default_value_t)]
    key_algorithm: KeyAlgorithm,
    /// Of a CA [default: 87600h]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    ca_lifetime: Option<Duration>,
    /// Of Tiller's certificate and our own [default: 2160h]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    server_lifetime: Option<Duration>,
    /// How early those are renewed [default: a sixth of their lifetime, so 360h]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    renew_before: Option<Duration>,
}

#[derive(Args)]
#[command(next_help_heading = "Certificates")]
pub struct IssuingOptions {
    /// Of a client certificate that asks for none [default: 720h]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    client_lifetime: Option<Duration>,
    /// Of any client certificate [default: 2160h]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    max_client_lifetime: Option<Duration>,
    /// One more DNS name or address in Tiller's certificate, where {namespace} stands for its own; repeat for more
    #[arg(long = "tiller-name", value_name = "NAME")]
    tiller_names: Vec<String>,
    /// O in each subject
    #[arg(long)]
    organization: Option<String>,
    /// OU in each subject
    #[arg(long)]
    organizational_unit: Option<String>,
    /// L in each subject
    #[arg(long)]
    locality: Option<String>,
    /// ST in each subject
    #[arg(long)]
    province: Option<String>,
    /// C in each subject: two capital letters
    #[arg(long)]
    country: Option<String>,
}

impl From<ConsentOptions> for Consent {
    fn from(ConsentOptions { dry_run, yes }: ConsentOptions) -> Self {
        Self { dry_run, yes }
    }
}

impl RestartWait {
    pub fn timeout(&self) -> Option<Duration> {
        (!self.no_wait).then_some(self.timeout)
    }
}

impl ApplicationOptions {
    pub fn application(&self, timeout: Duration) -> LoginRequest {
        let Self { via, lifetime, key_algorithm } = *self;
        LoginRequest { via, lifetime, is_brief: false, key_algorithm, timeout }
    }
}

impl CertificateOptions {
    pub fn profile(&self) -> Profile {
        let defaults = Profile::default();
        let server_lifetime = self.server_lifetime.unwrap_or(defaults.server_lifetime);
        Profile {
            key_algorithm: self.key_algorithm,
            ca_lifetime: self.ca_lifetime.unwrap_or(defaults.ca_lifetime),
            server_lifetime,
            renew_before: self.renew_before.unwrap_or(server_lifetime / 6),
            ..defaults
        }
    }
}

impl IssuingOptions {
    pub fn apply(self, profile: &Profile) -> Profile {
        let Self { country, province, locality, organization, organizational_unit: unit, .. } = self;
        let max_client_lifetime = self.max_client_lifetime.unwrap_or(profile.max_client_lifetime);
        Profile {
            subject: SubjectFields { country, province, locality, organization, unit },
            client_lifetime: self.client_lifetime.unwrap_or(profile.client_lifetime.min(max_client_lifetime)),
            max_client_lifetime,
            extra_names: self.tiller_names,
            ..*profile
        }
    }
}

/// For `mut_arg`: what a shared flag means to one command.
pub fn help(text: &'static str) -> impl FnOnce(Arg) -> Arg {
    move |flag| flag.help(text)
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| format!("{error}; write it as 90s, 8h or 30d"))?;
    Some(duration)
        .filter(|duration| (Duration::from_secs(1)..=MAX_DURATION).contains(duration))
        .ok_or("it must be between 1s and 100 years".into())
}

pub fn key_value(pair: &str) -> Result<(String, String), &'static str> {
    let (key, value) = pair.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
