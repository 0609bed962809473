//! What an upgrade asked of the server, and what the server would have done.

use serde_json::Value;

use super::Resource;
use super::redact::SecretValues;
use crate::json::{items, text};
use crate::release::helm3::content::HelmRecord;
use crate::release::manifest::kind_of;

#[derive(Default)]
pub struct RecordedWrites {
    /// In the order of the upgrade, with those of its hooks.
    pub writes: Vec<Write>,
    /// The new revision. `None` if Helm stopped before it.
    pub record: Option<HelmRecord>,
    /// The same, as far as a Secret's `data`.
    pub record_secret: Option<Value>,
    pub secrets: SecretValues,
    /// What the user may not read. Helm passes over such an object where it would delete it.
    pub forbidden_reads: Vec<Resource>,
    /// A failure that is the rehearsal's own, and not the upgrade's. It stands even if Helm succeeds.
    pub(super) fault: Option<String>,
    pub(super) open_calls: isize,
}

pub struct Write {
    pub resource: Resource,
    pub kind: String,
    pub outcome: Outcome,
}

pub enum Outcome {
    Created {
        object: Value,
        hook: Option<&'static str>,
    },
    Updated {
        live: Value,
        result: Value,
    },
    Deleted {
        live: Value,
        hook: Option<&'static str>,
    },
    /// A token of the ServiceAccount of this name, which is deleted.
    DeletedWithAccount(String),
    /// The message may quote a Secret.
    Refused {
        message: String,
        fields: Vec<String>,
        hook: Option<&'static str>,
    },
    Untried(String),
}

impl Write {
    /// `object` is any form of the object that tells its kind.
    pub(super) fn new(resource: Resource, object: &Value, outcome: Outcome) -> Self {
        let kind = Some(kind_of(object)).filter(|kind| !kind.is_empty()).unwrap_or(&resource.plural).to_owned();
        Self { resource, kind, outcome }
    }

    /// `Deployment apps/shop`.
    pub fn object(&self) -> String {
        let Resource { namespace, name, .. } = &self.resource;
        format!("{} {namespace}{}{name}", self.kind, if namespace.is_empty() { "" } else { "/" })
    }
}

impl Outcome {
    /// Reads a refusal from the server's `Status`.
    pub(super) fn refused(status: &Value, hook: Option<&'static str>) -> Self {
        let causes = items(&status["details"]["causes"]).iter();
        let mut fields: Vec<String> = causes.map(|cause| text(&cause["field"]).to_owned()).collect();
        fields.retain(|field| !["", "patch"].contains(&field.as_str()));
        fields.dedup();
        Self::Refused { message: text(&status["message"]).to_owned(), fields, hook }
    }
}

impl RecordedWrites {
    /// Why the server's refusal of a dry run says nothing about the real write, if that is so.
    pub(super) fn excuse(&self, resource: &Resource, status: &Value) -> Option<String> {
        let message = text(&status["message"]);
        if message.contains("does not support dry run") {
            return Some("a webhook with side effects guards it, and so refuses dry runs".into());
        }
        let lowered = message.to_lowercase();
        let is_missed = |write: &Write| {
            let name = &write.resource.name;
            let is_named =
                message.contains(&format!("\"{name}\" not found")) || message.contains(&format!(" {name} was found"));
            let is_new = matches!(write.outcome, Outcome::Created { .. } | Outcome::Untried(_));
            is_new && is_named && lowered.contains(&write.kind.to_lowercase())
        };
        let definition = || self.new_definition(resource).filter(|_| depends_on_definition(status));
        let needed = self.writes.iter().find(|write| is_missed(write)).or_else(definition)?;
        Some(format!("it needs {}, which this upgrade makes or changes", needed.object()))
    }

    /// The CRD of a resource, if this upgrade makes or changes it.
    fn new_definition(&self, resource: &Resource) -> Option<&Write> {
        self.new_definitions()
            .find(|(_, spec)| spec["group"] == resource.group() && spec["names"]["plural"] == resource.plural)
            .map(|(write, _)| write)
    }

    /// The CRDs that the upgrade makes, each with its spec.
    pub(super) fn new_definitions(&self) -> impl Iterator<Item = (&Write, &Value)> {
        let definitions = self.writes.iter().filter(|write| write.kind == "CustomResourceDefinition");
        definitions.filter_map(|write| match &write.outcome {
            Outcome::Created { object, .. } => Some((write, &object["spec"])),
            Outcome::Updated { live, result } if live["spec"] != result["spec"] => Some((write, &result["spec"])),
            _ => None,
        })
    }
}

/// Whether the server refused a custom resource since its CRD lacks the version, or by the CRD's schema.
fn depends_on_definition(status: &Value) -> bool {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text(&status["message"]).contains(phrase));
    // A webhook or an admission policy may deny with any code.
    if says(&["admission webhook", "ValidatingAdmissionPolicy"]) {
        return false;
    }
    match status["code"].as_u64() {
        // A path that is not served gets plain text, and no Status.
        None | Some(404 | 422) => true,
        Some(400 | 500) => says(&["unknown field", "failed to create typed patch object"]),
        Some(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_changed_definition_excuses_only_what_it_could_mend() {
        let spec = json!({"group": "a.test", "names": {"plural": "sizes"}});
        let outcome = Outcome::Updated { live: json!({}), result: json!({"spec": spec}) };
        let definition = Write { resource: Resource::default(), kind: "CustomResourceDefinition".into(), outcome };
        let log = RecordedWrites { writes: vec![definition], ..RecordedWrites::default() };
        let resource = Resource::at("/apis/a.test/v1/sizes/a").unwrap();
        for (code, message, is_excused) in [
            (404, "the server could not find the requested resource", true),
            (422, "Size.a.test \"a\" is invalid: size: Invalid value", true),
            (400, "strict decoding error: unknown field \"size\"", true),
            (500, "failed to create typed patch object: .size: field not declared in schema", true),
            (403, "sizes.a.test \"a\" is forbidden: User \"b\" cannot patch resource", false),
            (400, "admission webhook \"b\" denied the request: unknown field", false),
            (422, "admission webhook \"b\" denied the request", false),
            (422, "ValidatingAdmissionPolicy 'b' with binding 'b' denied request", false),
            (500, "Internal error occurred: failed calling webhook \"b\"", false),
            (409, "sizes.a.test \"a\" already exists", false),
        ] {
            let excuse = log.excuse(&resource, &json!({"code": code, "message": message}));
            assert_eq!(excuse.is_some(), is_excused, "{message}");
        }
    }
}
