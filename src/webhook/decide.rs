//! From an admission request to a decision.

use super::report::Report;
use super::review::{Decision, Endpoint, Operation, Request, mentions_tiller};
use super::subject::Subject;
use super::{Namespaces, namespace_guard};
use crate::finding::Rule;
use crate::names::SYSTEM_NAMESPACE;
use crate::policy::{self, Action, Context, Mode, Stage, Verdict, Violation};
use crate::text::printable;
use crate::tiller;

/// `None` when the answer depends on a namespace that we have not read yet.
pub async fn decide(endpoint: Endpoint, request: &Request<'_>, namespaces: &Namespaces) -> Option<Decision> {
    let is_ours_to_judge = match (endpoint, request.operation) {
        (Endpoint::Mutate, operation) => operation == Operation::Create && request.kind == "Pod",
        (Endpoint::Validate, Operation::Delete) => {
            return Some(namespace_guard::refusal(request).map(|message| denial(403, message)).unwrap_or_default());
        }
        (Endpoint::Validate, operation) => operation != Operation::Connect,
    };
    let is_guarded = is_ours_to_judge && request.namespace != SYSTEM_NAMESPACE;
    let Some(subject) = is_guarded.then(|| Subject::read(request).transpose()).flatten() else {
        return Some(Decision::default());
    };
    let mut settings = namespaces.settings(request.namespace).await?;
    let needs_account =
        |pod| tiller::service_account(pod) == "default" && tiller::find(pod).is_ok_and(|tillers| !tillers.is_empty());
    let has_tiller_account = settings.mode != Mode::Repair
        || !subject.as_ref().is_ok_and(|subject| needs_account(subject.pod()))
        || namespaces.has_tiller_account(request.namespace).await;
    let gate_image =
        if settings.is_gated && endpoint == Endpoint::Mutate { namespaces.gate_image().await } else { None };
    let judged = subject.and_then(|subject| {
        if subject.is_mirror_pod(request) && settings.mode != Mode::Off {
            settings.mode = Mode::Warn;
        }
        settings.is_retired = settings.is_retired && !subject.was_a_tiller(request);
        let context = Context {
            namespace: request.namespace,
            settings,
            stage: if endpoint == Endpoint::Mutate || subject.is_template() {
                Stage::BeforePatch
            } else {
                Stage::Final
            },
            has_tiller_account,
            has_unmoved_releases: &|namespace| namespaces.has_unmoved_releases(namespace),
            gate_image: gate_image.as_deref(),
            warns_of_shut_out_neighbours: false,
        };
        let verdict = policy::judge(subject.pod(), &context)?;
        Ok(verdict
            .map(|verdict| conclude(endpoint, request, subject.name(request), &context, verdict))
            .unwrap_or_default())
    });
    Some(judged.unwrap_or_else(|error| unreadable(request, settings.mode, &error)))
}

fn unreadable(request: &Request<'_>, mode: Mode, error: &anyhow::Error) -> Decision {
    // The word may have stood outside the object, as in the name of Tiller's own account.
    if request.texts()[0].is_some_and(|object| object.starts_with('{') && !mentions_tiller(object)) {
        return Decision::default();
    }
    let message = printable(&format!("this {} may hold a Tiller, and can't be read: {error}", request.kind));
    tracing::warn!(uid = request.uid, namespace = request.namespace, reason = message, "could not judge an object");
    match mode {
        Mode::Warn | Mode::Off => Decision { warnings: vec![message], ..Decision::default() },
        Mode::Enforce | Mode::Repair => denial(400, message),
    }
}

fn conclude(
    endpoint: Endpoint,
    request: &Request<'_>,
    object: String,
    context: &Context<'_>,
    verdict: Verdict,
) -> Decision {
    let allowed = verdict.is_allowed();
    let Verdict { findings, patch } = verdict;
    // The mutator never denies: the validator, which sees what every mutator did, has the last word.
    let decision = match endpoint {
        Endpoint::Mutate if allowed => {
            Decision { patch, warnings: warnings(&findings, &[Action::Patch], context), denial: None }
        }
        Endpoint::Mutate => Decision { patch, ..Decision::default() },
        Endpoint::Validate if allowed => {
            Decision { warnings: warnings(&findings, &[Action::Patch, Action::Warn], context), ..Decision::default() }
        }
        Endpoint::Validate => denial(403, policy::refusal(&object, context.namespace, &findings)),
    };
    let (uid, namespace, user) = (request.uid.into(), request.namespace.into(), request.username.into());
    Report { endpoint, uid, namespace, object, user, mode: context.settings.mode, allowed, findings }.after_the_reply();
    decision
}

fn warnings(findings: &[Violation], actions: &[Action], context: &Context<'_>) -> Vec<String> {
    let mut warnings = Vec::new();
    for summary in findings.iter().filter(|finding| actions.contains(&finding.action)).map(Violation::summary) {
        if !warnings.contains(&summary) && warnings.len() < MAX_WARNINGS {
            warnings.push(summary);
        }
    }
    // Only the mutator can say this of a Pod: the validator gets it with TLS on.
    for finding in findings.iter().filter(|finding| finding.rule == Rule::PlaintextNeighbour) {
        warnings.extend(Some(finding.summary()).filter(|summary| !warnings.contains(summary)));
        warnings.push(finding.fix.to_string());
    }
    if findings.iter().any(|finding| finding.rule == Rule::NoClientAuth && finding.action == Action::Patch) {
        warnings.extend(policy::login_notice(context.namespace, context.settings.is_gated));
    }
    warnings
}

fn denial(code: u16, message: String) -> Decision {
    Decision { denial: Some((code, message)), ..Decision::default() }
}

/// The API server drops what passes 4,096 characters in all.
const MAX_WARNINGS: usize = 16;
