//! Ingress, to `networking.k8s.io/v1` and back.

use serde_json::Value;

use super::fields::{each, keep_default, rename, shift, take};

pub const V1: &str = "networking.k8s.io/v1";

pub fn convert(ingress: &mut Value) {
    let Some(spec) = ingress.get_mut("spec") else { return };
    convert_backend(spec);
    rename(spec, "backend", "defaultBackend");
    for path in each(spec, "/rules").flat_map(|rule| each(rule, "/http/paths")) {
        convert_backend(path);
        keep_default(path, &Value::Null, &["pathType"], "ImplementationSpecific");
    }
}

fn convert_backend(parent: &mut Value) {
    let Some(backend) = parent.get_mut("backend") else { return };
    let port = if backend["servicePort"].is_string() { "name" } else { "number" };
    shift(backend, "serviceName", &["service", "name"]);
    shift(backend, "servicePort", &["service", "port", port]);
}

/// A server that has `v1` also takes its other fields, such as `pathType`, in the old versions.
pub fn convert_back(ingress: &mut Value) {
    let Some(spec) = ingress.get_mut("spec") else { return };
    rename(spec, "defaultBackend", "backend");
    convert_backend_back(spec);
    each(spec, "/rules").flat_map(|rule| each(rule, "/http/paths")).for_each(convert_backend_back);
}

fn convert_backend_back(parent: &mut Value) {
    let Some(backend) = parent.get_mut("backend") else { return };
    let Some(service) = take(backend, "service") else { return };
    let port = if service["port"]["number"].is_null() { "name" } else { "number" };
    (backend["serviceName"], backend["servicePort"]) = (service["name"].clone(), service["port"][port].clone());
}
