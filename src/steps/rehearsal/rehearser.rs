//! What every rehearsal of a run shares: the releases, the way to the server, and the user's Helm.

use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, stream};

use super::advice::Templates;
use super::folder::PrivateFolder;
use super::helm::{Helm, UpgradeArguments};
use super::proxy::{Proxy, RecordedWrites, Upstream};
use super::report::Effect;
use super::source::{Candidate, Candidates};
use super::{effects, services};
use crate::cluster::Cluster;
use crate::cluster::discovery::path_of;
use crate::plan::Console;
use crate::process::signals::Signals;
use crate::release::convert::selector_change::RenderFailure;
use crate::release::helm3::content::HelmRecord;
use crate::steps::migration::{MigrateOptions, MigrationPreview};

/// Each Helm takes a core while it renders, and 100 MB or more.
const MAX_AT_ONCE: usize = 8;
/// The first minor version of Kubernetes that has `dryRun` switched on.
const DRY_RUNS_FROM: u32 = 13;

pub struct Rehearser<'a> {
    pub upstream: Arc<Upstream>,
    pub candidates: Candidates,
    pub helm: &'a Helm,
}

/// One run of Helm through a proxy.
pub struct Attempt {
    pub log: RecordedWrites,
    pub failure: Option<RenderFailure>,
    proxy: Arc<Proxy>,
}

/// Dropping the work ends each Helm and removes each private folder. `consequence` says what a signal leaves behind.
pub async fn until_signal<T>(work: impl Future<Output = Result<T>>, consequence: &str) -> Result<T> {
    let mut signals = Signals::catch()?;
    tokio::select! {
        result = work => result,
        _ = signals.next() => bail!("stopped by a signal; {consequence}"),
    }
}

impl<'a> Rehearser<'a> {
    /// `has_chart` says that the user gives a chart in place of the stored one.
    pub async fn new(cluster: &Cluster, helm: &'a Helm, chosen: &MigrateOptions, has_chart: bool) -> Result<Self> {
        let minor_version = cluster.minor_version().await?;
        ensure!(
            minor_version >= DRY_RUNS_FROM,
            "the API server is Kubernetes 1.{minor_version}, which may take a dry run for a real write. \
             Rehearse once it is 1.{DRY_RUNS_FROM} or later"
        );
        let candidates = Candidates::find(cluster, chosen, has_chart).await?;
        let upstream = Arc::new(Upstream::new(cluster, candidates.converter.clone(), minor_version).await?);
        Ok(Self { upstream, candidates, helm })
    }

    /// Works on a few releases at a time, and shows the progress. The results are in the order of the names.
    pub async fn each<T>(
        &self,
        verb: &'static str,
        console: &dyn Console,
        work: impl AsyncFn(&Candidate) -> T,
    ) -> Vec<T> {
        let all = &self.candidates.all;
        let (progress, mut results) = (console.progress(verb, all.len()), Vec::new());
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let named = async |candidate| (Candidate::name(candidate), work(candidate).await);
        let mut under_way = stream::iter(all).map(named).buffer_unordered((cores * 2).min(MAX_AT_ONCE));
        while let Some((name, result)) = under_way.next().await {
            progress.inc(1);
            if progress.is_hidden() {
                console.note(&format!("[{}/{}] {name}", progress.position(), all.len()));
            }
            results.push((name, result));
        }
        progress.finish_and_clear();
        results.sort_by_key(|(name, _)| *name);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// `current` is the record that the upgrade starts from. `overlay` is `None` once the release is migrated.
    pub async fn upgrade(
        &self,
        arguments: &UpgradeArguments<'_>,
        current: &HelmRecord,
        overlay: Option<MigrationPreview>,
        folder: &PrivateFolder,
    ) -> Result<Attempt> {
        let proxy = Proxy::new(self.upstream.clone(), arguments.name, arguments.namespace, overlay)?;
        let mut attempt = self.run_helm(proxy, arguments, folder).await?;
        if attempt.failure.is_none() {
            ensure_all_were_read(&self.upstream, &attempt.log, current, arguments.namespace)?;
        }
        attempt.log.secrets.learn_from_record(current);
        Ok(attempt)
    }

    /// The record that Helm would store for the same release with other arguments. No write is tried.
    pub(super) async fn render_again(
        &self,
        earlier: &Attempt,
        arguments: &UpgradeArguments<'_>,
        folder: &PrivateFolder,
    ) -> Result<Option<HelmRecord>> {
        Ok(self.run_helm(earlier.proxy.for_rendering(), arguments, folder).await?.log.record)
    }

    /// All but what escalates.
    pub async fn effects(
        &self,
        Attempt { log, failure, .. }: &Attempt,
        current: &HelmRecord,
        (namespace, name): (&str, &str),
        templates: &Templates<'_>,
    ) -> Result<Vec<Effect>> {
        let mut found = effects::failures(log, failure.as_ref(), &format!("Release {namespace}/{name}"));
        found.extend(effects::of_writes(log, current, namespace, templates));
        found.extend(services::losing_pods(&self.upstream.cluster, &log.writes).await?);
        Ok(found)
    }

    async fn run_helm(
        &self,
        proxy: Proxy,
        arguments: &UpgradeArguments<'_>,
        folder: &PrivateFolder,
    ) -> Result<Attempt> {
        let proxy = Arc::new(proxy);
        let (endpoint, serving) = proxy.listen().await?;
        let failure = tokio::select! {
            failure = self.helm.upgrade(arguments, &endpoint, folder) => failure?,
            () = serving => bail!("the proxy stopped"),
        };
        Ok(Attempt { log: proxy.finish(failure.is_none()).await?, failure, proxy: proxy.clone() })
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
