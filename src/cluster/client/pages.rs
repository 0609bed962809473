//! A list, one page at a time.

use anyhow::{Context, Result};
use axum::http::Method;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Cluster, JSON, TooLarge};
use crate::cluster::kinds::{Query, escape};
use crate::cluster::{name_of, namespace_of, parse, refusal_code};
use crate::json::text;

const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const MAX_RESTARTS: u32 = 3;
/// What a growing page aims at, and the most objects that it asks for.
const PAGE_BYTES: usize = 1 << 20;
const LARGEST_PAGE: usize = 1000;

/// A list so slow that its token has aged starts again, and passes over the objects that were visited.
pub struct Pages<'a> {
    cluster: &'a Cluster,
    /// The list's URL, to which the limit and the continue token are appended.
    url: String,
    /// The query's page size, and that of the next page. Zero is no limit.
    first_size: usize,
    size: usize,
    growth: Growth,
    accept: &'static str,
    /// `None` after the last page.
    token: Option<String>,
    last_visited: String,
    is_catching_up: bool,
    restarts: u32,
}

#[derive(Clone, Copy)]
enum Growth {
    None,
    Free,
    /// After a page that was too large, so that few more are wasted.
    Doubling,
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
        let (version, size) = match query.not_older_than {
            "" => (String::new(), query.page_size),
            version => (format!("resourceVersion={}&", escape(version)), 0),
        };
        Ok(Pages {
            cluster: self,
            url: format!("{}?{version}{filter}", query.path()?),
            first_size: size,
            size,
            growth: Growth::None,
            accept: if query.is_metadata_only { METADATA_LIST } else { JSON },
            token: Some(String::new()),
            last_visited: String::new(),
            is_catching_up: false,
            restarts: 0,
        })
    }
}

impl Pages<'_> {
    /// For a query whose page size allows for the largest objects: while they prove to be small, it asks for more.
    pub fn growing(self) -> Self {
        Self { growth: Growth::Free, ..self }
    }

    /// Hands `visit` the JSON text of each object of the next page. Returns false if there was none.
    pub async fn visit_next(&mut self, mut visit: impl FnMut(&str) -> Result<()>) -> Result<bool> {
        let Some(token) = self.token.take() else { return Ok(false) };
        let limit = if self.size == 0 { String::new() } else { format!("&limit={}", self.size) };
        let url = format!("{}{limit}&continue={token}", self.url);
        let max_bytes = if self.size > self.first_size { 4 * PAGE_BYTES } else { usize::MAX };
        let body = match Box::pin(self.cluster.send_with_limit(Method::GET, &url, self.accept, None, max_bytes)).await {
            Err(error) if error.is::<TooLarge>() => {
                (self.token, self.size, self.growth) = (Some(token), self.first_size, Growth::Doubling);
                return Ok(true);
            }
            Err(error) if refusal_code(&error) == Some(410) && self.restarts < MAX_RESTARTS => {
                (self.token, self.restarts, self.is_catching_up) = (Some(String::new()), self.restarts + 1, true);
                return Ok(true);
            }
            body => body?,
        };
        let path = self.url.split('?').next().unwrap_or_default();
        let page: Page<'_> = serde_json::from_str(&body).with_context(|| format!("the reply to {path}"))?;
        let mut items = page.items.unwrap_or_default();
        let fitting = (PAGE_BYTES / (body.len() / items.len().max(1)).max(1)).min(LARGEST_PAGE);
        self.size = self.first_size.max(match self.growth {
            Growth::None => 0,
            Growth::Free => fitting,
            Growth::Doubling => fitting.min(2 * self.size),
        });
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
