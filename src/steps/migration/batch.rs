//! The releases of one run. Each changes hands by itself, and several do so at once.

use anyhow::{Result, ensure};
use async_trait::async_trait;

use super::snapshot::{MigrateSnapshot, RELEASES_AT_ONCE};
use crate::cluster::quota::{NewObjects, Quotas};
use crate::cluster::{Cluster, Right, is_unanswered};
use crate::concurrent;
use crate::plan::{self, Console, MissingRights, Plan, Run, Stale, Step};
use crate::store::helm3::Helm3Lists;
use crate::store::{History, ReleaseInBothHelms, StoreSnapshot};
use crate::text::{explain, some_of};

/// How many records of one release are written at once. Each takes several times its size, which may be 1 MiB.
pub const WRITES_AT_ONCE: usize = 3;

/// What a run does with one release.
pub struct ReleasePlan {
    pub release: ReleaseInBothHelms,
    pub warnings: Vec<String>,
    pub new_objects: Vec<NewObjects>,
    pub step: Box<dyn Step>,
}

pub struct Batch {
    /// The releases that were left out.
    pub refused: Vec<String>,
    verb: &'static str,
    /// Narrowed to the releases of `plans`.
    records: StoreSnapshot,
    plans: Vec<ReleasePlan>,
}

impl Batch {
    /// Takes the releases that were not refused, fit the quotas and pass their checks, and reports each of the others.
    /// Rights and admission differ from one namespace to the next, and must cost only the releases that they concern.
    pub async fn admit(
        snapshot: &MigrateSnapshot,
        verb: &'static str,
        decisions: Vec<(&History, Result<Option<ReleasePlan>>)>,
        console: &dyn Console,
    ) -> Result<Self> {
        let (cluster, records) = (&snapshot.cluster, &snapshot.records);
        let plans = || decisions.iter().flat_map(|(_, decision)| decision).flatten();
        let missing = MissingRights::of(plans().map(|plan| plan.step.as_ref()), cluster).await?;
        // Every release needs the rights on Tiller's records.
        let is_on_records = |right: &Right| {
            right.namespace == records.namespace
                && right.verb != "patch"
                && ["configmaps", "secrets"].contains(&&*right.resource)
        };
        if missing.0.iter().any(is_on_records) {
            missing.ensure_none()?;
        }
        let homes = plans().map(|plan| &*plan.release.namespace);
        let mut quotas =
            Quotas::read(cluster, homes.chain([&*records.namespace]).collect()).await?.beside_lock(&records.namespace);
        let reserved = decisions.into_iter().filter_map(|(history, decision)| {
            let reserve = |mut plan: ReleasePlan| {
                missing.needed_by(plan.step.as_ref()).ensure_none()?;
                quotas.reserve(plan.new_objects.drain(..)).map(|()| plan)
            };
            Some((history, decision.transpose()?.and_then(reserve)))
        });
        let check = async |(history, plan): (_, Result<ReleasePlan>)| match plan {
            Ok(plan) => Ok((history, plan::check(plan.step.as_ref(), cluster).await.map(|()| plan))),
            refused => Ok((history, refused)),
        };
        let mut batch = Self { refused: Vec::new(), verb, records: records.clone(), plans: Vec::new() };
        for (History { name, .. }, outcome) in concurrent::each(RELEASES_AT_ONCE, reserved, check).await? {
            match outcome {
                Ok(plan) => batch.plans.push(plan),
                // That is no fault of this release.
                Err(error) if is_unanswered(&error) => return Err(error),
                Err(error) => {
                    batch.refused.push(name.clone());
                    console.line(&format!("refused: {name}: {}", explain(&error)));
                }
            }
        }
        batch.records.narrow_to(&batch.releases().map(|release| release.history.name.clone()).collect::<Vec<_>>());
        Ok(batch)
    }

    pub fn releases(&self) -> impl Iterator<Item = &ReleaseInBothHelms> {
        self.plans.iter().map(|plan| &plan.release)
    }

    pub fn into_plan(self) -> Plan {
        let mut plan = Plan::listed(&self.records.namespace);
        for ReleasePlan { release, warnings, .. } in &self.plans {
            plan.warnings.extend(warnings.iter().map(|warning| format!("{}: {warning}", release.history.name)));
        }
        if !self.refused.is_empty() && !self.plans.is_empty() {
            plan.warnings
                .push(format!("these are left out, for the reasons above the plan: {}", some_of(&self.refused)));
        }
        plan.is_checked = true;
        plan.extend((!self.plans.is_empty()).then_some(self));
        plan
    }
}

#[async_trait(?Send)]
impl Step for Batch {
    fn describe(&self) -> Vec<String> {
        self.parts().into_iter().flat_map(Step::describe).collect()
    }

    fn parts(&self) -> Vec<&dyn Step> {
        self.plans.iter().map(|plan| plan.step.as_ref()).collect()
    }

    fn locks(&self) -> Vec<String> {
        vec![self.records.namespace.clone()]
    }

    async fn confirm_basis(&self, cluster: &Cluster) -> Result<()> {
        self.records.confirm_unchanged(cluster).await?;
        let lists = Helm3Lists::default();
        for ReleaseInBothHelms { history, namespace, helm3, .. } in self.releases() {
            let now = lists.of(cluster, namespace, &history.name).await?;
            let is_same = now.iter().map(|now| &now.header).eq(helm3.iter().map(|seen| &seen.header));
            ensure!(is_same, Stale(format!("the Helm 3 release {namespace}/{}", history.name)));
        }
        Ok(())
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let apply = async |ReleasePlan { release, step, .. }: &ReleasePlan| {
            Ok(step.apply(run).await.err().map(|error| format!("{} ({})", release.history.name, explain(&error))))
        };
        let failures: Vec<String> = run.each(self.verb, &self.plans, apply).await?.into_iter().flatten().collect();
        ensure!(
            failures.is_empty(),
            "{} of {} releases failed: {}",
            failures.len(),
            self.plans.len(),
            some_of(&failures)
        );
        Ok(())
    }

    async fn recover(&self, run: &Run<'_>) -> Option<String> {
        concurrent::each(RELEASES_AT_ONCE, self.parts(), async |part| Ok(part.recover(run).await)).await.ok()?;
        let state = "migrate has lost no record and touched no workload, and Helm 3 shows each unfinished release as \
                     pending-install. Run migrate again to finish those, or migrate --undo to give them back to Tiller";
        Some(state.into())
    }
}
