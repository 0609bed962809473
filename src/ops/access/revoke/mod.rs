//! `revoke`: shutting people or single certificates out.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::ledger::Ledger;
use super::{grant, in_force};
use crate::cluster::objects::describe;
use crate::cluster::{Cluster, kinds, refusal_code, wait_for};
use crate::ledger::record::Origin;
use crate::ledger::resource::Status;
use crate::plan::{Consent, Console};

pub struct Revocation {
    pub user: Option<String>,
    pub service_account: Option<String>,
    pub serial: Option<String>,
    pub no_wait: bool,
    pub timeout: Duration,
    pub consent: Consent,
}

impl Revocation {
    pub async fn run(self, cluster: Cluster, namespace: String, console: &dyn Console) -> Result<()> {
        let user =
            self.user.clone().or_else(|| Some(grant::account(self.service_account.as_ref()?, &namespace).username()));
        let ledger = Ledger::open(&cluster, &namespace).await?;
        let mut targets = self.targets(&ledger, user.as_deref()).await?;
        if targets.iter().any(|target| target.door == Origin::Import && !target.revoked) {
            console
                .note("This namespace's CA was imported, and we have no record of the clients that it signed before.");
            if !self.consent.yes && !self.consent.dry_run {
                console.confirm("Revoking will cut off all of them, until they run tillerguard login. Go on?")?;
            }
        }
        // The grant goes first, or the person could ask again in between.
        if let Some(user) = &user {
            self.remove_grant(&cluster, console, &namespace, user).await?;
        }
        if let Some(user) = user.as_ref().filter(|_| targets.is_empty()) {
            console.note(&format!(
                "warning: {user} has no certificate on record in {namespace}; is the name right? See tillerguard certs"
            ));
        }
        if self.consent.dry_run {
            targets.iter().filter(|target| !target.revoked).for_each(|target| say(console, "would revoke", target));
            return Ok(());
        }

        // A request that was under way when the grant went may be recorded after our first look.
        for round in 1.. {
            for target in targets.iter().filter(|target| !target.revoked) {
                ledger.revoke(&target.serial).await?;
                say(console, "revoked", target);
            }
            if let Some(user) = &user {
                warn_of_remaining_right(&cluster, console, &namespace, user, &targets).await;
            }
            if !self.no_wait {
                let waited = in_force::wait(&cluster, console, &namespace, &targets, self.timeout).await;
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
            console.line(if self.no_wait {
                "Recorded. It takes effect when Tiller has restarted."
            } else {
                "Tiller no longer accepts it."
            });
        }
        Ok(())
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

    async fn remove_grant(&self, cluster: &Cluster, console: &dyn Console, namespace: &str, user: &str) -> Result<()> {
        for name in ["user", "account"].map(|sort| grant::binding_name(namespace, sort, user)) {
            for (kind, scope) in [(kinds::ROLE_BINDING, namespace), (kinds::CLUSTER_ROLE_BINDING, "")] {
                let binding = match cluster.get(kind, scope, &name).await {
                    // A namespace's admin can't see the right to make CSRs, which alone gets no certificate.
                    Err(error) if scope.is_empty() && refusal_code(&error) == Some(403) => None,
                    found => found?,
                };
                let Some(binding) = binding else { continue };
                if !self.consent.dry_run {
                    cluster.delete(kind, &binding).await?;
                }
                console.line(&format!(
                    "{} {}",
                    if self.consent.dry_run { "would delete" } else { "deleted" },
                    describe(kind, &binding)
                ));
            }
        }
        Ok(())
    }
}

fn say(console: &dyn Console, verb: &str, target: &Status) {
    console.line(&format!("{verb} {} of {}", target.serial, target.username));
}

/// Kubernetes keeps no list of a group's members, so this goes by the groups of the person's last request.
async fn warn_of_remaining_right(
    cluster: &Cluster,
    console: &dyn Console,
    namespace: &str,
    user: &str,
    targets: &[Status],
) {
    let last = targets.iter().rfind(|target| target.username == user);
    let groups = last.map_or_else(|| vec!["system:authenticated".to_owned()], |target| target.groups.clone());
    let has_lost_it =
        async || Ok(!cluster.may_other(user, &groups, "create", kinds::CLIENT_CERTIFICATE, namespace, "").await?);
    match wait_for("RBAC", Duration::from_secs(1), has_lost_it).await {
        Ok(()) => {}
        Err(error) if refusal_code(&error).is_some() => {
            console.note(&format!("warning: could not check whether {user} can log in again: {error}"))
        }
        Err(_) => console.note(&format!(
            "warning: {user} can still log in again, through another binding or one of these groups: {}. Remove that \
             right too",
            groups.join(", ")
        )),
    }
}
