//! The pod that an admission request is about, read no further than the decision needs.

use anyhow::{Result, ensure};
use serde_json::Value;
use serde_json::value::RawValue;

use super::review::{Operation, Request};
use crate::json::lean::{self, Keep};
use crate::json::{Json, Node, items, text};
use crate::names::MIRROR_ANNOTATION;
use crate::policy::fields::OBJECT;
use crate::policy::workload::pod_pointer;
use crate::text::printable;
use crate::tiller;

/// Two bytes of JSON can make a whole `Node`, so a review within the size limit could otherwise fill our memory.
const MAX_VALUES: usize = 100_000;
/// Up to Kubernetes 1.21, ephemeral containers arrive under this kind, without their pod.
const EPHEMERAL: &str = "EphemeralContainers";

pub struct Subject<'a> {
    object: Node<'a>,
    /// From the object to its pod.
    pointer: &'static str,
}

/// Every Tiller has this word somewhere, unless a letter of it is escaped. What is no object is left to `read`.
pub fn may_hold_a_tiller(request: &Request<'_>) -> bool {
    let text = request.object.map_or("", RawValue::get);
    !text.starts_with('{') || ["tiller", "\\u006", "\\u007"].iter().any(|word| text.contains(word))
}

impl<'a> Subject<'a> {
    /// `None` when there is no pod, or the request leaves it as it was.
    pub fn read(request: &Request<'a>) -> Result<Option<Self>> {
        let kind = request.kind.kind.as_str();
        let object = request.object.unwrap_or(RawValue::NULL);
        ensure!(object.get().starts_with('{'), "the review carries no object");
        let Some(pointer) = (if kind == EPHEMERAL { Some("") } else { pod_pointer(kind) }) else { return Ok(None) };
        if let Some(old) = request.old_object.filter(|_| request.operation == Operation::Update)
            && let (Some(old), Some(new)) = (lean::find(old, pointer), lean::find(object, pointer))
            && is_as_it_was(kind, old, new)?
        {
            return Ok(None);
        }
        Ok(Some(Self { object: parse(kind, object, &OBJECT)?, pointer }))
    }

    pub fn pod(&self) -> &Node<'a> {
        self.object.at(self.pointer)
    }

    pub fn is_template(&self) -> bool {
        !self.pointer.is_empty()
    }

    /// Its kind, namespace and name.
    pub fn name(&self, request: &Request<'_>) -> String {
        let metadata = &self.object["metadata"];
        let name = metadata["name"].as_text().filter(|name| !name.is_empty());
        let name = name.unwrap_or(text(&metadata["generateName"]));
        printable(&format!("{} {}/{name}", request.kind.kind, request.namespace))
    }

    /// A mirror pod only reflects a static pod: a patch would not reach the node, and a denial would hide it.
    /// No kubelet runs a Pod with this annotation, so forging one gains nothing.
    pub fn is_mirror_pod(&self, request: &Request<'_>) -> bool {
        let metadata = &self.object["metadata"];
        request.kind.kind == "Pod"
            && metadata["annotations"][MIRROR_ANNOTATION].as_text().is_some()
            && (request.user_info.username.starts_with("system:node:")
                || items(&metadata["ownerReferences"]).iter().any(|owner| owner["kind"] == "Node"))
    }
}

fn is_as_it_was(kind: &str, old: &RawValue, new: &RawValue) -> Result<bool> {
    const WHOLE_SPEC: Keep = Keep::Only(&[("metadata", &Keep::Only(&[("labels", &Keep::All)])), ("spec", &Keep::All)]);
    let spec_text = |pod| lean::find(pod, "/spec").map(RawValue::get);
    if kind != EPHEMERAL && spec_text(old) == spec_text(new) {
        return Ok(true);
    }
    let (old, new) = (parse(kind, old, &WHOLE_SPEC)?, parse(kind, new, &WHOLE_SPEC)?);
    if !["Pod", EPHEMERAL].contains(&kind) {
        return Ok(Value::from(&old["spec"]) == Value::from(&new["spec"]));
    }
    // A running Pod may be debugged or given a toleration, as long as its Tillers stay as they are.
    let tillers = |pod: &Node<'_>| -> Result<Vec<Value>> {
        Ok(tiller::find(pod)?.iter().map(|tiller| tiller.slot.container(pod).into()).collect())
    };
    Ok(tillers(&old)? == tillers(&new)? && tiller::service_account(&old) == tiller::service_account(&new))
}

fn parse<'a>(kind: &str, json: &'a RawValue, keep: &Keep) -> Result<Node<'a>> {
    if kind != EPHEMERAL {
        return Ok(lean::parse(json, keep, MAX_VALUES)?);
    }
    let mut spec = lean::parse(json, &Keep::Only(&[("ephemeralContainers", &Keep::All)]), MAX_VALUES)?;
    // With no pod, its account can't be judged.
    if let Node::Map(fields) = &mut spec {
        fields.push(("serviceAccountName".into(), Node::Text("unknown".into())));
    }
    Ok(Node::Map(vec![("spec".into(), spec)]))
}
