//! Something that stands between a release and Helm 3, or that its owner should know.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ReleaseFinding {
    pub rule: &'static str,
    /// The object, or the chart's file.
    pub object: String,
    pub message: String,
    /// What to do about it. Empty if nothing need be done.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub fix: String,
}

impl ReleaseFinding {
    pub fn new(rule: &'static str, object: impl Into<String>, message: impl Into<String>) -> Self {
        Self { rule, object: object.into(), message: message.into(), fix: String::new() }
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: fix.into(), ..self }
    }
}

impl fmt::Display for ReleaseFinding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rule, object, message, fix } = self;
        write!(formatter, "{rule}: {object}: {message}{}{fix}", if fix.is_empty() { "" } else { ". Fix: " })
    }
}
