//! `setup --gate` and `--no-gate`.

mod certificates;
mod restart;
mod trial;

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use self::certificates::{AwaitTrust, CertificatesWithoutRight};
use self::restart::RelabelAndRestart;
use self::trial::TryGate;
use super::moving::Move;
use super::snapshot::SetupSnapshot;
use super::{Coverage, GateSwitch, Options, template};
use crate::cluster::inventory::{TillerWorkload, is_leaving, labels_of};
use crate::cluster::rbac::{self, Account};
use crate::cluster::{Cluster, kinds, label, name_of};
use crate::finding::{Command, Rule};
use crate::ledger::resource::GROUP;
use crate::ledger::route::LedgerRoute;
use crate::names::{GATE_LABEL, SYSTEM_NAMESPACE, TILLER_ACCOUNT};
use crate::plan::objects::{Delete, Make};
use crate::plan::{Consent, Console, Plan};
use crate::policy::{self, Action, Mode, NamespaceSettings, gate};
use crate::release::rights::{RbacObject, Scope, rule};
use crate::steps::workload::TemplateChange;
use crate::store::ResumableWork;
use crate::survey::installation::default_mode;
use crate::survey::made::SETUP_LABEL;
use crate::tiller::service_account;

/// The Role and the RoleBinding by which the gate may ask the signer.
pub const ROLE: &str = "tillerguard-gate";

pub async fn add(cluster: &Cluster, options: &Options, console: &dyn Console, consent: Consent) -> Result<Coverage> {
    let namespace = &options.namespace;
    ensure!(
        LedgerRoute::open(cluster).await? == LedgerRoute::Signer,
        "the gate asks the signer through APIService v1.tillerguard.dev, which this cluster lacks or which does not \
         answer, so nothing was changed. Install tillerguard with it, or see {}",
        Command::show_pods(SYSTEM_NAMESPACE)
    );
    let mut snapshot = read(cluster, namespace).await?;
    snapshot.ensure_not_retired()?;
    snapshot.tillers.iter().try_for_each(ensure_gateable)?;
    let mut coverage = Coverage::Whole;
    if needs_the_rest_of_setup(options, &snapshot, default_mode(cluster).await?) {
        coverage = super::make_safe(cluster, options, console, consent).await?;
        if consent.dry_run {
            console.line("A second plan would then add the gate.");
            return Ok(coverage);
        }
        snapshot = read(cluster, namespace).await?;
    }

    let mut plan = Plan::listed(namespace);
    plan.extend(right_to_ask(cluster, options, &snapshot.tillers).await?);
    let tillers = to_restart(options, &snapshot, GateSwitch::On, &mut plan.warnings)?;
    if !tillers.is_empty() || !snapshot.is_gated() {
        plan.warnings.extend(CertificatesWithoutRight::read(cluster, namespace).await?.warnings());
    }
    plan.extend(RelabelAndRestart::decide(options, &snapshot, tillers, GateSwitch::On));
    if plan.carry_out(cluster, console, consent).await? {
        console.line(&format!("Namespace {namespace} has the gate. Everyone's files keep working. Next:"));
        let new_tiller = super::make_a_tiller(namespace).into_iter().filter(|_| snapshot.tillers.is_empty());
        let grant = Command::ours_in(namespace, "grant").words("--view --group GROUP");
        console.steps(new_tiller.chain([Command::ours_in(namespace, "history").into(), grant.into()]).collect());
    }
    Ok(coverage)
}

/// Tiller will go by `ca.crt` again, so whoever only the gate kept out is revoked first.
pub async fn remove(cluster: &Cluster, options: &Options, console: &dyn Console, consent: Consent) -> Result<()> {
    let namespace = &options.namespace;
    let snapshot = read(cluster, namespace).await?;
    let mut plan = Plan::listed(namespace);
    let tillers = to_restart(options, &snapshot, GateSwitch::Off, &mut plan.warnings)?;
    if !tillers.is_empty() || snapshot.is_gated() {
        CertificatesWithoutRight::read(cluster, namespace).await?.revoke_in(&mut plan);
    }
    plan.extend((!tillers.is_empty()).then(|| AwaitTrust { namespace: namespace.clone(), timeout: options.timeout }));
    plan.extend(RelabelAndRestart::decide(options, &snapshot, tillers, GateSwitch::Off));
    for kind in [kinds::ROLE_BINDING, kinds::ROLE] {
        let ours = cluster.get(kind, namespace, ROLE).await?.filter(|object| label(object, SETUP_LABEL) == namespace);
        plan.extend(ours.map(|object| Delete { kind, object }));
    }
    if plan.carry_out(cluster, console, consent).await? {
        console.line(&format!("Namespace {namespace} has no gate. Viewers are shut out, and its history is kept."));
    }
    Ok(())
}

