//! Making a gRPC call: the gate's to Tiller, and that of `login --check` to the gate.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use axum::http::{HeaderValue, Request, header};
use bytes::Bytes;
use h2::Reason;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::messages::{self, MAX_MESSAGE_BYTES, Message, MessageReader};
use super::status::{Code, Status};
use crate::pki::Identity;
use crate::server::{BodyBudget, connect_tls_offering};
use crate::text::explain;
use crate::tiller::Method;

pub const CONTENT_TYPE: HeaderValue = HeaderValue::from_static("application/grpc");
/// Tiller compares it with its own version. No other header of the client's is passed on.
pub const VERSION_HEADER: &str = "x-helm-api-client";
const WINDOW: u32 = 256 * 1024;

pub struct Upstream {
    pub address: SocketAddr,
    pub identity: Identity,
}

/// A connection for one call, so that a slow client holds up no other.
pub struct Channel(h2::client::SendRequest<Bytes>);

pub struct Reply {
    incoming: MessageReader,
    /// A call that ends before any message has its status among the headers.
    early_status: Option<Status>,
}

impl Upstream {
    pub async fn connect(&self) -> Result<Channel, Status> {
        let connect = async {
            let (stream, own) = (TcpStream::connect(self.address).await?, &self.identity);
            stream.set_nodelay(true)?;
            let trusted = std::slice::from_ref(&own.certificate);
            Channel::open(connect_tls_offering(&["h2"], stream, trusted, Some(own)).await?).await
        };
        connect.await.map_err(|error| {
            tracing::warn!(error = explain(&error), "could not reach Tiller");
            Status::new(Code::Unavailable, "the gate can't reach Tiller in its own pod: see the log of that pod")
        })
    }
}

impl Channel {
    async fn open(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Self> {
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(WINDOW).initial_connection_window_size(WINDOW);
        let (sender, connection) = builder.handshake(stream).await?;
        tokio::spawn(connection);
        Ok(Self(sender.ready().await?))
    }

    /// Sends the request as it came. Its memory is free again before Tiller starts its work.
    pub async fn call(
        mut self,
        method: Method,
        version: Option<HeaderValue>,
        request: Message<'_>,
    ) -> Result<Reply, Status> {
        let mut head = Request::post(format!("https://127.0.0.1{}", method.path()));
        head = head.header(header::CONTENT_TYPE, CONTENT_TYPE).header(header::TE, "trailers");
        if let Some(version) = version {
            head = head.header(VERSION_HEADER, version);
        }
        let (response, mut stream) = self.0.send_request(head.body(()).map_err(lost)?, false).map_err(lost)?;
        // A server that refuses early resets the stream, and its answer says why.
        if messages::send(&mut stream, &request).await.is_err() || stream.send_data(Bytes::new(), true).is_err() {
            stream.send_reset(Reason::CANCEL);
        }
        drop(request);
        let (head, stream) = response.await.map_err(lost)?.into_parts();
        Ok(Reply { incoming: MessageReader::new(stream), early_status: Status::read(&head.headers) })
    }
}

impl Reply {
    pub async fn message<'a>(&mut self, budget: Option<&'a BodyBudget>) -> Result<Option<Message<'a>>, Status> {
        if self.early_status.is_some() || !self.incoming.has_more().await.map_err(lost)? {
            return Ok(None);
        }
        self.incoming.message(MAX_MESSAGE_BYTES, budget, || ()).await.map(Some)
    }

    /// After the last message.
    pub async fn status(mut self) -> Result<Status, Status> {
        if let Some(status) = self.early_status {
            return Ok(status);
        }
        self.incoming.stream.trailers().await.ok().flatten().as_ref().and_then(Status::read).ok_or_else(|| lost(()))
    }
}

/// How a gate ends the most harmless call that needs a certificate.
pub async fn try_call(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Status> {
    let channel = Channel::open(stream).await?;
    let call = async {
        let mut reply = channel.call(Method::GetVersion, None, Vec::new().into()).await?;
        while reply.message(None).await?.is_some() {}
        reply.status().await
    };
    call.await.ok().context("the call got no answer")
}

fn lost<T>(_: T) -> Status {
    Status::new(Code::Unavailable, "Tiller went away before it had answered: see helm history for where things stand")
}
