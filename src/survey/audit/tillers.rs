//! The webhook's view of each Tiller, what it has not reached, and what exposes a Tiller.

use serde_json::Value;

use super::report::{AuditReport, AuditedWorkload, Check, NextRestart};
use super::snapshot::AuditSnapshot;
use crate::cluster::inventory::{TillerWorkload, storage_of};
use crate::cluster::name_of;
use crate::finding::{Command, Finding, Fix, ObjectRef, Rule};
use crate::json::{items, text};
use crate::names::{MODE_LABEL, SYSTEM_NAMESPACE};
use crate::policy::{self, Action, Context, Mode, NamespaceSettings, Stage, Violation};
use crate::tiller::service_account;

/// The rules by which a Tiller's pods and Services are judged for each check.
const RULES_BY_CHECK: [(Check, &[Rule]); 4] = [
    (Check::PodHasOwnAccount, &[Rule::DefaultServiceAccount]),
    (Check::PodHasSafeStorage, &[Rule::ConfigmapStorage, Rule::MemoryStorage, Rule::UnknownStorage, Rule::OldTiller]),
    (Check::PodHasToken, &[Rule::NoToken]),
    (Check::PodListensLocally, &[Rule::NetworkListen, Rule::ExposedService, Rule::HostNetwork, Rule::TracePort]),
];
const RULES_THAT_HIDE_THE_RUNNING_POD: [Rule; 2] = [Rule::UnreadableCommand, Rule::SlippedPast];

pub fn check(snapshot: &AuditSnapshot, report: &mut AuditReport) {
    for found in &snapshot.tillers {
        let mut row = row(snapshot, found);
        row.findings.extend(snapshot.services.iter().filter_map(|service| exposure(found, service)));
        let is_judged = judge(snapshot, found, found.template(), Stage::BeforePatch).is_some() && !found.is_static();
        for (check, rules) in RULES_BY_CHECK {
            let fails = |rule: Rule| rules.contains(&rule) || RULES_THAT_HIDE_THE_RUNNING_POD.contains(&rule);
            report.record(check, found.namespace(), is_judged && !row.findings.iter().any(|one| fails(one.rule)));
        }
        let is_on_network = snapshot.namespace(found.namespace()).is_some_and(|own| own.settings.listens_on_network);
        report.record(Check::PodListensLocally, found.namespace(), !is_on_network);
        report.tillers.push(row);
    }
    unguarded_namespaces(snapshot, report);
}

/// The Tiller's template, with the account and storage that repair mode would give it.
pub fn next_pod(snapshot: &AuditSnapshot, found: &TillerWorkload) -> Value {
    let mut pod = found.template().clone();
    if snapshot.mode(found.namespace()) == Some(Mode::Repair)
        && let Some(verdict) = judge(snapshot, found, &pod, Stage::BeforePatch).filter(policy::Verdict::is_allowed)
    {
        // A patch made for this very pod applies, and a failure would leave the pod as it was.
        let _ = json_patch::patch(&mut pod, &verdict.patch);
    }
    pod
}

/// Judges as if the namespace enforced, which is what the report promises.
fn judge(snapshot: &AuditSnapshot, found: &TillerWorkload, pod: &Value, stage: Stage) -> Option<policy::Verdict> {
    let settings = snapshot.namespace(found.namespace()).map(|namespace| namespace.settings).unwrap_or_default();
    let mode = if settings.mode == Mode::Repair { Mode::Repair } else { Mode::Enforce };
    let has_unmoved = |name: Option<&str>| match name {
        Some(name) => snapshot.unmoved_config_maps(name) > 0,
        None => snapshot.records.keys().any(|name| snapshot.unmoved_config_maps(name) > 0),
    };
    let settings = NamespaceSettings { mode, ..settings };
    policy::judge(
        &pod.into(),
        &Context {
            stage,
            has_unmoved_releases: &has_unmoved,
            warns_of_shut_out_neighbours: true,
            ..Context::new(found.namespace(), settings)
        },
    )
    .ok()?
}

fn row(snapshot: &AuditSnapshot, found: &TillerWorkload) -> AuditedWorkload {
    let violations = |pod: &Value, stage: Stage| {
        judge(snapshot, found, pod, stage).map(|verdict| verdict.findings).unwrap_or_default()
    };
    let template = violations(found.template(), Stage::BeforePatch);
    let has = |action: Action| template.iter().any(|finding| finding.action == action);
    let next_restart = match () {
        () if found.is_static() => NextRestart::OutOfReach,
        () if has(Action::Reject) => NextRestart::Refused,
        () if has(Action::Patch) => NextRestart::Patched,
        () => NextRestart::Unchanged,
    };
    let mode = snapshot.mode(found.namespace());
    let is_guarded = matches!(mode, Some(Mode::Enforce | Mode::Repair)) && !found.is_static();
    let mut findings: Vec<Finding> =
        template.iter().filter_map(|finding| from_rule(found, finding, is_guarded)).collect();
    if is_guarded && template.iter().any(Violation::leaves_tiller_open) {
        let message = "only the webhook keeps it shut, so it comes back open if it restarts while tillerguard is off";
        findings.push(Finding::warning(Rule::DependsOnWebhook, found, message, write_mutual_tls(found, "")));
    }

    for pod in found.running() {
        let is_broken = |finding: &Violation| finding.action == Action::Reject && finding.rule != Rule::Retired;
        let (ungated, broken): (Vec<_>, Vec<_>) = violations(pod, Stage::Final)
            .into_iter()
            .filter(is_broken)
            .partition(|finding| finding.rule == Rule::NoGate);
        findings.extend(ungated.iter().map(|finding| {
            let message =
                format!("pod {} runs with no gate, so its calls are neither checked nor recorded", name_of(pod));
            Finding::error(Rule::NoGate, found, message, finding.fix.clone())
        }));
        // Where no webhook patches, the template's findings have said it all.
        let is_news = |finding: &Violation| is_guarded || template.iter().all(|known| known.rule != finding.rule);
        let broken: Vec<String> = broken.into_iter().filter(is_news).map(|finding| finding.rule.to_string()).collect();
        if !broken.is_empty() {
            findings.push(slipped_past(found, name_of(pod), &broken, next_restart));
        }
    }
    let pod = found.pods.first().cloned().unwrap_or_else(|| next_pod(snapshot, found));
    AuditedWorkload {
        kind: if found.is_static() { "StaticPod" } else { found.kind.name },
        namespace: found.namespace().to_owned(),
        name: found.name().to_owned(),
        service_account: service_account(&pod).to_owned(),
        storage: storage_of(&pod),
        mode,
        next_restart,
        findings,
    }
}

