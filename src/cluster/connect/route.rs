//! HTTP to one server, directly or through a proxy.

use std::future::ready;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context as TaskContext, Poll};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::header::PROXY_AUTHORIZATION;
use axum::http::{HeaderValue, Request, Response, Uri};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::FutureExt;
use futures::future::BoxFuture;
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::Body;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsConnector;
use tower::{Service, service_fn};

use super::kubeconfig::Cluster;
use super::proxy;
use super::settings::{host_of, is_https, login_of, port_of};
use super::tls::TlsSettings;

/// For the connection, the proxy's answer and the handshake together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(30);

/// It keeps its connections open for the next request.
#[derive(Clone)]
pub struct Route {
    client: Client<Dialer, Body>,
    /// For a proxy that is sent the requests themselves.
    proxy_login: Option<HeaderValue>,
}

#[derive(Clone)]
struct Dialer {
    tls: TlsConnector,
    server_name: Option<String>,
    proxy: Option<Uri>,
}

struct Wire {
    stream: Pin<Box<dyn Stream>>,
    /// Plain HTTP goes to an HTTP proxy as it is, with no tunnel.
    is_forwarded: bool,
}

trait Stream: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Stream for T {}

impl Route {
    pub fn new(server: &Uri, cluster: &Cluster, tls: &TlsSettings) -> Result<Self> {
        let proxy = proxy::for_server(server, cluster.proxy_url.as_deref())?;
        let tls = TlsConnector::from(Arc::new(tls.client_config(proxy.iter().chain([server]).any(is_https))?));
        let forwarder = proxy.as_ref().filter(|proxy| is_forwarded(server, proxy));
        let proxy_login = forwarder.map(proxy_login).transpose()?.flatten();
        let dialer = Dialer { tls, server_name: cluster.tls_server_name.clone(), proxy };
        let client = Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(dialer);
        Ok(Self { client, proxy_login })
    }

    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>> {
        if let Some(login) = &self.proxy_login {
            request.headers_mut().insert(PROXY_AUTHORIZATION, login.clone());
        }
        Ok(self.client.request(request).await?)
    }
}

impl Dialer {
    async fn dial(self, server: Uri) -> Result<TokioIo<Wire>> {
        let wire = match &self.proxy {
            Some(proxy) => {
                let tunnel = self.through(proxy, &server).await;
                tunnel.with_context(|| format!("at the proxy {}:{}", host_of(proxy), port_of(proxy)))?
            }
            None => open(&server).await?,
        };
        Ok(TokioIo::new(self.secure(wire, &server).await?))
    }

    async fn through(&self, proxy: &Uri, server: &Uri) -> Result<Wire> {
        let wire = self.secure(open(proxy).await?, proxy).await?;
        if is_forwarded(server, proxy) {
            return Ok(Wire { is_forwarded: true, ..wire });
        }
        // The handshakes get a connection that is open already, since their errors would hide why one failed.
        let mut wire = Some(TokioIo::new(wire));
        let opened = service_fn(move |_: Uri| ready(wire.take().ok_or(io::Error::from(io::ErrorKind::NotConnected))));
        let tunnel = if is_socks(proxy) {
            let mut socks = SocksV5::new(proxy.clone(), opened);
            if let Some((name, password)) = login_of(proxy) {
                socks = socks.with_auth(name, password);
            }
            socks.call(server.clone()).await?
        } else {
            let mut tunnel = Tunnel::new(proxy.clone(), opened);
            if let Some(login) = proxy_login(proxy)? {
                tunnel = tunnel.with_auth(login);
            }
            tunnel.call(server.clone()).await?
        };
        Ok(tunnel.into_inner())
    }

    /// As in Go, an HTTPS proxy is verified with the cluster's own CAs and server name.
    async fn secure(&self, wire: Wire, peer: &Uri) -> Result<Wire> {
        if !is_https(peer) {
            return Ok(wire);
        }
        let name = self.server_name.as_deref().unwrap_or(host_of(peer)).trim_matches(['[', ']']);
        let name = ServerName::try_from(name.to_owned()).with_context(|| format!("{name:?} is no TLS server name"))?;
        let stream = self.tls.connect(name, wire).await.context("the TLS handshake failed")?;
        Ok(Wire { stream: Box::pin(stream), is_forwarded: false })
    }
}

async fn open(peer: &Uri) -> Result<Wire> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.set_keepalive(Some(KEEPALIVE));
    let address: Uri = format!("http://{}:{}", peer.host().unwrap_or_default(), port_of(peer)).parse()?;
    Ok(Wire { stream: Box::pin(connector.call(address).await?.into_inner()), is_forwarded: false })
}

fn is_socks(proxy: &Uri) -> bool {
    matches!(proxy.scheme_str(), Some("socks5" | "socks5h"))
}

fn is_forwarded(server: &Uri, proxy: &Uri) -> bool {
    !is_https(server) && !is_socks(proxy)
}

fn proxy_login(proxy: &Uri) -> Result<Option<HeaderValue>> {
    Ok(login_of(proxy).map(|(name, password)| basic(&name, &password).try_into()).transpose()?)
}

/// The value of an authorization header.
pub fn basic(name: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{password}")))
}

impl Service<Uri> for Dialer {
    type Response = TokioIo<Wire>;
    type Error = anyhow::Error;
    type Future = BoxFuture<'static, Result<TokioIo<Wire>>>;

    fn poll_ready(&mut self, _: &mut TaskContext<'_>) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, server: Uri) -> Self::Future {
        // It is a task of its own, or a command that is busy with a large record would use up its time.
        let dialing = tokio::spawn(tokio::time::timeout(CONNECT_TIMEOUT, self.clone().dial(server)));
        dialing.map(|dialed| dialed?.map_err(io::Error::from).context("there was no connection in time")?).boxed()
    }
}

impl Connection for Wire {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_forwarded)
    }
}

impl AsyncRead for Wire {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut TaskContext<'_>, to: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_read(task, to)
    }
}

impl AsyncWrite for Wire {
    fn poll_write(mut self: Pin<&mut Self>, task: &mut TaskContext<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.stream.as_mut().poll_write(task, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut TaskContext<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut TaskContext<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_shutdown(task)
    }
}
