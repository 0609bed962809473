//! Doing a few things at a time.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::Result;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

/// The one limit on a command's calls to the API server. The client holds all its callers to it together.
pub const CALLS_AT_ONCE: usize = 32;

/// As `each`, for work that only waits for the API server.
pub async fn all<I, T>(items: impl IntoIterator<Item = I>, work: impl AsyncFn(I) -> Result<T>) -> Result<Vec<T>> {
    each(CALLS_AT_ONCE, items, work).await
}

/// Gives each item to `work`, with at most `at_once` under way, for work that takes much memory. The results keep the
/// order of the items, and the first failure drops the work that is left.
pub async fn each<I, T>(
    at_once: usize,
    items: impl IntoIterator<Item = I>,
    work: impl AsyncFn(I) -> Result<T>,
) -> Result<Vec<T>> {
    stream::iter(items).map(|item| work(item)).buffered(at_once).try_collect().await
}

/// For work on releases, whose size shows only once they are read: many small ones are under way at once, or a few large.
#[derive(Default)]
pub struct Room {
    /// The largest of the last few sizes.
    recent_bytes: Cell<Option<usize>>,
}

impl Room {
    const BYTES: usize = 1 << 20;
    const FEWEST: usize = 4;

    /// The work tells the size of what it holds.
    pub fn note(&self, bytes: usize) {
        let earlier = self.recent_bytes.get().unwrap_or_default();
        self.recent_bytes.set(Some(bytes.max(earlier - earlier / 8)));
    }

    /// The results keep the order of the items, and the first failure drops the work that is left.
    pub async fn each<I, T>(
        &self,
        items: impl IntoIterator<Item = I>,
        work: impl AsyncFn(I) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (mut items, mut running, mut done) =
            (items.into_iter().enumerate(), FuturesUnordered::new(), BTreeMap::new());
        loop {
            let fitting = self.recent_bytes.get().map_or(0, |bytes| Self::BYTES / bytes.max(1));
            let finished = if running.len() < fitting.clamp(Self::FEWEST, CALLS_AT_ONCE)
                && let Some((index, item)) = items.next()
            {
                running.push(work(item).map(move |result| (index, result)));
                // It starts now, so that its size can count before the next one starts.
                running.next().now_or_never().flatten()
            } else if running.is_empty() {
                return Ok(done.into_values().collect());
            } else {
                running.next().await
            };
            if let Some((index, result)) = finished {
                done.insert(index, result?);
            }
        }
    }
}

/// What has been read under each key. Those who ask at the same time share one read, and a failure is not kept.
pub struct Memo<T>(RefCell<BTreeMap<String, Rc<OnceCell<T>>>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T: Clone> Memo<T> {
    pub async fn get(&self, key: &str, read: impl Future<Output = Result<T>>) -> Result<T> {
        let cell = self.0.borrow_mut().entry(key.to_owned()).or_default().clone();
        cell.get_or_try_init(|| read).await.cloned()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_room_takes_many_small_things_or_a_few_large() {
        for (bytes, expected) in [(100, CALLS_AT_ONCE), (Room::BYTES / 10, 10), (Room::BYTES * 10, Room::FEWEST)] {
            let (room, held, most) = (Room::default(), Cell::new(0), Cell::new(0));
            let work = async |item: u64| {
                room.note(bytes);
                most.set(most.get().max(held.replace(held.get() + 1) + 1));
                tokio::time::sleep(Duration::from_secs(1 + item % 3)).await;
                held.set(held.get() - 1);
                Ok(item)
            };
            assert_eq!(room.each(0..100, work).await.unwrap(), (0..100).collect::<Vec<_>>());
            assert_eq!(most.get(), expected);
        }
    }

    #[tokio::test]
    async fn those_who_ask_together_share_one_read() {
        let (memo, reads) = (Memo::default(), Cell::new(0));
        let read = async || {
            tokio::task::yield_now().await;
            Ok(reads.replace(reads.get() + 1))
        };
        assert_eq!(all(["a", "a", "a"], async |key| memo.get(key, read()).await).await.unwrap(), [0, 0, 0]);
    }
}
