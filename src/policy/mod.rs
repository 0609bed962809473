//! The rules: a pod and its namespace's settings in; findings and a JSON Patch out.

pub mod fields;
pub mod gate;
mod istio;
mod mode;
mod mounts;
mod neighbours;
mod patch;
mod probes;
mod refusal;
mod rules;
mod violation;
pub mod workload;

use json_patch::Patch;

pub use self::mode::{Mode, NamespaceSettings};
pub use self::mounts::is_token_mount;
pub use self::patch::{account_and_storage, reads_our_secret, uses_our_certificates};
pub use self::probes::http_port as probe_port;
use self::refusal::pasteable;
pub use self::refusal::refusal;
pub use self::rules::bring_releases_back;
pub use self::violation::{Action, Violation};
use crate::finding::{Command, Rule};
use crate::json::Node;
use crate::tiller::{self, Malformed};

/// What the rules know beyond the pod.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The pod's namespace, which is empty for a manifest that names none.
    pub namespace: &'a str,
    pub settings: NamespaceSettings,
    pub stage: Stage,
    /// Whether the account that `repair` assigns exists, or may.
    pub has_tiller_account: bool,
    /// Whether a namespace (`None`: any namespace) holds release ConfigMaps that `setup` has not moved.
    pub has_unmoved_releases: &'a (dyn Fn(Option<&str>) -> bool + Sync),
    /// The image that the gate runs from. Without it the patch leaves the gate out.
    pub gate_image: Option<&'a str>,
    /// Whether to warn of a neighbour that our certificates shut out already, and not only of one that the patch will.
    pub warns_of_shut_out_neighbours: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// A template, or a Pod on its way to the mutator.
    BeforePatch,
    /// A Pod that will run as it stands, so what needed a patch is now a reason to reject it.
    Final,
}

#[derive(Debug)]
pub struct Verdict {
    pub findings: Vec<Violation>,
    /// The patch that hardens the pod, with paths relative to the pod.
    pub patch: Patch,
}

/// Judges a Pod or a pod template. `None` when it holds no Tiller.
pub fn judge(pod: &Node<'_>, context: &Context<'_>) -> Result<Option<Verdict>, Malformed> {
    let tillers = tiller::find(pod)?;
    if tillers.is_empty() {
        return Ok(None);
    }
    let mut verdict = Verdict { findings: Vec::new(), patch: Patch::default() };
    if context.settings.mode == Mode::Off {
        return Ok(Some(verdict));
    }
    let findings: Vec<Vec<Violation>> =
        tillers.iter().map(|tiller| rules::check(pod, tiller, &tillers, context)).collect();
    if context.stage == Stage::BeforePatch && context.settings.mode != Mode::Warn {
        verdict.patch = patch::harden(pod, &tillers, &findings);
    }
    verdict.findings = findings.into_iter().flatten().collect();
    if let Some(image) = context.gate_image.filter(|_| patch::is_patched(&verdict.findings, Rule::NoGate)) {
        gate::add_to(&mut verdict.patch, pod, image);
    }
    Ok(Some(verdict))
}

/// What `setup` writes into a workload so that its Tiller stays shut without the webhook. The address and the gate are
/// left out, since they follow the namespace's labels.
pub fn mutual_tls(template: &Node<'_>) -> Result<Patch, Malformed> {
    let settings = NamespaceSettings { listens_on_network: true, ..Mode::Enforce.into() };
    let verdict = judge(template, &Context::new("", settings))?;
    let is_open = |verdict: &Verdict| verdict.findings.iter().any(Violation::leaves_tiller_open);
    Ok(verdict.filter(is_open).map(|verdict| verdict.patch).unwrap_or_default())
}

impl<'a> Context<'a> {
    /// For a pod that is yet to be patched, with no release at stake.
    pub fn new(namespace: &'a str, settings: NamespaceSettings) -> Self {
        Self {
            namespace,
            settings,
            stage: Stage::BeforePatch,
            has_tiller_account: true,
            has_unmoved_releases: &|_| false,
            gate_image: None,
            warns_of_shut_out_neighbours: false,
        }
    }
}

impl Verdict {
    pub fn is_allowed(&self) -> bool {
        self.findings.iter().all(|finding| finding.action != Action::Reject)
    }
}

/// What users of a Tiller on our certificates must know. Warnings and the signer's Event both say it.
pub fn login_notice(namespace: &str, is_gated: bool) -> impl Iterator<Item = String> + use<> {
    let login = format!("Helm clients now need a certificate: {}", Command::login(pasteable(namespace)));
    let wait = "helm init --wait has no certificate and will time out: use kubectl rollout status instead";
    [login].into_iter().chain((!is_gated).then(|| wait.to_owned()))
}

#[cfg(test)]
mod oracle;
#[cfg(test)]
mod tests;
