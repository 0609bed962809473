//! Seeing Tiller through the restart that puts a revocation in force. The signer evicts it; we watch, and can ask the
//! signer to hurry or to hold back.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::cluster::inventory::is_leaving;
use crate::cluster::{Cluster, Right, created, kinds, refusal_code, wait_for};
use crate::finding::Command;
use crate::ledger::pending_restart::{PendingRestart, RESTART_ANNOTATION};
use crate::names::TLS_SECRET;
use crate::pki::{Certificate, later};
use crate::plan::{Console, Run};
use crate::survey::in_flight::{ReleaseChange, RunningTillers, enumerate};
use crate::survey::live_tiller::Obstacle;
use crate::survey::live_tiller::{Ban, LiveTiller};

/// A disruption budget may relent in a moment, so an obstacle must last this long before we give up.
const LASTING_OBSTACLE: Duration = Duration::from_secs(10);
/// How far ahead we tell the signer that Tiller is in use. If we are killed, it holds back no longer than this.
const IN_USE_FOR: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(400);

#[derive(Clone, Copy)]
pub struct RestartOptions {
    /// How long to wait for Tiller's restart. With `None` the command returns before it.
    pub timeout: Option<Duration>,
    /// Have the signer evict Tiller without waiting for calls in flight.
    pub cuts_calls: bool,
}

/// A namespace's Tiller as it was before the change.
#[derive(Default)]
pub struct TillerBeforeRevocation {
    pub namespace: String,
    pub trust: Vec<Certificate>,
    /// Why no revocation of ours would close a Tiller here.
    pub unmanaged: Option<String>,
    /// Whether every Tiller here is behind the gate, where a revocation needs no restart.
    pub is_gated: bool,
    has_pods: bool,
    was_ready: bool,
    running: RunningTillers,
    /// The releases that Tiller is changing, or `None` when their records can't be read.
    in_flight: Option<Vec<ReleaseChange>>,
}

impl TillerBeforeRevocation {
    /// What the user may not read stays unknown, since that must not stand in the way of a revocation.
    pub async fn read(cluster: &Cluster, namespace: &str) -> Self {
        let Ok(state) = LiveTiller::read(cluster, namespace).await else {
            return Self { namespace: namespace.to_owned(), has_pods: true, ..Self::default() };
        };
        let running = RunningTillers::of(&state);
        Self {
            trust: state.trust(),
            unmanaged: state.unmanaged(&Ban { is_imported: true, ..Ban::default() }),
            is_gated: state.is_gated(),
            has_pods: !state.pods.is_empty(),
            was_ready: state.has_ready_pod(),
            in_flight: running.changes(cluster).await.ok(),
            namespace: state.namespace,
            running,
        }
    }

    /// What to tell the user before `ban` is recorded. `None` when Tiller need not restart for it.
    pub fn notice(&self, ban: &Ban, restart_options: RestartOptions) -> Option<String> {
        let in_flight = match self.in_flight.as_deref() {
            None => "What it is working on can't be read.".to_owned(),
            Some([]) => "No change to a release is in flight.".to_owned(),
            Some(changes) if restart_options.cuts_calls => {
                format!("That cuts what is in flight: {}.", enumerate(changes))
            }
            Some(changes) => format!("It first waits for what is in flight: {}.", enumerate(changes)),
        };
        let restarts = self.has_pods && (self.trust.is_empty() || ban.is_broken_by(&self.trust));
        restarts.then(|| format!("The Tiller of {} will restart. {in_flight}", self.namespace))
    }

    /// Asking the signer to hold back is a write too, but an optional one: no revocation fails for lack of that right.
    pub fn rights(&self, restart_options: RestartOptions) -> Vec<Right> {
        let verbs: &[&str] = if restart_options.cuts_calls { &["get", "patch"] } else { &[] };
        Right::each(verbs, kinds::SECRET, &self.namespace, TLS_SECRET)
    }

    /// Returns once no Tiller lets in what `ban` names. `meanwhile` says what the wait for a call means to the user.
    pub async fn await_ban(
        &self,
        run: &Run<'_>,
        ban: &Ban,
        restart_options: RestartOptions,
        meanwhile: &str,
    ) -> Result<()> {
        let Some(timeout) = restart_options.timeout.or(restart_options.cuts_calls.then_some(Duration::from_mins(1)))
        else {
            return Ok(());
        };
        let (start, mut unblocked_at, mut said) = (Instant::now(), Instant::now(), String::new());
        loop {
            let state = LiveTiller::read(&run.cluster, &self.namespace).await?;
            let Some(obstacle) = state.obstacle(ban) else {
                self.report_cut_calls(run, &state).await;
                return Ok(());
            };
            let changes = self.running.changes(&run.cluster).await.unwrap_or_default();
            let is_heard = advise_signer(&run.cluster, &state, restart_options, !changes.is_empty()).await?;
            if restart_options.timeout.is_none() && is_heard && obstacle != Obstacle::Unwritten {
                return Ok(());
            }
            if !matches!(obstacle, Obstacle::Blocked(_)) {
                unblocked_at = Instant::now();
            }
            let cause = describe(obstacle, &state, &changes, meanwhile);
            ensure!(unblocked_at.elapsed() < LASTING_OBSTACLE, "{cause}");
            if start.elapsed() >= timeout {
                bail!("after {}, gave up waiting for Tiller: {cause}", humantime::format_duration(timeout));
            }
            if cause != said {
                run.console.note(&format!("Waiting: {cause}"));
                said = cause;
            }
            sleep(POLL).await;
        }
    }

