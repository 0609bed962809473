//! Calls that the server fails to answer. Helm passes over some of those, and then leaves out a deletion.

use std::time::Duration;

use anyhow::{Result, bail};
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, Response, header};

use super::json_of;
use super::request::Parameters;
use crate::cluster::Cluster;
use crate::json::text;

const PAUSES: [Duration; 3] = [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(1)];
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// A read or a dry run, made again until the server answers it. Fails if it does not.
pub async fn ask(
    cluster: &Cluster,
    method: &Method,
    path: &str,
    query: &Parameters,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response<Bytes>> {
    let mut pauses = PAUSES.into_iter();
    loop {
        let reply = cluster.read_or_dry_run(method, path, query, headers.clone(), body.clone()).await?;
        let code = reply.status();
        if !code.is_server_error() && ![401, 408, 429].contains(&code.as_u16()) {
            return Ok(reply);
        }
        let Some(pause) = pauses.next() else {
            if method != Method::GET && is_refusal(&reply) {
                return Ok(reply);
            }
            bail!("the API server answered {method} {path} with {code}, so the effects are not known; run it again");
        };
        let asked = reply.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        tokio::time::sleep(asked.map_or(pause, Duration::from_secs).min(LONGEST_PAUSE)).await;
    }
}

/// The server also answers 500 to a patch that it can't apply, and for a webhook that is down or denies with that code.
fn is_refusal(reply: &Response<Bytes>) -> bool {
    let status = json_of(reply.body());
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text(&status["message"]).contains(phrase));
    let is_of_storage = says(&["etcdserver", "rpc error", "context deadline", "context canceled"]);
    reply.status() == 500
        && status["kind"] == "Status"
        && (says(&["webhook"]) || (text(&status["reason"]).is_empty() && !is_of_storage))
}

#[cfg(test)]
mod tests {
    use axum::http::StatusCode;
    use serde_json::json;

    use super::super::json_reply;
    use super::*;

    #[test]
    fn tells_a_refusal_with_code_500_from_a_failing_server() {
        for (reason, message, expected) in [
            ("", "failed to create typed patch object: .size: field not declared in schema", true),
            ("InternalError", "Internal error occurred: failed calling webhook \"a\"", true),
            ("", "etcdserver: leader changed", false),
            ("InternalError", "Internal error occurred: resource quota evaluation timed out", false),
            ("ServerTimeout", "The POST operation could not be completed at this time", false),
        ] {
            let status = json!({"kind": "Status", "reason": reason, "message": message});
            assert_eq!(is_refusal(&json_reply(StatusCode::INTERNAL_SERVER_ERROR, &status)), expected, "{message}");
        }
    }
}
