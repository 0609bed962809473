//! Reads what the next step of each Tiller depends on, beyond the audit.

use std::path::Path;

use super::next::{Next, Situation};
use super::progress::{self, Progress};
use super::{AuditedTiller, Stage};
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

const AT_ONCE: usize = 8;
/// Finding out whether a prune or a migration would get anywhere takes many calls. With more Tillers than this, that is
/// done only where something speaks against it.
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
        let mut situation = Situation {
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
        look_closer(snapshot, &mut situation, tillers.len() <= FEW_TILLERS).await;
        Ok((situation, gap))
    };
    let (situations, gaps): (Vec<_>, Vec<_>) =
        concurrent::each(AT_ONCE, tillers, read).await.unwrap_or_default().into_iter().unzip();
    (situations, gaps.into_iter().flatten().collect())
}

/// Where a look fails, the step stays as it is, and its own command says what is wrong.
async fn look_closer(snapshot: &AuditSnapshot, situation: &mut Situation<'_>, is_among_few: bool) {
    let (cluster, store) = (&snapshot.cluster, &situation.store);
    let Some(records) = snapshot.records.get(store) else { return };
    let has_copies = records.tillers_records().any(|header| header.medium == Medium::Secret && header.has_original());
    let was_pruned = !has_copies || records.count(Class::Pruned, Medium::ConfigMap) > 0;
    if situation.next() == Next::Prune && (is_among_few || was_pruned) {
        situation.can_prune = progress::can_prune(cluster, store).await.unwrap_or(true);
    }
    let is_doubtful = situation.stage == Stage::Retired
        || situation.progress.as_ref().is_some_and(|own| own.counts.migrated > 0 || !own.pending.is_empty())
        || situation.findings.iter().any(|one| [Rule::ReleaseBeyondRights, Rule::StuckReleases].contains(&one.rule));
    if situation.next() == Next::Migrate && (is_among_few || is_doubtful) {
        situation.refusals = refusals_of_all(cluster, store).await.unwrap_or_default();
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
