//! `create`: the first door to a certificate, and the way to log one out with no other right.

use std::time::Duration;

use anyhow::Result;
use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use k8s_openapi::ByteString;

use super::{ApiCall, MAX_BODY_BYTES, Shared};
use crate::ledger::namespace::NamespaceId;
use crate::ledger::record::Origin;
use crate::ledger::resource::{API_VERSION, Access, CertificateStatus, ClientCertificate};
use crate::names::is_dns_label;
use crate::pki::{Serial, VerifiedRequest, bundle};
use crate::server::Refusal;
use crate::server::read_body;
use crate::signer::issue::{Backend, Order, existing_namespace, issue, refuse_restored};

pub async fn create<B: Backend>(State(api): Shared<B>, call: ApiCall, body: Body, access: Access) -> Response {
    let body = read_body(body, MAX_BODY_BYTES).await;
    let work = async {
        let object = parse(&body.map_err(Refusal::from)?.bytes, access.kind().name, &call.namespace)?;
        let reply = match object.spec.logout.clone() {
            Some(serial) => log_out(&*api.backend, &call, &serial).await.map(|()| object)?,
            None => sign(&*api.backend, &call, object, access).await?,
        };
        Ok((StatusCode::CREATED, Json(reply)))
    };
    call.answer(&*api.backend, "create", access.kind(), work).await
}

/// Faults are 400, not 422, for which kubectl would print "is invalid" in place of our words.
fn parse(body: &[u8], kind: &str, namespace: &str) -> Result<ClientCertificate, Refusal> {
    let mut object: ClientCertificate = serde_json::from_slice(body)
        .map_err(|error| Refusal::bad_request(format!("this is not a {kind} in JSON: {error}")))?;
    refuse_restored(&object.metadata)?;
    object.metadata.name.take_if(|name| name.is_empty());
    let is_name = |name: &String| name.len() <= 253 && name.split('.').all(is_dns_label);
    let is_serial =
        |serial: &str| serial.len() == 32 && serial.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let fault = if object.api_version != API_VERSION || object.kind != kind {
        format!("apiVersion must be {API_VERSION} and kind must be {kind}")
    } else if object.metadata.namespace.as_ref().is_some_and(|own| !own.is_empty() && own != namespace) {
        format!("metadata.namespace differs from {namespace}, the namespace of the request")
    } else if !object.metadata.name.iter().all(is_name) {
        "metadata.name must be a lower-case DNS name; leave it out to get the serial".into()
    } else if object.spec.expiration_seconds.is_some_and(|seconds| seconds <= 0) {
        "spec.expirationSeconds must be above zero; leave it out to get the default".into()
    } else if object.spec.logout.as_ref().is_some_and(|serial| !is_serial(serial) || !object.spec.request.is_empty()) {
        "spec.logout takes a serial of 32 lower-case hexadecimal digits, and no spec.request beside it".into()
    } else {
        return Ok(object);
    };
    Err(Refusal::bad_request(fault))
}

async fn sign(
    backend: &impl Backend,
    call: &ApiCall,
    mut object: ClientCertificate,
    access: Access,
) -> Result<ClientCertificate> {
    let pem = object.spec.request_pem();
    let pem = pem.ok_or_else(|| Refusal::bad_request("spec.request is not base64: encode the whole PEM file"))?;
    let request =
        VerifiedRequest::from_pem(&pem).map_err(|error| Refusal::bad_request(format!("spec.request: {error}")))?;
    let namespace = existing_namespace(backend, &call.namespace).await?;
    if call.options.dry_run.is_some() {
        object.status = preview(backend, call, &namespace, object.metadata.name.as_deref()).await?;
        object.status.view_only = access == Access::View;
        return Ok(object);
    }
    let order = Order {
        namespace: &namespace,
        user: &call.user,
        request: &request,
        lifetime: object.spec.expiration_seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs())),
        serial: Serial::random()?,
        name: object.metadata.name.as_deref(),
        door: Origin::Api,
        access,
    };
    let issued = issue(backend, &order).await?;
    let mut reply = ClientCertificate { kind: object.kind, spec: object.spec, ..issued.record.into() };
    reply.status.ca = Some(ByteString(issued.authorities.into()));
    Ok(reply)
}

/// One that holds no place is no fault, so that a logout can be repeated.
async fn log_out(backend: &impl Backend, call: &ApiCall, serial: &str) -> Result<()> {
    let namespace = existing_namespace(backend, &call.namespace).await?;
    if call.options.dry_run.is_none() && backend.log_out(&namespace, serial, &call.user.name).await? {
        tracing::info!(namespace = namespace.name, user = call.user.name, serial, "logged a certificate out");
    }
    Ok(())
}

/// A dry run tells a user with no other right who they are, which CA serves and, if it is named after the serial of
/// one of their own certificates, how that one stands.
async fn preview(
    backend: &impl Backend,
    call: &ApiCall,
    namespace: &NamespaceId,
    serial: Option<&str>,
) -> Result<CertificateStatus> {
    let ca = backend.lineage(namespace).await?.map(|lineage| ByteString(bundle(lineage.server_authorities()).into()));
    let records = if serial.is_some() { backend.records(Some(namespace)).await? } else { Vec::new() };
    let own =
        records.into_iter().find(|record| Some(record.serial.as_str()) == serial && record.username == call.user.name);
    let status = own
        .filter(|record| !record.is_logged_out())
        .map(|record| ClientCertificate::from(record).status)
        .unwrap_or_default();
    let restart = backend.pending_restart(namespace).await;
    let (restart_pending, restart_blocked) = (restart.is_some(), restart.and_then(|restart| restart.blocked));
    Ok(CertificateStatus { ca, username: call.user.name.clone(), restart_pending, restart_blocked, ..status })
}
