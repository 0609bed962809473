//! Calls to the API server.

mod pages;
mod relay;
mod slots;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::http::{Method, Request, header};
use hyper::body::Body as _;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Semaphore, SemaphorePermit, watch};

pub use self::pages::Pages;
use self::slots::Slots;
use super::errors::{Refused, if_found, refusal_code, within};
use super::kinds::{Kind, NAMESPACE, Namespaces, POD, Query};
use super::metadata::{name_of, namespace_of, parse};
use super::permit::WritePermit;
use crate::concurrent::CALLS_AT_ONCE;
use crate::json::{field_mut, text};

const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const AGGREGATED_DISCOVERY: &str =
    "application/json;as=APIGroupDiscoveryList;g=apidiscovery.k8s.io;v=v2,application/json";

/// An API server gives up on a request after this long itself, unless it was told otherwise.
const REQUEST_TIMEOUT: Duration = Duration::from_mins(1);
/// kubectl tries this often when a server says when to come back.
const MAX_RETRIES: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
/// The seconds to wait between tries when a busy server names no time.
const PAUSES: [u64; 4] = [1, 2, 4, 8];

#[derive(Clone)]
pub struct Cluster {
    /// Private, so that no write can go past the dry run and the lock.
    client: Client,
    /// The kubeconfig's context and the server's address, for people to read.
    name: Arc<str>,
    permit: Option<watch::Receiver<WritePermit>>,
    is_dry: bool,
    /// How often a request is sent again to a server that answers 429.
    max_retries: u32,
    /// The time for each request, up to the last byte of its answer.
    request_timeout: Option<Duration>,
    slots: Arc<Slots>,
    /// What the server said when the command connected.
    minor_version: Option<u32>,
}

/// An answer was larger than its caller had room for.
#[derive(Debug, thiserror::Error)]
#[error("the API server's reply is too large")]
struct TooLarge;

impl Cluster {
    pub fn new(client: Client) -> Self {
        let (name, request_timeout) = ("this cluster".into(), Some(REQUEST_TIMEOUT));
        let (slots, max_retries) = (Arc::new(Slots::new(CALLS_AT_ONCE)), MAX_RETRIES);
        Self { client, name, permit: None, is_dry: false, max_retries, request_timeout, slots, minor_version: None }
    }

