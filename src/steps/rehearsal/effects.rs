//! From the writes of an upgrade to what its user should know.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::advice::Templates;
use super::fields::{self, FieldPath};
use super::proxy::redact::is_harmless;
use super::proxy::{Outcome, RecordedWrites, Write};
use super::report::{Change, Effect, EffectKind};
use crate::cluster::{annotation, name_of, namespace_of};
use crate::json::{field_mut, text};
use crate::release::convert::selector_change::{self, RenderFailure, SelectorChange};
use crate::release::helm3::content::HelmRecord;
use crate::release::manifest::kind_of;
use crate::text::some_of;

const LACKS_RIGHT: &str = "forbidden: User";
const GET_THE_RIGHT: &str = "rehearse and upgrade as someone who has this right";
const POD_TEMPLATES: [&[&str]; 2] = [&["spec", "template"], &["spec", "jobTemplate", "spec", "template"]];

/// `release` stands for the object when the server refused none.
pub fn failures(log: &RecordedWrites, failure: Option<&RenderFailure>, release: &str) -> Vec<Effect> {
    let mut effects = Vec::new();
    for write in &log.writes {
        let Outcome::Refused { message, fields, hook } = &write.outcome else { continue };
        let who = hook.map_or("the server refuses it".into(), |event| format!("this {event} hook can't be made"));
        let fix = fix_for_refusal(message, hook.is_some());
        let message = format!("{who}: {}", log.secrets.redact(message));
        let fields =
            fields.iter().map(|field| field.split_whitespace().next().unwrap_or_default().to_owned()).collect();
        effects.push(Effect { kind: EffectKind::Fails, object: write.object(), fields, message, fix: fix.into() });
    }
    if let Some(RenderFailure::SelectorChanges(changes)) = failure {
        effects.extend(selector_changes(changes));
    }
    if let Some(RenderFailure::Error(error)) = failure.filter(|_| effects.is_empty()) {
        let fix = if error.contains(LACKS_RIGHT) {
            GET_THE_RIGHT
        } else {
            "mend the chart or its values, and rehearse with --chart; `releases chart` saves the stored one"
        };
        let (object, message) = (release.to_owned(), format!("Helm stops: {}", log.secrets.redact(error)));
        effects.push(Effect { kind: EffectKind::Fails, object, fields: Vec::new(), message, fix: fix.into() });
    }
    effects
}

/// These are not redacted: they hold only names and labels, and their commands must stay whole.
fn selector_changes(changes: &[SelectorChange]) -> impl Iterator<Item = Effect> {
    changes.iter().map(|change| Effect {
        kind: EffectKind::Fails,
        object: change.workload.clone(),
        fields: vec!["spec.selector".into()],
        message: format!("post-render refuses it: it {}", change.message),
        fix: selector_change::advice(changes, |command| format!("`{command}`")).join(" ").into(),
    })
}

fn fix_for_refusal(message: &str, is_hook: bool) -> &'static str {
    let is_frozen = ["immutable", "may not change", "updates to"].iter().any(|words| message.contains(words));
    match is_hook {
        _ if message.contains(LACKS_RIGHT) => GET_THE_RIGHT,
        true if message.contains("already exists") => "delete the live object first, or upgrade with --no-hooks",
        true => "mend the hook in the chart, or upgrade with --no-hooks",
        false if is_frozen => "make the chart render the live value, or delete the object so that Helm makes it anew",
        false => "mend the chart or its values so that the server takes this object",
    }
}

/// `current` is the revision that the upgrade starts from, and `namespace` the release's.
pub fn of_writes(
    log: &RecordedWrites,
    current: &HelmRecord,
    namespace: &str,
    templates: &Templates<'_>,
) -> Vec<Effect> {
    let (old, new) = (current.objects(), log.record.as_ref().map(HelmRecord::objects).unwrap_or_default());
    let mut effects = Vec::new();
    for write in &log.writes {
        let [old, new] = [&old, &new].map(|manifest| in_manifest(manifest, write, namespace));
        match &write.outcome {
            Outcome::Updated { live, result } => {
                let changed = fields::changed(live, result);
                if let Some((old, new)) = old.zip(new) {
                    let is_undone = |field: &&FieldPath| {
                        fields::is_live_change(field, live, &old, &new) && !is_from_conversion(field, live)
                    };
                    let undone: Vec<&FieldPath> = changed.iter().filter(is_undone).collect();
                    effects.extend(undoing(write, &undone, live, result, templates));
                }
                effects.extend(changing_data(write, &changed, live, templates));
                effects.extend(restart(write, &changed, live, result));
            }
            // The Job that takes its place is reported.
            Outcome::Deleted { .. } if is_repeated_job(log, write) => {}
            Outcome::Deleted { live, hook } => {
                effects.push(deletion(write, *hook));
                if let Some(again) = made_again(log, write) {
                    effects.extend(changing_data(write, &fields::changed(live, &as_stored(again)), live, templates));
                }
            }
            Outcome::DeletedWithAccount(account) => {
                let message = format!("it is a token of ServiceAccount {account}, and is deleted with it");
                let fix = "keep the ServiceAccount, or give a new token to whatever uses this one";
                effects.push(effect(EffectKind::Deletes, write, &[], &message, fix));
            }
            Outcome::Created { hook: None, .. } if old.is_some() => {
                let message = "it was deleted after Helm had made it, and the upgrade makes it again";
                let fix = "if it should stay away, switch it off in the chart's values, or take it out of the chart";
                effects.push(effect(EffectKind::UndoesLiveChange, write, &[], message, fix));
            }
            Outcome::Created { hook: Some(event), .. } if ["Job", "Pod"].contains(&write.kind.as_str()) => {
                let message = format!("Helm runs it as a {event} hook, and a dry run can't show what it does");
                effects.push(effect(EffectKind::Untried, write, &[], &message, "read it, or upgrade with --no-hooks"));
            }
            Outcome::Untried(reason) => {
                let fix = "compare what the chart renders for it with the live object yourself";
                effects.push(effect(EffectKind::Untried, write, &[], reason, fix));
            }
            Outcome::Created { .. } | Outcome::Refused { .. } => {}
        }
    }
    effects
}

