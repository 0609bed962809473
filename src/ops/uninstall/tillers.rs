//! What each Tiller needs in order to do without tillerguard.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use serde_json::Value;

use super::trust::TillerTrust;
use crate::cluster::inventory::{Inventory, TillerWorkload, labels_of, storage_of};
use crate::cluster::{Cluster, Namespaces, kinds, label, name_of};
use crate::concurrent;
use crate::finding::Command;
use crate::ledger::route::LedgerRoute;
use crate::names::{GATE_LABEL, HARDENED_LABEL, PRODUCT, SYSTEM_NAMESPACE};
use crate::plan::objects::{Delete, LabelNamespace};
use crate::plan::{Plan, Run, Step};
use crate::policy::{self, Mode, NamespaceSettings, gate, reads_our_secret};
use crate::release::record::Medium;
use crate::steps::without_gate::{CertificatesWithoutRight, gate_objects};
use crate::steps::workload::{Start, Stop, TemplateChange, await_gateless_pod, trial_pod};
use crate::store::{Class, ResumableWork, StoreSnapshot};
use crate::survey::exposure::TillerExposure;
use crate::survey::in_flight::{RunningTillers, enumerate};
use crate::survey::installation::default_mode;
use crate::survey::live_tiller::LiveTiller;
use crate::text::explain;
use crate::tiller::service_account;

pub struct TillerNamespace {
    to_revoke: Option<CertificatesWithoutRight>,
    trust: TillerTrust,
    gate_label: Option<LabelNamespace>,
    restarts: Vec<TemplateChange>,
    gate_objects: Vec<Delete>,
    warnings: Vec<String>,
}

impl TillerNamespace {
    /// Those that have a Tiller, or ask for the gate.
    pub async fn read_all(cluster: &Cluster) -> Result<Vec<Self>> {
        let tillers = Inventory::take(cluster, Namespaces::All).await?.complete("the cluster")?;
        let default_mode = match cluster.get_metadata(kinds::DEPLOYMENT, SYSTEM_NAMESPACE, PRODUCT).await? {
            Some(_) => default_mode(cluster).await?,
            None => Mode::Off,
        };
        let gated = format!("{GATE_LABEL}=true");
        let gated = cluster.list(kinds::NAMESPACE.all_in(Namespaces::All).labelled(&gated).metadata()).await?;
        let names: BTreeSet<&str> =
            tillers.iter().map(TillerWorkload::namespace).chain(gated.iter().map(name_of)).collect();
        let route = LedgerRoute::open(cluster).await?;
        let read = async |name: &str| {
            let Some(object) = cluster.get(kinds::NAMESPACE, "", name).await? else { return Ok(None) };
            let own: Vec<TillerWorkload> =
                tillers.iter().filter(|tiller| tiller.namespace() == name).cloned().collect();
            let read = Self::read(cluster, route, &object, &own, default_mode).await;
            read.map(Some).with_context(|| format!("nothing was changed, because of the Tiller in {name}"))
        };
        Ok(concurrent::all(names, read).await?.into_iter().flatten().collect())
    }

    async fn read(
        cluster: &Cluster,
        route: LedgerRoute,
        object: &Value,
        tillers: &[TillerWorkload],
        default_mode: Mode,
    ) -> Result<Self> {
        let (name, settings) = (name_of(object), NamespaceSettings::from_labels(&labels_of(object), default_mode));
        let live = LiveTiller::read(cluster, name).await?;
        let has_gate = settings.is_gated || tillers.iter().flat_map(TillerWorkload::running).any(gate::is_in);
        let to_revoke = if has_gate { Some(CertificatesWithoutRight::read(cluster, name).await?) } else { None };
        let trust = TillerTrust::read(cluster, route, &live, to_revoke.as_ref()).await?;

        let (mut restarts, mut warnings) = (Vec::new(), Vec::new());
        for tiller in tillers.iter().filter(|tiller| !tiller.is_static()) {
            let hardened = match mode_in_effect(tiller, settings.mode) {
                Some(mode) => {
                    let records = StoreSnapshot::read(cluster, &tiller.store()).await?;
                    let settings = NamespaceSettings { mode, is_gated: false, is_retired: false, ..settings };
                    harden(tiller, settings, live.secret.is_some(), &records)?.map(|change| (change, records))
                }
                None => None,
            };
            let Some((change, records)) = hardened else {
                if TillerExposure::of(name, std::slice::from_ref(tiller), false).is_open {
                    warnings.push(format!("{} was never hardened, and stays open", tiller.describe()));
                }
                continue;
            };
            let is_stale = |pod: &Value| gate::is_in(pod) || (reads_our_secret(pod) && trust.is_news_to(pod));
            let must_restart = tiller.running().any(is_stale);
            match tiller.ensure_restartable() {
                _ if !must_restart && !change.needs_restart() => {}
                Ok(()) => {
                    ensure_settled(&change, &records)?;
                    restarts.push(change);
                }
                Err(_) if !must_restart && !TillerExposure::of(name, &[podless(tiller)], false).is_open => {
                    warnings
                        .push(format!("{} can't be restarted from here, and keeps its own address", tiller.describe()));
                }
                Err(error) => {
                    let advice = "it needs a new pod, from a manifest that has been through `tillerguard harden`";
                    return Err(error.context(advice));
                }
            }
        }
        if !restarts.is_empty() {
            let changes = RunningTillers::of(&live).changes(cluster).await?;
            ensure!(
                changes.is_empty(),
                "a restart would cut {}. Run this again once that has ended",
                enumerate(&changes)
            );
        }
        warnings.extend(trust.lockout().filter(|_| !tillers.is_empty()));
        let gate_label = LabelNamespace::decide(name, Some(object), GATE_LABEL, "").filter(|_| settings.is_gated);
        Ok(Self { to_revoke, trust, gate_label, restarts, gate_objects: gate_objects(cluster, name).await?, warnings })
    }

