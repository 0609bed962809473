//! From an admission request to a decision.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::Namespaces;
use super::review::{Decision, Operation, Request};
use crate::json::{items, text};
use crate::names::SYSTEM_NAMESPACE;
use crate::policy::workload::pod_pointer;
use crate::policy::{self, Action, Context, Finding, Mode, Rule, Stage, Verdict};
use crate::text::printable;
use crate::tiller::{self, Malformed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Door {
    Mutate,
    Validate,
}

/// `None` when the answer depends on a namespace that we have not read yet.
pub async fn decide(door: Door, request: &Request, namespaces: &Namespaces) -> Option<Decision> {
    let kind = request.kind.kind.as_str();
    let is_ours_to_judge = match (door, request.operation) {
        (Door::Mutate, operation) => operation == Operation::Create && kind == "Pod",
        (Door::Validate, operation) => matches!(operation, Operation::Create | Operation::Update),
    };
    if !is_ours_to_judge || request.namespace == SYSTEM_NAMESPACE {
        return Some(Decision::default());
    }
    if !request.object.is_object() {
        return Some(denial(400, format!("the review of this {} carries no object", printable(kind))));
    }
    let Some(pod) = pod_of(kind, &request.object) else { return Some(Decision::default()) };
    let old_pod = pod_of(kind, &request.old_object).filter(|_| request.operation == Operation::Update);
    let is_unchanged = old_pod.as_ref().is_some_and(|old| old["spec"] == pod["spec"]);
    if is_unchanged || tiller::find(&pod).is_ok_and(|tillers| tillers.is_empty()) {
        return Some(Decision::default());
    }

    let mut settings = namespaces.settings(&request.namespace).await?;
    if settings.mode != Mode::Off && is_mirror_pod(request) {
        settings.mode = Mode::Warn;
    }
    let is_template = pod_pointer(kind).is_some_and(|pointer| !pointer.is_empty());
    let context = Context {
        namespace: &request.namespace,
        settings,
        stage: if door == Door::Mutate || is_template { Stage::BeforePatch } else { Stage::Final },
        has_unmoved_releases: &|namespace| namespaces.has_unmoved_releases(namespace),
    };
    Some(match judge(&pod, old_pod.as_deref().filter(|_| !is_template), &context) {
        Ok(Some(verdict)) => conclude(door, request, &context, verdict),
        Ok(None) => Decision::default(),
        Err(error) => denial(400, format!("{}: {error}", describe(request))),
    })
}

fn pod_of<'a>(kind: &str, object: &'a Value) -> Option<Cow<'a, Value>> {
    if kind == "EphemeralContainers" {
        // Up to 1.21 these arrive without their pod, so its account can't be judged.
        let spec = json!({"serviceAccountName": "unknown", "ephemeralContainers": object["ephemeralContainers"]});
        return Some(Cow::Owned(json!({"spec": spec})));
    }
    object.pointer(pod_pointer(kind)?).map(Cow::Borrowed)
}

/// A running Pod may be debugged or given a toleration, as long as its Tillers stay as they are.
fn judge(pod: &Value, running: Option<&Value>, context: &Context<'_>) -> Result<Option<Verdict>, Malformed> {
    fn tillers(pod: &Value) -> Result<Vec<&Value>, Malformed> {
        Ok(tiller::find(pod)?.iter().map(|tiller| tiller.container).collect())
    }
    if let Some(running) = running
        && tillers(running)? == tillers(pod)?
        && tiller::service_account(running) == tiller::service_account(pod)
    {
        return Ok(None);
    }
    policy::judge(pod, context)
}

/// A mirror pod only reflects a static pod: a patch would not reach the node, and a denial would hide it.
/// No kubelet runs a Pod with this annotation, so forging one gains nothing.
fn is_mirror_pod(request: &Request) -> bool {
    let metadata = &request.object["metadata"];
    request.kind.kind == "Pod"
        && metadata["annotations"]["kubernetes.io/config.mirror"].is_string()
        && (request.user_info.username.starts_with("system:node:")
            || items(&metadata["ownerReferences"]).iter().any(|owner| owner["kind"] == "Node"))
}

fn conclude(door: Door, request: &Request, context: &Context<'_>, verdict: Verdict) -> Decision {
    let object = describe(request);
    let allowed = verdict.is_allowed();
    let Verdict { findings, patch } = verdict;
    let rules: Vec<&str> = findings.iter().map(|finding| finding.rule.into()).collect();
    tracing::info!(
        door = <&str>::from(door),
        uid = request.uid,
        namespace = request.namespace,
        object,
        user = request.user_info.username,
        mode = %context.settings.mode,
        allowed,
        rules = rules.join(","),
        "judged a Tiller"
    );
    // The mutator never denies: the validator, which sees what every mutator did, has the last word.
    match door {
        Door::Mutate if allowed => {
            Decision { patch, warnings: warnings(&findings, &[Action::Patch], context), denial: None }
        }
        Door::Mutate => Decision { patch, ..Decision::default() },
        Door::Validate if allowed => {
            Decision { warnings: warnings(&findings, &[Action::Patch, Action::Warn], context), ..Decision::default() }
        }
        Door::Validate => denial(403, policy::refusal(&object, context.namespace, &findings)),
    }
}

fn warnings(findings: &[Finding], actions: &[Action], context: &Context<'_>) -> Vec<String> {
    let mut warnings = Vec::new();
    for summary in findings.iter().filter(|finding| actions.contains(&finding.action)).map(Finding::summary) {
        if !warnings.contains(&summary) && warnings.len() < MAX_WARNINGS {
            warnings.push(summary);
        }
    }
    if findings.iter().any(|finding| finding.rule == Rule::NoClientAuth && finding.action == Action::Patch) {
        warnings.extend(policy::login_notice(context.namespace));
    }
    warnings
}

fn describe(request: &Request) -> String {
    let metadata = &request.object["metadata"];
    let name = metadata["name"].as_str().filter(|name| !name.is_empty()).unwrap_or(text(&metadata["generateName"]));
    printable(&format!("{} {}/{name}", request.kind.kind, request.namespace))
}

fn denial(code: u16, message: String) -> Decision {
    Decision { denial: Some((code, message)), ..Decision::default() }
}

/// The API server drops what passes 4,096 characters in all.
const MAX_WARNINGS: usize = 16;
