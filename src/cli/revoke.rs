use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args};
use k8s_openapi::api::core::v1::Secret;
use tokio::time::Instant;

use super::connection::Target;
use super::ledger::Ledger;
use super::{Outcome, grant, options, terminal};
use crate::cluster::inventory::{Inventory, is_leaving};
use crate::cluster::objects::describe;
use crate::cluster::{Cluster, annotation, kinds, name_of, refusal_code, wait_for};
use crate::names::TLS_SECRET;
use crate::pki::Certificate;
use crate::policy::uses_our_certificates;
use crate::server::secret;
use crate::signer::record::Door;
use crate::signer::resource::Status;
use crate::signer::upkeep::{RESTART_ANNOTATION, Restart, pods_with_our_secret};

/// A disruption budget may relent in a moment, so an obstacle must last this long before we give up.
const LASTING_OBSTACLE: Duration = Duration::from_secs(10);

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
        let cluster = Cluster(client);
        let user =
            self.user.clone().or_else(|| Some(grant::account(self.service_account.as_ref()?, &namespace).username()));
        let ledger = Ledger::open(&cluster, &namespace).await?;
        let mut targets = self.targets(&ledger, user.as_deref()).await?;
        if targets.iter().any(|target| target.door == Door::Import && !target.revoked) {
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
                let waited = wait_until_in_force(&cluster, &namespace, &targets, self.timeout).await;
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
            |status: &Status| status.door == Door::Import && (user.is_some() || issuers.contains(&status.issuer));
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
            "warning: {user} can still log in again, through another binding or one of these groups: {}. Remove that right too",
            groups.join(", ")
        )),
    }
}

async fn wait_until_in_force(cluster: &Cluster, namespace: &str, revoked: &[Status], timeout: Duration) -> Result<()> {
    let mut cause = String::new();
    let mut unblocked_at = Instant::now();
    let waited = wait_for("Tiller", timeout, async || {
        let Some((found, is_blocked)) = obstacle(cluster, namespace, revoked).await? else { return Ok(true) };
        if !is_blocked {
            unblocked_at = Instant::now();
        }
        ensure!(unblocked_at.elapsed() < LASTING_OBSTACLE, "{found}");
        if found != cause {
            terminal::note(&format!("Waiting: {found}"));
            cause = found;
        }
        Ok(false)
    });
    waited.await.map_err(|error| if error.to_string().contains(&cause) { error } else { error.context(cause) })
}

/// Why a revoked certificate may still open Tiller, and whether the signer has given up for now.
async fn obstacle(cluster: &Cluster, namespace: &str, revoked: &[Status]) -> Result<Option<(String, bool)>> {
    if let Some(reason) = out_of_our_hands(cluster, namespace, revoked).await {
        return Ok(Some((reason, true)));
    }
    let stored = cluster.get(kinds::SECRET, namespace, TLS_SECRET).await?;
    let pods = pods_with_our_secret(cluster, namespace).await?;
    let unwritten = || {
        Some((
            format!("the signer has not written the new trust to Secret {namespace}/{TLS_SECRET}; see its Events"),
            false,
        ))
    };
    let Some(stored) = stored else { return Ok(unwritten().filter(|_| !pods.is_empty())) };

    let restart = Restart::read(annotation(&stored, RESTART_ANNOTATION));
    let trust = Certificate::all_from_pem(secret::file(&serde_json::from_value::<Secret>(stored)?, "ca.crt"))
        .unwrap_or_default();
    let trusted: Vec<String> =
        trust.iter().flat_map(|certificate| [certificate.key_id(), certificate.serial()]).collect();
    let now = jiff::Timestamp::now();
    let opens = |target: &Status| {
        target.not_after > Some(now) && (trusted.contains(&target.issuer) || trusted.contains(&target.serial))
    };
    if trust.is_empty() || revoked.iter().any(opens) {
        return Ok(unwritten());
    }
    let Some(restart) = restart else { return Ok(None) };
    let is_stale = |uid: &str| restart.pods.as_ref().is_none_or(|uids| uids.iter().any(|stale| stale == uid));
    let stale: Vec<&str> =
        pods.iter().filter(|pod| is_stale(crate::json::text(&pod["metadata"]["uid"]))).map(name_of).collect();
    Ok((!stale.is_empty()).then(|| match &restart.blocked {
        Some(reason) => (reason.clone(), true),
        None => (format!("pod {} still runs with the old trust", stale.join(", ")), false),
    }))
}

/// A Tiller that does not read our Secret, and that a revoked client could open all the same.
async fn out_of_our_hands(cluster: &Cluster, namespace: &str, revoked: &[Status]) -> Option<String> {
    let shares_a_ca = revoked.iter().any(|target| target.door == Door::Import);
    Inventory::of_kinds(cluster, namespace, &[kinds::POD])
        .await
        .tillers
        .iter()
        .filter(|found| !is_leaving(&found.object))
        .find_map(|found| {
            let tillers = found.tillers();
            let verifies = tillers
                .iter()
                .all(|tiller| tiller.settings().is_some_and(|settings| settings.verifies_clients == Some(true)));
            if !verifies {
                return Some(format!("pod {} obeys any client: see tillerguard audit -n {namespace}", found.name()));
            }
            (shares_a_ca && !uses_our_certificates(found.template(), &tillers)).then(|| {
                format!(
                    "pod {} has certificates of its own: remove its TLS settings, so that tillerguard's take over",
                    found.name()
                )
            })
        })
}
