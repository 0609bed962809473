//! The memory that large bodies share. The smallest that waits goes first, so that large ones can't hold it up.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::watch;

pub struct BodyBudget {
    state: watch::Sender<Occupancy>,
    arrivals: AtomicU64,
}

struct Occupancy {
    free: usize,
    /// The size of each body that waits, and its number of arrival.
    waiting: BTreeSet<(usize, u64)>,
}

/// Some bytes of a budget or a place in its queue, given up when this is dropped.
pub struct Share<'a> {
    budget: &'a BodyBudget,
    ticket: (usize, u64),
}

impl BodyBudget {
    pub fn new(bytes: usize) -> Self {
        Self { state: watch::Sender::new(Occupancy { free: bytes, waiting: BTreeSet::new() }), arrivals: 0.into() }
    }

    pub async fn take(&self, bytes: usize) -> Share<'_> {
        let share = Share { budget: self, ticket: (bytes, self.arrivals.fetch_add(1, Ordering::Relaxed)) };
        let mut changes = self.state.subscribe();
        self.state.send_modify(|state| _ = state.waiting.insert(share.ticket));
        let enter = |state: &mut Occupancy| {
            let left = state.free.checked_sub(bytes).filter(|_| state.waiting.first() == Some(&share.ticket));
            left.map(|left| (state.free, _) = (left, state.waiting.pop_first())).is_some()
        };
        while !self.state.send_if_modified(enter) {
            // `self` holds the sender, so the channel can't close.
            let _ = changes.changed().await;
        }
        share
    }

    /// Returns once someone waits for more bytes than are free.
    pub async fn wanted(&self) {
        let is_full = |state: &Occupancy| state.waiting.first().is_some_and(|(bytes, _)| *bytes > state.free);
        let _ = self.state.subscribe().wait_for(is_full).await;
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.budget.state.send_modify(|state| {
            if !state.waiting.remove(&self.ticket) {
                state.free = state.free.saturating_add(self.ticket.0);
            }
        });
    }
}
