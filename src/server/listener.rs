//! Accepts TLS connections and serves HTTP/1.1 on them.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{HeaderValue, Request, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::CertificateDer;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::connections::{Connections, Seat};
use super::health::Phase;
use super::{CertificateSlot, ClientCertificates, Health, tls};

/// The front proxy's headers for a user with a thousand groups fit into this.
const MAX_HEADER_BYTES: usize = 128 * 1024;
const MAX_HEADERS: usize = 2000;
const MAX_CONNECTIONS: usize = 512;
/// Longer than the API server's 90 s, so that it closes first and never sends a call into a closing connection.
const IDLE_TIMEOUT: Duration = Duration::from_mins(2);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

/// The certificate chain that the peer presented, not yet checked against any CA.
#[derive(Clone)]
pub struct Peer(pub Arc<[CertificateDer<'static>]>);

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        let socket = TcpListener::bind(address).await;
        let socket = socket.with_context(|| format!("can't listen on {address}; choose another address"))?;
        Ok(Self { address: socket.local_addr()?, socket })
    }

    /// Serves `routes` and the probes until `health` stops, then finishes the calls in flight.
    pub async fn serve(self, routes: Router, slot: Arc<CertificateSlot>, clients: ClientCertificates, health: Health) {
        let acceptor = TlsAcceptor::from(Arc::new(tls::config(slot, clients, "http/1.1")));
        let routes = routes.merge(health.routes());
        let (graceful, connections) = (GracefulShutdown::new(), Connections::new(MAX_CONNECTIONS));
        loop {
            let stream = tokio::select! {
                stream = accept(&self.socket) => stream,
                () = health.stopped() => break,
            };
            let (seat, watcher) = (connections.admit(), graceful.watcher());
            let (acceptor, routes, health) = (acceptor.clone(), routes.clone(), health.clone());
            tokio::spawn(async move {
                tokio::select! {
                    () = connection(stream, &seat, acceptor, routes, health, watcher) => {}
                    () = seat.lost() => {}
                }
            });
        }
        drop(self.socket);
        let _ = timeout(SHUTDOWN_TIMEOUT, graceful.shutdown()).await;
    }
}

/// Outlasts a failure, such as a lack of file descriptors.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) => tracing::warn!(%error, "could not accept a connection"),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn connection(
    stream: TcpStream,
    seat: &Seat,
    acceptor: TlsAcceptor,
    routes: Router,
    health: Health,
    watcher: Watcher,
) {
    let _ = stream.set_nodelay(true);
    let stream = match acceptor.accept(stream).await {
        Ok(stream) => stream,
        Err(error) => return tracing::debug!(%error, "TLS handshake failed"),
    };
    let peer = Peer(stream.get_ref().1.peer_certificates().unwrap_or_default().into());
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(|mut request: Request<Incoming>| {
        seat.note_request();
        request.extensions_mut().insert(peer.clone());
        let (response, health) = (routes.call(request), &health);
        async move {
            let mut response = response.await?;
            // Sends the caller's next request to another replica.
            if health.phase() >= Phase::Draining {
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    builder.max_header_size(MAX_HEADER_BYTES).max_buf_size(MAX_HEADER_BYTES);
    // Each group is a header, and hyper stops at 100. Raising that costs an allocation, which reviews are spared.
    if !peer.0.is_empty() {
        builder.max_headers(MAX_HEADERS);
    }
    let connection = builder.serve_connection(TokioIo::new(stream), service);
    if let Err(error) = watcher.watch(connection).await {
        tracing::debug!(%error, "connection ended");
    }
}
