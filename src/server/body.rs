//! Reading a request's body within limits of size and time.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use futures::StreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};

const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// Ordinary reviews are smaller than this, and never wait for large ones.
const SMALL_BODY: usize = 64 * 1024;
/// One permit for each byte of the larger bodies that are in memory.
static LARGE_BODIES: Semaphore = Semaphore::const_new(32 * 1024 * 1024);

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body is larger than the limit of {} KiB", .0 / 1024)]
    TooLarge(u32),
    #[error("the body did not arrive within {BODY_TIMEOUT:?}")]
    TooSlow,
    #[error("the body was cut short")]
    Broken,
}

impl BodyError {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::Broken => StatusCode::BAD_REQUEST,
        }
    }
}

/// A body, which counts against the memory for large bodies until it is dropped.
pub struct Received {
    pub bytes: Vec<u8>,
    _room: Option<SemaphorePermit<'static>>,
}

pub async fn read_body(body: Body, limit: u32) -> Result<Received, BodyError> {
    let announced = body.size_hint().exact().map(|size| u32::try_from(size).unwrap_or(u32::MAX));
    let mut chunks = body.into_data_stream();
    let read = async {
        let (mut bytes, mut room) = (Vec::new(), None);
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| BodyError::Broken)?;
            let size = announced.map_or(bytes.len().saturating_add(chunk.len()), |size| size as usize);
            if size > limit as usize {
                return Err(BodyError::TooLarge(limit));
            }
            if size > SMALL_BODY && room.is_none() {
                room = LARGE_BODIES.acquire_many(announced.unwrap_or(limit)).await.ok();
            }
            bytes.reserve(size.saturating_sub(bytes.len()));
            bytes.extend_from_slice(&chunk);
        }
        Ok(Received { bytes, _room: room })
    };
    let result = tokio::time::timeout(BODY_TIMEOUT, read).await.unwrap_or(Err(BodyError::TooSlow));
    if matches!(result, Err(BodyError::TooLarge(_))) {
        // Closing a socket with unread data resets it, and the sender would never see why it was refused.
        let discard = async move { while let Some(Ok(_)) = chunks.next().await {} };
        tokio::spawn(tokio::time::timeout(BODY_TIMEOUT, discard));
    }
    result
}