/// `None` for what the webhook mends in every pod.
fn from_rule(found: &TillerWorkload, violation: &Violation, is_guarded: bool) -> Option<Finding> {
    let Violation { rule, action, message, fix, .. } = violation.clone();
    let is_for_repair = matches!(rule, Rule::DefaultServiceAccount | Rule::ConfigmapStorage);
    let fix = match action {
        // The check of the releases reports it, with their number.
        _ if rule == Rule::StrandedReleases => return None,
        _ if found.is_static() => {
            "admission can't reach a static pod: run this Tiller as a Deployment, and remove its file from the node"
                .into()
        }
        _ if rule == Rule::Retired => {
            let message = "its namespace is retired, but it is still there, and can start no pod";
            return Some(Finding::error(rule, found, message, Command::retire(found.namespace())));
        }
        Action::Patch if is_guarded && is_for_repair => {
            let message = format!("only repair mode mends {rule}, and without it Tiller would fall back");
            return Some(Finding::note(Rule::DependsOnRepair, found, message, fix));
        }
        Action::Patch if is_guarded || rule == Rule::NoGate => return None,
        Action::Patch if violation.leaves_tiller_open() => write_mutual_tls(found, "with tillerguard installed"),
        Action::Patch if !is_for_repair && !found.restart().commands.is_empty() => {
            Fix::after("with tillerguard installed and enforcing", found.restart())
        }
        Action::Warn => return Some(Finding::warning(rule, found, message, fix)),
        Action::Reject | Action::Patch => fix,
    };
    Some(Finding::error(rule, found, message, fix))
}

fn write_mutual_tls(found: &TillerWorkload, lead: &str) -> Fix {
    match found.ensure_restartable() {
        Ok(()) => Fix::after(lead, Command::setup(found.namespace())),
        Err(_) => {
            "run tillerguard harden FILE on its manifest, and apply the result where tillerguard is installed".into()
        }
    }
}

fn slipped_past(found: &TillerWorkload, pod: &str, rules: &[String], next_restart: NextRestart) -> Finding {
    let message = format!(
        "pod {pod} runs with {}: it started while the webhook was absent, down or not enforcing",
        rules.join(", ")
    );
    let fix = match next_restart {
        NextRestart::Refused => Command::setup(found.namespace()).into(),
        _ => found.restart(),
    };
    Finding::error(Rule::SlippedPast, found, message, fix)
}

fn exposure(found: &TillerWorkload, service: &Value) -> Option<Finding> {
    let spec = &service["spec"];
    let way = match text(&spec["type"]) {
        way @ ("NodePort" | "LoadBalancer") => way,
        _ if !items(&spec["externalIPs"]).is_empty() => "externalIPs",
        _ => return None,
    };
    found.is_selected_by(service).then(|| {
        let message = format!("Service {} opens it beyond the cluster, through {way}", name_of(service));
        let delete = Command::kubectl_in(found.namespace(), "delete service").arg(name_of(service));
        let fix = Fix::noting(delete, "Helm port-forwards, and needs none");
        Finding::error(Rule::ExposedService, found, message, fix)
    })
}

fn unguarded_namespaces(snapshot: &AuditSnapshot, report: &mut AuditReport) {
    let Some(default_mode) = snapshot.default_mode else { return };
    let is_lax = |mode: Mode| matches!(mode, Mode::Warn | Mode::Off);
    if is_lax(default_mode) {
        let message = format!(
            "a namespace with no mode label is in {default_mode} mode, so no Tiller there is refused or patched"
        );
        let fix = "once every Tiller is set up, install again without --default-mode or the warn overlay";
        report.findings.push(Finding::warning(
            Rule::NotEnforced,
            ObjectRef::new("Deployment", SYSTEM_NAMESPACE, "tillerguard"),
            message,
            fix,
        ));
    }
    for (name, namespace) in snapshot.namespaces.iter().flatten() {
        if namespace.has_mode_label && is_lax(namespace.settings.mode) && name != SYSTEM_NAMESPACE {
            let message =
                format!("it is in {} mode, so no Tiller there is refused or patched", namespace.settings.mode);
            let fix = Command::label_namespace(name, MODE_LABEL, Some("enforce"));
            report.findings.push(Finding::warning(Rule::NotEnforced, ObjectRef::namespace(name), message, fix));
        }
    }
}
