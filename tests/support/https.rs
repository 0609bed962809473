use std::io::{Read, Write};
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
        socket.set_read_timeout(Some(Duration::from_mins(1)))?;
        Ok(StreamOwned::new(
            ClientConnection::new(self.config.clone(), "127.0.0.1".try_into().unwrap()).unwrap(),
            socket,
        ))
    }

    pub fn try_send(&self, method: &str, path: &str, headers: &str, body: &[u8]) -> std::io::Result<Reply> {
        let mut stream = self.connect()?;
        let head = format!("{method} {path} HTTP/1.1\r\nHost: test\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
        stream.write_all(&[head.as_bytes(), body].concat())?;
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            let mut byte = [0];
            stream.read_exact(&mut byte)?;
            head.push(byte[0]);
        }
        let head = String::from_utf8(head).unwrap();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap();
        let mut body = vec![0; length];
        stream.read_exact(&mut body)?;
        Ok(Reply { code: head[9..12].parse().unwrap(), body: String::from_utf8(body).unwrap() })
    }

    pub fn get(&self, path: &str) -> Reply {
        self.try_send("GET", path, "", b"").unwrap()
    }

    /// `headers` is empty or ends in CRLF.
    pub fn post(&self, path: &str, headers: &str, body: impl AsRef<[u8]>) -> Reply {
        self.try_send("POST", path, headers, body.as_ref()).unwrap()
    }
}