    /// Returns once Helm finds a ready pod again, if it did before.
    pub async fn await_return(
        &self,
        cluster: &Cluster,
        console: &dyn Console,
        restart_options: RestartOptions,
    ) -> Result<()> {
        let Some(timeout) = restart_options.timeout.filter(|_| self.was_ready) else { return Ok(()) };
        let namespace = &self.namespace;
        let is_back = async || Ok(LiveTiller::read(cluster, namespace).await?.has_ready_pod());
        if is_back().await? {
            return Ok(());
        }
        console.note(&format!("Waiting: the new Tiller of {namespace} is not ready yet"));
        let waited = wait_for("a ready pod", timeout, is_back).await;
        waited.with_context(|| format!("Tiller has not come back: see {}", Command::show_pods(namespace)))
    }

    /// A change that began before the oldest of the present pods has lost its Tiller.
    async fn report_cut_calls(&self, run: &Run<'_>, state: &LiveTiller) {
        let oldest = state.pods.iter().filter(|pod| !is_leaving(pod)).map(created).min().unwrap_or(Timestamp::MAX);
        if !self.has_pods || !self.running.predates(oldest) {
            return;
        }
        let Ok(changes) = self.running.changes(&run.cluster).await else {
            let list = Command::helm2("list --pending").for_tiller_in(&self.namespace);
            return run.console.note(&format!("warning: could not see whether the restart cut a change: run {list}"));
        };
        for change in changes.iter().filter(|change| change.began() <= oldest) {
            run.console.note(&format!("warning: {}", change.aftermath(&self.namespace)));
        }
    }
}

/// Edits the note by which the signer times the restart. Returns whether the note now says what we want.
async fn advise_signer(
    cluster: &Cluster,
    state: &LiveTiller,
    restart_options: RestartOptions,
    is_in_use: bool,
) -> Result<bool> {
    let (Some(secret), Some(held)) = (&state.secret, state.pending_restart()) else { return Ok(false) };
    let now = Timestamp::now();
    let wanted = if restart_options.cuts_calls {
        // By the signer's own clock, so that ours does not matter.
        PendingRestart { deadline: held.deadline.min(held.since), ..held.clone() }
    } else if is_in_use && held.calls.is_none() && held.in_use_until < Some(later(now, IN_USE_FOR / 2)) {
        PendingRestart { in_use_until: Some(later(now, IN_USE_FOR)), ..held.clone() }
    } else {
        held.clone()
    };
    if wanted == held {
        return Ok(true);
    }
    let change = json!({"metadata": {"annotations": {RESTART_ANNOTATION: json!(wanted).to_string()}}});
    match cluster.change(kinds::SECRET, secret, change).await {
        Err(error) if restart_options.cuts_calls && !matches!(refusal_code(&error), Some(404 | 409)) => {
            Err(error.context("could not ask the signer to restart Tiller at once"))
        }
        changed => Ok(changed.is_ok()),
    }
}

fn describe(obstacle: Obstacle, state: &LiveTiller, changes: &[ReleaseChange], meanwhile: &str) -> String {
    let namespace = &state.namespace;
    let pods = match obstacle {
        Obstacle::Blocked(reason) => return reason,
        Obstacle::Unwritten => {
            return format!(
                "the signer has not written the new trust to Secret {namespace}/{TLS_SECRET}; see its Events"
            );
        }
        Obstacle::Stale(pods) => pods,
    };
    let stale = format!("pod {pods} in {namespace} still runs with the old trust");
    let Some(restart) = state.pending_restart().filter(|restart| restart.deadline > restart.since) else {
        return stale;
    };
    let work = match (changes, restart.calls) {
        ([], None | Some(0)) => return stale,
        ([], Some(1)) => "1 call".to_owned(),
        ([], Some(calls)) => format!("{calls} calls"),
        (changes, _) => enumerate(changes),
    };
    format!("{stale}, and has {work} in flight. It restarts after that, or at {:.0}. {meanwhile}", restart.deadline)
}
