use anyhow::Result;
use clap::{ArgGroup, Args};

use super::Outcome;
use super::connection::Scope;
use super::options::{ConsentOptions, RestartWait, help};
use super::terminal::Terminal;
use crate::ops::revoke::{RevokeOrder, Whom};
use crate::steps::await_revocation::RestartOptions;

/// Shut people or single certificates out of a Tiller, which restarts once unless it has the gate. Everyone else's files keep working
#[derive(Args)]
#[command(after_help = "Examples:\n  tillerguard revoke -n team --user leaver@example.com\n  \
                        tillerguard revoke -A --now --service-account ci/leaked")]
#[command(group(ArgGroup::new("what").required(true).multiple(true)))]
#[command(mut_arg("dry_run", help("Show what would be revoked, and change nothing")))]
#[command(mut_arg("yes", help("Do not ask before cutting off the clients that an imported CA signed earlier")))]
pub struct Revoke {
    /// Revoke every certificate of this user, and remove their grant; repeat for more
    #[arg(long = "user", value_name = "NAME", group = "what")]
    users: Vec<String>,
    /// As --user, for a ServiceAccount
    #[arg(long = "service-account", value_name = "[NS/]NAME", group = "what")]
    service_accounts: Vec<String>,
    /// Revoke one certificate; repeat for more
    #[arg(long = "serial", value_name = "SERIAL", group = "what")]
    serials: Vec<String>,
    /// Restart Tiller without waiting for calls in flight, as for a stolen key
    #[arg(long)]
    now: bool,
    #[command(flatten)]
    wait: RestartWait,
    #[command(flatten)]
    consent: ConsentOptions,
    #[command(flatten)]
    scope: Scope,
}

impl Revoke {
    pub async fn run(self) -> Result<Outcome> {
        let (cluster, namespace) = self.scope.connect().await?;
        let revocation = RevokeOrder {
            whom: Whom::new(&self.users, &self.service_accounts, &self.serials, namespace.as_deref())?,
            restart_options: RestartOptions { timeout: self.wait.timeout(), cuts_calls: self.now },
            namespace,
        };
        revocation.run(&cluster, &Terminal, self.consent.into()).await?;
        Ok(Outcome::Fine)
    }
}