    pub fn add_to(self, plan: &mut Plan, timeout: Duration) {
        plan.warnings.extend(self.warnings);
        if let Some(certificates) = self.to_revoke {
            certificates.revoke_in(plan);
        }
        self.trust.add_to(plan, timeout);
        plan.extend(self.gate_label);
        for change in self.restarts {
            let (store, tillers) = (change.workload.store(), vec![change.clone()]);
            plan.push(AwaitGatelessPod(change));
            let advice = "run this again to go on";
            plan.push(Stop {
                tillers: tillers.clone(),
                store,
                timeout,
                tries_new_pods: true,
                may_resume: true,
                advice,
            });
            plan.push(Start { tillers, timeout });
        }
        plan.extend(self.gate_objects);
    }
}

/// Whether a Tiller that is to restart would get no pod for want of an answer from the webhook.
pub async fn webhook_is_down(cluster: &Cluster, namespaces: &[TillerNamespace]) -> bool {
    for change in namespaces.iter().flat_map(|namespace| &namespace.restarts) {
        let tried = cluster.try_out(kinds::POD, &trial_pod(&change.workload, &change.template)).await;
        let refusal = tried.err().map(|error| explain(&error)).unwrap_or_default();
        if refusal.contains("failed calling webhook") && refusal.contains(".tillerguard.dev") {
            return true;
        }
    }
    false
}

fn podless(tiller: &TillerWorkload) -> TillerWorkload {
    TillerWorkload { pods: Vec::new(), ..tiller.clone() }
}

fn is_ours(pod: &Value) -> bool {
    label(pod, HARDENED_LABEL) == "true" || reads_our_secret(pod)
}

fn is_repaired(pod: &Value, template: &Value) -> bool {
    is_ours(pod) && (service_account(pod) != service_account(template) || storage_of(pod) != storage_of(template))
}

/// `None` for a Tiller that we have not hardened: nobody has a certificate for that one, and nobody could get one.
fn mode_in_effect(tiller: &TillerWorkload, of_namespace: Mode) -> Option<Mode> {
    match tiller.running().next() {
        None => matches!(of_namespace, Mode::Enforce | Mode::Repair).then_some(of_namespace),
        Some(pod) if is_repaired(pod, tiller.template()) => Some(Mode::Repair),
        Some(pod) => is_ours(pod).then_some(Mode::Enforce),
    }
}

/// Its template with the webhook's patch in it. `None` if it would then wait for a Secret that nobody writes.
fn harden(
    tiller: &TillerWorkload,
    settings: NamespaceSettings,
    has_secret: bool,
    records: &StoreSnapshot,
) -> Result<Option<TemplateChange>> {
    let mut template = tiller.template().clone();
    let has_unmoved = records.count(Class::Live, Medium::ConfigMap) > 0;
    let context = policy::Context {
        has_unmoved_releases: &|_| has_unmoved,
        ..policy::Context::new(tiller.namespace(), settings)
    };
    match policy::judge(&tiller.template().into(), &context)?.filter(policy::Verdict::is_allowed) {
        Some(verdict) => json_patch::patch(&mut template, &verdict.patch)?,
        None if tiller.running().any(|pod| is_repaired(pod, &template)) => {
            bail!("its template is not safe by itself. First: {}", Command::setup(tiller.namespace()))
        }
        None => return Ok(tiller.running().any(is_ours).then(|| TemplateChange::none(tiller))),
    }
    if service_account(&template) != service_account(tiller.template()) {
        // The API server would fill the alias in, and it would then outlive an undo.
        template["spec"]["serviceAccount"] = service_account(&template).into();
    }
    Ok((has_secret || !reads_our_secret(&template)).then(|| TemplateChange::to(tiller, template)))
}

/// A Tiller that another command has left stopped may see only some of its releases.
fn ensure_settled(change: &TemplateChange, records: &StoreSnapshot) -> Result<()> {
    records.ensure_settled(ResumableWork::Nothing)?;
    let is_stopped = TemplateChange::none(&change.workload).needs_restart();
    let medium = storage_of(&change.template).and_then(Medium::of);
    ensure!(
        !is_stopped || medium.is_none_or(|medium| records.count(Class::Live, medium.other()) == 0),
        "it was stopped while its records moved. First: {}",
        Command::setup(change.workload.namespace())
    );
    Ok(())
}

/// The webhook takes a moment to see that the gate's label has gone.
struct AwaitGatelessPod(TemplateChange);

#[async_trait(?Send)]
impl Step for AwaitGatelessPod {
    fn describe(&self) -> Vec<String> {
        Vec::new()
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        await_gateless_pod(&run.cluster, &self.0.changed()).await
    }
}
