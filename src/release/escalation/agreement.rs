//! Whether a live object shows that a document of a record is true.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use crate::json::{field_mut, items, text};
use crate::names::MANAGED_BY;
use crate::release::manifest::{api_version_of, kind_of};
use crate::release::quantity::quantity;

const HOOK_ANNOTATION: &str = "helm.sh/hook";
/// Helm 3, Kubernetes or an earlier migration puts these on an object.
const ADDED_LABELS: [&str; 2] = [MANAGED_BY, "kubernetes.io/metadata.name"];
/// The fields that the API server fills in within the items of a list.
#[rustfmt::skip]
const DEFAULTED: [&str; 27] = [
    "admissionReviewVersions", "apiGroup", "apiVersion", "caBundle", "creationTimestamp", "defaultMode", "divisor",
    "failurePolicy", "failureThreshold", "imagePullPolicy", "kind", "matchPolicy", "nodePort", "pathType",
    "periodSeconds", "protocol", "reinvocationPolicy", "scheme", "scope", "sideEffects", "status", "successThreshold",
    "targetPort", "terminationMessagePath", "terminationMessagePolicy", "timeoutSeconds", "volumeMode",
];
/// The maps and lists that Kubernetes adds to a `spec`.
#[rustfmt::skip]
const ADDED_TO_SPEC: [&str; 12] = [
    "claimRef", "clusterIPs", "conversion", "finalizers", "ipFamilies", "persistentVolumeClaimRetentionPolicy",
    "policyTypes", "selector", "strategy", "tolerations", "updateStrategy", "volumeLifecycleModes",
];
const RBAC_FIELDS: [&str; 4] = ["aggregationRule", "roleRef", "rules", "subjects"];

/// How Helm writes a part of an object, which decides whether the live one may hold more than the document.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Write {
    Merged,
    /// What the document leaves out is lost, and a rule without its `resourceNames` is a wider one.
    Replaced,
}

pub fn is_labelled(object: &Value, release: &str) -> bool {
    ["release", "app.kubernetes.io/instance"].iter().any(|key| object["metadata"]["labels"][key] == release)
}

/// The top-level fields in which the two differ. Helm deletes a hook's object and makes it anew.
pub fn differences(document: &Value, live: &Value, release: &str, is_hook: bool) -> Vec<String> {
    let (document, write) = (with_string_data(document), if is_hook { Write::Replaced } else { Write::Merged });
    let is_aggregated = !live["aggregationRule"].is_null();
    let mut fields: Vec<&String> = entries(&document).chain(entries(live)).map(|(field, _)| field).collect();
    fields.sort();
    fields.dedup();
    fields.retain(|field| match (field.as_str(), &document[field], &live[field]) {
        ("apiVersion" | "kind" | "status", ..) | ("secrets" | "imagePullSecrets", Value::Null, _) => false,
        ("rules", own, _) if is_aggregated && is_blank(own) => false,
        ("metadata", ..) => !metadata_agrees(&document, live, release, is_hook),
        // A document that names an object and leaves its content out would agree with anything.
        (_, own, live) if is_blank(own) && (live.is_object() || live.is_array()) => {
            !is_blank(live) && kind_of(&document) != "Namespace"
        }
        (_, Value::Null, _) if document.get(field).is_none() => false,
        ("data" | "binaryData", own, live) => !agrees(field, own, live, Write::Replaced),
        ("spec", own, theirs) if !is_labelled(live, release) && !knows_each_part(own, theirs) => true,
        (_, own, live) => !agrees(field, own, live, write),
    });
    fields.into_iter().cloned().collect()
}

/// Takes out of the document whatever the live object does not confirm. Nothing is copied from the live one but what
/// a role or a binding says, since a record's readers may have no right to the rest.
pub fn narrow(document: &mut Value, live: &Value) {
    *document = with_string_data(document);
    let identity = ["apiVersion", "kind"].map(|field| (field, document[field].clone()));
    retain_agreed(document, live);
    for (field, value) in identity {
        document[field] = value;
    }
    copy_rbac(document, live);
}

/// Makes a role or a binding say what the live one says.
pub fn copy_rbac(document: &mut Value, live: &Value) {
    if !api_version_of(document).starts_with("rbac.authorization.k8s.io/") {
        return;
    }
    let Some(fields) = document.as_object_mut() else { return };
    for field in RBAC_FIELDS {
        match &live[field] {
            Value::Null => drop(fields.shift_remove(field)),
            _ if field == "rules" && !live["aggregationRule"].is_null() => drop(fields.shift_remove(field)),
            value => drop(fields.insert(field.into(), value.clone())),
        }
    }
}

