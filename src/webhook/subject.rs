//! The pod that an admission request is about.

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;

use super::review::{MAX_VALUES, Operation, Request};
use crate::json::lean::{self, FieldMask};
use crate::json::{Json, Node, items, text};
use crate::names::MIRROR_ANNOTATION;
use crate::policy::workload::pod_pointer;
use crate::text::printable;
use crate::tiller;

/// Up to Kubernetes 1.21, ephemeral containers arrive under this kind, without their pod.
const EPHEMERAL: &str = "EphemeralContainers";

pub struct Subject<'a> {
    object: &'a Node<'a>,
    /// The JSON Pointer from the object to its pod.
    pointer: &'static str,
    /// A pod that we made up, for a review that carries only part of one.
    stand_in: Option<Node<'a>>,
    /// The pod's JSON as it was before an update.
    old_pod: Option<&'a str>,
}

impl<'a> Subject<'a> {
    /// `None` when there is no pod that mentions Tiller, or the request leaves it as it was.
    pub fn read(request: &Request<'a>) -> Result<Option<Self>> {
        ensure!(request.object.is_err() || request.object.is_ok_and(Node::is_map), "the review carries no object");
        let kind = request.kind;
        let pointer = if kind == EPHEMERAL { Some("") } else { pod_pointer(kind) };
        let Some(pointer) = pointer.filter(|_| request.mentions_tiller) else { return Ok(None) };
        let (mut stand_in, mut old_pod) = (None, None);
        if request.operation == Operation::Update || kind == EPHEMERAL {
            let [new, old] = request.texts().map(|object| lean::find(object?, pointer));
            if let (Some(old), Some(new), Operation::Update) = (old, new, request.operation)
                && is_as_it_was(kind, old, new)?
            {
                return Ok(None);
            }
            old_pod = old;
            stand_in = new.filter(|_| kind == EPHEMERAL).map(|new| whole_pod(kind, new)).transpose()?;
        }
        Ok(Some(Self { object: request.object.map_err(|fault| anyhow!("{fault}"))?, pointer, stand_in, old_pod }))
    }

    pub fn pod(&self) -> &Node<'a> {
        self.stand_in.as_ref().unwrap_or_else(|| self.object.at(self.pointer))
    }

    /// Whether this is a change to a Tiller that was there already.
    pub fn was_a_tiller(&self, request: &Request<'_>) -> bool {
        let old = self.old_pod.and_then(|old| whole_pod(request.kind, old).ok());
        old.is_some_and(|old| tiller::find(&old).is_ok_and(|tillers| !tillers.is_empty()))
    }

    pub fn is_template(&self) -> bool {
        !self.pointer.is_empty()
    }

    /// The object's kind, namespace and name, for a message.
    pub fn name(&self, request: &Request<'_>) -> String {
        let metadata = &self.object["metadata"];
        let name = metadata["name"].as_text().filter(|name| !name.is_empty());
        let name = tiller::as_name(name.unwrap_or(text(&metadata["generateName"])));
        printable(&format!("{} {}/{name}", request.kind, request.namespace))
    }

    /// A mirror pod only reflects a static pod: a patch would not reach the node, and a denial would hide it.
    /// No kubelet runs a Pod with this annotation, so forging one gains nothing.
    pub fn is_mirror_pod(&self, request: &Request<'_>) -> bool {
        let metadata = &self.object["metadata"];
        request.kind == "Pod"
            && metadata["annotations"][MIRROR_ANNOTATION].as_text().is_some()
            && (request.username.starts_with("system:node:")
                || items(&metadata["ownerReferences"]).iter().any(|owner| owner["kind"] == "Node"))
    }
}

fn is_as_it_was(kind: &str, old: &str, new: &str) -> Result<bool> {
    if kind != EPHEMERAL && lean::find(old, "/spec") == lean::find(new, "/spec") {
        return Ok(true);
    }
    let (old, new) = (whole_pod(kind, old)?, whole_pod(kind, new)?);
    if !["Pod", EPHEMERAL].contains(&kind) {
        return Ok(Value::from(&old["spec"]) == Value::from(&new["spec"]));
    }
    // A running Pod may be debugged or given a toleration, as long as its Tillers stay as they are.
    let tillers = |pod: &Node<'_>| -> Result<Vec<Value>> {
        Ok(tiller::find(pod)?.iter().map(|tiller| tiller.slot.container(pod).into()).collect())
    };
    Ok(tillers(&old)? == tillers(&new)? && tiller::service_account(&old) == tiller::service_account(&new))
}

fn whole_pod<'a>(kind: &str, json: &'a str) -> Result<Node<'a>> {
    const POD: FieldMask =
        FieldMask::Only(&[("metadata", &FieldMask::Only(&[("labels", &FieldMask::All)])), ("spec", &FieldMask::All)]);
    if kind != EPHEMERAL {
        return Ok(lean::parse_json(json, &POD, MAX_VALUES)?);
    }
    let mut spec = lean::parse_json(json, &FieldMask::Only(&[("ephemeralContainers", &FieldMask::All)]), MAX_VALUES)?;
    // With no pod, its account can't be judged.
    if let Node::Map(fields) = &mut spec {
        fields.push(("serviceAccountName".into(), Node::Text("unknown".into())));
    }
    Ok(Node::Map(vec![("spec".into(), spec)]))
}
