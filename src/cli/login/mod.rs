mod check;
mod doors;
mod home;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use jiff::Timestamp;
use serde_json::json;

use self::home::{Credentials, Home};
use super::connection::Target;
use super::terminal::ReportFormat;
use super::{Outcome, options, terminal};
use crate::cluster::Cluster;
use crate::ledger::resource::Status;
use crate::pki::{Certificate, Identity, KeyAlgorithm, new_request};

/// Get a Helm client certificate, for a key that is made here. It does nothing while the one you have is good
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard login -n team && . ~/.helm/env && helm list")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Login {
    /// The folder for ca.pem, cert.pem, key.pem and env [default: ~/.helm]
    #[arg(long, env = "HELM_HOME", value_name = "DIR")]
    home: Option<PathBuf>,
    /// Write a kubernetes.io/tls Secret instead, for a client inside the cluster
    #[arg(long, value_name = "[NS/]NAME", conflicts_with = "check")]
    secret: Option<String>,
    /// Which door to ask through
    #[arg(long, value_enum, default_value_t)]
    via: Via,
    /// How long the certificate should last, such as 8h [default: the signer's, 720h]
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    lifetime: Option<Duration>,
    /// The kind and size of the key
    #[arg(long, value_enum, default_value_t)]
    key_algorithm: KeyAlgorithm,
    /// Get a new certificate even if the present one is good
    #[arg(long)]
    renew: bool,
    /// Try a real handshake with Tiller, and name what stands in its way
    #[arg(long, conflicts_with_all = ["renew", "dry_run"])]
    check: bool,
    /// With --via csr: how long to wait for approval
    #[arg(long, default_value = "10m", value_parser = options::duration)]
    timeout: Duration,
    /// json is a flat map of strings, as Terraform's external data source takes
    #[arg(long, short, value_enum, default_value_t)]
    output: ReportFormat,
    /// Overwrite another Tiller's files without asking
    #[arg(long, short)]
    yes: bool,
    /// Check the right to a certificate, but issue and write nothing
    #[arg(long, conflicts_with = "output")]
    dry_run: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Via {
    /// The signer's ClientCertificate API
    #[default]
    Api,
    /// A CertificateSigningRequest, from Kubernetes 1.19
    Csr,
}

impl Login {
    pub async fn run(self) -> Result<Outcome> {
        let (client, namespace) = self.target.connect().await?;
        let cluster = Cluster::new(client);
        let home = Home::choose(self.home.clone(), self.secret.as_deref(), &cluster, &namespace)?;
        if self.check {
            return check::run(&cluster, &namespace, &home, self.output).await;
        }
        let held = home.read().await?;
        let (key, request) = new_request(self.key_algorithm)?;
        let present = held.certificate().ok();
        let preview = match doors::preview(&cluster, &namespace, present.as_ref()).await {
            // The other door is for those who lack this right, and for clusters without this API.
            Err(_) if self.via == Via::Csr => None,
            preview => Some(preview?),
        };

        let is_this_tillers = match &preview {
            Some(preview) => !preview.serial.is_empty() || held.shares_a_ca_with(&authorities(preview)),
            None => home.was_written_for(&namespace).await,
        };
        if is_this_tillers && !self.renew && is_good(&held, preview.as_ref()) {
            let current = Credentials { ca: preview.as_ref().map_or(held.ca.clone(), authorities), ..held.clone() };
            if !self.dry_run {
                home.refresh(&namespace, &held, &current).await?;
            }
            return self.report(&namespace, &home, &current, "Already logged in");
        }
        let question =
            format!("{home} holds another Tiller's files; another --home or --secret would keep both. Overwrite them?");
        let is_foreign = !held.is_empty() && !is_this_tillers;
        if self.dry_run {
            let verb = if is_foreign {
                "ask before replacing another Tiller's files in"
            } else {
                "get a certificate and write it to"
            };
            return terminal::line(&format!("This would {verb} {home}.")).map(|()| Outcome::Fine);
        }
        if is_foreign && preview.is_some() {
            terminal::confirm(&question, self.yes)?;
        }

        let (certificate, ca) = match self.via {
            Via::Api => doors::through_api(&cluster, &namespace, &request, self.lifetime).await?,
            Via::Csr => doors::through_csr(&cluster, &namespace, &request, self.lifetime, self.timeout).await?,
        };
        // With no preview, only now do we know whose CA the old files hold.
        if preview.is_none() && !held.is_empty() && !held.shares_a_ca_with(&ca) {
            terminal::confirm(&question, self.yes)?;
        }
        let new = Credentials { key: key.into(), certificate, ca };
        home.write(&namespace, &new).await?;
        self.report(&namespace, &home, &new, "Logged in")
    }

    fn report(&self, namespace: &str, home: &Home, credentials: &Credentials, state: &str) -> Result<Outcome> {
        let certificate = credentials.certificate().context("the signer's reply")?;
        let (user, not_after) = (certificate.common_name().unwrap_or_default(), certificate.not_after);
        if self.output == ReportFormat::Json {
            let serial = certificate.serial();
            let mut result =
                json!({"namespace": namespace, "username": user, "serial": serial, "not_after": not_after});
            json_patch::merge(&mut result, &home.locations());
            terminal::json(&result)?;
        } else {
            terminal::line(&format!("{state} to the Tiller of {namespace} as {user}, until {not_after}."))?;
            home.next_steps(namespace).iter().try_for_each(|line| terminal::line(line))?;
        }
        Ok(Outcome::Fine)
    }
}

fn authorities(preview: &Status) -> Vec<u8> {
    preview.ca.clone().unwrap_or_default().0
}

/// Whole, on record as this user's and not revoked, and not yet in the last third of its life.
fn is_good(held: &Credentials, preview: Option<&Status>) -> bool {
    let is_fresh = |certificate: &Certificate| Timestamp::now() < certificate.not_after - certificate.lifetime() / 3;
    Identity::from_pem(&held.certificate, &held.key).is_ok_and(|identity| is_fresh(&identity.certificate))
        && preview.map_or(!held.ca.is_empty(), |preview| {
            !preview.serial.is_empty() && !preview.revoked && preview.ca.is_some()
        })
}
