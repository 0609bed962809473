//! The last step of a revocation: catching late certificates, and waiting until each Tiller honours it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::isolated::Failures;
use super::whom::{Whom, unknown_serial};
use crate::cluster::rbac::AUTHENTICATED;
use crate::cluster::{Right, wait_for};
use crate::concurrent::CALLS_AT_ONCE;
use crate::finding::Command;
use crate::ledger::resource::{Access, CertificateStatus};
use crate::ledger::route::LedgerRoute;
use crate::plan::{Run, Step};
use crate::steps::await_revocation::{RestartOptions, TillerBeforeRevocation};
use crate::steps::revoke_certificate::RevokeCertificate;
use crate::survey::live_tiller::Ban;

const ROUNDS: usize = 3;
const NOT_YET: &str = "the revocation is recorded, but Tiller does not honour it yet";
const MEANWHILE: &str = "The revoked key works until then; revoke --now cuts it off at once";

pub struct FollowUp {
    pub ledger: LedgerRoute,
    pub whom: Whom,
    /// Each user's groups at their last request for a certificate.
    pub groups: BTreeMap<String, Vec<String>>,
    /// Each Tiller, with the certificates that were to be revoked there.
    pub tillers: Vec<(TillerBeforeRevocation, Vec<CertificateStatus>)>,
    pub restart_options: RestartOptions,
    pub names_namespace: bool,
    pub failures: Failures,
}

#[async_trait(?Send)]
impl Step for FollowUp {
    fn describe(&self) -> Vec<String> {
        let verb = match self.restart_options {
            RestartOptions { cuts_calls: true, .. } => "cut the calls in flight at",
            RestartOptions { timeout: Some(_), .. } => "wait for",
            RestartOptions { timeout: None, .. } => return Vec::new(),
        };
        self.concerned().map(|tiller| format!("{verb} the Tiller of {}", tiller.namespace)).collect()
    }

    fn report(&self) -> Vec<String> {
        Vec::new()
    }

    /// Across namespaces a missing right shows when it is used, and fails that namespace alone.
    fn rights(&self) -> Vec<Right> {
        if self.names_namespace {
            return Vec::new();
        }
        let mut rights: Vec<Right> = self.concerned().flat_map(|tiller| tiller.rights(self.restart_options)).collect();
        // A user may get a certificate that the plan does not know of, until their grant is gone.
        for (tiller, _) in self.tillers.iter().filter(|_| !self.whom.users.is_empty()) {
            rights.extend(self.ledger.rights_to_revoke(&tiller.namespace, ""));
        }
        rights
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let settle = async |(tiller, planned): &(TillerBeforeRevocation, Vec<CertificateStatus>)| {
            let targets = self.failures.note(&tiller.namespace, self.catch_up(run, &tiller.namespace, planned).await);
            // So that no Tiller's cut waits for another's restart. `enforce` tries again, and reports a failure.
            if self.names_namespace
                && self.restart_options.cuts_calls
                && targets.as_ref().is_some_and(|found| !found.is_empty())
            {
                let ban = Ban::of(&targets.unwrap_or_default(), Timestamp::now());
                let _ = tiller
                    .await_ban(run, &ban, RestartOptions { timeout: None, ..self.restart_options }, MEANWHILE)
                    .await;
            }
            for user in &self.whom.users {
                self.warn_of_remaining_right(run, &tiller.namespace, user).await;
            }
        };
        stream::iter(&self.tillers).for_each_concurrent(CALLS_AT_ONCE, &settle).await;
        let enforce = async |(tiller, _): &(TillerBeforeRevocation, Vec<CertificateStatus>)| {
            let outcome = self.failures.note(&tiller.namespace, self.enforce(run, tiller).await);
            if let Some(outcome) = outcome.flatten().filter(|_| !self.failures.has(&tiller.namespace)) {
                let place = if self.names_namespace { format!("{}: ", tiller.namespace) } else { String::new() };
                run.console.line(&format!("{place}{outcome}"));
            }
        };
        stream::iter(&self.tillers).for_each_concurrent(CALLS_AT_ONCE, &enforce).await;
        Ok(())
    }

