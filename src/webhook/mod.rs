//! The admission webhook. It decides from memory and has no side effects.

mod decide;
mod gate_image;
mod namespace_guard;
mod namespaces;
mod report;
mod review;
mod subject;

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use kube::Client;
use kube::api::ApiResource;

pub use self::namespaces::Namespaces;
use self::review::{Endpoint, Review};
use crate::names::PRODUCT;
use crate::pki::Profile;
use crate::policy::Mode;
use crate::server::{
    CaBundleTarget, ClientCertificates, Health, Listener, METRICS, ServingCertificate, read_body, spawn_vital,
    while_tasks_live,
};

/// An object may be 3 MiB, and an UPDATE carries two.
const MAX_REVIEW_BYTES: u32 = 8 * 1024 * 1024;

/// Serves a cluster until `health` stops.
pub async fn run(
    client: Client,
    listener: Listener,
    default_mode: Mode,
    gate_image: Option<String>,
    profile: Profile,
    health: Health,
) -> Result<()> {
    let mutating = ApiResource::erase::<MutatingWebhookConfiguration>(&());
    let validating = ApiResource::erase::<ValidatingWebhookConfiguration>(&());
    let targets = [(mutating, PRODUCT), (validating.clone(), PRODUCT), (validating, namespace_guard::CONFIGURATION)];
    let targets = targets.map(|(resource, name)| CaBundleTarget { resource, name }).into();
    spawn_vital("keep-cas", namespace_guard::maintain(client.clone()));
    let certificate =
        ServingCertificate::new(client.clone(), "tillerguard-webhook-tls", targets, listener.address, profile)?;
    let namespaces = Namespaces::watch(&client, default_mode, gate_image);
    let serving = listener.serve(
        routes(namespaces.clone()),
        certificate.slot.clone(),
        ClientCertificates::NotAsked,
        health.clone(),
    );
    spawn_vital("serving-certificate", async move {
        namespaces.synced().await;
        certificate.maintain(|| health.set_ready()).await;
    });
    while_tasks_live(serving).await
}

pub fn routes(namespaces: Namespaces) -> Router {
    let endpoint = |endpoint: Endpoint| {
        post(async move |State(namespaces): State<Arc<Namespaces>>, body: Body| {
            let start = Instant::now();
            let response = admit(endpoint, &namespaces, body).await;
            METRICS
                .admission_seconds
                .get_or_create(&[("door", endpoint.into())])
                .observe(start.elapsed().as_secs_f64());
            response
        })
    };
    Router::new()
        .route("/mutate", endpoint(Endpoint::Mutate))
        .route("/validate", endpoint(Endpoint::Validate))
        .with_state(Arc::new(namespaces))
}

async fn admit(endpoint: Endpoint, namespaces: &Namespaces, body: Body) -> Result<Response, (StatusCode, String)> {
    let body = read_body(body, MAX_REVIEW_BYTES).await.map_err(|error| (error.status(), format!("{error}\n")))?;
    let bad_request = |error| {
        (StatusCode::BAD_REQUEST, format!("this is not an admission.k8s.io/v1 or v1beta1 AdmissionReview: {error}\n"))
    };
    let review = Review::parse(&body.bytes).map_err(bad_request)?;
    let request = review.request().map_err(bad_request)?;
    let too_early = || (StatusCode::SERVICE_UNAVAILABLE, "tillerguard has not read the namespaces yet\n".to_owned());
    let decision = decide::decide(endpoint, &request, namespaces).await.ok_or_else(too_early)?;
    let reply = request.reply(&decision).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))], reply).into_response())
}
