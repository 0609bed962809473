//! What an audit found.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use crate::cluster::forbidden;
use crate::finding::Finding;
use crate::policy::Mode;
use crate::text::explain;
use crate::tiller::Storage;

/// Leads a fix that deletes a role or a binding.
pub const ONCE_UNUSED: &str = "once nothing depends on it";

#[derive(Default, Serialize)]
pub struct AuditReport {
    /// `None` when unknown.
    pub installed: Option<bool>,
    /// In the order of the snapshot's Tillers.
    pub tillers: Vec<AuditedWorkload>,
    /// The findings about other objects than a Tiller's workload.
    pub findings: Vec<Finding>,
    pub unknown: Vec<String>,
    /// Whether each check that has run for a namespace has passed.
    #[serde(skip)]
    outcomes: BTreeMap<(Check, String), bool>,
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
    pub findings: Vec<Finding>,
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

/// A question that the audit puts about each Tiller, or about a namespace that one has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    PodHasOwnAccount,
    PodHasSafeStorage,
    PodHasToken,
    PodListensLocally,
    AccountExists,
    AccountIsNoAdmin,
    AccountManagesReleases,
    DefaultAccountIsWeak,
    NoBindingIsLeft,
    WebhookRefuses,
    RecordsAreSafe,
    RecordsAreInSight,
    NoRecordIsLeft,
    ApisAreServed,
    SecretFollowsCa,
    CertificatesAreSound,
}

impl AuditReport {
    /// The value, or else `None` and a line under "unknown": what was not read is never called clean.
    pub fn known<T>(&mut self, topic: &str, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.unknown.push(format!("{topic}: {}", explain(&error)))).ok()
    }

    pub(super) fn append(&mut self, part: Self) {
        self.tillers.extend(part.tillers);
        self.findings.extend(part.findings);
        self.unknown.extend(part.unknown);
        for ((check, namespace), has_passed) in part.outcomes {
            self.record(check, &namespace, has_passed);
        }
    }

    /// `unknown`, for people to read.
    pub fn gaps(&self) -> Vec<String> {
        forbidden::joined(&self.unknown)
    }

    pub fn record(&mut self, check: Check, tiller_namespace: &str, has_passed: bool) {
        *self.outcomes.entry((check, tiller_namespace.to_owned())).or_insert(true) &= has_passed;
    }

    /// A check that has not run has not passed, and neither has any while something could not be read.
    pub fn has_passed(&self, check: Check, tiller_namespace: &str) -> bool {
        self.unknown.is_empty() && self.outcomes.get(&(check, tiller_namespace.to_owned())) == Some(&true)
    }

    /// All that count against one Tiller. Of two in one namespace, the first has those about other objects.
    pub fn findings_of<'a>(&'a self, row: &'a AuditedWorkload) -> impl Iterator<Item = &'a Finding> {
        let first = self.tillers.iter().find(|other| other.namespace == row.namespace);
        let is_first = first.is_some_and(|first| std::ptr::eq(first, row));
        row.findings.iter().chain(self.findings_against(&row.namespace).filter(move |_| is_first))
    }

    pub fn findings_against<'a>(&'a self, tiller_namespace: &'a str) -> impl Iterator<Item = &'a Finding> {
        self.findings.iter().filter(move |finding| finding.tiller_namespace == tiller_namespace)
    }

    pub fn all_findings(&self) -> impl Iterator<Item = &Finding> {
        self.tillers.iter().flat_map(|row| &row.findings).chain(&self.findings)
    }
}
