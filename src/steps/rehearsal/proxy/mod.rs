//! The API server that Helm sees during the rehearsal of one release: reads are real, and writes are dry runs.

mod deletion;
mod dry_run;
mod hooks;
mod log;
mod records;
pub mod redact;
mod request;
mod unanswered;
mod upstream;

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, header};
use serde_json::{Value, json};

use self::dry_run::DryRun;
pub use self::log::{Outcome, RecordedWrites, Write};
pub use self::request::Resource;
use self::request::{Call, Parameters};
pub use self::upstream::Upstream;
use crate::cluster::parse;
use crate::json::text;
use crate::pki::random_bytes;
use crate::server::{ClientCertificates, Health, Listener};
use crate::steps::migration::MigrationPreview;
use crate::text::explain;

/// Well above the 3 MiB that the API server takes, so that the refusal is the server's.
const MAX_BODY_BYTES: usize = 16 << 20;
const JSON: HeaderValue = HeaderValue::from_static("application/json");

pub struct Proxy {
    upstream: Arc<Upstream>,
    token: String,
    release: String,
    namespace: String,
    /// The Helm 3 records that `migrate` would write. `None` once it has.
    records: Option<Vec<Value>>,
    /// The merge patches by which `migrate` would mark the live objects.
    marks: Vec<(Resource, Value)>,
    /// Whether Helm is stopped once it has rendered the chart.
    only_renders: bool,
    log: Mutex<RecordedWrites>,
}

/// How to reach a proxy.
pub struct Endpoint {
    pub url: String,
    /// The CA, in PEM.
    pub authority: String,
    pub token: String,
}

impl Proxy {
    pub fn new(
        upstream: Arc<Upstream>,
        release: &str,
        namespace: &str,
        overlay: Option<MigrationPreview>,
    ) -> Result<Self> {
        let token = random_bytes::<32>()?;
        let (records, marks) = overlay.map(|overlay| (overlay.records, overlay.marks)).unzip();
        let marks = marks.into_iter().flatten().filter_map(|(path, mark)| Some((Resource::at(&path)?, mark)));
        Ok(Self {
            upstream,
            token: hex::encode(token),
            release: release.to_owned(),
            namespace: namespace.to_owned(),
            records,
            marks: marks.collect(),
            only_renders: false,
            log: Mutex::default(),
        })
    }

    /// Another for the same release, which tries no write and only notes the new revision.
    pub fn for_rendering(&self) -> Self {
        Self {
            upstream: self.upstream.clone(),
            token: self.token.clone(),
            release: self.release.clone(),
            namespace: self.namespace.clone(),
            records: self.records.clone(),
            marks: self.marks.clone(),
            only_renders: true,
            log: Mutex::default(),
        }
    }

