//! The webhook's view of each Tiller, what it has not reached, and what exposes a Tiller.

use serde_json::Value;

use super::report::{AuditReport, AuditedWorkload, NextRestart, Risk};
use super::snapshot::AuditSnapshot;
use crate::cluster::inventory::{TillerWorkload, is_leaving, storage_of};
use crate::cluster::name_of;
use crate::json::{items, text};
use crate::names::{MODE_LABEL, SYSTEM_NAMESPACE};
use crate::ops::workload::TemplateChange;
use crate::policy::{self, Action, Context, Finding, Mode, NamespaceSettings, Rule, Stage};
use crate::tiller::service_account;

/// Leads a fix that takes the signer.
pub const ONCE_INSTALLED: &str = "with tillerguard installed: ";

pub fn check(snapshot: &AuditSnapshot, report: &mut AuditReport) {
    for found in &snapshot.tillers {
        let mut row = row(snapshot, found);
        row.findings.extend(snapshot.services.iter().filter_map(|service| exposure(found, service)));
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
    let findings = |pod: &Value, stage: Stage| {
        judge(snapshot, found, pod, stage).map(|verdict| verdict.findings).unwrap_or_default()
    };
    let template = findings(found.template(), Stage::BeforePatch);
    let has = |action: Action| template.iter().any(|finding| finding.action == action);
    let next_restart = match () {
        () if found.is_static() => NextRestart::OutOfReach,
        () if has(Action::Reject) => NextRestart::Refused,
        () if has(Action::Patch) => NextRestart::Patched,
        () => NextRestart::Unchanged,
    };
    let mode = snapshot.mode(found.namespace());
    let is_guarded = matches!(mode, Some(Mode::Enforce | Mode::Repair)) && !found.is_static();
    let mut risks: Vec<Risk> = template.iter().filter_map(|finding| from_rule(found, finding, is_guarded)).collect();
    if is_guarded && template.iter().any(Finding::leaves_tiller_open) {
        let message = "only the webhook keeps it shut, so it comes back open if it restarts while tillerguard is off";
        risks.push(Risk::warning("depends-on-webhook", found.describe(), message, write_mutual_tls(found)));
    }

    for pod in found.pods.iter().filter(|pod| !is_leaving(pod)) {
        let is_broken = |finding: &Finding| finding.action == Action::Reject && finding.rule != Rule::Retired;
        let (ungated, broken): (Vec<_>, Vec<_>) =
            findings(pod, Stage::Final).into_iter().filter(is_broken).partition(|finding| finding.rule == Rule::NoGate);
        risks.extend(ungated.iter().map(|finding| {
            let message =
                format!("pod {} runs with no gate, so its calls are neither checked nor recorded", name_of(pod));
            Risk::error(Rule::NoGate.into(), found.describe(), message, &finding.fix)
        }));
        // Where no webhook patches, the template's findings have said it all.
        let is_news = |finding: &Finding| is_guarded || template.iter().all(|known| known.rule != finding.rule);
        let broken: Vec<String> = broken.into_iter().filter(is_news).map(|finding| finding.rule.to_string()).collect();
        if !broken.is_empty() {
            risks.push(slipped_past(found, name_of(pod), &broken, next_restart));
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
        findings: risks,
    }
}

/// `None` for what the webhook mends in every pod.
fn from_rule(found: &TillerWorkload, finding: &Finding, is_guarded: bool) -> Option<Risk> {
    let (object, rule) = (found.describe(), finding.rule.into());
    let is_for_repair = matches!(finding.rule, Rule::DefaultServiceAccount | Rule::ConfigmapStorage);
    Some(match finding.action {
        // The check of the releases reports it, with their number.
        _ if finding.rule == Rule::StrandedReleases => return None,
        _ if found.is_static() => {
            let fix = "admission can't reach a static pod: run this Tiller as a Deployment, and remove its file from \
                       the node";
            Risk::error(rule, object, &finding.message, fix)
        }
        _ if finding.rule == Rule::Retired => {
            let fix = format!("tillerguard retire -n {0} --backup {0}-helm2.backup", found.namespace());
            Risk::error(rule, object, "its namespace is retired, but it is still there, and can start no pod", fix)
        }
        Action::Patch if is_guarded && is_for_repair => {
            let message = format!("only repair mode mends {rule}, and without it Tiller would fall back");
            Risk::note("depends-on-repair", object, message, &finding.fix)
        }
        Action::Patch if is_guarded || finding.rule == Rule::NoGate => return None,
        Action::Patch if finding.leaves_tiller_open() => {
            let fix = format!("{ONCE_INSTALLED}{}", write_mutual_tls(found));
            Risk::error(rule, object, &finding.message, fix)
        }
        Action::Patch if !is_for_repair => {
            let fix = format!("with tillerguard installed and enforcing: {}", found.restart_command());
            Risk::error(rule, object, &finding.message, fix)
        }
        Action::Warn => Risk::warning(rule, object, &finding.message, &finding.fix),
        Action::Reject | Action::Patch => Risk::error(rule, object, &finding.message, &finding.fix),
    })
}

fn write_mutual_tls(found: &TillerWorkload) -> String {
    match TemplateChange::none(found).ensure_restartable() {
        Ok(()) => format!("tillerguard setup -n {}", found.namespace()),
        Err(_) => "run tillerguard harden on its manifest, and apply the result".into(),
    }
}

fn slipped_past(found: &TillerWorkload, pod: &str, rules: &[String], next_restart: NextRestart) -> Risk {
    let message = format!(
        "pod {pod} runs with {}: it started while the webhook was absent, down or not enforcing",
        rules.join(", ")
    );
    let fix = match next_restart {
        NextRestart::Refused => format!("tillerguard setup -n {}", found.namespace()),
        _ => found.restart_command(),
    };
    Risk::error("slipped-past", found.describe(), message, fix)
}

fn exposure(found: &TillerWorkload, service: &Value) -> Option<Risk> {
    let spec = &service["spec"];
    let way = match text(&spec["type"]) {
        way @ ("NodePort" | "LoadBalancer") => way,
        _ if !items(&spec["externalIPs"]).is_empty() => "externalIPs",
        _ => return None,
    };
    found.is_selected_by(service).then(|| {
        let message = format!("Service {} opens it beyond the cluster, through {way}", name_of(service));
        let fix = format!(
            "kubectl -n {} delete service {} # Helm port-forwards, and needs none",
            found.namespace(),
            name_of(service)
        );
        Risk::error("exposed-service", found.describe(), message, fix)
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
        report.findings.push(Risk::warning(
            "not-enforced",
            format!("Deployment {SYSTEM_NAMESPACE}/tillerguard"),
            message,
            fix,
        ));
    }
    for (name, namespace) in snapshot.namespaces.iter().flatten() {
        if namespace.has_mode_label && is_lax(namespace.settings.mode) && name != SYSTEM_NAMESPACE {
            let message =
                format!("it is in {} mode, so no Tiller there is refused or patched", namespace.settings.mode);
            let fix = format!("kubectl label --overwrite namespace {name} {MODE_LABEL}=enforce");
            report.findings.push(Risk::warning("not-enforced", format!("Namespace {name}"), message, fix));
        }
    }
}
