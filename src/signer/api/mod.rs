//! The `tillerguard.dev/v1` API, which the API server's aggregation layer forwards to us.

mod create;
mod gate_review;
mod openapi;
mod read;
mod selector;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, RequestPartsExt, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::front_proxy::{FrontProxy, User};
use super::issue::{AccessQuery, Backend};
use crate::cluster::kinds::{self, Kind};
use crate::ledger::record::Origin;
use crate::ledger::resource::{API_VERSION, Access, GROUP, PLURAL, collection_path};
use crate::names::is_dns_label;
use crate::server::Refusal;
use crate::server::{Peer, within_timeout};

const MAX_BODY_BYTES: u32 = 256 * 1024;

struct SignerApi<B> {
    backend: Arc<B>,
    front_proxy: FrontProxy,
}

type Shared<B> = State<Arc<SignerApi<B>>>;

/// An authenticated request. An empty namespace or name means all.
struct ApiCall {
    user: User,
    namespace: String,
    name: String,
    options: QueryOptions,
    /// The version of `Table` that kubectl asks for, if it does. Up to 1.17 it knows only v1beta1.
    table_version: Option<&'static str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct QueryOptions {
    dry_run: Option<String>,
    watch: Option<String>,
    label_selector: String,
    field_selector: String,
    limit: i64,
    #[serde(rename = "continue")]
    continue_token: String,
    /// Asks a list for the journal in place of the certificates, so that one right covers both.
    journal: bool,
}

pub fn routes<B: Backend>(backend: Arc<B>, front_proxy: FrontProxy) -> Router {
    let refuse = |code: StatusCode, message: &'static str| async move || Refusal::new(code, message);
    let create = |access: Access| post(move |api, call, body| create::create::<B>(api, call, body, access));
    let path_of = |kind: Kind| format!("/apis/{API_VERSION}/namespaces/{{namespace}}/{}", kind.plural);
    Router::new()
        // A 404 here would hang the deletion of namespaces on Kubernetes 1.27.0 to 1.28.1.
        .route("/apis", get(refuse(StatusCode::NOT_ACCEPTABLE, "aggregated discovery is not served")))
        .route(openapi::INDEX_PATH, get(openapi::index))
        .route(&openapi::document_path(), get(openapi::document))
        .route(&format!("/apis/{API_VERSION}"), get(discovery))
        .route(&format!("/apis/{API_VERSION}/{PLURAL}"), get(read::list::<B>))
        .route(&collection_path("{namespace}"), create(Access::Full).get(read::list::<B>))
        .route(&path_of(kinds::VIEWER_CERTIFICATE), create(Access::View))
        .route(&path_of(kinds::GATE_REVIEW), post(gate_review::create::<B>))
        .route(&(collection_path("{namespace}") + "/{name}"), get(read::get::<B>).delete(read::delete::<B>))
        .method_not_allowed_fallback(refuse(StatusCode::METHOD_NOT_ALLOWED, "the signer does not serve this verb"))
        .fallback(refuse(StatusCode::NOT_FOUND, "the signer does not serve this path"))
        .with_state(Arc::new(SignerApi { backend, front_proxy }))
}

/// Open to all: it is also the aggregator's availability probe, which comes with no groups.
///
/// With `watch` among the verbs, the garbage collector, the quota controller and Argo CD's cache would call too.
///
/// `GateReview` is left out on purpose. The gate shares Tiller's account, and Tiller creates every object of a chart
/// whose kind it finds here.
async fn discovery() -> Json<Value> {
    let resource = |Kind { name, plural, .. }: Kind, verbs: &[&str]| json!({"name": plural, "singularName": name.to_lowercase(), "kind": name, "namespaced": true, "verbs": verbs});
    let resources = [
        resource(kinds::CLIENT_CERTIFICATE, &["create", "delete", "get", "list"]),
        resource(kinds::VIEWER_CERTIFICATE, &["create"]),
    ];
    Json(json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": API_VERSION, "resources": resources}))
}

impl<B: Backend> FromRequestParts<Arc<SignerApi<B>>> for ApiCall {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<SignerApi<B>>) -> Result<Self, Refusal> {
        let user =
            api.front_proxy.authenticate(&parts.extensions.get().cloned().unwrap_or(Peer([].into())), &parts.headers);
        let user = user.inspect_err(|refusal| refusal.count(Origin::Api.into()))?;
        let path = parts.extract::<Path<HashMap<String, String>>>().await;
        let mut path = path.map_err(|error| Refusal::bad_request(error.body_text()))?.0;
        if !path.get("namespace").is_none_or(|name| is_dns_label(name)) {
            return Err(Refusal::bad_request("the path does not hold a valid namespace name"));
        }
        let accept = parts.headers.get(header::ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
        Ok(Self {
            user,
            namespace: path.remove("namespace").unwrap_or_default(),
            name: path.remove("name").unwrap_or_default(),
            table_version: ["v1", "v1beta1"]
                .into_iter()
                .find(|version| accept.contains(&format!("as=Table;v={version};"))),
            options: Query::try_from_uri(&parts.uri).map_err(|error| Refusal::bad_request(error.body_text()))?.0,
        })
    }
}

impl ApiCall {
    /// Runs `work` only for a user with the right: the API server has checked too, but we must not rely on that.
    async fn answer(
        &self,
        backend: &impl Backend,
        verb: &'static str,
        kind: Kind,
        work: impl Future<Output = Result<impl IntoResponse>>,
    ) -> Response {
        let Self { user, namespace, name, .. } = self;
        let answered = within_timeout(async {
            if !backend.is_allowed(user, AccessQuery { verb, kind, namespace, name }).await? {
                let message = format!(
                    "user {:?} may not {verb} {}.{GROUP} here: ask an admin to run tillerguard grant",
                    user.name, kind.plural
                );
                return Err(Refusal::new(StatusCode::FORBIDDEN, message).into());
            }
            work.await
        });
        let report = |refusal: &Refusal| {
            if verb == "create" && kind != kinds::GATE_REVIEW {
                refusal.count(Origin::Api.into());
            }
            tracing::warn!(
                verb,
                namespace,
                user = user.name,
                code = refusal.code.as_u16(),
                reason = refusal.message,
                "refused a request"
            );
        };
        answered.await.map_err(Refusal::from).inspect_err(report).into_response()
    }
}
