//! Whether a namespace gets the gate.

use anyhow::{Result, bail, ensure};

use super::GateChange;
use crate::cluster::inventory::TillerWorkload;
use crate::cluster::{Cluster, Right, kinds};
use crate::finding::{Command, Rule};
use crate::ledger::route::LedgerRoute;
use crate::names::{GATE_LABEL, SYSTEM_NAMESPACE};
use crate::ops::setup::snapshot::SetupSnapshot;
use crate::ops::setup::{GateSwitch, Options};
use crate::policy::{self, Action, Mode, NamespaceSettings};
use crate::survey::installation::{SignerState, default_mode};

/// What earlier runs have settled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Record {
    Nothing,
    Gate,
    NoGate,
    /// It was set up when the gate had to be asked for, and nobody asked.
    OlderSetup,
}

pub fn on_record(snapshot: &SetupSnapshot) -> Record {
    match snapshot.label(GATE_LABEL) {
        "true" => Record::Gate,
        "false" => Record::NoGate,
        _ if snapshot.has_older_setup() => Record::OlderSetup,
        _ => Record::Nothing,
    }
}

/// `None` leaves the gate as it is.
pub async fn choose(
    cluster: &Cluster,
    options: &Options,
    snapshot: &SetupSnapshot,
    recorded: Record,
    warnings: &mut Vec<String>,
) -> Result<Option<GateSwitch>> {
    match (options.gate, recorded) {
        (Some(GateSwitch::Off), _) | (None, Record::NoGate) => return Ok(Some(GateSwitch::Off)),
        (None, Record::OlderSetup) => return Ok(None),
        _ => {}
    }
    // A namespace that has the gate keeps it, and the rest of `setup` need not wait for it.
    let may_pass_over = options.gate.is_none() && snapshot.is_gated();
    if let Some(obstacle) = obstacle(cluster, snapshot).await? {
        ensure!(options.gate.is_none(), "Tiller can't have the gate, so nothing was changed: {obstacle}");
        warnings.extend((!may_pass_over).then(|| format!("Tiller gets no gate, since {obstacle}")));
        return Ok(None);
    }
    match LedgerRoute::open(cluster).await? {
        LedgerRoute::Signer => Ok(Some(GateSwitch::On)),
        LedgerRoute::Direct if may_pass_over => Ok(None),
        LedgerRoute::Direct => bail!(
            "the gate asks the signer through APIService v1.tillerguard.dev, which does not answer, so nothing was \
             changed. Run this again once tillerguard's pods are ready: {}",
            Command::show_pods(SYSTEM_NAMESPACE)
        ),
    }
}

/// Why no amount of waiting would let the gate run.
async fn obstacle(cluster: &Cluster, snapshot: &SetupSnapshot) -> Result<Option<String>> {
    let namespace = &snapshot.namespace;
    let of_cluster = match snapshot.tls_secret.signer {
        SignerState::Absent => Some("tillerguard is not installed"),
        SignerState::WithoutApi => Some("tillerguard is installed without APIService v1.tillerguard.dev"),
        _ if !snapshot.is_seen_by_webhook => Some("the webhook is made to skip this namespace"),
        _ => None,
    };
    if let Some(obstacle) = of_cluster.map(str::to_owned).or_else(|| snapshot.tillers.iter().find_map(obstacle_in)) {
        return Ok(Some(obstacle));
    }
    let label = Right::each(&["patch"], kinds::NAMESPACE, namespace, namespace);
    let hand_on = Right::each(&["create"], kinds::GATE_REVIEW, namespace, "");
    for right in label.iter().chain(&hand_on).filter(|_| !snapshot.is_gated()) {
        if !cluster.may(right).await? {
            return Ok(Some("only a cluster administrator may add it".into()));
        }
    }
    Ok(None)
}

fn obstacle_in(tiller: &TillerWorkload) -> Option<String> {
    let name = tiller.describe();
    if let Some(violation) = rejections(tiller).into_iter().find(|violation| violation.rule == Rule::NoGate) {
        return Some(format!(
            "in {name}, {}. Change that first. To keep a CA of its own, first give it to `ca import`",
            violation.message
        ));
    }
    let lacks_it = !tiller.pods.iter().all(policy::gate::is_in);
    (lacks_it && tiller.ensure_restartable().is_err()).then(|| format!("{name} can't be restarted from here"))
}

/// What the webhook would refuse a Tiller's next pod for, in a namespace that enforces and has the gate.
fn rejections(tiller: &TillerWorkload) -> Vec<policy::Violation> {
    let settings = NamespaceSettings { is_gated: true, listens_on_network: true, ..Mode::Enforce.into() };
    let verdict = policy::judge(&tiller.template().into(), &policy::Context::new(tiller.namespace(), settings));
    let findings = verdict.ok().flatten().into_iter().flat_map(|verdict| verdict.findings);
    findings.filter(|finding| finding.action == Action::Reject).collect()
}

/// Whether the flag stands alone, for Tillers that are safe already. `--no-gate` then changes nothing else, since it is
/// the way out of an outage. `--gate` gives none of our rights to a Tiller that someone else has made safe.
pub async fn is_all_that_is_asked(
    cluster: &Cluster,
    options: &Options,
    snapshot: &SetupSnapshot,
    change: &GateChange,
) -> Result<bool> {
    let asks_for_more =
        options.cluster_admin || options.fit_releases || options.prune || !options.resource_namespaces.is_empty();
    let are_safe = !snapshot.tillers.is_empty() && snapshot.tillers.iter().all(|tiller| rejections(tiller).is_empty());
    let is_anothers = snapshot.storage_binding.is_none();
    Ok(match options.gate.filter(|_| are_safe && !asks_for_more) {
        None => false,
        Some(GateSwitch::Off) => {
            change.takes_the_gate_away()
                || !change.obsolete.is_empty()
                || (is_anothers && on_record(snapshot) == Record::NoGate)
        }
        // Only a Tiller that the webhook patches can be given the gate.
        Some(GateSwitch::On) => {
            is_anothers && matches!(snapshot.settings(default_mode(cluster).await?).mode, Mode::Enforce | Mode::Repair)
        }
    })
}
