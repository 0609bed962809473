//! A list, one page at a time.

use anyhow::{Context, Result};
use axum::http::Method;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Cluster, JSON};
use crate::cluster::kinds::{Query, escape};
use crate::cluster::{name_of, namespace_of, parse, refusal_code};
use crate::json::text;

const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const MAX_RESTARTS: u32 = 3;

/// A list so slow that its token has aged starts again, and passes over the objects that were visited.
pub struct Pages<'a> {
    cluster: &'a Cluster,
    /// The list's URL, to which the continue token is appended.
    url: String,
    accept: &'static str,
    /// `None` after the last page.
    token: Option<String>,
    last_visited: String,
    is_catching_up: bool,
    restarts: u32,
}

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(default)]
    metadata: Value,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

impl Cluster {
    pub fn pages(&self, query: Query<'_>) -> Result<Pages<'_>> {
        let filter = format!("labelSelector={}&fieldSelector={}", escape(query.labels), escape(query.fields));
        // Beside a limit, a resource version would mean exactly that version.
        let extent = match query.not_older_than {
            "" => format!("limit={}", query.page_size),
            version => format!("resourceVersion={}", escape(version)),
        };
        Ok(Pages {
            cluster: self,
            url: format!("{}?{extent}&{filter}&continue=", query.path()?),
            accept: if query.is_metadata_only { METADATA_LIST } else { JSON },
            token: Some(String::new()),
            last_visited: String::new(),
            is_catching_up: false,
            restarts: 0,
        })
    }
}

impl Pages<'_> {
    /// Hands `visit` the JSON text of each object of the next page. Returns false if there was none.
    pub async fn visit_next(&mut self, mut visit: impl FnMut(&str) -> Result<()>) -> Result<bool> {
        let Some(token) = self.token.take() else { return Ok(false) };
        let body = match self.cluster.send(Method::GET, &format!("{}{token}", self.url), self.accept, None).await {
            Err(error) if refusal_code(&error) == Some(410) && self.restarts < MAX_RESTARTS => {
                (self.token, self.restarts, self.is_catching_up) = (Some(String::new()), self.restarts + 1, true);
                return Ok(true);
            }
            body => body?,
        };
        let path = self.url.split('?').next().unwrap_or_default();
        let page: Page<'_> = serde_json::from_str(&body).with_context(|| format!("the reply to {path}"))?;
        let mut items = page.items.unwrap_or_default();
        if self.is_catching_up {
            items.retain(|item| storage_key(item) > self.last_visited);
            self.is_catching_up = items.is_empty();
        }
        items.iter().try_for_each(|item| visit(item.get()))?;
        self.token = Some(escape(text(&page.metadata["continue"]))).filter(|token| !token.is_empty());
        if let Some(last) = items.last().filter(|_| self.token.is_some()) {
            self.last_visited = storage_key(last);
        }
        Ok(true)
    }
}

/// What the API server sorts a list by.
fn storage_key(item: &RawValue) -> String {
    let object = parse(item.get()).unwrap_or_default();
    format!("{}/{}", namespace_of(&object), name_of(&object))
}
