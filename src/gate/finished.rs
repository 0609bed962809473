//! The installs and upgrades that have just succeeded.
//!
//! Helm follows each with a call for the release's status, and fails if that is refused. The refusal must not leave
//! its reader thinking that nothing was deployed.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use super::status::Status;
use crate::ledger::journal::{Entry, Outcome};
use crate::pki::fingerprint;
use crate::text::some_of;
use crate::tiller::Change;

/// Longer than the gate waits for the signer, at a change's end and then for the next call.
const REMEMBERED_FOR: Duration = Duration::from_mins(1);
const MAX_REMEMBERED: usize = 256;

#[derive(Default)]
pub struct FinishedChanges(Mutex<VecDeque<Finished>>);

struct Finished {
    certificate: [u8; 16],
    at: Instant,
    release: String,
    description: String,
}

impl FinishedChanges {
    pub fn remember(&self, certificate: &[u8], entry: &Entry) {
        let Entry { action: action @ (Change::Install | Change::Upgrade), outcome: Outcome::Done, .. } = entry else {
            return;
        };
        let Some(revision) = entry.revision else { return };
        // Helm takes a refusal for a format string.
        let description = format!("{action} of {} (revision {revision})", entry.release.replace('%', "?"));
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (certificate, release) = (fingerprint(certificate), entry.release.clone());
        all.retain(|earlier| earlier.certificate != certificate || earlier.release != release);
        all.truncate(MAX_REMEMBERED - 1);
        all.push_front(Finished { certificate, at: Instant::now(), release, description });
    }

    /// The refusal of a status call, after what this certificate has just deployed.
    pub fn explain(&self, certificate: &[u8], refusal: Status) -> Status {
        let (all, own) = (self.0.lock().unwrap_or_else(PoisonError::into_inner), fingerprint(certificate));
        let is_fresh = |one: &&Finished| one.certificate == own && one.at.elapsed() < REMEMBERED_FOR;
        let fresh: Vec<&str> = all.iter().filter(is_fresh).map(|one| one.description.as_str()).collect();
        if fresh.is_empty() {
            return refusal;
        }
        let message = format!(
            "your {} went through. Only the call for a release's status has failed, because {}",
            some_of(fresh),
            refusal.message
        );
        Status { message, ..refusal }
    }
}
