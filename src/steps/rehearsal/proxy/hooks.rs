//! Trying an upgrade's hooks, as Helm would run them.

use anyhow::Result;
use axum::http::{Method, StatusCode};
use serde_json::Value;

use super::dry_run::{DryRun, Tried};
use super::{JSON, Outcome, Proxy, Resource, Write, json_of};
use crate::cluster::{name_of, namespace_of};
use crate::json::field_mut;
use crate::release::helm3::content::{HelmRecord, Hook, objects_of};
use crate::release::manifest::{api_version_of, kind_of};
use crate::steps::rehearsal::fields;

/// Before this version Helm checks each object against the schema itself, and refuses a field that is not in it.
const SERVER_VALIDATES_FROM: u32 = 25;

impl Proxy {
    /// Returns whether all would be made.
    pub(super) async fn try_hooks(&self, record: &HelmRecord, event: &'static str) -> Result<bool> {
        for hook in record.hooks_of(event) {
            for object in objects_of(&hook.manifest) {
                self.upstream.converter.served().ensure_answers("a hook is of", api_version_of(&object))?;
                let (resource, outcome) = match self.place(&object) {
                    Ok(resource) => {
                        let outcome = self.try_hook(record, hook, event, &resource, &object).await?;
                        (resource, outcome)
                    }
                    Err(resource) => (resource, self.unserved(&object, event)),
                };
                let is_refused = matches!(outcome, Outcome::Refused { .. });
                self.log().writes.push(Write::new(resource, &object, outcome));
                if is_refused {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    async fn try_hook(
        &self,
        record: &HelmRecord,
        hook: &Hook,
        event: &'static str,
        resource: &Resource,
        object: &Value,
    ) -> Result<Outcome> {
        let refused = |message: &str, fields| Outcome::Refused { message: message.into(), fields, hook: Some(event) };
        let is_deleted_by = |policy| kind_of(object) != "CustomResourceDefinition" && hook.has_delete_policy(policy);
        if resource.name.is_empty() && is_deleted_by("before-hook-creation") {
            return Ok(refused("it has no name, by which Helm would delete it first", vec!["metadata.name".into()]));
        }
        if Resource::at(&resource.path()).as_ref() != Some(resource) {
            return Ok(refused("its name or namespace is not valid", vec!["metadata.name".into()]));
        }
        let is_server_side = record.is_applied_server_side();
        let is_deleted = is_deleted_by("before-hook-creation") || (is_server_side && is_deleted_by("hook-succeeded"));
        let live = self.live(resource).await?.filter(|_| is_deleted);
        let may_exist = live.is_some() || is_server_side;
        if let Some(live) = live {
            self.note_deletion(resource, live, Some(event)).await?;
        }

        let mut sent = object.clone();
        *field_mut(&mut sent, &["metadata", "namespace"]) = resource.namespace.clone().into();
        let creation = DryRun {
            method: Method::POST,
            resource: Resource { name: String::new(), ..resource.clone() },
            query: Vec::from_iter(is_server_side.then(|| ("fieldValidation".into(), "Strict".into()))),
            content_type: JSON,
            body: sent.to_string().into(),
        };
        let reply = match self.send(&creation).await? {
            Tried::Answered(reply) => reply,
            Tried::Untried(reason) => return Ok(Outcome::Untried(reason)),
        };
        let answer = json_of(reply.body());
        let is_checked_by_helm = reply.status().is_success() && self.upstream.minor_version < SERVER_VALIDATES_FROM;
        let unknown = if is_checked_by_helm { fields::dropped(object, &answer) } else { Vec::new() };
        // The server finds that a name is taken only after it has validated and admitted the object.
        let is_accepted = reply.status().is_success() || (may_exist && reply.status() == StatusCode::CONFLICT);
        Ok(match (is_accepted, unknown.is_empty()) {
            (false, _) => Outcome::refused(&answer, Some(event)),
            (true, false) => refused("it has a field that its kind lacks", unknown),
            (true, true) => Outcome::Created { object: sent, hook: Some(event) },
        })
    }

    /// Fails, with as much as is known, if the server lacks the kind.
    fn place(&self, object: &Value) -> Result<Resource, Resource> {
        let served = self.upstream.converter.served().resource(api_version_of(object), kind_of(object));
        let namespace = match namespace_of(object) {
            _ if served.is_some_and(|served| !served.is_namespaced) => "",
            "" => &self.namespace,
            own => own,
        };
        let resource = Resource {
            api_version: api_version_of(object).to_owned(),
            namespace: namespace.to_owned(),
            plural: served.map(|served| served.plural.clone()).unwrap_or_default(),
            name: name_of(object).to_owned(),
        };
        if served.is_some() { Ok(resource) } else { Err(resource) }
    }

    fn unserved(&self, object: &Value, event: &'static str) -> Outcome {
        let (api_version, kind) = (api_version_of(object), kind_of(object));
        let defines =
            |spec: &Value| spec["names"]["kind"] == kind && api_version.split('/').next() == spec["group"].as_str();
        if let Some((definition, _)) = self.log().new_definitions().find(|(_, spec)| defines(spec)) {
            return Outcome::Untried(format!("it needs {}, which this upgrade makes or changes", definition.object()));
        }
        let message = format!("the server has no {kind} in {api_version}");
        Outcome::Refused { message, fields: vec!["apiVersion".into()], hook: Some(event) }
    }
}