pub fn changes(writes: &[Write]) -> Vec<Change> {
    let mut changes = Vec::new();
    for write in writes {
        let (action, fields) = match &write.outcome {
            Outcome::Created { .. } => ("create", Vec::new()),
            Outcome::Deleted { .. } | Outcome::DeletedWithAccount(_) => ("delete", Vec::new()),
            Outcome::Updated { live, result } => ("update", fields::changed(live, result)),
            Outcome::Refused { .. } | Outcome::Untried(_) => continue,
        };
        if action != "update" || !fields.is_empty() {
            changes.push(Change {
                object: write.object(),
                action,
                fields: fields.iter().map(FieldPath::to_string).collect(),
            });
        }
    }
    changes
}

/// `v1` of these kinds refuses some of what Tiller wrote as `v1beta1`, so there the converted record is not Tiller's word.
fn is_from_conversion(field: &FieldPath, live: &Value) -> bool {
    match kind_of(live) {
        "CustomResourceDefinition" => {
            let is_schema = field.is_under(&["spec", "versions"]) && field.has_key("schema");
            (is_schema && live["spec"]["preserveUnknownFields"] == true) || field.has_key("api-approved.kubernetes.io")
        }
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => {
            field.has_key("sideEffects") && ["Unknown", "Some"].contains(&text(field.of(live)))
        }
        _ => false,
    }
}

fn undoing(
    write: &Write,
    fields: &[&FieldPath],
    live: &Value,
    result: &Value,
    templates: &Templates<'_>,
) -> Option<Effect> {
    let describe = |field: &&FieldPath| match (field.of(live), field.of(result)) {
        (Value::String(now), Value::String(then)) if field.last_key() == "image" && field.is_under(&["spec"]) => {
            format!("{field} from {now} to {then}")
        }
        // Any other text may be a password, as in a container's variables.
        (now @ (Value::Number(_) | Value::Bool(_)), then @ (Value::Number(_) | Value::Bool(_)))
            if is_harmless(write, field) =>
        {
            format!("{field} from {now} to {then}")
        }
        _ => field.to_string(),
    };
    let cause = if fields.iter().all(|field| field.of(live).is_null()) {
        "something outside Helm, or an older Kubernetes, dropped a field, and the upgrade adds"
    } else {
        "it was changed outside Helm, and the upgrade resets"
    };
    let message = format!("{cause} {}", some_of(fields.iter().map(describe)));
    (!fields.is_empty()).then(|| {
        effect(EffectKind::UndoesLiveChange, write, fields, &message, &templates.how_to_keep(write, fields, live))
    })
}

fn changing_data(write: &Write, changed: &[FieldPath], live: &Value, templates: &Templates<'_>) -> Option<Effect> {
    let is_data = |field: &&FieldPath| field.is_under(&["data"]) || field.is_under(&["binaryData"]);
    let keys: Vec<&FieldPath> = changed.iter().filter(is_data).filter(|field| !field.of(live).is_null()).collect();
    if keys.is_empty() || write.resource.api_version != "v1" {
        return None;
    }
    let message =
        format!("the upgrade replaces or removes the value of {}", some_of(keys.iter().map(|key| key.last_key())));
    Some(effect(EffectKind::ChangesData, write, &keys, &message, &templates.how_to_keep(write, &keys, live)))
}