/// For a Tiller that `setup --from` is about to start in the namespace of `snapshot`.
pub async fn add_ahead_of(
    arriving: &TillerWorkload,
    plan: &mut Plan,
    cluster: &Cluster,
    options: &Options,
    snapshot: &SetupSnapshot,
) -> Result<()> {
    plan.extend(right_to_ask(cluster, options, std::slice::from_ref(arriving)).await?);
    plan.extend(snapshot.set_label(GATE_LABEL, "true"));
    plan.push(TryGate { tiller: arriving.clone(), timeout: options.timeout });
    Ok(())
}

async fn read(cluster: &Cluster, namespace: &str) -> Result<SetupSnapshot> {
    let snapshot = SetupSnapshot::read(cluster, namespace).await?;
    snapshot.records.ensure_settled(ResumableWork::Nothing).map(|()| snapshot)
}

/// What the webhook would refuse a Tiller's next pod for, in a namespace that enforces and has the gate.
fn rejections(tiller: &TillerWorkload) -> Vec<policy::Violation> {
    let settings = NamespaceSettings { is_gated: true, listens_on_network: true, ..Mode::Enforce.into() };
    let verdict = policy::judge(&tiller.template().into(), &policy::Context::new(tiller.namespace(), settings));
    let findings = verdict.ok().flatten().into_iter().flat_map(|verdict| verdict.findings);
    findings.filter(|finding| finding.action == Action::Reject).collect()
}

fn ensure_gateable(tiller: &TillerWorkload) -> Result<()> {
    match rejections(tiller).into_iter().find(|finding| finding.rule == Rule::NoGate) {
        Some(finding) => bail!(
            "nothing was changed in {}: {}. Change that first. To keep a CA of its own, first give it to `ca import`",
            tiller.describe(),
            finding.message
        ),
        None => Ok(()),
    }
}

/// Only a Tiller that the webhook admits and patches can be given the gate.
fn needs_the_rest_of_setup(options: &Options, snapshot: &SetupSnapshot, default_mode: Mode) -> bool {
    let labels = labels_of(snapshot.object.as_ref().unwrap_or(&Value::Null));
    let is_patched = matches!(NamespaceSettings::from_labels(&labels, default_mode).mode, Mode::Enforce | Mode::Repair);
    let is_asked_for =
        options.cluster_admin || options.fit_releases || options.prune || !options.resource_namespaces.is_empty();
    is_asked_for
        || !is_patched
        || snapshot.tillers.is_empty()
        || snapshot.tillers.iter().any(|tiller| !rejections(tiller).is_empty())
}

async fn right_to_ask(cluster: &Cluster, options: &Options, tillers: &[TillerWorkload]) -> Result<Vec<Make>> {
    let namespace = &options.namespace;
    let mut accounts: Vec<&str> = tillers.iter().map(|tiller| service_account(tiller.template())).collect();
    accounts.extend(tillers.is_empty().then_some(TILLER_ACCOUNT));
    accounts.sort_unstable();
    accounts.dedup();
    let subjects: Vec<_> = accounts.into_iter().map(|name| Account { namespace, name }.subject()).collect();
    let rules = [rule(GROUP, &[kinds::GATE_REVIEW.plural], &["create"])];
    let mut steps = Vec::new();
    for object in RbacObject::role_and_binding(&Scope::namespace(namespace), ROLE, &rules, &subjects) {
        let (kind, mut object) = rbac::to_json(&object);
        options.mark(&mut object);
        let stored = cluster.get(kind, namespace, name_of(&object)).await?;
        steps.extend(Make::decide(kind, object, stored.as_ref(), SETUP_LABEL)?);
    }
    Ok(steps)
}

/// The Tillers with a pod that is not as `switch` wants it, those that an earlier run has left stopped, and those that
/// are hardened by the webhook alone.
fn to_restart(
    options: &Options,
    snapshot: &SetupSnapshot,
    switch: GateSwitch,
    warnings: &mut Vec<String>,
) -> Result<Vec<TemplateChange>> {
    let differs = |pod: &Value| !is_leaving(pod) && gate::is_in(pod) != (switch == GateSwitch::On);
    let change = |tiller: &TillerWorkload| {
        // `--no-gate` is no wish to harden a Tiller that never had the gate.
        if switch == GateSwitch::Off && !snapshot.is_gated() && !tiller.pods.iter().any(gate::is_in) {
            return Ok(TemplateChange::none(tiller));
        }
        template::with_mutual_tls(tiller, tiller.template().clone(), snapshot.tls_secret, warnings)
    };
    let mut tillers: Vec<TemplateChange> = snapshot.tillers.iter().map(change).collect::<Result<_>>()?;
    tillers.retain(|tiller| tiller.needs_restart() || tiller.workload.pods.iter().any(differs));
    tillers.iter().try_for_each(|tiller| tiller.workload.ensure_restartable())?;
    if !tillers.is_empty() {
        Move::ensure_quiet(&snapshot.records, options.ignore_pending)?;
    }
    Ok(tillers)
}
