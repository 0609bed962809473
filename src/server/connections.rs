//! A cap on open connections. At the cap the quietest one makes way, so idle ones can't shut the API server out.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

use super::metrics::lock;

const MAX_CONNECTIONS: usize = 512;
/// For the TLS handshake and the first request's headers together.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Connections {
    open: Mutex<HashMap<u64, Arc<Activity>>>,
    /// Counts events, to put them in order.
    clock: AtomicU64,
}

#[derive(Default)]
struct Activity {
    last: AtomicU64,
    has_asked: AtomicBool,
    evicted: Notify,
}

/// One connection's place, given up when this is dropped.
pub struct Seat {
    all: Arc<Connections>,
    id: u64,
    activity: Arc<Activity>,
}

impl Connections {
    pub fn admit(self: &Arc<Self>) -> Seat {
        let id = self.clock.fetch_add(1, Ordering::Relaxed);
        let activity = Arc::new(Activity { last: id.into(), ..Activity::default() });
        let mut open = lock(&self.open);
        if open.len() >= MAX_CONNECTIONS {
            let quietest =
                open.iter().min_by_key(|(_, activity)| activity.last.load(Ordering::Relaxed)).map(|(id, _)| *id);
            if let Some(quietest) = quietest.and_then(|id| open.remove(&id)) {
                quietest.evicted.notify_one();
            }
        }
        open.insert(id, activity.clone());
        Seat { all: self.clone(), id, activity }
    }
}

impl Seat {
    pub fn note_request(&self) {
        self.activity.has_asked.store(true, Ordering::Relaxed);
        self.activity.last.store(self.all.clock.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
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
