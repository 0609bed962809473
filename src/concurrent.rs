//! Doing a few things at a time.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};

/// Gives each item to `work`, with at most `at_once` under way. The results keep the order of the items, and the first
/// failure drops the work that is left.
pub async fn each<I, T>(
    at_once: usize,
    items: impl IntoIterator<Item = I>,
    work: impl AsyncFn(I) -> Result<T>,
) -> Result<Vec<T>> {
    stream::iter(items).map(|item| work(item)).buffered(at_once).try_collect().await
}
