//! One line of a journal.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::text::cut;
use crate::tiller::Change;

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
    /// Why it was refused.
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
