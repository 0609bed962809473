//! `status`: how far each Tiller of a cluster has come, and what to run next.

mod checks;
mod details;
#[cfg(test)]
mod model;
mod next;
mod progress;
mod situation;

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::details::Details;
use self::next::Next;
use crate::cluster::inventory::{TillerWorkload, storage_of};
use crate::cluster::{Cluster, cluster_name};
use crate::finding::{Command, Finding, Fix, Level};
use crate::policy::{Mode, gate};
use crate::release::record::Medium;
use crate::survey::audit::{self, AuditReport, AuditSnapshot, AuditedWorkload, NextRestart};
use crate::survey::exposure::TillerExposure;
use crate::text::{explain, some_of};

pub struct Request {
    /// One namespace, or with `None` the whole cluster.
    pub namespace: Option<String>,
    /// Whether to read what only the report for auditors shows.
    pub has_details: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterStatus {
    pub context: String,
    pub server: String,
    pub user: String,
    /// Whether tillerguard is installed. `None` when unknown.
    pub installed: Option<bool>,
    pub tillers: Vec<TillerStatus>,
    /// The findings that count against no single Tiller.
    pub findings: Vec<Finding>,
    /// The command that shows `findings`. Empty if there is none.
    pub next: Fix,
    /// What a person must do about them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs: Option<String>,
    /// Why the cluster, or a part of it, could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct TillerStatus {
    pub namespace: String,
    /// The workload's kind and name. Empty if there is none.
    pub workload: String,
    pub stage: Stage,
    /// How many findings count against it, notes aside.
    pub findings: usize,
    /// `None` when they can't be seen.
    pub releases: Option<ReleaseCounts>,
    /// Empty when nothing is left to do.
    pub next: Fix,
    /// What a person must do first. `next` then only explains it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<Details>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumIter)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    /// It obeys a client that has no certificate.
    Open,
    Hardened,
    Gated,
    /// There are releases, and their Tiller runs outside the cluster or is gone.
    Absent,
    Retired,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct ReleaseCounts {
    pub helm2: usize,
    pub migrated: usize,
    /// How many of the migrated ones Helm 3 has upgraded since.
    pub upgraded: usize,
}

/// What the audit has worked out about one Tiller, or about the namespace that one has left.
struct AuditedTiller<'a> {
    namespace: &'a str,
    workload: Option<&'a TillerWorkload>,
    stage: Stage,
    /// Whether the webhook hardens or refuses each new Tiller pod there.
    is_guarded: bool,
    findings: Vec<&'a Finding>,
    /// The namespace of its release records. `None` when they can't be seen.
    store: Option<String>,
}

impl ClusterStatus {
    /// Fills in all but the names of the context and the server. A failure becomes `error`.
    pub async fn read(&mut self, cluster: Result<Cluster>, request: &Request) {
        let read = async {
            let cluster = cluster?;
            if let Some(user) = cluster.username().await {
                self.user = user;
            }
            let (snapshot, mut report) = audit::run(cluster, request.namespace.clone()).await?;
            let gaps = self.fill(&snapshot, &report, request).await;
            report.unknown.extend(gaps);
            anyhow::Ok(report.gaps())
        };
        self.error = match read.await {
            Ok(gaps) => (!gaps.is_empty()).then(|| some_of(gaps)),
            Err(error) => Some(explain(&error)),
        };
    }

    pub fn name(&self) -> String {
        cluster_name(&self.context, &self.server)
    }

    pub fn count_findings(&self) -> usize {
        Finding::count(&self.findings) + self.tillers.iter().map(|tiller| tiller.findings).sum::<usize>()
    }