    async fn recover(&self, _: &Run<'_>) -> Option<String> {
        Some(
            "the revocation is recorded, and takes effect when Tiller restarts. Run this again to wait for that".into(),
        )
    }
}

impl FollowUp {
    fn concerned(&self) -> impl Iterator<Item = &TillerBeforeRevocation> {
        self.tillers.iter().filter(|(_, targets)| !targets.is_empty()).map(|(tiller, _)| tiller)
    }

    /// Revokes what was issued or logged out after our last look. Returns the targets as they stood.
    async fn catch_up(
        &self,
        run: &Run<'_>,
        namespace: &str,
        planned: &[CertificateStatus],
    ) -> Result<Vec<CertificateStatus>> {
        let listed = self.ledger.list(&run.cluster, namespace, |_| ()).await?;
        let targets = self.whom.targets(&listed.into_iter().map(|found| found.status).collect::<Vec<_>>());
        let has_slipped_away = |status: &&CertificateStatus| {
            !self.whom.users.contains(&status.username)
                && status.not_after > Some(Timestamp::now())
                && targets.iter().all(|target| target.serial != status.serial)
        };
        if let Some(status) = planned.iter().find(has_slipped_away) {
            return Err(unknown_serial(&status.serial));
        }
        for status in targets.iter().filter(|status| !status.revoked).cloned() {
            let Self { ledger, names_namespace, .. } = *self;
            let step = RevokeCertificate { ledger, namespace: namespace.to_owned(), status, names_namespace };
            step.apply(run).await?;
            step.report().iter().for_each(|line| run.console.line(line));
        }
        Ok(targets)
    }

    /// Waits until one Tiller refuses the revoked certificates. Returns the line to print, if there is one.
    async fn enforce(&self, run: &Run<'_>, tiller: &TillerBeforeRevocation) -> Result<Option<&'static str>> {
        let mut targets = self.catch_up(run, &tiller.namespace, &[]).await?;
        if targets.is_empty() {
            return Ok(self.names_namespace.then_some("No certificate to revoke."));
        }
        for _ in 0..ROUNDS {
            let ban = Ban::of(&targets, Timestamp::now());
            tiller.await_ban(run, &ban, self.restart_options, MEANWHILE).await.context(NOT_YET)?;
            targets = self.catch_up(run, &tiller.namespace, &[]).await?;
            if targets.iter().all(|target| target.revoked) {
                let back = tiller.await_return(&run.cluster, run.console, self.restart_options).await;
                back.context("the revocation is in force")?;
                return Ok(Some(match self.restart_options.timeout {
                    _ if tiller.is_gated => "The gate no longer accepts it, and Tiller has not restarted.",
                    Some(_) => "Tiller no longer accepts it.",
                    None => "Recorded. It takes effect when Tiller has restarted.",
                }));
            }
        }
        bail!("new certificates keep being issued to this person: take their remaining right away first")
    }

    /// Kubernetes keeps no list of a group's members, so this goes by the groups of the person's last request.
    async fn warn_of_remaining_right(&self, run: &Run<'_>, namespace: &str, user: &str) {
        let groups = self.groups.get(user).cloned().unwrap_or_else(|| vec![AUTHENTICATED.to_owned()]);
        let mut is_answered = false;
        let has_lost_it = async || {
            is_answered = false;
            let may = async |access: Access| {
                run.cluster.may_other(user, &groups, "create", access.kind(), namespace, "").await
            };
            let may_log_in = may(Access::Full).await? || may(Access::View).await?;
            is_answered = true;
            Ok(!may_log_in)
        };
        match wait_for("RBAC", Duration::from_secs(1), has_lost_it).await {
            Ok(()) => {}
            Err(error) if !is_answered => {
                run.console.note(&format!("warning: could not check whether {user} can log in again: {error}"))
            }
            Err(_) => run.console.note(&format!(
                "warning: {user} can still log in again to {namespace}, through another binding or one of these \
                 groups: {}. Remove that right too; to see which: {}",
                groups.join(", "),
                Command::ours_in(namespace, "access")
            )),
        }
    }
}
