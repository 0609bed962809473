//! Tiller's objects, as they are to be made in another namespace.

use serde_json::{Value, json};

use super::referenced::ReferencedObjects;
use crate::cluster::inventory::TillerWorkload;
use crate::cluster::{annotation, name_of};
use crate::json::{items, list_mut, text};
use crate::names::{ARRIVING_ANNOTATION, ARRIVING_FROM_ANNOTATION, REPLICAS_ANNOTATION};

/// Their values are true only of the object that they were written for.
const BOUND_ANNOTATIONS: [&str; 3] =
    ["kubectl.kubernetes.io/last-applied-configuration", "deployment.kubernetes.io/revision", REPLICAS_ANNOTATION];

/// The workload with no replica. It keeps the old pods, which show what admitted them.
pub fn workload_in(namespace: &str, source: &TillerWorkload, referenced: &ReferencedObjects) -> TillerWorkload {
    let mut object = object_in(namespace, &source.object);
    let replicas = std::mem::replace(&mut object["spec"]["replicas"], json!(0));
    let kept = [ARRIVING_ANNOTATION, REPLICAS_ANNOTATION].map(|key| annotation(&source.object, key));
    let kept = kept.into_iter().find(|count| replicas == 0 && !count.is_empty());
    annotate(&mut object, ARRIVING_ANNOTATION, Some(kept.map_or_else(|| replicas.to_string(), str::to_owned)));
    annotate(&mut object, ARRIVING_FROM_ANNOTATION, Some(source.namespace().to_owned()));

    let spec = &mut object["spec"]["template"]["spec"];
    let is_token = |volume: &Value| referenced.tokens.iter().any(|token| volume["secret"]["secretName"] == *token);
    let tokens: Vec<Value> =
        items(&spec["volumes"]).iter().filter(|one| is_token(one)).map(|one| one["name"].clone()).collect();
    for container in list_mut(spec, &["containers"]) {
        for variable in container.get_mut("env").and_then(Value::as_array_mut).into_iter().flatten() {
            if variable["name"] == "TILLER_NAMESPACE" && text(&variable["value"]) == source.namespace() {
                variable["value"] = json!(namespace);
            }
        }
        drop_named(container, "volumeMounts", &tokens);
    }
    // A token that was mounted by hand is the old account's.
    if !tokens.is_empty() {
        drop_named(spec, "volumes", &tokens);
        spec["automountServiceAccountToken"] = json!(true);
    }
    if items(&spec["imagePullSecrets"]).is_empty() && !referenced.pull_secrets.is_empty() {
        spec["imagePullSecrets"] = json!(referenced.pull_secrets);
    }
    TillerWorkload { kind: source.kind, object, pods: source.pods.clone() }
}

/// The cluster gives it addresses and node ports of its own.
pub fn service_in(namespace: &str, service: &Value) -> Value {
    let mut service = object_in(namespace, service);
    let cluster_ip = Some("None").filter(|none| service["spec"]["clusterIP"] == *none);
    let assigned = json!({"clusterIP": cluster_ip, "clusterIPs": null, "healthCheckNodePort": null});
    json_patch::merge(&mut service["spec"], &assigned);
    for port in list_mut(&mut service, &["spec", "ports"]) {
        json_patch::merge(port, &json!({"nodePort": null}));
    }
    service
}

pub fn object_in(namespace: &str, object: &Value) -> Value {
    let mut copy = object.clone();
    let metadata = json!({
        "name": name_of(object), "namespace": namespace,
        "labels": object["metadata"]["labels"], "annotations": object["metadata"]["annotations"],
    });
    // A merge leaves out what is null.
    json_patch::merge(&mut copy, &json!({"metadata": null, "status": null}));
    json_patch::merge(&mut copy, &json!({"metadata": metadata}));
    for key in BOUND_ANNOTATIONS {
        annotate(&mut copy, key, None);
    }
    copy
}

pub fn annotate(object: &mut Value, key: &str, value: Option<String>) {
    json_patch::merge(object, &json!({"metadata": {"annotations": {key: Value::from(value)}}}));
}

fn drop_named(holder: &mut Value, list: &str, names: &[Value]) {
    if let Some(list) = holder.get_mut(list).and_then(Value::as_array_mut) {
        list.retain(|item| !names.contains(&item["name"]));
    }
}