    /// The same cluster, which need not be asked for its `/version` again.
    pub(super) fn with_version(self, version: &Value) -> Self {
        Self { minor_version: minor_of(version), ..self }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The same cluster, with another time limit for each request. `None` is no limit.
    pub fn with_request_timeout(self, request_timeout: Option<Duration>) -> Self {
        Self { request_timeout, ..self }
    }

    /// The same cluster, each of whose writes waits until the permit is valid.
    pub fn writing_only_with(&self, permit: watch::Receiver<WritePermit>) -> Self {
        Self { permit: Some(permit), ..self.clone() }
    }

    /// The same cluster, whose writes go through admission and are not stored.
    pub fn dry(&self) -> Self {
        Self { is_dry: true, ..self.clone() }
    }

    /// The same cluster, for a service whose caller must not be kept waiting: no call waits for another, and a 429
    /// is an error at once.
    pub fn without_retries(&self) -> Self {
        Self { max_retries: 0, slots: Arc::new(Slots::new(Semaphore::MAX_PERMITS)), ..self.clone() }
    }

    /// Hands `visit` each object's JSON text. Only one page is in memory at a time.
    pub async fn for_each(&self, query: Query<'_>, mut visit: impl FnMut(&str) -> Result<()>) -> Result<()> {
        let mut pages = self.pages(query)?;
        while pages.visit_next(&mut visit).await? {}
        Ok(())
    }

    /// As `for_each`, for objects that matter most in `namespaces`. It lists only those if the user may list no more, and
    /// nothing if there is none.
    pub async fn for_each_in(
        &self,
        query: Query<'_>,
        namespaces: &BTreeSet<&str>,
        mut visit: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        if namespaces.is_empty() {
            return Ok(());
        }
        match self.for_each(query, &mut visit).await {
            Err(error) if refusal_code(&error) == Some(403) && query.namespaces == Namespaces::All => {
                for namespace in namespaces {
                    self.for_each(Query { namespaces: namespace.into(), ..query }, &mut visit).await?;
                }
                Ok(())
            }
            listed => listed,
        }
    }

    pub async fn list(&self, query: Query<'_>) -> Result<Vec<Value>> {
        let mut objects = Vec::new();
        self.for_each(query, |json| parse(json).map(|object| objects.push(object))).await?;
        Ok(objects)
    }

    pub async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Value>> {
        if_found(self.get_path(&kind.path(namespace, name)).await)
    }

    /// A list in a misspelt namespace is empty, which would pass for good news. Someone who may not look is believed.
    pub async fn ensure_namespace(&self, name: &str) -> Result<()> {
        match self.get_metadata(NAMESPACE, "", name).await {
            Ok(None) => bail!("namespace {name} does not exist: check -n, TILLER_NAMESPACE and --context"),
            Err(error) if refusal_code(&error) != Some(403) => Err(error),
            _ => Ok(()),
        }
    }

    /// Reads an object without its content, such as a Secret's keys.
    pub async fn get_metadata(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Value>> {
        let found = if_found(self.send(Method::GET, &kind.path(namespace, name), METADATA, None).await)?;
        found.as_deref().map(parse).transpose()
    }

    pub async fn get_path(&self, path: &str) -> Result<Value> {
        parse(&self.send(Method::GET, path, JSON, None).await?)
    }

    /// An `APIGroupDiscoveryList`, which has every group's resources. Before Kubernetes 1.30, an `APIGroupList`.
    pub(super) async fn api_groups(&self) -> Result<Value> {
        parse(&self.send(Method::GET, "/apis", AGGREGATED_DISCOVERY, None).await?)
    }

    pub async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        parse(&self.send(method, path, JSON, Some(body)).await?)
    }

    pub async fn create(&self, kind: Kind, object: &Value) -> Result<Value> {
        self.call(Method::POST, &kind.path(namespace_of(object), ""), object).await
    }

    /// Fails if the object has changed since its `resourceVersion` was read.
    pub async fn replace(&self, kind: Kind, object: &Value) -> Result<Value> {
        self.call(Method::PUT, &kind.path(namespace_of(object), name_of(object)), object).await
    }

    /// Sends a new object, or a change to a stored one, through admission without storing it.
    pub async fn try_out(&self, kind: Kind, object: &Value) -> Result<Value> {
        let is_stored = object["metadata"]["resourceVersion"].is_string();
        if is_stored { self.dry().replace(kind, object).await } else { self.dry().create(kind, object).await }
    }

    /// Merges `change` into an object, if it is still the one that was read. Returns its new metadata.
    pub async fn change(&self, kind: Kind, read: &Value, change: Value) -> Result<Value> {
        self.change_at(&kind.path(namespace_of(read), name_of(read)), read, change).await
    }

    pub async fn change_at(&self, path: &str, read: &Value, mut change: Value) -> Result<Value> {
        for field in ["uid", "resourceVersion"] {
            *field_mut(&mut change, &["metadata", field]) = read["metadata"][field].clone();
        }
        parse(&self.send(Method::PATCH, path, METADATA, Some(&change)).await?)
    }

    pub async fn merge(&self, kind: Kind, namespace: &str, name: &str, change: &Value) -> Result<()> {
        self.send(Method::PATCH, &kind.path(namespace, name), METADATA, Some(change)).await.map(drop)
    }

    /// Deletes the object only if it is still as it was read. One that is gone already is no error.
    pub async fn delete(&self, kind: Kind, object: &Value) -> Result<()> {
        if_found(self.delete_existing(kind, object).await).map(drop)
    }

    /// As `delete`, but fails with a 404 if someone else has deleted the object.
    pub async fn delete_existing(&self, kind: Kind, object: &Value) -> Result<()> {
        let metadata = &object["metadata"];
        let preconditions = json!({"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]});
        // The server reads a deletion's options from its body alone, when it has one.
        let options = json!({"preconditions": preconditions, "dryRun": self.is_dry.then_some(["All"])});
        let path = kind.path(namespace_of(object), name_of(object));
        self.send(Method::DELETE, &path, JSON, Some(&options)).await.map(drop)
    }

    /// The 34 of v1.34.3.
    pub async fn minor_version(&self) -> Result<u32> {
        if let Some(minor) = self.minor_version {
            return Ok(minor);
        }
        let version = self.get_path("/version").await?;
        minor_of(&version)
            .with_context(|| format!("the API server's version, {}, can't be read", version["gitVersion"]))
    }

    /// A connection to one port of a pod, as `kubectl port-forward` makes it.
    pub async fn port_forward(&self, pod: &Value, port: u16) -> Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), namespace_of(pod));
        let request = format!("GET {}/portforward", POD.path(namespace_of(pod), name_of(pod)));
        let mut forwarder = within(self.request_timeout, &request, pods.portforward(name_of(pod), &[port])).await??;
        forwarder.take_stream(port).context("the port-forward has no stream")
    }

