use std::time::Duration;

use anyhow::Result;
use clap::{ArgGroup, Args};

use super::connection::Target;
use super::terminal::Terminal;
use super::{Outcome, options};
use crate::cluster::Cluster;
use crate::ops::access::revoke::Revocation;
use crate::plan::Consent;

/// Shut a person or one certificate out of a Tiller. Everyone else's files keep working
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard revoke -n team --user leaver@example.com")]
#[command(group(ArgGroup::new("what").required(true)))]
pub struct Revoke {
    /// Revoke every certificate of this user, and remove their grant
    #[arg(long, value_name = "NAME", group = "what")]
    user: Option<String>,
    /// As --user, for a ServiceAccount
    #[arg(long, value_name = "[NS/]NAME", group = "what")]
    service_account: Option<String>,
    /// Revoke one certificate
    #[arg(long, group = "what")]
    serial: Option<String>,
    /// Return once the revocation is recorded, before Tiller has restarted
    #[arg(long)]
    no_wait: bool,
    /// How long to wait for Tiller's restart
    #[arg(long, default_value = "3m", value_parser = options::duration)]
    timeout: Duration,
    /// Show what would be revoked, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before cutting off the clients that an imported CA signed earlier
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    target: Target,
}

impl Revoke {
    pub async fn run(self) -> Result<Outcome> {
        let (client, namespace) = self.target.connect().await?;
        let Self { user, service_account, serial, no_wait, timeout, dry_run, yes, .. } = self;
        let revocation =
            Revocation { user, service_account, serial, no_wait, timeout, consent: Consent { dry_run, yes } };
        revocation.run(Cluster::new(client), namespace, &Terminal).await?;
        Ok(Outcome::Fine)
    }
}
