//! The `tillerguard.dev/v1` API, which the API server's aggregation layer forwards to us.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;
use serde_json::{Value, json};

use super::front_proxy::{FrontProxy, User};
use super::issue::{Backend, Order, issue};
use super::record::{Door, Record};
use super::resource::{API_VERSION, ClientCertificate, GROUP, KIND, PLURAL, Spec, Status, collection_path};
use super::status::Refusal;
use crate::names::is_dns_label;
use crate::pki::{VerifiedRequest, bundle};
use crate::server::{Peer, read_body, within_timeout};

const MAX_BODY_BYTES: usize = 256 * 1024;

struct Api<B> {
    backend: Arc<B>,
    front_proxy: FrontProxy,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    dry_run: Option<String>,
}

pub fn routes<B: Backend>(backend: Arc<B>, front_proxy: FrontProxy) -> Router {
    let refuse = |code: StatusCode, message: &'static str| async move || Refusal::new(code, message);
    Router::new()
        // A 404 here would hang the deletion of namespaces on Kubernetes 1.27.0 to 1.28.1.
        .route("/apis", get(refuse(StatusCode::NOT_ACCEPTABLE, "aggregated discovery is not served")))
        .route(&format!("/apis/{API_VERSION}"), get(discovery))
        .route(&collection_path("{namespace}"), post(create::<B>))
        .method_not_allowed_fallback(refuse(StatusCode::METHOD_NOT_ALLOWED, "the signer does not serve this verb"))
        .fallback(refuse(StatusCode::NOT_FOUND, "the signer does not serve this path"))
        .with_state(Arc::new(Api { backend, front_proxy }))
}

/// Open to all: it is also the aggregator's availability probe, which comes with no groups.
async fn discovery() -> Json<Value> {
    let resource = json!({"name": PLURAL, "singularName": "clientcertificate", "kind": KIND, "namespaced": true, "verbs": ["create"]});
    Json(json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": API_VERSION, "resources": [resource]}))
}

async fn create<B: Backend>(
    State(api): State<Arc<Api<B>>>,
    Extension(peer): Extension<Peer>,
    namespace: Result<Path<String>, PathRejection>,
    options: Result<Query<Options>, QueryRejection>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<ClientCertificate>), Refusal> {
    let body = read_body(body, MAX_BODY_BYTES).await;
    let user = api.front_proxy.authenticate(&peer, &headers)?;
    let namespace = namespace.ok().map(|path| path.0).filter(|name| is_dns_label(name));
    let namespace = namespace.ok_or_else(|| Refusal::bad_request("the path does not hold a valid namespace name"))?;
    let is_dry_run = options.map_err(|error| Refusal::bad_request(error.body_text()))?.dry_run.is_some();
    let created = within_timeout(async {
        authorize(&*api.backend, &user, "create", &namespace).await?;
        let object = parse(&body.map_err(Refusal::from)?, &namespace)?;
        sign(&*api.backend, &user, &namespace, object, is_dry_run).await
    });
    let created = created.await.map_err(Refusal::from).inspect_err(|refusal| {
        tracing::warn!(
            namespace,
            user = user.name,
            code = refusal.code.as_u16(),
            reason = refusal.message,
            "refused a request"
        );
    })?;
    Ok((StatusCode::CREATED, Json(created)))
}

/// The API server has checked too, but an extension server must not rely on that.
async fn authorize(backend: &impl Backend, user: &User, verb: &str, namespace: &str) -> anyhow::Result<()> {
    if backend.is_allowed(user, verb, namespace).await? {
        return Ok(());
    }
    let message = format!(
        "user {:?} may not {verb} {PLURAL}.{GROUP} in namespace {namespace}: ask its admin for that right",
        user.name
    );
    Err(Refusal::new(StatusCode::FORBIDDEN, message).into())
}

/// Faults are 400, not 422, for which kubectl would print "is invalid" in place of our words.
fn parse(body: &[u8], namespace: &str) -> Result<ClientCertificate, Refusal> {
    let object: ClientCertificate = serde_json::from_slice(body)
        .map_err(|error| Refusal::bad_request(format!("this is not a {KIND} in JSON: {error}")))?;
    let is_name = |name: &String| name.len() <= 253 && name.split('.').all(is_dns_label);
    let fault = if object.api_version != API_VERSION || object.kind != KIND {
        format!("apiVersion must be {API_VERSION} and kind must be {KIND}")
    } else if object.metadata.namespace.as_ref().is_some_and(|own| !own.is_empty() && own != namespace) {
        format!("metadata.namespace differs from {namespace}, the namespace of the request")
    } else if !object.metadata.name.iter().filter(|name| !name.is_empty()).all(is_name) {
        "metadata.name must be a lower-case DNS name; leave it out to get the serial".into()
    } else if object.spec.expiration_seconds.is_some_and(|seconds| seconds <= 0) {
        "spec.expirationSeconds must be above zero; leave it out to get the default".into()
    } else {
        return Ok(object);
    };
    Err(Refusal::bad_request(fault))
}

async fn sign(
    backend: &impl Backend,
    user: &User,
    namespace: &str,
    mut object: ClientCertificate,
    is_dry_run: bool,
) -> anyhow::Result<ClientCertificate> {
    let pem = object.spec.request_pem();
    let pem = pem.ok_or_else(|| Refusal::bad_request("spec.request is not base64: encode the whole PEM file"))?;
    let request =
        VerifiedRequest::from_pem(&pem).map_err(|error| Refusal::bad_request(format!("spec.request: {error}")))?;
    let gone =
        || Refusal::new(StatusCode::NOT_FOUND, format!("namespace {namespace} does not exist, or is being deleted"));
    let namespace = backend.namespace(namespace).await?.ok_or_else(gone)?;
    if is_dry_run {
        let ca =
            backend.lineage(&namespace).await?.map(|lineage| ByteString(bundle(lineage.server_authorities()).into()));
        object.status = Status { ca, username: user.name.clone(), ..Status::default() };
        return Ok(object);
    }
    let order = Order {
        namespace: &namespace,
        username: &user.name,
        request: &request,
        lifetime: object.spec.expiration_seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs())),
        name: object.metadata.name.as_deref().filter(|name| !name.is_empty()),
        door: Door::Api,
    };
    let issued = issue(backend, &order).await?;
    let mut reply = present(issued.record, object.spec);
    reply.status.ca = Some(ByteString(issued.authorities.into()));
    Ok(reply)
}

fn present(record: Record, spec: Spec) -> ClientCertificate {
    let mut object = ClientCertificate::new(&record.namespace, spec);
    object.metadata.name = Some(record.name);
    object.metadata.creation_timestamp = Some(Time(record.issued));
    object.status = Status {
        certificate: Some(ByteString(record.certificate.into())),
        ca: None,
        username: record.username,
        serial: record.serial,
        not_after: Some(record.not_after),
        revoked: false,
    };
    object
}
