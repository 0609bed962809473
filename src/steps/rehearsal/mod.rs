//! The user's own Helm upgrades each release through a proxy that turns every write into a dry run.

mod advice;
mod effects;
mod escalation;
mod exposure;
mod fields;
mod folder;
mod helm;
mod proxy;
mod report;
mod services;
mod source;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, stream};

use self::advice::Templates;
use self::escalation::Untrusted;
use self::folder::PrivateFolder;
pub use self::helm::Helm;
use self::helm::UpgradeArguments;
use self::proxy::{Proxy, RecordedWrites, Upstream};
use self::report::Skipped;
pub use self::report::{EffectKind, Rehearsed, Report};
use self::source::{Candidate, Candidates, ReleaseToRehearse, Upgrade};
use crate::cluster::Cluster;
use crate::cluster::discovery::path_of;
use crate::plan::Console;
use crate::process::signals::Signals;
use crate::release::convert::selector_change::RenderFailure;
use crate::release::helm3::content::HelmRecord;
use crate::text::explain;

/// Each Helm takes a core while it renders, and 100 MB or more.
const MAX_AT_ONCE: usize = 8;
/// The first minor version of Kubernetes that has `dryRun` switched on.
const DRY_RUNS_FROM: u32 = 13;

pub struct Rehearsal {
    pub tiller_namespace: String,
    /// Empty for all.
    pub releases: Vec<String>,
    /// Replaces the stored chart. The path is absolute, so that Helm can't take it for a chart in a repository.
    pub chart: Option<PathBuf>,
    /// The text of each `-f`.
    pub values: Vec<String>,
    /// Each `--set`.
    pub settings: Vec<String>,
    pub helm: Helm,
}

impl Rehearsal {
    pub async fn run(&self, cluster: &Cluster, console: &dyn Console) -> Result<Report> {
        let mut signals = Signals::catch()?;
        // Dropping the work ends each Helm and removes each folder.
        tokio::select! {
            report = self.rehearse_all(cluster, console) => report,
            _ = signals.next() => bail!("stopped by a signal; nothing was changed"),
        }
    }

    async fn rehearse_all(&self, cluster: &Cluster, console: &dyn Console) -> Result<Report> {
        let minor_version = cluster.minor_version().await?;
        ensure!(
            minor_version >= DRY_RUNS_FROM,
            "the API server is Kubernetes 1.{minor_version}, which may take a dry run for a real write. \
             Rehearse once it is 1.{DRY_RUNS_FROM} or later"
        );
        let candidates =
            Candidates::find(cluster, &self.tiller_namespace, &self.releases, self.chart.is_some()).await?;
        let upstream = Arc::new(Upstream::new(cluster, candidates.converter.clone(), minor_version).await?);
        let (total, progress) = (candidates.all.len(), console.progress("Rehearsing", candidates.all.len()));
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let rehearse = |candidate| self.rehearse(&upstream, &candidates, candidate);
        let mut results = stream::iter(&candidates.all).map(rehearse).buffer_unordered((cores * 2).min(MAX_AT_ONCE));
        let mut report = Report::default();
        while let Some(result) = results.next().await {
            progress.inc(1);
            if progress.is_hidden() {
                let name = result.as_ref().map_or_else(|skipped| &skipped.name, |rehearsed| &rehearsed.name);
                console.note(&format!("[{}/{total}] {name}", progress.position()));
            }
            match result {
                Ok(rehearsed) => report.releases.push(rehearsed),
                Err(skipped) => report.skipped.push(skipped),
            }
        }
        progress.finish_and_clear();
        report.releases.sort_by(|one, other| one.name.cmp(&other.name));
        report.skipped.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(report)
    }

    async fn rehearse(
        &self,
        upstream: &Arc<Upstream>,
        candidates: &Candidates,
        candidate: &Candidate,
    ) -> Result<Rehearsed, Skipped> {
        let mut rehearsed = Rehearsed { name: candidate.name().to_owned(), ..Rehearsed::default() };
        let outcome = match candidates.read(&upstream.cluster, candidate, self.chart.is_some()).await {
            Ok(ReleaseToRehearse::Skipped(reason)) => return Err(Skipped { name: rehearsed.name, reason }),
            Ok(ReleaseToRehearse::Upgrade(upgrade)) => {
                let untrusted = candidates.untrusted(candidate, &upgrade.current, self.chart.is_some());
                self.upgrade(upstream, *upgrade, untrusted, &mut rehearsed).await
            }
            Err(error) => Err(error),
        };
        rehearsed.error = outcome.err().as_ref().map(explain);
        Ok(rehearsed)
    }

