//! The API server's refusals, and its silence.

use std::time::Duration;

use anyhow::Result;

/// The API server's own words, which name the object and any missing right.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refused {
    pub code: u16,
    pub message: String,
}

/// A request whose whole answer did not arrive in time. The server may have acted on it all the same.
#[derive(Debug, thiserror::Error)]
#[error(
    "{request} timed out, with no whole answer after {}. Check the API server and your network, and try again; \
     --request-timeout allows more time",
    humantime::format_duration(*.limit)
)]
pub struct TimedOut {
    request: String,
    limit: Duration,
}

/// Waits for `answer` no longer than `limit`. `request` is its method and path, for the error.
pub async fn within<T>(limit: Option<Duration>, request: &str, answer: impl Future<Output = T>) -> Result<T, TimedOut> {
    let Some(limit) = limit else { return Ok(answer.await) };
    tokio::time::timeout(limit, answer).await.map_err(|_| TimedOut { request: request.to_owned(), limit })
}

/// Whether a request got no answer, which says nothing about the object that it was for.
pub fn is_unanswered(error: &anyhow::Error) -> bool {
    error.is::<TimedOut>() || error.is::<kube::Error>()
}

/// The HTTP code with which the API server refused, if that is what happened.
pub fn refusal_code(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(status.code),
        _ => error.downcast_ref::<Refused>().map(|refused| refused.code),
    }
}

/// Turns "not found" into `None`.
pub fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if refusal_code(&error) == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

/// The outcome of a dry run. A webhook with unknown side effects, allowed up to 1.21, refuses them all: that is no fault.
pub fn unless_untestable<T>(tried: Result<T>) -> Result<()> {
    match tried {
        Err(error) if error.root_cause().to_string().contains("does not support dry run") => Ok(()),
        tried => tried.map(drop),
    }
}
