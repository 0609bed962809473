//! A cap on open connections. At the cap the quietest one makes way, so idle ones can't shut a caller out.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

use super::metrics::lock;

/// For the TLS handshake and the first request's headers together.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Connections {
    cap: usize,
    open: Mutex<HashMap<u64, Arc<Activity>>>,
    /// Counts events, to put them in order.
    clock: AtomicU64,
}

#[derive(Default)]
struct Activity {
    last: AtomicU64,
    has_asked: AtomicBool,
    /// How many calls are in flight that must not be cut.
    protected_calls: AtomicUsize,
    evicted: Notify,
}

/// One connection's place, given up when this is dropped.
pub struct Seat {
    all: Arc<Connections>,
    id: u64,
    activity: Arc<Activity>,
}

/// Keeps a connection from being evicted until this is dropped.
pub struct Protected<'a>(&'a Activity);

impl Connections {
    pub fn new(cap: usize) -> Arc<Self> {
        Arc::new(Self { cap, open: Mutex::default(), clock: AtomicU64::default() })
    }

    /// If every other connection is protected, the new one is the one that makes way.
    pub fn admit(self: &Arc<Self>) -> Seat {
        let id = self.clock.fetch_add(1, Ordering::Relaxed);
        let activity = Arc::new(Activity { last: id.into(), ..Activity::default() });
        let mut open = lock(&self.open);
        open.insert(id, activity.clone());
        if open.len() > self.cap {
            let unprotected = open.iter().filter(|(_, activity)| activity.protected_calls.load(Ordering::Relaxed) == 0);
            let quietest =
                unprotected.min_by_key(|(_, activity)| activity.last.load(Ordering::Relaxed)).map(|(id, _)| *id);
            if let Some(quietest) = quietest.and_then(|id| open.remove(&id)) {
                quietest.evicted.notify_one();
            }
        }
        Seat { all: self.clone(), id, activity }
    }
}

impl Seat {
    pub fn note_request(&self) {
        self.activity.has_asked.store(true, Ordering::Relaxed);
        self.activity.last.store(self.all.clock.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
    }

    pub fn protect(&self) -> Protected<'_> {
        self.activity.protected_calls.fetch_add(1, Ordering::Relaxed);
        Protected(&self.activity)
    }

    /// Returns when the connection must be closed.
    pub async fn lost(&self) {
        let evicted = || self.activity.evicted.notified();
        if tokio::time::timeout(FIRST_REQUEST_TIMEOUT, evicted()).await.is_err()
            && self.activity.has_asked.load(Ordering::Relaxed)
        {
            evicted().await;
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        lock(&self.all.open).remove(&self.id);
    }
}

impl Drop for Protected<'_> {
    fn drop(&mut self) {
        self.0.protected_calls.fetch_sub(1, Ordering::Relaxed);
    }
}
