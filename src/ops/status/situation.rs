//! Reads what the next step of each Tiller depends on, beyond the audit.

use std::path::Path;

use futures::future::join_all;

use super::next::{Next, Situation};
use super::progress::{self, Progress};
use super::{AuditedTiller, Stage};
use crate::cluster::Cluster;
use crate::cluster::inventory::TillerWorkload;
use crate::concurrent;
use crate::finding::{Command, Rule};
use crate::release::record::Medium;
use crate::steps::migration::refusals_of_all;
use crate::store::Class;
use crate::store::helm3::Helm3Lists;
use crate::survey::audit::{AuditReport, AuditSnapshot};
use crate::survey::installation::SignerState;
use crate::text::explain;

/// Finding out whether a prune or a migration would get anywhere takes many calls. So with more Tillers than this, it is
/// done only where something speaks against the step, and for no more than this many.
const FEW_TILLERS: usize = 10;

/// Returns them in the order of `tillers`, and what could not be read.
pub async fn read_all<'a>(
    snapshot: &AuditSnapshot,
    report: &AuditReport,
    tillers: &[AuditedTiller<'a>],
) -> (Vec<Situation<'a>>, Vec<String>) {
    let (cluster, helm3) = (&snapshot.cluster, Helm3Lists::default());
    let signer = match report.installed {
        Some(true) if !tillers.is_empty() => SignerState::read(cluster).await.ok(),
        installed => installed.map(|_| SignerState::Absent),
    };
    let read = async |tiller: &AuditedTiller<'a>| {
        let progress = match tiller.store.as_ref().map(|store| snapshot.records.get(store)) {
            Some(Some(records)) => Progress::read(cluster, &helm3, records).await.map(Some),
            Some(None) => Ok(Some(Progress::default())),
            None => Ok(None),
        };
        let gap = progress.as_ref().err().map(|error| format!("Helm 3's releases: {}", explain(error)));
        let store = tiller.store.clone().unwrap_or_else(|| tiller.namespace.to_owned());
        let situation = Situation {
            namespace: tiller.namespace,
            is_prepared: Path::new(&Command::folder_of_prepare(&store)).exists(),
            store,
            stage: tiller.stage,
            findings: tiller.findings.clone(),
            progress: progress.ok().flatten(),
            signer,
            restart_obstacle: tiller.workload.and_then(restart_obstacle),
            is_closed: snapshot.namespace(tiller.namespace).is_some_and(|own| own.settings.is_retired),
            can_prune: true,
            refusals: Vec::new(),
        };
        Ok((situation, gap))
    };
    let (mut situations, gaps): (Vec<_>, Vec<_>) =
        concurrent::all(tillers, read).await.unwrap_or_default().into_iter().unzip();
    let is_worth_a_look = |situation: &&mut Situation<'_>| {
        matches!(situation.next(), Next::Prune | Next::Migrate)
            && (tillers.len() <= FEW_TILLERS || is_doubtful(snapshot, situation))
    };
    let chosen = situations.iter_mut().filter(is_worth_a_look).take(FEW_TILLERS);
    join_all(chosen.map(|situation| look_closer(&snapshot.cluster, situation))).await;
    (situations, gaps.into_iter().flatten().collect())
}

fn is_doubtful(snapshot: &AuditSnapshot, situation: &Situation<'_>) -> bool {
    let Some(records) = snapshot.records.get(&situation.store) else { return false };
    if situation.next() == Next::Prune {
        let has_copies =
            records.tillers_records().any(|header| header.medium == Medium::Secret && header.has_original());
        return !has_copies || records.count(Class::Pruned, Medium::ConfigMap) > 0;
    }
    situation.stage == Stage::Retired
        || situation.progress.as_ref().is_some_and(|own| own.counts.migrated > 0 || !own.pending.is_empty())
        || situation.findings.iter().any(|finding| finding.rule == Rule::ReleaseBeyondRights)
}

/// Where a look fails, the step stays as it is, and its own command says what is wrong.
async fn look_closer(cluster: &Cluster, situation: &mut Situation<'_>) {
    if situation.next() == Next::Prune {
        situation.can_prune = progress::can_prune(cluster, &situation.store).await.unwrap_or(true);
    }
    if situation.next() == Next::Migrate {
        situation.refusals = refusals_of_all(cluster, &situation.store).await.unwrap_or_default();
    }
}

fn restart_obstacle(tiller: &TillerWorkload) -> Option<String> {
    tiller.ensure_restartable().err().map(|_| {
        format!(
            "setup can't restart {}, which is paused, keeps its releases in memory or is no Deployment. See what it takes: {}",
            tiller.describe(),
            Command::setup(tiller.namespace()).words("--dry-run")
        )
    })
}
