//! From an admission request to a decision.

use anyhow::{Result, ensure};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::lean::{self, Keep};
use super::review::{Decision, Operation, Request};
use super::{Namespaces, keep};
use crate::json::{items, text};
use crate::names::SYSTEM_NAMESPACE;
use crate::policy::workload::pod_pointer;
use crate::policy::{self, Action, Context, Finding, Mode, Rule, Stage, Verdict};
use crate::server::METRICS;
use crate::text::printable;
use crate::tiller;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Door {
    Mutate,
    Validate,
}

/// An object with a pod in it, as far as we read it.
struct Subject {
    /// Its kind, namespace and name.
    name: String,
    pod: Value,
    is_template: bool,
    is_mirror_pod: bool,
}

/// `None` when the answer depends on a namespace that we have not read yet.
pub async fn decide(door: Door, request: &Request<'_>, namespaces: &Namespaces) -> Option<Decision> {
    let is_ours_to_judge = match (door, request.operation) {
        (Door::Mutate, operation) => operation == Operation::Create && request.kind.kind == "Pod",
        (Door::Validate, Operation::Delete) => {
            return Some(keep::refusal(request).map(|message| denial(403, message)).unwrap_or_default());
        }
        (Door::Validate, operation) => operation != Operation::Connect,
    };
    let is_gated = is_ours_to_judge && request.namespace != SYSTEM_NAMESPACE;
    if !is_gated || !may_hold_a_tiller(request) {
        return Some(Decision::default());
    }
    let mut settings = namespaces.settings(&request.namespace).await?;
    let judged = read(request, settings.mode).and_then(|subject| {
        let Some(subject) = subject else { return Ok(Decision::default()) };
        if subject.is_mirror_pod && settings.mode != Mode::Off {
            settings.mode = Mode::Warn;
        }
        let context = Context {
            namespace: &request.namespace,
            settings,
            stage: if door == Door::Mutate || subject.is_template { Stage::BeforePatch } else { Stage::Final },
            has_unmoved_releases: &|namespace| namespaces.has_unmoved_releases(namespace),
        };
        let verdict = policy::judge(&subject.pod, &context)?;
        Ok(verdict.map(|verdict| conclude(door, request, &subject.name, &context, verdict)).unwrap_or_default())
    });
    Some(judged.unwrap_or_else(|error| {
        let message = printable(&format!("this {} may hold a Tiller, and can't be read: {error}", request.kind.kind));
        tracing::warn!(uid = request.uid, namespace = request.namespace, reason = message, "could not judge an object");
        match settings.mode {
            Mode::Warn | Mode::Off => Decision { warnings: vec![message], ..Decision::default() },
            Mode::Enforce | Mode::Repair => denial(400, message),
        }
    }))
}

/// Every Tiller has this word somewhere, unless a letter of it is escaped. What is no object is left to `read`.
fn may_hold_a_tiller(request: &Request<'_>) -> bool {
    let text = request.object.map_or("", RawValue::get);
    !text.starts_with('{') || ["tiller", "\\u006", "\\u007"].iter().any(|word| text.contains(word))
}

/// `None` when there is no pod, or the request leaves it as it was.
fn read(request: &Request<'_>, mode: Mode) -> Result<Option<Subject>> {
    let kind = request.kind.kind.as_str();
    let object = request.object.unwrap_or(RawValue::NULL);
    ensure!(object.get().starts_with('{'), "the review carries no object");
    let pointer = if kind == EPHEMERAL { Some("") } else { pod_pointer(kind) };
    let Some((pointer, pod)) = pointer.and_then(|pointer| Some((pointer, lean::find(object, pointer)?))) else {
        return Ok(None);
    };
    let is_template = !pointer.is_empty();

    let old =
        request.old_object.filter(|_| request.operation == Operation::Update).and_then(|old| lean::find(old, pointer));
    let spec_text = |pod| lean::find(pod, "/spec").map(RawValue::get);
    if old.is_some_and(|old| kind != EPHEMERAL && spec_text(old) == spec_text(pod)) {
        return Ok(None);
    }
    // Repair mode may take items out of a list, and a patch for that needs each item whole.
    let keep = if old.is_some() || mode == Mode::Repair { &POD_WITH_WHOLE_SPEC } else { &POD };
    let (pod, old) = (parse_pod(kind, pod, keep)?, old.map(|old| parse_pod(kind, old, keep)).transpose()?);
    let is_as_it_was = match &old {
        Some(old) if is_template => old["spec"] == pod["spec"],
        // A running Pod may be debugged or given a toleration, as long as its Tillers stay as they are.
        Some(old) => tillers(old)? == tillers(&pod)? && tiller::service_account(old) == tiller::service_account(&pod),
        None => false,
    };
    if is_as_it_was {
        return Ok(None);
    }
    let owner = if is_template { &lean::parse(object, &Keep::Only(&[("metadata", &METADATA)]))? } else { &pod };
    let metadata = &owner["metadata"];
    let name = metadata["name"].as_str().filter(|name| !name.is_empty()).unwrap_or(text(&metadata["generateName"]));
    let name = printable(&format!("{kind} {}/{name}", request.namespace));
    let is_mirror_pod = kind == "Pod" && is_mirror(metadata, &request.user_info.username);
    Ok(Some(Subject { name, pod, is_template, is_mirror_pod }))
}

