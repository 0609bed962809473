//! Trying one of Helm's writes, and noting what it would do.

use anyhow::Result;
use axum::body::Bytes;
use axum::http::{HeaderMap, HeaderValue, Method, Response, StatusCode, header};
use serde_json::Value;

use super::request::Parameters;
use super::{JSON, Outcome, Proxy, Resource, Write, json_of, json_reply, unanswered};
use crate::cluster::name_of;

/// Controllers write to these objects all the time, and their changes must not pass for the upgrade's.
const ATTEMPTS: usize = 4;

pub struct DryRun {
    pub method: Method,
    pub resource: Resource,
    pub query: Parameters,
    pub content_type: HeaderValue,
    pub body: Bytes,
}

pub enum Tried {
    Answered(Response<Bytes>),
    /// Why a dry run can't show it.
    Untried(String),
}

impl Proxy {
    /// What can't be tried is answered as a success, so that Helm goes on to the rest.
    pub(super) async fn try_write(&self, write: &DryRun) -> Result<Response<Bytes>> {
        let (sent, mut resource) = (json_of(&write.body), write.resource.clone());
        if resource.is_of_secrets() {
            self.log().secrets.learn_from_secrets(&sent);
        }
        let mut attempts = 1..ATTEMPTS;
        let (live, tried, result) = loop {
            let live = self.live(&write.resource).await?;
            let tried = self.send(write).await?;
            let result = if let Tried::Answered(reply) = &tried { json_of(reply.body()) } else { Value::Null };
            let version = |object: &Value| object["metadata"]["resourceVersion"].as_str().map(str::to_owned);
            let has_moved = live.as_ref().and_then(version).zip(version(&result)).is_some_and(|(old, new)| old != new);
            if !has_moved || attempts.next().is_none() {
                break (live, tried, result);
            }
        };
        if resource.name.is_empty() {
            name_of(&sent).clone_into(&mut resource.name);
        }
        let known = live.clone().unwrap_or(sent);
        let (outcome, reply) = match (tried, live) {
            (Tried::Untried(reason), _) => (Outcome::Untried(reason), json_reply(StatusCode::OK, &known)),
            (Tried::Answered(reply), _) if !reply.status().is_success() => (Outcome::refused(&result, None), reply),
            (Tried::Answered(reply), None) => (Outcome::Created { object: result, hook: None }, reply),
            (Tried::Answered(reply), Some(live)) => {
                (Outcome::Updated { live, result: self.marked(&resource, result) }, reply)
            }
        };
        let writes = &mut self.log().writes;
        // Helm tries again after a conflict.
        writes.pop_if(|last| last.resource == resource && matches!(last.outcome, Outcome::Refused { .. }));
        writes.push(Write::new(resource, &known, outcome));
        Ok(reply)
    }

    /// The only way by which a write leaves the proxy.
    pub(super) async fn send(&self, DryRun { method, resource, query, content_type, body }: &DryRun) -> Result<Tried> {
        if !self.upstream.honours_dry_run(resource) {
            let version = &resource.api_version;
            return Ok(Tried::Untried(format!(
                "{version} is not known to be served by the API server itself, and another server may ignore a dry run"
            )));
        }
        let headers = HeaderMap::from_iter([(header::ACCEPT, JSON), (header::CONTENT_TYPE, content_type.clone())]);
        let reply =
            unanswered::ask(&self.upstream.cluster, method, &resource.path(), query, headers, body.clone()).await?;
        if reply.status().is_success() {
            return Ok(Tried::Answered(reply));
        }
        let excuse = self.log().excuse(resource, &json_of(reply.body()));
        Ok(excuse.map_or(Tried::Answered(reply), Tried::Untried))
    }
}
