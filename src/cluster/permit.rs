//! Until when a run that holds a lock may write.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

/// It ends by two clocks: one stands still while a laptop sleeps, and the other can be set back.
#[derive(Clone, Copy, Default)]
pub struct WritePermit(Option<(Instant, SystemTime)>);

impl WritePermit {
    pub fn lasting(duration: Duration) -> Self {
        Self(Some((Instant::now() + duration, SystemTime::now() + duration)))
    }

    pub(super) fn is_valid(&self) -> bool {
        self.0.is_some_and(|(steady, wall)| Instant::now() < steady && SystemTime::now() < wall)
    }
}
