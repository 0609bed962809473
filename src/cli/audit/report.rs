//! What an audit found, and its three forms.

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use crate::cli::sarif::{self, Level};
use crate::cli::{Outcome, terminal};
use crate::policy::Mode;
use crate::text::explain;

#[derive(Default, Serialize)]
pub struct Report {
    /// `None` when unknown.
    pub installed: Option<bool>,
    /// In the order of the survey's Tillers.
    pub tillers: Vec<Row>,
    /// Those about no one Tiller.
    pub findings: Vec<Risk>,
    pub unknown: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub service_account: String,
    pub storage: Option<&'static str>,
    pub mode: Option<Mode>,
    pub next_restart: Restart,
    pub findings: Vec<Risk>,
}

/// What a webhook that enforces would do with the Tiller's next pod.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Restart {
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
    pub fn error(
        rule: &'static str,
        object: impl Into<String>,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { rule, level: Level::Error, object: object.into(), message: message.into(), fix: fix.into() }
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

impl Report {
    /// The value, or else `None` and a line under "unknown": what was not read is never called clean.
    pub fn known<T>(&mut self, topic: &str, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.unknown.push(format!("{topic}: {}", explain(&error)))).ok()
    }

    pub fn outcome(&self) -> Outcome {
        match (self.unknown.is_empty(), self.risks().next()) {
            (false, _) => Outcome::Failed,
            (true, Some(_)) => Outcome::Findings,
            (true, None) => Outcome::Fine,
        }
    }

    pub fn print(&self) -> Result<()> {
        if self.tillers.is_empty() {
            terminal::line(if self.unknown.is_empty() {
                "No Tiller found."
            } else {
                "No Tiller in what could be read."
            })?;
        } else {
            let header = ["NAMESPACE", "TILLER", "ACCOUNT", "STORAGE", "MODE", "ENFORCED RESTART", "FINDINGS"];
            terminal::table(header, self.tillers.iter().map(|row| self.cells(row)))?;
        }
        if self.installed == Some(false) {
            terminal::line("tillerguard is not installed in this cluster.")?;
        }
        let mut object = "";
        for risk in self.risks() {
            if risk.object != object {
                object = &risk.object;
                terminal::line("")?;
                terminal::line(object)?;
            }
            terminal::line(&format!("  {}: {}", risk.rule, risk.message))?;
            terminal::line(&format!("    fix: {}", risk.fix))?;
        }
        if !self.unknown.is_empty() {
            terminal::raw("\nUnknown, because it could not be read:\n")?;
            self.unknown.iter().try_for_each(|gap| terminal::line(&format!("  {gap}")))?;
        }
        Ok(())
    }

    pub fn sarif(&self) -> Value {
        let entries = self.risks().map(|risk| sarif::Entry {
            rule: risk.rule,
            level: risk.level,
            message: &risk.message,
            fix: &risk.fix,
            object: risk.object.clone(),
            file: None,
        });
        sarif::log(entries, self.unknown.is_empty(), &self.unknown)
    }

    fn cells(&self, row: &Row) -> [String; 7] {
        let mode = row
            .mode
            .map_or(if self.installed == Some(false) { "-" } else { "unknown" }.into(), |mode| mode.to_string());
        let more = if self.unknown.is_empty() { "" } else { " + unknown" };
        [
            row.namespace.clone(),
            format!("{}/{}", row.kind, row.name),
            row.service_account.clone(),
            row.storage.unwrap_or("unknown").into(),
            mode,
            row.next_restart.to_string(),
            format!("{}{more}", row.findings.len()),
        ]
    }

    fn risks(&self) -> impl Iterator<Item = &Risk> {
        self.tillers.iter().flat_map(|row| &row.findings).chain(&self.findings)
    }
}