    /// It serves for as long as the future is polled.
    pub async fn listen(self: &Arc<Self>) -> Result<(Endpoint, impl Future<Output = ()>)> {
        let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into()).await?;
        let (url, authority) = (format!("https://{}", listener.address), self.upstream.authority.clone());
        let routes = Router::new().fallback(handle).with_state(self.clone());
        let certificate = self.upstream.certificate.clone();
        let serving = listener.serve(routes, certificate, ClientCertificates::NotAsked, Health::default());
        Ok((Endpoint { url, authority, token: self.token.clone() }, serving))
    }

    /// Call this once Helm has ended. It fails if Helm did not see what a real upgrade would.
    pub async fn finish(&self, has_helm_succeeded: bool) -> Result<RecordedWrites> {
        if has_helm_succeeded {
            const NO_RECORD: &str = "Helm stored no new revision through the proxy; give --helm the program itself";
            let record = self.log().record.clone().context(NO_RECORD)?;
            ensure!(self.log().open_calls == 0, "Helm gave up waiting for an answer of the API server; run it again");
            self.try_hooks(&record, "post-upgrade").await?;
        }
        let mut log = std::mem::take(&mut *self.log());
        match log.fault.take() {
            Some(fault) => bail!("{fault}"),
            None => Ok(log),
        }
    }

    async fn answer(&self, request: Request) -> Result<Response<Bytes>> {
        let (head, body) = request.into_parts();
        let Some((call, query)) = request::understand(&head.method, &head.uri, &head.headers) else {
            let refusal = format!("a rehearsal does not pass on {} {}", head.method, head.uri.path());
            self.log().fault = Some(refusal.clone());
            return Ok(status(StatusCode::FORBIDDEN, &refusal));
        };
        match call {
            Call::Discovery(path) => {
                self.upstream.discover(&path, &query, only(&head.headers, &[header::ACCEPT])).await
            }
            Call::Read(resource) => self.read(&resource, &query).await,
            Call::Delete(resource) => self.answer_deletion(&resource).await,
            Call::Write(resource) => {
                let body = axum::body::to_bytes(body, MAX_BODY_BYTES).await?;
                let content_type = head.headers.get(header::CONTENT_TYPE).cloned().unwrap_or(JSON);
                let write = DryRun { method: head.method, resource, query, content_type, body };
                match self.record_in(&write) {
                    Some(packed) => self.store_record(&write, &packed).await,
                    None => self.try_write(&write).await,
                }
            }
        }
    }

    async fn read(&self, resource: &Resource, query: &Parameters) -> Result<Response<Bytes>> {
        if let Some(records) = self.read_records(resource, query) {
            return Ok(records);
        }
        let reply = self.get(resource, query).await?;
        if reply.status() == StatusCode::FORBIDDEN {
            self.log().forbidden_reads.push(resource.clone());
        }
        if !reply.status().is_success() || !(resource.is_of_secrets() || self.mark_of(resource).is_some()) {
            return Ok(reply);
        }
        let object = self.marked(resource, serde_json::from_slice(reply.body())?);
        if resource.is_of_secrets() {
            self.log().secrets.learn_from_secrets(&object);
        }
        Ok(json_reply(StatusCode::OK, &object))
    }

    /// Reads a live object as it will be once the release is migrated.
    async fn live(&self, resource: &Resource) -> Result<Option<Value>> {
        if resource.name.is_empty() {
            return Ok(None);
        }
        let reply = self.get(resource, &Vec::new()).await?;
        match reply.status() {
            StatusCode::NOT_FOUND => Ok(None),
            StatusCode::OK => Ok(Some(self.marked(resource, parse(&String::from_utf8_lossy(reply.body()))?))),
            code => bail!("could not read {} ({code}): {}", resource.path(), text(&json_of(reply.body())["message"])),
        }
    }

    async fn get(&self, resource: &Resource, query: &Parameters) -> Result<Response<Bytes>> {
        let headers = HeaderMap::from_iter([(header::ACCEPT, JSON)]);
        unanswered::ask(&self.upstream.cluster, &Method::GET, &resource.path(), query, headers, Bytes::new()).await
    }

    fn marked(&self, resource: &Resource, mut object: Value) -> Value {
        if let Some(mark) = self.mark_of(resource) {
            json_patch::merge(&mut object, mark);
        }
        object
    }

    fn mark_of(&self, resource: &Resource) -> Option<&Value> {
        self.marks.iter().find(|(marked, _)| marked.is_same_object(resource)).map(|(_, mark)| mark)
    }

    fn log(&self) -> MutexGuard<'_, RecordedWrites> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn handle(State(proxy): State<Arc<Proxy>>, request: Request) -> Response<Body> {
    let given = request.headers().get(header::AUTHORIZATION).map_or(&[][..], HeaderValue::as_bytes);
    if verify_slices_are_equal(given, format!("Bearer {}", proxy.token).as_bytes()).is_err() {
        return status(StatusCode::UNAUTHORIZED, "this is not the rehearsal's token").map(Body::from);
    }
    // If Helm hangs up, this future is dropped and the call stays open.
    proxy.log().open_calls += 1;
    let mut reply = proxy.answer(request).await.unwrap_or_else(|error| {
        proxy.log().fault = Some(explain(&error));
        status(StatusCode::BAD_GATEWAY, &explain(&error))
    });
    proxy.log().open_calls -= 1;
    *reply.headers_mut() = only(reply.headers(), &[header::CONTENT_TYPE]);
    // Helm would save each schema in a folder that is about to be removed.
    reply.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    reply.map(Body::from)
}

fn only(headers: &HeaderMap, names: &[HeaderName]) -> HeaderMap {
    names.iter().filter_map(|name| Some((name.clone(), headers.get(name)?.clone()))).collect()
}

fn status(code: StatusCode, message: &str) -> Response<Bytes> {
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": if code.is_success() { "Success" } else { "Failure" },
        "code": code.as_u16(), "reason": code.canonical_reason().unwrap_or_default().replace(' ', ""), "message": message,
    });
    json_reply(code, &status)
}

fn json_reply(code: StatusCode, body: &Value) -> Response<Bytes> {
    reply(code, JSON, body.to_string().into())
}

fn reply(code: StatusCode, content_type: HeaderValue, body: Bytes) -> Response<Bytes> {
    let mut reply = Response::new(body);
    *reply.status_mut() = code;
    reply.headers_mut().insert(header::CONTENT_TYPE, content_type);
    reply
}

/// Null if it is not JSON.
fn json_of(body: &[u8]) -> Value {
    parse(&String::from_utf8_lossy(body)).unwrap_or_default()
}
