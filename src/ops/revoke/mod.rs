//! `revoke`: shutting people or single certificates out of one Tiller, or of all.

mod follow_up;
mod isolated;
#[cfg(test)]
mod tests;
mod whom;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde_json::Value;

use self::follow_up::FollowUp;
use self::isolated::{Failures, Isolated};
pub use self::whom::Whom;
use crate::cluster::kinds::Kind;
use crate::cluster::{Cluster, Namespaces};
use crate::finding::Command;
use crate::ledger::record::Origin;
use crate::ledger::resource::{Access, CertificateStatus};
use crate::ledger::route::LedgerRoute;
use crate::plan::objects::Delete;
use crate::plan::{Consent, Console, Plan, Step};
use crate::steps::await_revocation::{RestartOptions, TillerBeforeRevocation};
use crate::steps::revoke_certificate::RevokeCertificate;
use crate::survey::grants;
use crate::survey::live_tiller::Ban;
use crate::survey::stored_logins::{self, StoredLogin};
use crate::text::explain;

pub struct RevokeOrder {
    /// Tiller's namespace, or `None` for every Tiller.
    pub namespace: Option<String>,
    pub whom: Whom,
    pub restart_options: RestartOptions,
}

/// One namespace's Tiller, certificates and grants, as they were read.
struct AccessSnapshot {
    tiller: TillerBeforeRevocation,
    /// Live and revoked certificates, oldest first.
    certificates: Vec<CertificateStatus>,
    /// The bindings that `grant` made for the users.
    grants: Vec<(Kind, Value)>,
}

impl RevokeOrder {
    pub async fn run(&self, cluster: &Cluster, console: &dyn Console, consent: Consent) -> Result<()> {
        let (ledger, failures) = (LedgerRoute::open(cluster).await?, Failures::default());
        let snapshots = self.read(cluster, ledger, console, &failures).await?;
        let stopped_clients = self.stopped_clients(cluster, &snapshots).await;
        let (mut plan, notices) = self.decide(ledger, snapshots, &failures)?;
        plan.warnings.extend(stopped_clients);
        for notice in notices {
            console.note(&notice);
        }
        plan.carry_out(cluster, console, consent).await?;

        let mut failures = failures.take();
        if let Some(failure) = self.namespace.as_ref().and_then(|namespace| failures.remove(namespace)) {
            return Err(failure);
        }
        for (namespace, failure) in &failures {
            console.line(&format!("{namespace}: FAILED: {}", explain(failure)));
        }
        if !failures.is_empty() {
            let namespaces: Vec<String> = failures.into_keys().collect();
            bail!("the revocation is not complete in {}. Mend that, and run this again", namespaces.join(", "));
        }
        Ok(())
    }

    fn is_everywhere(&self) -> bool {
        self.namespace.is_none()
    }

    async fn read(
        &self,
        cluster: &Cluster,
        ledger: LedgerRoute,
        console: &dyn Console,
        failures: &Failures,
    ) -> Result<Vec<AccessSnapshot>> {
        let all = ledger
            .list(cluster, Namespaces::one_or_all(self.namespace.as_deref()), |fault| {
                console.note(&format!("warning: {fault}"))
            })
            .await?;
        let namespaces = match &self.namespace {
            Some(namespace) => cluster.ensure_namespace(namespace).await.map(|()| [namespace.clone()].into())?,
            None => grants::every_namespace(cluster, &all).await?,
        };
        let mut snapshots = Vec::new();
        for namespace in namespaces {
            let own = all.iter().filter(|found| found.namespace() == namespace);
            let certificates: Vec<CertificateStatus> = own.map(|found| found.status.clone()).collect();
            let grants = self.grants(cluster, &namespace).await;
            let grants =
                if self.is_everywhere() { failures.note(&namespace, grants).unwrap_or_default() } else { grants? };
            let tiller = TillerBeforeRevocation::read(cluster, &namespace).await;
            snapshots.push(AccessSnapshot { tiller, certificates, grants });
        }
        Ok(snapshots)
    }

    async fn grants(&self, cluster: &Cluster, namespace: &str) -> Result<Vec<(Kind, Value)>> {
        let mut grants = Vec::new();
        for (user, sort) in self.whom.users.iter().flat_map(|user| [(user, "user"), (user, "account")]) {
            grants.extend(grants::bindings(cluster, namespace, sort, user, Access::ALL).await?);
        }
        Ok(grants)
    }