    /// Returns what could not be read.
    async fn fill(&mut self, snapshot: &AuditSnapshot, report: &AuditReport, request: &Request) -> Vec<String> {
        let audited = audited_tillers(snapshot, report);
        let namespaces: BTreeSet<&str> = audited.iter().map(|tiller| tiller.namespace).collect();
        let is_the_clusters = |finding: &&Finding| !namespaces.contains(&*finding.tiller_namespace);
        self.findings = report.findings.iter().filter(is_the_clusters).cloned().collect();
        self.installed = report.installed;
        if let Some(gravest) = self.findings.iter().filter(|one| one.level != Level::Note).min_by_key(|one| one.level) {
            (self.next, self.needs) = (Command::ours("audit").into(), Some(gravest.to_string()));
        }
        let (situations, unread) = situation::read_all(snapshot, report, &audited).await;
        let (details, gaps) =
            if request.has_details { details::read(snapshot, report, &audited).await } else { <_>::default() };
        let mut details = details.into_iter();
        for (tiller, situation) in audited.iter().zip(situations) {
            let next = situation.next();
            let workload = tiller.workload.map(|found| format!("{}/{}", found.kind.name, found.name()));
            self.tillers.push(TillerStatus {
                namespace: tiller.namespace.to_owned(),
                workload: workload.unwrap_or_default(),
                stage: tiller.stage,
                findings: Finding::count(tiller.findings.iter().copied()),
                releases: situation.progress.as_ref().map(|progress| progress.counts),
                next: Fix::run(situation.command(&next)),
                needs: if let Next::Needs(needs, _) = next { Some(needs) } else { None },
                details: details.next(),
            });
        }
        [unread, gaps].concat()
    }
}

fn audited_tillers<'a>(snapshot: &'a AuditSnapshot, report: &'a AuditReport) -> Vec<AuditedTiller<'a>> {
    let is_guarded = |namespace: &str| matches!(snapshot.mode(namespace), Some(Mode::Enforce | Mode::Repair));
    let mut all: Vec<AuditedTiller<'_>> = Vec::new();
    for (found, row) in snapshot.tillers.iter().zip(&report.tillers) {
        let namespace = found.namespace();
        let store = found.release_namespace().filter(|_| storage_of(found.template()).and_then(Medium::of).is_some());
        all.push(AuditedTiller {
            namespace,
            workload: Some(found),
            stage: stage(snapshot, found, row, is_guarded(namespace)),
            is_guarded: is_guarded(namespace),
            findings: report.findings_of(row).collect(),
            store: store.filter(|_| snapshot.has_every_record),
        });
    }
    let retired = snapshot.namespaces.iter().flatten().filter(|(_, found)| found.settings.is_retired);
    let deserted = snapshot
        .records
        .iter()
        .filter(|(store, records)| snapshot.tiller_of(store).is_none() && records.releases().next().is_some());
    for (namespace, stage) in
        retired.map(|(name, _)| (name, Stage::Retired)).chain(deserted.map(|(name, _)| (name, Stage::Absent)))
    {
        if snapshot.has_every_tiller && all.iter().all(|one| one.namespace != namespace) {
            all.push(AuditedTiller {
                namespace,
                workload: None,
                stage,
                is_guarded: is_guarded(namespace),
                findings: report.findings_against(namespace).collect(),
                store: snapshot.has_every_record.then(|| namespace.clone()),
            });
        }
    }
    all.sort_by_key(|tiller| tiller.namespace);
    all
}

/// Goes by the pods that run or, where none does, by the next pod.
fn stage(snapshot: &AuditSnapshot, found: &TillerWorkload, row: &AuditedWorkload, is_guarded: bool) -> Stage {
    let will_be_hardened = is_guarded && matches!(row.next_restart, NextRestart::Patched | NextRestart::Unchanged);
    if TillerExposure::of(found.namespace(), std::slice::from_ref(found), will_be_hardened).is_open {
        return Stage::Open;
    }
    let mut pods = found.running().peekable();
    let will_be_gated =
        will_be_hardened && snapshot.namespace(found.namespace()).is_some_and(|own| own.settings.is_gated);
    let is_gated = if pods.peek().is_some() { pods.all(gate::is_in) } else { will_be_gated };
    if is_gated { Stage::Gated } else { Stage::Hardened }
}