fn parse_pod(kind: &str, json: &RawValue, keep: &Keep) -> Result<Value> {
    if kind != EPHEMERAL {
        return Ok(lean::parse(json, keep)?);
    }
    // Up to 1.21 these arrive without their pod, so its account can't be judged.
    let mut spec = lean::parse(json, &Keep::Only(&[("ephemeralContainers", &Keep::All)]))?;
    *crate::json::field_mut(&mut spec, &["serviceAccountName"]) = json!("unknown");
    Ok(json!({"spec": spec}))
}

fn tillers(pod: &Value) -> Result<Vec<&Value>> {
    Ok(tiller::find(pod)?.iter().map(|tiller| tiller.container).collect())
}

/// A mirror pod only reflects a static pod: a patch would not reach the node, and a denial would hide it.
/// No kubelet runs a Pod with this annotation, so forging one gains nothing.
fn is_mirror(metadata: &Value, username: &str) -> bool {
    metadata["annotations"][MIRROR].is_string()
        && (username.starts_with("system:node:")
            || items(&metadata["ownerReferences"]).iter().any(|owner| owner["kind"] == "Node"))
}

fn conclude(door: Door, request: &Request<'_>, object: &str, context: &Context<'_>, verdict: Verdict) -> Decision {
    let allowed = verdict.is_allowed();
    let Verdict { findings, patch } = verdict;
    let (door_name, mode): (&'static str, &'static str) = (door.into(), context.settings.mode.into());
    METRICS
        .decisions
        .get_or_create(&[("door", door_name), ("mode", mode), ("allowed", if allowed { "true" } else { "false" })])
        .inc();
    for finding in &findings {
        METRICS
            .findings
            .get_or_create(&[("rule", finding.rule.into()), ("mode", mode), ("action", finding.action.into())])
            .inc();
    }
    tracing::info!(
        door = door_name,
        uid = request.uid,
        namespace = request.namespace,
        object,
        user = request.user_info.username,
        mode,
        allowed,
        rules = findings.iter().map(|finding| finding.rule.into()).collect::<Vec<&str>>().join(","),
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
        Door::Validate => denial(403, policy::refusal(object, context.namespace, &findings)),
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

fn denial(code: u16, message: String) -> Decision {
    Decision { denial: Some((code, message)), ..Decision::default() }
}

/// The API server drops what passes 4,096 characters in all.
const MAX_WARNINGS: usize = 16;
const EPHEMERAL: &str = "EphemeralContainers";
const MIRROR: &str = "kubernetes.io/config.mirror";

const ALL: &Keep = &Keep::All;
const METADATA: Keep = Keep::Only(&[
    ("name", ALL),
    ("generateName", ALL),
    ("labels", ALL),
    ("annotations", &Keep::Only(&[(MIRROR, ALL)])),
    ("ownerReferences", &Keep::Only(&[("kind", ALL)])),
]);
const PROBE: &Keep = &Keep::Only(&[("tcpSocket", ALL), ("grpc", ALL)]);
const CONTAINER: &Keep = &Keep::Only(&[
    ("name", ALL),
    ("image", ALL),
    ("command", ALL),
    ("args", ALL),
    ("env", ALL),
    ("envFrom", ALL),
    ("ports", &Keep::Only(&[("name", ALL), ("containerPort", ALL)])),
    ("volumeMounts", ALL),
    ("livenessProbe", PROBE),
    ("readinessProbe", PROBE),
    ("startupProbe", PROBE),
]);
/// What `policy` reads.
const SPEC: Keep = Keep::Only(&[
    ("containers", CONTAINER),
    ("initContainers", CONTAINER),
    ("ephemeralContainers", CONTAINER),
    ("volumes", &Keep::Only(&[("name", ALL), ("secret", ALL)])),
    ("serviceAccount", ALL),
    ("serviceAccountName", ALL),
    ("automountServiceAccountToken", ALL),
    ("hostNetwork", ALL),
]);
const POD: Keep = Keep::Only(&[("metadata", &METADATA), ("spec", &SPEC)]);
const POD_WITH_WHOLE_SPEC: Keep = Keep::Only(&[("metadata", &METADATA), ("spec", ALL)]);
