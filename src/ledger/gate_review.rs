//! The `GateReview` object: what the gate asks the signer about a call, and the answer.

use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};

use super::journal::Entry;
use super::resource::Access;
use crate::tiller::Method;

/// A gate lives as long as Tiller's pod, so a signer must go on answering every version that was ever released.
pub const VERSION: u32 = 1;

/// The `spec` of a review, beside its `version`.
#[derive(Serialize, Deserialize)]
#[serde(tag = "stage", rename_all = "camelCase")]
pub enum Question {
    /// Before the request is read: may this certificate call this method?
    Admit { caller: Caller },
    /// Before Tiller hears of it: the same question again. The signer records the call.
    Begin { caller: Caller, request: Request },
    /// Names the change that a known person was refused.
    Refuse { caller: Caller, request: Request },
    /// The entry that `Begin` returned, with its outcome.
    End { entry: Entry },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Caller {
    /// In DER. The client has proved that it holds the key.
    pub certificate: ByteString,
    pub method: Method,
}

/// All that leaves the gate of a request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    /// The same in a question that is repeated, so that the call is recorded once.
    pub id: String,
    pub release: String,
    pub chart: Option<String>,
    pub dry_run: bool,
}

/// The `status` of a review. It has no default, so that no empty answer can let a call through.
#[derive(Serialize, Deserialize)]
#[serde(tag = "decision", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Answer {
    /// `entry` is set for a change that is now in the journal.
    Allowed {
        access: Access,
        entry: Option<Entry>,
    },
    /// `cause` has one of the names that `login --check` prints, and `message` is for Helm to print.
    Refused {
        cause: String,
        message: String,
        is_known: bool,
    },
    Recorded,
}