fn restart(write: &Write, changed: &[FieldPath], live: &Value, result: &Value) -> Option<Effect> {
    let has_pods = |keys: &&[&str]| keys.iter().fold(live, |value, key| &value[key])["spec"]["containers"].is_array();
    let template = POD_TEMPLATES.into_iter().find(has_pods)?;
    let fields: Vec<&FieldPath> = changed.iter().filter(|field| field.is_under(template)).collect();
    let consequence = match write.kind.as_str() {
        "CronJob" => "its next Jobs get other pods",
        "ReplicaSet" | "ReplicationController" => "its pods change as they are replaced",
        _ if result["spec"]["updateStrategy"]["type"] == "OnDelete" => "its pods change as they are deleted",
        _ => "its pods restart",
    };
    let names = some_of(&fields);
    let (message, fix) = if fields.iter().all(|field| field.of(live) == "Tiller" && field.of(result) == "Helm") {
        let fix = "upgrade at a time when that does no harm, or write Tiller in place of .Release.Service there";
        (format!("{consequence}, only because the label that says Tiller becomes Helm: {names}"), fix)
    } else {
        (format!("{consequence}, because the upgrade changes {names}"), "upgrade at a time when that does no harm")
    };
    (!fields.is_empty()).then(|| effect(EffectKind::RestartsPods, write, &fields, &message, fix))
}

fn deletion(write: &Write, hook: Option<&str>) -> Effect {
    let what = match write.kind.as_str() {
        "Namespace" => "it and everything in it",
        "CustomResourceDefinition" => "it and every object of its kind",
        "PersistentVolumeClaim" => "it, which may delete its volume",
        _ => "it",
    };
    let (message, fix) = match hook {
        Some(event) => (
            format!("it is a {event} hook, so Helm deletes {what}, and then makes it anew"),
            format!(
                "to keep it, upgrade with --no-hooks, or take {event} out of its helm.sh/hook annotation in the chart"
            ),
        ),
        None => (
            format!("the chart no longer renders it, so Helm deletes {what}"),
            "to keep it, give the live object the annotation helm.sh/resource-policy=keep".into(),
        ),
    };
    effect(EffectKind::Deletes, write, &[], &message, &fix)
}

/// Whether the write deletes a hook's Job or Pod whose chart asks for that, so that Tiller did it at each upgrade too.
pub fn is_repeated_job(log: &RecordedWrites, deletion: &Write) -> bool {
    let asks_for_it = |hook: &Value| annotation(hook, "helm.sh/hook-delete-policy").contains("before-hook-creation");
    matches!(deletion.outcome, Outcome::Deleted { hook: Some(_), .. })
        && ["Job", "Pod"].contains(&deletion.kind.as_str())
        && made_again(log, deletion).is_some_and(asks_for_it)
}

/// What a hook puts in place of the object that it has deleted.
fn made_again<'a>(log: &'a RecordedWrites, deletion: &Write) -> Option<&'a Value> {
    log.writes.iter().filter(|write| write.resource == deletion.resource).find_map(|write| match &write.outcome {
        Outcome::Created { object, .. } => Some(object),
        _ => None,
    })
}

fn in_manifest(manifest: &[Value], write: &Write, release_namespace: &str) -> Option<Value> {
    let is_it = |object: &&Value| {
        let namespace = Some(namespace_of(object)).filter(|own| !own.is_empty()).unwrap_or(release_namespace);
        (kind_of(object), name_of(object)) == (&write.kind, &write.resource.name)
            && ["", namespace].contains(&write.resource.namespace.as_str())
    };
    manifest.iter().rfind(is_it).map(as_stored)
}

/// A Secret's `stringData` is stored in its `data`, and base64 without its line breaks.
pub fn as_stored(object: &Value) -> Value {
    let mut stored = object.clone();
    if kind_of(object) == "Secret" {
        for (key, value) in object["data"].as_object().into_iter().flatten() {
            stored["data"][key] = text(value).replace(['\r', '\n'], "").into();
        }
        for (key, value) in object["stringData"].as_object().into_iter().flatten() {
            *field_mut(&mut stored, &["data", key]) = BASE64_STANDARD.encode(text(value)).into();
        }
    }
    stored
}

fn effect(kind: EffectKind, write: &Write, fields: &[&FieldPath], message: &str, fix: &str) -> Effect {
    let fields = fields.iter().map(ToString::to_string).collect();
    Effect { kind, object: write.object(), fields, message: message.to_owned(), fix: fix.into() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_a_conversion_had_to_change_is_no_live_change() {
        let definition = |is_old: bool, version: Value| json!({"kind": "CustomResourceDefinition", "spec": {"preserveUnknownFields": is_old, "versions": [version]}});
        let webhook = |effects| json!({"kind": "MutatingWebhookConfiguration", "webhooks": [{"sideEffects": effects}]});
        for (live, result, expected) in [
            (definition(true, json!({})), definition(true, json!({"schema": {}})), true),
            (definition(false, json!({})), definition(false, json!({"schema": {}})), false),
            (definition(true, json!({"served": false})), definition(true, json!({"served": true})), false),
            (webhook("Unknown"), webhook("None"), true),
            (webhook("NoneOnDryRun"), webhook("None"), false),
        ] {
            assert_eq!(is_from_conversion(&fields::changed(&live, &result)[0], &live), expected, "{live}");
        }
    }
}
