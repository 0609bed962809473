use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::Value;

#[derive(Clone)]
pub struct Client {
    address: String,
    config: Arc<ClientConfig>,
}

#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    pub body: String,
}

impl Reply {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

impl Client {
    /// `identity` is a certificate and its key, in PEM.
    pub fn new(address: &str, authority: &str, identity: Option<(&str, &str)>) -> Self {
        let certificates =
            |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).map(Result::unwrap).collect::<Vec<_>>();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(authority));
        let builder =
            ClientConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
        let builder = builder.unwrap().with_root_certificates(roots);
        let config = match identity {
            Some((certificate, key)) => builder
                .with_client_auth_cert(
                    certificates(certificate),
                    PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap(),
                )
                .unwrap(),
            None => builder.with_no_client_auth(),
        };
        Self { address: address.to_owned(), config: Arc::new(config) }
    }

    pub fn connect(&self) -> std::io::Result<StreamOwned<ClientConnection, TcpStream>> {
        let socket = TcpStream::connect(&self.address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_mins(1)))?;
        Ok(StreamOwned::new(
            ClientConnection::new(self.config.clone(), "127.0.0.1".try_into().unwrap()).unwrap(),
            socket,
        ))
    }

    pub fn try_send(&self, method: &str, path: &str, headers: &str, body: &[u8]) -> std::io::Result<Reply> {
        Connection::new(self.connect()?).send(method, path, headers, body)
    }

    pub fn get(&self, path: &str) -> Reply {
        self.try_send("GET", path, "", b"").unwrap()
    }

    /// `headers` is empty or ends in CRLF.
    pub fn post(&self, path: &str, headers: &str, body: impl AsRef<[u8]>) -> Reply {
        self.try_send("POST", path, headers, body.as_ref()).unwrap()
    }
}

/// HTTP/1.1, kept alive.
pub struct Connection<S>(BufReader<S>);

impl<S: Read + Write> Connection<S> {
    pub fn new(stream: S) -> Self {
        Self(BufReader::new(stream))
    }

    pub fn send(&mut self, method: &str, path: &str, headers: &str, body: &[u8]) -> std::io::Result<Reply> {
        let kind = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let fixed = format!("Host: test\r\nContent-Type: application/{kind}\r\n");
        let head = format!("{method} {path} HTTP/1.1\r\n{fixed}{headers}Content-Length: {}\r\n\r\n", body.len());
        self.0.get_mut().write_all(&[head.as_bytes(), body].concat())?;
        let code = self.line()?[9..12].parse().unwrap();
        let mut length = None;
        while let line = self.line()?.to_lowercase()
            && !line.is_empty()
        {
            length = length.or(line.strip_prefix("content-length: ").map(|length| length.parse().unwrap()));
        }
        let mut body = Vec::new();
        loop {
            let size = match length {
                Some(length) => length,
                None => u64::from_str_radix(&self.line()?, 16).unwrap(),
            };
            self.0.by_ref().take(size).read_to_end(&mut body)?;
            if length.is_some() || (self.line()?.is_empty() && size == 0) {
                return Ok(Reply { code, body: String::from_utf8_lossy(&body).into_owned() });
            }
        }
    }

    fn line(&mut self) -> std::io::Result<String> {
        let mut line = String::new();
        if self.0.read_line(&mut line)? == 0 {
            return Err(std::io::ErrorKind::UnexpectedEof.into());
        }
        Ok(line.trim_end().to_owned())
    }
}