    async fn send(&self, method: Method, url: &str, accept: &str, body: Option<&Value>) -> Result<String> {
        // The box keeps the future of every caller small.
        Box::pin(self.send_with_limit(method, url, accept, body, usize::MAX)).await
    }

    /// Fails with `TooLarge` as soon as the answer passes `max_bytes`.
    async fn send_with_limit(
        &self,
        method: Method,
        url: &str,
        accept: &str,
        body: Option<&Value>,
        max_bytes: usize,
    ) -> Result<String> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        let body = body.map(serde_json::to_vec).transpose()?.unwrap_or_default();
        let (mut pauses, mut retries) = (PAUSES.into_iter(), 0);
        let is_write = method != Method::GET;
        let described = format!("{method} {}", url.split_once('?').map_or(url, |(path, _)| path));
        let url = if is_write && self.is_dry { format!("{url}?dryRun=All") } else { url.to_owned() };
        loop {
            let slot = self.slot(is_write).await?;
            let request = Request::builder().method(&method).uri(&url).header(header::ACCEPT, accept);
            let request = request.header(header::CONTENT_TYPE, content_type).body(body.clone().into())?;
            let exchange = async {
                let ((head, mut reply), mut bytes) = (self.client.send(request).await?.into_parts(), Vec::new());
                while bytes.len() <= max_bytes
                    && let Some(frame) = poll_fn(|task| Pin::new(&mut reply).poll_frame(task)).await
                {
                    bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
                }
                Ok::<_, kube::Error>((head, bytes))
            };
            let answer = within(self.request_timeout, &described, exchange).await?;
            let (head, reply) = answer.with_context(|| format!("the API server did not answer {described}"))?;
            let code = head.status.as_u16();
            // To an eviction, 429 is a disruption budget's answer, not a busy server's.
            let is_busy = code == 429 && !url.ends_with("/eviction");
            self.slots.give_back(slot, is_busy);
            ensure!(reply.len() <= max_bytes, TooLarge);
            let reply = String::from_utf8(reply).context("the API server's reply is not text")?;
            if code < 400 {
                return Ok(reply);
            }
            let asked = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let Some(seconds) = asked.or_else(|| pauses.next()).filter(|_| is_busy && retries < self.max_retries)
            else {
                let status: Value = serde_json::from_str(&reply).unwrap_or_default();
                bail!(Refused { code, message: status["message"].as_str().unwrap_or(&reply).trim().to_owned() });
            };
            retries += 1;
            tokio::time::sleep(Duration::from_secs(seconds).min(LONGEST_PAUSE)).await;
        }
    }

    /// A write that waits for its permit holds no slot, since the lock's renewal needs one.
    async fn slot(&self, is_write: bool) -> Result<SemaphorePermit<'_>> {
        let Some(mut permit) = self.permit.clone().filter(|_| is_write) else { return self.slots.take().await };
        loop {
            permit.wait_for(WritePermit::is_valid).await.context("the lock has been given up")?;
            let slot = self.slots.take().await?;
            if permit.borrow().is_valid() {
                return Ok(slot);
            }
        }
    }
}

fn minor_of(version: &Value) -> Option<u32> {
    text(&version["gitVersion"]).split('.').nth(1)?.parse().ok()
}

/// Names a cluster for people, by its server alone where the connection has no context.
pub fn cluster_name(context: &str, server: &str) -> String {
    if context.is_empty() { server.to_owned() } else { format!("{context} ({server})") }
}
