//! Whether a Tiller's namespace is really guarded. A platform may have narrowed our webhooks, or they may be down.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};

use super::report::{AuditReport, Check};
use super::snapshot::AuditSnapshot;
use crate::cluster::inventory::TillerWorkload;
use crate::cluster::kinds;
use crate::concurrent;
use crate::finding::{Command, Finding, Fix, ObjectRef, Rule};
use crate::names::SYSTEM_NAMESPACE;
use crate::policy::Mode;
use crate::text::explain;

pub async fn check(snapshot: &AuditSnapshot, report: &mut AuditReport) {
    let mut namespaces: BTreeSet<&str> = snapshot.tillers.iter().map(TillerWorkload::namespace).collect();
    namespaces.retain(|namespace| matches!(snapshot.mode(namespace), Some(Mode::Enforce | Mode::Repair)));
    let try_out = async |namespace| Ok((namespace, snapshot.cluster.try_out(kinds::POD, &unsafe_pod(namespace)).await));
    for (namespace, tried) in concurrent::all(namespaces, try_out).await.unwrap_or_default() {
        let finding = judge(namespace, tried);
        report.record(Check::WebhookRefuses, namespace, finding.is_none());
        report.findings.extend(finding);
    }
}

/// No mode repairs its storage, and it meets the restricted level, so that nothing else refuses it first.
fn unsafe_pod(namespace: &str) -> Value {
    let security = json!({
        "runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    let container =
        json!({"name": "tiller", "image": "tiller", "args": ["--storage=audit"], "securityContext": security});
    kinds::POD.object(namespace, "tillerguard-audit", json!({"spec": {"containers": [container]}}))
}

fn judge(namespace: &str, tried: Result<Value>) -> Option<Finding> {
    let object = ObjectRef::namespace(namespace);
    match tried.map_err(|error| explain(&error)) {
        Err(refusal) if refusal.contains(".tillerguard.dev\" denied") => None,
        // A quota is checked after every webhook.
        Err(refusal) if !refusal.contains(" quota: ") => {
            let message = format!("a dry run could not show that the webhook guards it: {refusal}");
            let fix = "run audit as someone who may create a pod there";
            Some(Finding::note(Rule::GuardUntested, object, message, fix))
        }
        _ => {
            let message =
                "a dry run of an unsafe Tiller got past the webhook, which is down or made to skip this namespace";
            let webhooks = Command::kubectl("get validatingwebhookconfiguration tillerguard -o yaml");
            let look = Fix::run([Command::kubectl_in(SYSTEM_NAMESPACE, "get pods"), webhooks]);
            let fix = Fix::after("see whether its pods are ready and its namespaceSelector is as installed", look);
            Some(Finding::error(Rule::NotGuarded, object, message, fix))
        }
    }
}
