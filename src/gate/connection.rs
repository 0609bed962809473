//! One client's connection: the handshake, and its calls.

use std::sync::Arc;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, Notify};
use tokio_rustls::TlsAcceptor;

use super::{Gate, call};
use crate::server::Seat;

/// The first byte of a TLS handshake. Anything else is taken for HTTP/2 in plain text, so that it can be told why not.
const TLS_HANDSHAKE: u8 = 22;
/// Helm makes one call on each connection.
const MAX_STREAMS: u32 = 4;
const MAX_HEADER_BYTES: u32 = 8 * 1024;
/// How far a large request may run ahead of us, once it has its memory. Until then HTTP/2's least, 64 KiB, holds.
const WIDE_WINDOW: u32 = 1 << 20;

/// One connection from Helm, which its calls share.
pub struct Client {
    /// In DER. The client has proved that it holds the key, and no more.
    pub certificate: Option<Vec<u8>>,
    pub seat: Seat,
    /// Held by a call that has not been admitted, so that one connection takes one place among those.
    pub unadmitted: Mutex<()>,
    pub widen_window: Notify,
}

pub async fn serve(gate: Arc<Gate>, acceptor: TlsAcceptor, stream: TcpStream, seat: Seat) {
    let _ = stream.set_nodelay(true);
    let mut first = [0];
    let Some(Ok(1)) = while_seated(&seat, stream.peek(&mut first)).await else { return };
    if first != [TLS_HANDSHAKE] {
        return serve_calls(gate, stream, None, seat).await;
    }
    match while_seated(&seat, acceptor.accept(stream)).await {
        Some(Ok(stream)) => {
            let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|leaf| leaf.to_vec());
            serve_calls(gate, stream, certificate, seat).await;
        }
        Some(Err(error)) => tracing::debug!(%error, "TLS handshake failed"),
        None => {}
    }
}

async fn serve_calls(
    gate: Arc<Gate>,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    certificate: Option<Vec<u8>>,
    seat: Seat,
) {
    let client = Arc::new(Client { certificate, seat, unadmitted: Mutex::default(), widen_window: Notify::new() });
    let serving = async {
        let mut builder = h2::server::Builder::new();
        builder
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEADER_BYTES)
            .initial_window_size(WIDE_WINDOW);
        let mut connection = builder.handshake::<_, Bytes>(stream).await?;
        loop {
            tokio::select! {
                accepted = connection.accept() => {
                    let Some((request, respond)) = accepted.transpose()? else { return Ok::<_, h2::Error>(()) };
                    client.seat.note_request();
                    // A task of its own: Tiller carries a change on when its client has gone, and we must see its end.
                    tokio::spawn(call::answer(gate.clone(), client.clone(), request, respond));
                }
                () = client.widen_window.notified() => connection.set_target_window_size(WIDE_WINDOW),
            }
        }
    };
    if let Some(Err(error)) = while_seated(&client.seat, serving).await {
        tracing::debug!(%error, "connection ended");
    }
}

/// `None` if the connection loses its place first.
async fn while_seated<T>(seat: &Seat, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        done = work => Some(done),
        () = seat.lost() => None,
    }
}
