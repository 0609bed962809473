//! `login`: getting a certificate, unless the one that is held will do.

pub mod check;
mod doors;
mod home;

use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use jiff::Timestamp;

use self::home::Credentials;
pub use self::home::Home;
use crate::cluster::Cluster;
use crate::ledger::resource::Status;
use crate::pki::{Certificate, Identity, KeyAlgorithm, new_request};
use crate::plan::{Consent, Console};

pub struct Application {
    pub via: Via,
    pub lifetime: Option<Duration>,
    pub key_algorithm: KeyAlgorithm,
    /// How long to wait for a CSR's approval.
    pub timeout: Duration,
}

pub struct LoggedIn {
    pub certificate: Certificate,
    pub is_new: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Via {
    /// The signer's ClientCertificate API
    #[default]
    Api,
    /// A CertificateSigningRequest, from Kubernetes 1.19
    Csr,
}

impl Application {
    /// `None` after a dry run that found a new certificate to be needed.
    pub async fn log_in(
        &self,
        cluster: &Cluster,
        namespace: &str,
        home: &Home,
        renew: bool,
        console: &dyn Console,
        consent: Consent,
    ) -> Result<Option<LoggedIn>> {
        let held = home.read().await?;
        let (key, request) = new_request(self.key_algorithm)?;
        let present = held.certificate().ok();
        let preview = match doors::preview(cluster, namespace, present.as_ref()).await {
            // The other door is for those who lack this right, and for clusters without this API.
            Err(_) if self.via == Via::Csr => None,
            preview => Some(preview?),
        };

        let is_this_tillers = match &preview {
            Some(preview) => !preview.serial.is_empty() || held.shares_a_ca_with(&doors::authorities(preview)),
            None => home.was_written_for(namespace).await,
        };
        if is_this_tillers && !renew && is_good(&held, preview.as_ref()) {
            let current =
                Credentials { ca: preview.as_ref().map_or(held.ca.clone(), doors::authorities), ..held.clone() };
            if !consent.dry_run {
                home.refresh(namespace, &held, &current).await?;
            }
            return Ok(Some(LoggedIn { certificate: current.certificate()?, is_new: false }));
        }
        let question =
            format!("{home} holds another Tiller's files; another --home or --secret would keep both. Overwrite them?");
        let is_foreign = !held.is_empty() && !is_this_tillers;
        if consent.dry_run {
            let verb = if is_foreign {
                "ask before replacing another Tiller's files in"
            } else {
                "get a certificate and write it to"
            };
            console.line(&format!("This would {verb} {home}."));
            return Ok(None);
        }
        if is_foreign && preview.is_some() && !consent.yes {
            console.confirm(&question)?;
        }

        let (certificate, ca) = match self.via {
            Via::Api => doors::through_api(cluster, namespace, &request, self.lifetime).await?,
            Via::Csr => doors::through_csr(cluster, console, namespace, &request, self.lifetime, self.timeout).await?,
        };
        // With no preview, only now do we know whose CA the old files hold.
        if preview.is_none() && !held.is_empty() && !held.shares_a_ca_with(&ca) && !consent.yes {
            console.confirm(&question)?;
        }
        let new = Credentials { key: key.into(), certificate, ca };
        home.write(namespace, &new).await?;
        Ok(Some(LoggedIn { certificate: new.certificate().context("the signer's reply")?, is_new: true }))
    }
}

/// Whole, on record as this user's and not revoked, and not yet in the last third of its life.
fn is_good(held: &Credentials, preview: Option<&Status>) -> bool {
    let is_fresh = |certificate: &Certificate| Timestamp::now() < certificate.not_after - certificate.lifetime() / 3;
    Identity::from_pem(&held.certificate, &held.key).is_ok_and(|identity| is_fresh(&identity.certificate))
        && preview.map_or(!held.ca.is_empty(), |preview| {
            !preview.serial.is_empty() && !preview.revoked && preview.ca.is_some()
        })
}
