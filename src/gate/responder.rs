//! The answer to a client's call.

use std::future::poll_fn;

use axum::http::{HeaderMap, Response, header};
use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, SendStream};

use super::messages::{self, Message};
use super::status::{Code, Status};
use super::upstream::CONTENT_TYPE;

/// Once the client has gone or is too slow, nothing more is sent.
pub struct Responder {
    respond: SendResponse<Bytes>,
    stream: Option<SendStream<Bytes>>,
    is_lost: bool,
}

impl Responder {
    pub fn new(respond: SendResponse<Bytes>) -> Self {
        Self { respond, stream: None, is_lost: false }
    }

    /// So that calls which were abandoned don't pile up in a queue.
    pub async fn unless_gone<T>(&mut self, wait: impl Future<Output = T>) -> Result<T, Status> {
        tokio::select! {
            biased;
            _ = poll_fn(|context| self.respond.poll_reset(context)) => Err(Status::new(Code::Unknown, "the client has gone")),
            done = wait => Ok(done),
        }
    }

    pub async fn send(&mut self, message: &Message<'_>) {
        if self.stream.is_none() {
            self.stream = self.respond.send_response(head(HeaderMap::new()), false).ok();
        }
        if let Some(stream) = self.stream.as_mut().filter(|_| !self.is_lost)
            && messages::send(stream, message).await.is_err()
        {
            stream.send_reset(Reason::CANCEL);
            self.is_lost = true;
        }
    }

    pub fn end(mut self, status: &Status) {
        let _ = match &mut self.stream {
            Some(stream) => stream.send_trailers(status.trailers()),
            None => self.respond.send_response(head(status.trailers()), true).map(drop),
        };
    }
}

fn head(mut headers: HeaderMap) -> Response<()> {
    headers.insert(header::CONTENT_TYPE, CONTENT_TYPE);
    let mut head = Response::new(());
    *head.headers_mut() = headers;
    head
}
