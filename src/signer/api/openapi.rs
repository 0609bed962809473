//! The schema that `kubectl explain` shows.

use axum::Json;
use serde_json::{Value, json};

use crate::ledger::resource::{API_VERSION, GROUP, KIND, collection_path};

pub const INDEX_PATH: &str = "/openapi/v3";

pub fn document_path() -> String {
    format!("{INDEX_PATH}/apis/{API_VERSION}")
}

pub async fn index() -> Json<Value> {
    Json(json!({"paths": {format!("apis/{API_VERSION}"): {"serverRelativeURL": document_path()}}}))
}

pub async fn document() -> Json<Value> {
    let field = |kind: &str, description: &str| json!({"type": kind, "description": description});
    let object = |description: &str, properties: Value| json!({"type": "object", "description": description, "properties": properties});
    let spec = json!({
        "request": field("string", "A certificate request in PEM, in base64. Only its public key is used."),
        "expirationSeconds": field("integer", "How long the certificate should last. The signer may give less."),
        "logout": field("string", "In place of a request: the serial of a certificate of your own, to log it out."),
    });
    let status = json!({
        "certificate": field("string", "In PEM, in base64. Absent once it is logged out."),
        "ca": field("string", "What verifies Tiller, in PEM, in base64. Only in the reply to a create."),
        "username": field("string", "The Kubernetes user who asked for it."),
        "groups": {"type": "array", "items": {"type": "string"}, "description": "That user's groups at the time."},
        "serial": field("string", "In hexadecimal."),
        "issuer": field("string", "The id of the key that signed it."),
        "notAfter": field("string", "When it ends."),
        "revoked": field("boolean", "A revoked one is listed only for the label tillerguard.dev/revoked=true."),
        "door": field("string", "How it was asked for: api, csr, or import for an imported CA's earlier clients."),
        "viewOnly": field("boolean", "It was issued as a ViewerCertificate, and only looks, through the gate."),
        "unreviewed": field("boolean", "The gate does not check its holder's right at each call."),
        "restartBlocked": field("string", "In a dry run: why the signer can't restart it."),
        "restartPending": field("boolean", "In a dry run: Tiller may refuse a new certificate until it has restarted."),
    });
    let kind = json!({"group": GROUP, "version": "v1", "kind": KIND});
    let mut schema = object(
        "A Helm client certificate for the Tiller of its namespace. To delete it revokes it.",
        json!({
            "apiVersion": field("string", API_VERSION), "kind": field("string", KIND),
            "metadata": field("object", "The name defaults to the serial. Labels and annotations are not kept."),
            "spec": object("What is asked for. It is not kept.", spec), "status": object("What was issued.", status),
        }),
    );
    schema["x-kubernetes-group-version-kind"] = json!([kind]);
    let list = json!({"responses": {"200": {"description": "OK"}}, "x-kubernetes-group-version-kind": kind});
    // kubectl learns from the patch operation that a server checks fields
    // itself. Without one it lists CRDs, which a namespace's admin may not do.
    let patch = json!({
        "parameters": [{"name": "fieldValidation", "in": "query", "schema": {"type": "string"}}],
        "responses": {"405": {"description": "A certificate can't be changed."}},
        "x-kubernetes-group-version-kind": kind,
    });
    let collection = collection_path("{namespace}");
    Json(json!({
        "openapi": "3.0.0", "info": {"title": GROUP, "version": "v1"},
        "paths": {format!("{collection}/{{name}}"): {"patch": patch}, collection: {"get": list}},
        "components": {"schemas": {format!("dev.tillerguard.v1.{KIND}"): schema}},
    }))
}
