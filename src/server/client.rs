//! The few calls that we make to something other than the API server.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::{Body, to_bytes};
use axum::http::{Request, header};
use hyper_util::rt::TokioIo;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::pki::{Certificate, Identity};

const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REPLY_BYTES: usize = 1024 * 1024;

/// The body of a successful GET, on a connection that is yet to be opened.
pub async fn fetch<S>(stream: impl Future<Output = io::Result<S>>, path: &str) -> Result<String>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let call = async {
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream.await?)).await?;
        tokio::spawn(tokio::time::timeout(TIMEOUT, connection));
        let reply =
            sender.send_request(Request::get(path).header(header::HOST, "localhost").body(Body::empty())?).await?;
        ensure!(reply.status().is_success(), "{path} answered {}", reply.status());
        Ok(String::from_utf8_lossy(&to_bytes(Body::new(reply.into_body()), MAX_REPLY_BYTES).await?).into_owned())
    };
    tokio::time::timeout(TIMEOUT, call).await.context("no answer in time")?
}

/// A handshake with a server that must be 127.0.0.1 to one of `authorities`, as Helm makes it.
pub async fn connect_tls<S>(
    stream: S,
    authorities: &[Certificate],
    identity: Option<&Identity>,
) -> io::Result<TlsStream<S>>
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    connect_tls_offering(&[], stream, authorities, identity).await
}

/// As `connect_tls`, with the protocols to offer through ALPN.
pub async fn connect_tls_offering<S>(
    protocols: &[&str],
    stream: S,
    authorities: &[Certificate],
    identity: Option<&Identity>,
) -> io::Result<TlsStream<S>>
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities.iter().map(|authority| authority.der().clone()));
    let builder = ClientConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
    let builder = builder.map_err(io::Error::other)?.with_root_certificates(roots);
    let mut config = match identity.map(Identity::certified_key).transpose().map_err(io::Error::other)? {
        Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
    TlsConnector::from(Arc::new(config)).connect(ServerName::from(std::net::Ipv4Addr::LOCALHOST), stream).await
}