    /// A warning for each Secret that holds a certificate which is to be revoked.
    async fn stopped_clients(&self, cluster: &Cluster, snapshots: &[AccessSnapshot]) -> Vec<String> {
        let mut serials = BTreeMap::new();
        for AccessSnapshot { tiller, certificates, .. } in snapshots {
            let live = self.whom.targets(certificates).into_iter().filter(|status| !status.revoked);
            serials.extend(live.map(|status| (status.serial, tiller.namespace.as_str())));
        }
        let warning = |login: StoredLogin| {
            let StoredLogin { secret, username, .. } = &login;
            let cure = if login.is_a_persons() { stored_logins::ADVICE } else { "have its login run again" };
            format!("Secret {secret} holds a certificate of {username}, so its client will stop. To keep it, {cure}")
        };
        let logins = stored_logins::find(cluster, &serials.values().copied().collect()).await;
        logins.into_iter().filter(|login| serials.contains_key(&login.serial)).map(warning).collect()
    }

    /// Returns the plan, and what to say of each Tiller before it runs.
    fn decide(
        &self,
        ledger: LedgerRoute,
        read: Vec<AccessSnapshot>,
        failures: &Failures,
    ) -> Result<(Plan, Vec<String>)> {
        let (mut plan, mut notices, names_namespace) = (Plan::narrated(), Vec::new(), self.is_everywhere());
        let groups = self.check_names(&read, &mut plan)?;
        let (mut tillers, mut imported) = (Vec::new(), Vec::new());
        for AccessSnapshot { tiller, certificates, grants } in read {
            let (namespace, targets) = (&tiller.namespace, self.whom.targets(&certificates));
            let live: Vec<CertificateStatus> = targets.iter().filter(|status| !status.revoked).cloned().collect();
            if !live.is_empty() {
                notices.extend(tiller.notice(&Ban::of(&live, Timestamp::now()), self.restart_options));
            }
            if live.iter().any(|status| status.door == Origin::Import) {
                imported.push(namespace.clone());
            }
            let finds_nobody = targets.is_empty() && !self.whom.users.is_empty();
            if let Some(reason) = tiller.unmanaged.as_ref().filter(|_| finds_nobody) {
                plan.warnings.push(format!("this shuts nobody out of {namespace}, where {reason}"));
            }
            // The grant goes first, or the person could ask again in between.
            let deletions = grants.into_iter().map(|(kind, object)| Box::new(Delete { kind, object }) as Box<dyn Step>);
            let revocations = live.into_iter().map(|status| {
                Box::new(RevokeCertificate { ledger, namespace: namespace.clone(), status, names_namespace }) as _
            });
            for step in deletions.chain(revocations) {
                if names_namespace {
                    plan.push(Isolated { namespace: namespace.clone(), step, failures: failures.clone() });
                } else {
                    plan.steps.push(step);
                }
            }
            tillers.push((tiller, targets));
        }
        if !imported.is_empty() {
            plan.warnings.push(format!(
                "the CA of {} was imported, and we have no record of the clients that it signed before",
                imported.join(", ")
            ));
            plan.question = Some("Revoking will cut off all of them, until they log in. Go on?".into());
        }
        let (whom, restart_options, failures) = (self.whom.clone(), self.restart_options, failures.clone());
        plan.push(FollowUp { ledger, whom, groups, tillers, restart_options, names_namespace, failures });
        Ok((plan, notices))
    }

    /// Finds names that match nothing. Returns the groups of each user's last request.
    fn check_names(&self, snapshots: &[AccessSnapshot], plan: &mut Plan) -> Result<BTreeMap<String, Vec<String>>> {
        let all = || snapshots.iter().flat_map(|snapshot| &snapshot.certificates);
        if let Some(serial) = self.whom.serials.iter().find(|serial| all().all(|status| status.serial != **serial)) {
            return Err(whom::unknown_serial(serial));
        }
        let mut groups = BTreeMap::new();
        for user in &self.whom.users {
            if let Some(last) = all().rfind(|status| status.username == *user) {
                groups.insert(user.clone(), last.groups.clone());
            } else {
                let place = self.namespace.as_deref().unwrap_or("any namespace");
                plan.warnings.push(format!(
                    "{user} has no certificate on record in {place}; is the name right? See {}",
                    self.namespace
                        .as_ref()
                        .map_or(Command::ours("certs -A"), |namespace| Command::ours_in(namespace, "certs"))
                ));
            }
        }
        Ok(groups)
    }
}
