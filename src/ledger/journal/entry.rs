//! One line of a journal.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::text::cut;
use crate::tiller::Change;

/// The `cause` of a forced dry run that has changed nothing. It was recorded because some Tillers carry one out.
pub const DRY_RUN: &str = "dry-run";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub id: String,
    /// When the call began.
    pub time: Timestamp,
    /// The Kubernetes user, or `cert:CN` for a certificate with no record.
    pub user: String,
    /// The serial of the certificate that was used.
    pub serial: String,
    pub action: Change,
    /// Empty for a name that Tiller was left to choose, until it has.
    pub release: String,
    pub revision: Option<i32>,
    pub chart: Option<String>,
    pub outcome: Outcome,
    /// Why it was refused, or `DRY_RUN`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    Done,
    Failed,
    Refused,
    /// The call's end has not been seen.
    Unknown,
}

impl Entry {
    pub fn is_refusal(&self) -> bool {
        self.outcome == Outcome::Refused
    }

    /// Whether Tiller may have changed something for it.
    pub fn is_change(&self) -> bool {
        !self.is_refusal() && self.cause.as_deref() != Some(DRY_RUN)
    }

    /// This beginning, with what only its end can tell.
    pub fn ended_as(self, reported: Self) -> Self {
        Self {
            release: if self.release.is_empty() { reported.release } else { self.release },
            revision: reported.revision,
            chart: self.chart.or(reported.chart),
            outcome: reported.outcome,
            cause: reported.cause.filter(|cause| cause == DRY_RUN && self.action == Change::Upgrade),
            ..self
        }
    }

    /// Clients choose much of this text, and a segment has a fixed size.
    pub fn cut_to_length(self) -> Self {
        let short = |text: String| cut(&text, 64).to_owned();
        Self {
            id: short(self.id),
            user: cut(&self.user, 256).to_owned(),
            serial: short(self.serial),
            release: short(self.release),
            chart: self.chart.map(|chart| cut(&chart, 128).to_owned()),
            cause: self.cause.map(short),
            ..self
        }
    }
}
