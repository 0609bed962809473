//! Reading a request's body within limits of size and time.

use std::sync::LazyLock;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::StatusCode;
use futures::StreamExt;

use super::body_budget::{BodyBudget, Share};

const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// Ordinary reviews are smaller than this, and never wait for large ones.
const SMALL_BODY: usize = 64 * 1024;
/// How long a body that is still arriving may hold a share that others wait for.
const GRACE: Duration = Duration::from_millis(500);
static LARGE_BODIES: LazyLock<BodyBudget> = LazyLock::new(|| BodyBudget::new(32 * 1024 * 1024));

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body is larger than the limit of {} KiB", .0 / 1024)]
    TooLarge(u32),
    #[error("the body did not arrive within {BODY_TIMEOUT:?}")]
    TooSlow,
    #[error("the body did not arrive within {GRACE:?}, while others waited for its memory")]
    InTheWay,
    #[error("the body was cut short")]
    Broken,
}

impl BodyError {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooSlow | Self::InTheWay => StatusCode::REQUEST_TIMEOUT,
            Self::Broken => StatusCode::BAD_REQUEST,
        }
    }
}

/// A body, which counts against the memory for large bodies until it is dropped.
pub struct Received {
    pub bytes: Vec<u8>,
    _share: Option<Share<'static>>,
}

pub async fn read_body(body: Body, limit: u32) -> Result<Received, BodyError> {
    let announced = body.size_hint().exact().map(|size| usize::try_from(size).unwrap_or(usize::MAX));
    let mut chunks = body.into_data_stream();
    let read = async {
        let most = announced.unwrap_or(limit as usize);
        if most > limit as usize {
            return Err(BodyError::TooLarge(limit));
        }
        let mut bytes = Vec::new();
        if fill(&mut bytes, &mut chunks, SMALL_BODY.min(most)).await? {
            return Ok(Received { bytes, _share: None });
        }
        let share = LARGE_BODIES.take(most).await;
        bytes.reserve_exact(most.saturating_sub(bytes.len()));
        let in_the_way = async {
            tokio::time::sleep(GRACE).await;
            LARGE_BODIES.wanted().await;
        };
        let is_whole = tokio::select! {
            biased;
            is_whole = fill(&mut bytes, &mut chunks, most) => is_whole?,
            () = in_the_way => return Err(BodyError::InTheWay),
        };
        if is_whole { Ok(Received { bytes, _share: Some(share) }) } else { Err(BodyError::TooLarge(limit)) }
    };
    let result = tokio::time::timeout(BODY_TIMEOUT, read).await.unwrap_or(Err(BodyError::TooSlow));
    if matches!(result, Err(BodyError::TooLarge(_) | BodyError::InTheWay)) {
        // Closing a socket with unread data resets it, and the sender would never see why it was refused.
        let discard = async move { while let Some(Ok(_)) = chunks.next().await {} };
        tokio::spawn(tokio::time::timeout(BODY_TIMEOUT, discard));
    }
    result
}

/// Reads until there are more than `most` bytes, and returns whether the body ended first.
async fn fill(bytes: &mut Vec<u8>, chunks: &mut BodyDataStream, most: usize) -> Result<bool, BodyError> {
    while bytes.len() <= most {
        let Some(chunk) = chunks.next().await else { return Ok(true) };
        bytes.extend_from_slice(&chunk.map_err(|_| BodyError::Broken)?);
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures::stream;
    use tokio::time::Instant;

    use super::*;

    const LIMIT: u32 = 8 << 20;

    /// With no length announced, so it takes room for the whole limit.
    fn chunked(size: usize, stalls: bool) -> Body {
        let rest = stream::pending().take(usize::from(stalls));
        Body::from_stream(stream::iter([Ok::<_, Infallible>(vec![0_u8; size])]).chain(rest))
    }

    // One test, since they would share the budget. Its clock is simulated.
    #[tokio::test(start_paused = true)]
    async fn bodies_keep_to_their_limit_share_32_mib_and_make_way_when_stalled() {
        for limit in [100, LIMIT] {
            let size = limit as usize;
            for [fits, too_large] in
                [[size, size + 1].map(|size| chunked(size, false)), [size, size + 1].map(|size| vec![0; size].into())]
            {
                assert_eq!(read_body(fits, limit).await.unwrap().bytes.len(), size);
                assert!(matches!(read_body(too_large, limit).await, Err(BodyError::TooLarge(_))));
            }
        }

        let sized = |bytes: u32| read_body(vec![0; bytes as usize].into(), LIMIT);
        let mut held = futures::future::try_join_all([LIMIT; 4].map(sized)).await.unwrap();
        assert!(matches!(sized(70_000).await, Err(BodyError::TooSlow)));
        assert!(sized(65_536).await.is_ok(), "a small body takes no room");
        let (waited, ()) = tokio::join!(sized(LIMIT), async {
            tokio::time::sleep(BODY_TIMEOUT / 2).await;
            held.clear();
        });
        assert_eq!(waited.unwrap().bytes.len(), LIMIT as usize);

        let start = Instant::now();
        let stalled: Vec<_> = (0..40).map(|_| tokio::spawn(read_body(chunked(SMALL_BODY + 1, true), LIMIT))).collect();
        tokio::time::sleep(GRACE / 10).await;
        assert_eq!(read_body(vec![0; 70_000].into(), LIMIT).await.unwrap().bytes.len(), 70_000);
        assert!(start.elapsed() <= GRACE + GRACE / 10, "{:?}", start.elapsed());
        for body in stalled {
            assert!(matches!(body.await.unwrap(), Err(BodyError::InTheWay | BodyError::TooSlow)));
        }
    }
}
