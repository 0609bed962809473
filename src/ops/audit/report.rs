//! What an audit found.

use anyhow::Result;
use serde::Serialize;

use crate::policy::{Level, Mode};
use crate::text::explain;
use crate::tiller::Storage;

#[derive(Default, Serialize)]
pub struct AuditReport {
    /// `None` when unknown.
    pub installed: Option<bool>,
    /// In the order of the snapshot's Tillers.
    pub tillers: Vec<AuditedWorkload>,
    /// The findings that concern no single Tiller.
    pub findings: Vec<Risk>,
    pub unknown: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditedWorkload {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub service_account: String,
    pub storage: Option<Storage>,
    pub mode: Option<Mode>,
    pub next_restart: NextRestart,
    pub findings: Vec<Risk>,
}

/// What a webhook that enforces would do with the Tiller's next pod.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum NextRestart {
    Refused,
    Patched,
    Unchanged,
    /// A static pod never passes through admission.
    OutOfReach,
}

#[derive(Serialize)]
pub struct Risk {
    pub rule: &'static str,
    pub level: Level,
    pub object: String,
    pub message: String,
    pub fix: String,
}

impl Risk {
    /// The namespace that its object is, or is in.
    pub fn namespace(&self) -> Option<&str> {
        match self.object.split_once(' ')? {
            ("Namespace", name) => Some(name),
            (kind, _) if kind.starts_with("Cluster") => None,
            (_, name) => Some(name.split_once('/')?.0),
        }
    }

    pub fn error(
        rule: &'static str,
        object: impl Into<String>,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { rule, level: Level::Error, object: object.into(), message: message.into(), fix: fix.into() }
    }

    /// Worth knowing, and no reason to fail a pipeline.
    pub fn note(
        rule: &'static str,
        object: impl Into<String>,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { level: Level::Note, ..Self::error(rule, object, message, fix) }
    }

    pub fn warning(
        rule: &'static str,
        object: impl Into<String>,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { level: Level::Warning, ..Self::error(rule, object, message, fix) }
    }
}

impl AuditReport {
    /// The value, or else `None` and a line under "unknown": what was not read is never called clean.
    pub fn known<T>(&mut self, topic: &str, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.unknown.push(format!("{topic}: {}", explain(&error)))).ok()
    }

    /// `unknown`, for people to read.
    pub fn gaps(&self) -> Vec<String> {
        super::forbidden::joined(&self.unknown)
    }

    pub fn risks(&self) -> impl Iterator<Item = &Risk> {
        self.tillers.iter().flat_map(|row| &row.findings).chain(&self.findings)
    }
}
