//! Passing on another program's request, as a read or a dry run.

use anyhow::{Context, Result, bail};
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, Request, Response};

use super::Cluster;
use crate::cluster::errors::within;

impl Cluster {
    /// Returns the server's reply, whatever its code. POST, PUT and PATCH go as dry runs. No other write goes at all:
    /// a DELETE with a body takes its options from there, and would ignore `dryRun`.
    pub async fn read_or_dry_run(
        &self,
        method: &Method,
        path: &str,
        query: &[(String, String)],
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Bytes>> {
        let dry_run = match *method {
            Method::GET => "",
            Method::POST | Method::PUT | Method::PATCH => "dryRun=All",
            _ => bail!("{method} is neither a read nor a write that can be tried"),
        };
        let query = form_urlencoded::Serializer::new(dry_run.to_owned()).extend_pairs(query).finish();
        let request = Request::builder().method(method).uri(format!("{path}?{query}"));
        let mut request = request.body(body.into())?;
        *request.headers_mut() = headers;
        let _slot = self.slots.take().await?;
        let exchange = async {
            let (head, reply) = self.client.send(request).await?.into_parts();
            Ok::<_, kube::Error>(Response::from_parts(head, reply.collect_bytes().await?))
        };
        let described = format!("{method} {path}");
        within(self.request_timeout, &described, exchange)
            .await?
            .with_context(|| format!("the API server did not answer {described}"))
    }
}
