//! Ingress, to `networking.k8s.io/v1`.

use serde_json::Value;

use super::fields::{each, keep_default, rename, shift};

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
