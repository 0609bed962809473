//! The API server's refusals.

use anyhow::Result;

/// The API server's own words, which name the object and any missing right.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refused {
    pub code: u16,
    pub message: String,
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