fn retain_agreed(document: &mut Value, live: &Value) {
    let Some(fields) = document.as_object_mut() else { return };
    fields.retain(|field, own| {
        if own.is_object() && live[field].is_object() {
            retain_agreed(own, &live[field]);
        }
        agrees(field, own, &live[field], Write::Merged)
    });
}

/// Unless the live object's labels name the release, the document must know them all. A Namespace has little else to
/// compare, and takes all that is in it when it goes.
fn metadata_agrees(document: &Value, live: &Value, release: &str, is_hook: bool) -> bool {
    let (own, theirs) = (&document["metadata"], &live["metadata"]);
    let is_known = |(key, _): (&String, _)| ADDED_LABELS.contains(&key.as_str()) || !own["labels"][key].is_null();
    let is_its_own =
        is_labelled(live, release) || (kind_of(document) != "Namespace" && entries(&theirs["labels"]).all(is_known));
    let is_true = |(field, value): (&String, &Value)| {
        field == "namespace" || value.is_null() || agrees(field, value, &theirs[field], Write::Merged)
    };
    is_its_own && entries(own).all(is_true) && (!is_hook || theirs["annotations"][HOOK_ANNOTATION].is_string())
}

/// One guessed field must not claim an object that nothing else ties to the release.
fn knows_each_part(spec: &Value, live: &Value) -> bool {
    let mut parts = entries(live).filter(|(_, part)| (part.is_object() || part.is_array()) && !is_blank(part));
    parts.all(|(key, _)| !is_blank(&spec[key]) || ADDED_TO_SPEC.contains(&key.as_str()))
}

/// `field` is the name under which both values stand.
fn agrees(field: &str, document: &Value, live: &Value, write: Write) -> bool {
    match (document, live) {
        // To Kubernetes an empty selector is not the same as none, nor user 0 the same as no user.
        (_, Value::Null) if field.starts_with("runAs") || ["namespaceSelector", "podSelector"].contains(&field) => {
            document.is_null()
        }
        (_, Value::Null) => is_blank(document),
        (Value::Object(own), Value::Object(theirs)) => {
            let is_helms = |value: &Value| field == "labels" && ["Helm", "Tiller"].contains(&text(value));
            let is_default = |key: &str| DEFAULTED.contains(&key) || (field, key) == ("service", "port");
            let is_known = |(key, value): (&String, &Value)| {
                own.contains_key(key)
                    || is_blank(value)
                    || (!["data", "binaryData"].contains(&field) && is_default(key))
            };
            own.iter().all(|(key, own)| agrees(key, own, &live[key], write) || (is_helms(own) && is_helms(&live[key])))
                && (write == Write::Merged || theirs.iter().all(is_known))
        }
        (Value::Array(own), Value::Array(theirs)) => {
            own.len() == theirs.len()
                && own.iter().zip(theirs).all(|(own, theirs)| agrees(field, own, theirs, Write::Replaced))
        }
        // A null takes the field away, and `false` may be a restriction.
        (Value::Null, _) => is_blank(live) && !live.is_boolean() && !live.is_number(),
        // The API server fills in the group of a binding's role and subjects.
        _ if field == "apiGroup" && is_blank(document) => true,
        _ if ["cpu", "memory", "storage", "ephemeral-storage"].contains(&field) && quantity(live).is_some() => {
            quantity(document).zip(quantity(live)).is_some_and(|(own, theirs)| (own - theirs).abs() <= theirs * 1e-9)
        }
        _ => document == live,
    }
}

/// Whether the API server may have left the value out of the stored object.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Object(fields) => fields.is_empty(),
        Value::Array(_) => items(value).is_empty(),
        _ => *value == "" || *value == false || *value == 0,
    }
}

/// The document with a Secret's `stringData` where the API server puts it.
fn with_string_data(document: &Value) -> Value {
    let mut document = document.clone();
    let is_secret = kind_of(&document) == "Secret";
    let strings = document.as_object_mut().filter(|_| is_secret).and_then(|fields| fields.shift_remove("stringData"));
    for (key, value) in strings.iter().flat_map(entries) {
        *field_mut(&mut document, &["data", key]) = BASE64_STANDARD.encode(text(value)).into();
    }
    document
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flat_map(Map::iter)
}