    async fn upgrade(
        &self,
        upstream: &Arc<Upstream>,
        upgrade: Upgrade,
        untrusted: Option<Untrusted>,
        rehearsed: &mut Rehearsed,
    ) -> Result<()> {
        let Upgrade { namespace, stored, current: current_secret, overlay } = upgrade;
        rehearsed.namespace.clone_from(&namespace);
        let (name, current) = (&rehearsed.name, HelmRecord::of_secret(&current_secret)?);
        let folder = PrivateFolder::new()?;
        let mut values = Vec::new();
        let chart = match (&self.chart, stored) {
            (Some(chart), _) => chart.clone(),
            (None, Some(stored)) => folder.save_chart(&stored, &mut values)?,
            (None, None) => bail!("Helm 2's record of its chart is gone; give --chart"),
        };
        for (index, text) in self.values.iter().enumerate() {
            values.push(folder.write(&format!("values-{index}.yaml"), text.as_bytes())?);
        }

        let proxy = Arc::new(Proxy::new(upstream.clone(), name, &namespace, overlay)?);
        let arguments =
            UpgradeArguments { name, namespace: &namespace, chart: &chart, values, settings: &self.settings };
        let (mut log, failure) = self.run_helm(&proxy, &arguments, &folder).await?;
        if failure.is_none() {
            ensure_all_were_read(upstream, &log, &current, &namespace)?;
        }

        log.secrets.learn_from_record(&current);
        log.secrets.learn_from_arguments(&self.values, &self.settings);
        let mut templates = Templates::new(&chart, log.record.as_ref().unwrap_or(&current));
        let trial = exposure::Trial::of(templates.values_behind_secrets(&log.writes));
        if let Some((trial, record)) = trial.zip(log.record.as_ref()) {
            let values = vec![folder.write("trial-values.json", record.config.to_string().as_bytes())?];
            let arguments = UpgradeArguments { values, settings: &trial.settings(), ..arguments };
            let (rendered, _) = self.run_helm(&Arc::new(proxy.for_rendering()), &arguments, &folder).await?;
            templates.exposures = rendered.record.map(|record| trial.exposures(&record)).unwrap_or_default();
        }
        let release = format!("Release {namespace}/{name}");
        rehearsed.effects = effects::failures(&log, failure.as_ref(), &release);
        rehearsed.effects.extend(effects::of_writes(&log, &current, &namespace, &templates));
        rehearsed.effects.extend(services::losing_pods(&upstream.cluster, &log.writes).await?);
        if let Some(untrusted) = untrusted {
            rehearsed.effects.extend(untrusted.effects(upstream, &namespace, &current_secret, &log).await?);
        }
        rehearsed.effects.sort();
        rehearsed.effects.dedup();
        rehearsed.changes = effects::changes(&log.writes);
        Ok(())
    }

    async fn run_helm(
        &self,
        proxy: &Arc<Proxy>,
        arguments: &UpgradeArguments<'_>,
        folder: &PrivateFolder,
    ) -> Result<(RecordedWrites, Option<RenderFailure>)> {
        let (endpoint, serving) = proxy.listen().await?;
        let failure = tokio::select! {
            failure = self.helm.upgrade(arguments, &endpoint, folder) => failure?,
            () = serving => bail!("the proxy stopped"),
        };
        Ok((proxy.finish(failure.is_none()).await?, failure))
    }
}

/// Helm deletes no object that it may not read, but the Helm of someone with more rights would.
fn ensure_all_were_read(
    upstream: &Upstream,
    log: &RecordedWrites,
    current: &HelmRecord,
    namespace: &str,
) -> Result<()> {
    if log.forbidden_reads.is_empty() {
        return Ok(());
    }
    for place in upstream.converter.places(current.objects().iter(), namespace) {
        let path = path_of(&place);
        ensure!(
            log.forbidden_reads.iter().all(|resource| resource.path() != path),
            "you may not read {place}, which the upgrade may delete; rehearse as someone who has this right"
        );
    }
    Ok(())
}
