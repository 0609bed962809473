//! A rule that a pod breaks, and what each mode does about it.

use serde::Serialize;

use super::Mode;
use crate::finding::{Fix, Level, Rule};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Reject,
    Patch,
    Warn,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Violation {
    pub rule: Rule,
    pub action: Action,
    pub container: String,
    pub message: String,
    pub fix: Fix,
}

impl From<Action> for Level {
    fn from(action: Action) -> Self {
        match action {
            Action::Reject => Self::Error,
            Action::Warn => Self::Warning,
            Action::Patch => Self::Note,
        }
    }
}

impl Rule {
    pub fn action(self, mode: Mode) -> Action {
        match (self, mode) {
            (_, Mode::Warn | Mode::Off)
            | (
                Self::MemoryStorage
                | Self::StrandedReleases
                | Self::HostNetwork
                | Self::NoToken
                | Self::PlaintextNeighbour,
                _,
            ) => Action::Warn,
            (Self::NoClientAuth | Self::NetworkListen | Self::TracePort | Self::NoGate, _)
            | (Self::DefaultServiceAccount | Self::ConfigmapStorage, Mode::Repair) => Action::Patch,
            _ => Action::Reject,
        }
    }

    /// What the patch does about this rule.
    pub fn change(self) -> Option<&'static str> {
        match self {
            Self::DefaultServiceAccount => Some("runs as ServiceAccount tiller"),
            Self::ConfigmapStorage => Some("keeps releases in Secrets"),
            Self::NoClientAuth => Some("requires mutual TLS, with the certificates in Secret tillerguard-tls"),
            Self::NetworkListen => Some("listens on 127.0.0.1 only"),
            Self::TracePort => Some("has its trace port closed"),
            Self::NoGate => Some("is reached only through the gate"),
            _ => None,
        }
    }
}

impl Violation {
    /// Whether only the patch keeps strangers out.
    pub fn leaves_tiller_open(&self) -> bool {
        self.action == Action::Patch && matches!(self.rule, Rule::NoClientAuth | Rule::TracePort)
    }

    /// One line, short enough for an admission warning.
    pub fn summary(&self) -> String {
        match self.rule.change().filter(|_| self.action == Action::Patch) {
            Some(change) => format!("{}: patched, so that Tiller {change}", self.rule),
            None => format!("{}: {}", self.rule, self.message),
        }
    }
}
