mod in_force;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args};

use super::connection::Target;
use super::ledger::Ledger;
use super::{Outcome, grant, options, terminal};
use crate::cluster::objects::describe;
use crate::cluster::{Cluster, kinds, refusal_code, wait_for};
use crate::ledger::record::Origin;
use crate::ledger::resource::Status;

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
        let cluster = Cluster::new(client);
        let user =
            self.user.clone().or_else(|| Some(grant::account(self.service_account.as_ref()?, &namespace).username()));
        let ledger = Ledger::open(&cluster, &namespace).await?;
        let mut targets = self.targets(&ledger, user.as_deref()).await?;
        if targets.iter().any(|target| target.door == Origin::Import && !target.revoked) {
            terminal::note(
                "This namespace's CA was imported, and we have no record of the clients that it signed before.",
            );
            terminal::confirm(
                "Revoking will cut off all of them, until they run tillerguard login. Go on?",
                self.yes || self.dry_run,
            )?;
        }
        // The grant goes first, or the person could ask again in between.
        if let Some(user) = &user {
            self.remove_grant(&cluster, &namespace, user).await?;
        }
        if let Some(user) = user.as_ref().filter(|_| targets.is_empty()) {
            terminal::note(&format!(
                "warning: {user} has no certificate on record in {namespace}; is the name right? See tillerguard certs"
            ));
        }
        if self.dry_run {
            return targets
                .iter()
                .filter(|target| !target.revoked)
                .try_for_each(|target| say("would revoke", target))
                .map(|()| Outcome::Fine);
        }

        // A request that was under way when the grant went may be recorded after our first look.
        for round in 1.. {
            for target in targets.iter().filter(|target| !target.revoked) {
                ledger.revoke(&target.serial).await?;
                say("revoked", target)?;
            }
            if let Some(user) = &user {
                warn_of_remaining_right(&cluster, &namespace, user, &targets).await;
            }
            if !self.no_wait {
                let waited = in_force::wait(&cluster, &namespace, &targets, self.timeout).await;
                waited.context("the revocation is recorded, but Tiller does not honour it yet")?;
            }
            targets = self.targets(&ledger, user.as_deref()).await?;
            if targets.iter().all(|target| target.revoked) {
                break;
            }
            ensure!(
                round < 3,
                "new certificates keep being issued to this person: take their remaining right away first"
            );
        }
        if !targets.is_empty() {
            terminal::line(if self.no_wait {
                "Recorded. It takes effect when Tiller has restarted."
            } else {
                "Tiller no longer accepts it."
            })?;
        }
        Ok(Outcome::Fine)
    }

    /// Those already revoked are among them, so that a second run waits for what the first one recorded.
    async fn targets(&self, ledger: &Ledger, user: Option<&str>) -> Result<Vec<Status>> {
        let all: Vec<Status> = ledger.list().await?.into_iter().map(|certificate| certificate.status).collect();
        // As openssl prints it, too.
        let serial = self
            .serial
            .as_ref()
            .map(|serial| serial.trim().trim_start_matches("serial=").replace(':', "").to_lowercase());
        let is_named =
            |status: &Status| Some(status.username.as_str()) == user || Some(&status.serial) == serial.as_ref();
        if let Some(serial) = serial.as_ref().filter(|_| !all.iter().any(is_named)) {
            bail!("no live certificate has the serial {serial}; see tillerguard certs");
        }
        let issuers: Vec<String> =
            all.iter().filter(|status| is_named(status)).map(|status| status.issuer.clone()).collect();
        // The person may hold a certificate from before the import, and a retired CA takes those with it anyway.
        let goes_along =
            |status: &Status| status.door == Origin::Import && (user.is_some() || issuers.contains(&status.issuer));
        Ok(all.into_iter().filter(|status| is_named(status) || goes_along(status)).collect())
    }

    async fn remove_grant(&self, cluster: &Cluster, namespace: &str, user: &str) -> Result<()> {
        for name in ["user", "account"].map(|sort| grant::binding_name(namespace, sort, user)) {
            for (kind, scope) in [(kinds::ROLE_BINDING, namespace), (kinds::CLUSTER_ROLE_BINDING, "")] {
                let binding = match cluster.get(kind, scope, &name).await {
                    // A namespace's admin can't see the right to make CSRs, which alone gets no certificate.
                    Err(error) if scope.is_empty() && refusal_code(&error) == Some(403) => None,
                    found => found?,
                };
                let Some(binding) = binding else { continue };
                if !self.dry_run {
                    cluster.delete(kind, &binding).await?;
                }
                terminal::line(&format!(
                    "{} {}",
                    if self.dry_run { "would delete" } else { "deleted" },
                    describe(kind, &binding)
                ))?;
            }
        }
        Ok(())
    }
}

fn say(verb: &str, target: &Status) -> Result<()> {
    terminal::line(&format!("{verb} {} of {}", target.serial, target.username))
}

/// Kubernetes keeps no list of a group's members, so this goes by the groups of the person's last request.
async fn warn_of_remaining_right(cluster: &Cluster, namespace: &str, user: &str, targets: &[Status]) {
    let last = targets.iter().rfind(|target| target.username == user);
    let groups = last.map_or_else(|| vec!["system:authenticated".to_owned()], |target| target.groups.clone());
    let has_lost_it =
        async || Ok(!cluster.may_other(user, &groups, "create", kinds::CLIENT_CERTIFICATE, namespace, "").await?);
    match wait_for("RBAC", Duration::from_secs(1), has_lost_it).await {
        Ok(()) => {}
        Err(error) if refusal_code(&error).is_some() => {
            terminal::note(&format!("warning: could not check whether {user} can log in again: {error}"))
        }
        Err(_) => terminal::note(&format!(
            "warning: {user} can still log in again, through another binding or one of these groups: {}. Remove that \
             right too",
            groups.join(", ")
        )),
    }
}
