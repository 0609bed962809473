//! gRPC's messages on an HTTP/2 stream, within limits of size, memory and speed.

use std::future::poll_fn;
use std::time::Duration;

use bytes::{Buf, Bytes};
use h2::{RecvStream, SendStream};
use tokio::time::{Instant, timeout_at};

use super::status::{Code, Status};
use crate::server::{BodyBudget, Share};

/// What Helm and Tiller allow, each way.
pub const MAX_MESSAGE_BYTES: usize = 20 << 20;
/// Smaller messages take no share of the budget, and so never wait for large ones.
pub const SMALL_MESSAGE_BYTES: usize = 16 * 1024;
/// A flag for compression, and the length.
const PREFIX_BYTES: usize = 5;
/// A peer must move this much, or all that is left, in each `PACE_TIME`.
const PACE_BYTES: usize = 128 * 1024;
const PACE_TIME: Duration = Duration::from_secs(10);

/// One message without its prefix. It counts against the budget until it is dropped.
pub struct Message<'a> {
    pub bytes: Bytes,
    _share: Option<Share<'a>>,
}

impl From<Vec<u8>> for Message<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes: bytes.into(), _share: None }
    }
}

pub struct MessageReader {
    pub stream: RecvStream,
    unread: Bytes,
}

impl MessageReader {
    pub fn new(stream: RecvStream) -> Self {
        Self { stream, unread: Bytes::new() }
    }

    /// The one message of a request. `on_room` is called when a large one has been given its memory.
    pub async fn only_message<'a>(
        &mut self,
        limit: usize,
        budget: Option<&'a BodyBudget>,
        on_room: impl FnOnce(),
    ) -> Result<Message<'a>, Status> {
        if !Pace::start().within(self.has_more()).await?? {
            return Err(Status::new(Code::InvalidArgument, "the call holds no message"));
        }
        let message = self.message(limit, budget, on_room).await?;
        if Pace::start().within(self.has_more()).await?? {
            return Err(Status::new(Code::InvalidArgument, "the call holds a second message, which Helm never sends"));
        }
        Ok(message)
    }

    /// Waits, for as long as it takes, until a message begins or the stream ends.
    pub async fn has_more(&mut self) -> Result<bool, Status> {
        while self.unread.is_empty() {
            let Some(chunk) = self.stream.data().await else { return Ok(false) };
            self.unread = chunk.map_err(|_| cut_short())?;
            let _ = self.stream.flow_control().release_capacity(self.unread.len());
        }
        Ok(true)
    }

    pub async fn message<'a>(
        &mut self,
        limit: usize,
        budget: Option<&'a BodyBudget>,
        on_room: impl FnOnce(),
    ) -> Result<Message<'a>, Status> {
        let mut prefix = self.exactly(PREFIX_BYTES).await?;
        let (is_compressed, length) = (prefix.get_u8() != 0, prefix.get_u32() as usize);
        if is_compressed {
            return Err(Status::new(Code::Unimplemented, "the message is compressed, which Helm never does"));
        }
        if length > limit {
            let message = format!("the message has {length} bytes, and the limit for this call is {limit}");
            return Err(Status::new(Code::ResourceExhausted, message));
        }
        let mut share = None;
        if let Some(budget) = budget.filter(|_| length > SMALL_MESSAGE_BYTES) {
            share = Some(budget.take(length).await);
            on_room();
        }
        Ok(Message { bytes: self.exactly(length).await?, _share: share })
    }

    async fn exactly(&mut self, length: usize) -> Result<Bytes, Status> {
        let (mut bytes, mut pace) = (Vec::with_capacity(length), Pace::start());
        while bytes.len() < length {
            if !pace.within(self.has_more()).await?? {
                return Err(cut_short());
            }
            let part = self.unread.split_to(self.unread.len().min(length - bytes.len()));
            pace.moved(part.len());
            bytes.extend_from_slice(&part);
        }
        Ok(bytes.into())
    }
}

/// Sends copies as the peer makes room, so that nothing of the message outlives its share of the budget.
pub async fn send(stream: &mut SendStream<Bytes>, message: &Message<'_>) -> Result<(), Status> {
    let length = u32::try_from(message.bytes.len()).map_err(|_| cut_short())?.to_be_bytes();
    let (mut rest, mut pace) = ([0_u8].as_slice().chain(length.as_slice()).chain(&message.bytes[..]), Pace::start());
    while rest.has_remaining() {
        stream.reserve_capacity(rest.remaining().min(PACE_BYTES));
        while stream.capacity() == 0 {
            let granted = pace.within(poll_fn(|context| stream.poll_capacity(context))).await?;
            granted.and_then(Result::ok).ok_or_else(cut_short)?;
        }
        let mut part = vec![0; stream.capacity().min(rest.remaining())];
        rest.copy_to_slice(&mut part);
        pace.moved(part.len());
        stream.send_data(part.into(), false).map_err(|_| cut_short())?;
    }
    Ok(())
}

/// Keeps a slow peer from holding memory that others wait for.
struct Pace {
    deadline: Instant,
    owed: usize,
}

impl Pace {
    fn start() -> Self {
        Self { deadline: Instant::now() + PACE_TIME, owed: PACE_BYTES }
    }

    fn moved(&mut self, bytes: usize) {
        self.owed = self.owed.saturating_sub(bytes);
        if self.owed == 0 {
            *self = Self::start();
        }
    }

    async fn within<T>(&self, work: impl Future<Output = T>) -> Result<T, Status> {
        timeout_at(self.deadline, work).await.map_err(|_| {
            let message =
                format!("less than {} KiB of the message moved in {PACE_TIME:?}: try again", PACE_BYTES / 1024);
            Status::new(Code::DeadlineExceeded, message)
        })
    }
}

fn cut_short() -> Status {
    Status::new(Code::InvalidArgument, "the message was cut short")
}
