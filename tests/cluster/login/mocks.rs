//! Servers on loopback that note who calls them: an API server that is also an OIDC issuer, and a proxy.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, ServerConfig, ServerConnection, SignatureScheme};
use serde_json::{Value, json};

/// A certificate and its key.
pub struct Party {
    /// In PEM, followed by those of its issuers.
    pub chain: String,
    pub certificate: String,
    pub key: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Party {
    /// It is good for this machine. With no `issuer` it signs itself.
    pub fn new(name: &str, issuer: Option<&Self>, change: impl FnOnce(&mut CertificateParams)) -> Self {
        let mut draft = CertificateParams::new(["localhost", "127.0.0.1", "0.0.0.0"].map(String::from)).unwrap();
        draft.distinguished_name.push(DnType::CommonName, name);
        change(&mut draft);
        let key = KeyPair::generate().unwrap();
        let signed = issuer.map_or_else(|| draft.self_signed(&key), |by| draft.signed_by(&key, &by.issuer));
        let certificate = signed.unwrap().pem();
        let chain = certificate.clone() + issuer.map_or("", |by| &by.chain);
        Self { chain, certificate, key: key.serialize_pem(), issuer: Issuer::new(draft, key) }
    }
}

pub fn as_ca(draft: &mut CertificateParams) {
    draft.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
}

#[derive(Default)]
pub struct Mock {
    pub port: u16,
    seen: Mutex<BTreeSet<String>>,
    /// How many refresh tokens were honoured. Only `refresh-` with this number is good.
    pub refreshes: AtomicUsize,
}

impl Mock {
    /// It lets in all but the token `stale`. With no `identity` it speaks plain HTTP.
    pub fn server(identity: Option<&Party>) -> Arc<Self> {
        let tls = identity.map(|own| {
            let chain = CertificateDer::pem_slice_iter(own.chain.as_bytes()).map(Result::unwrap).collect();
            let builder = ServerConfig::builder_with_provider(default_provider().into());
            let builder = builder.with_safe_default_protocol_versions().unwrap();
            let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes()).unwrap();
            Arc::new(builder.with_client_cert_verifier(Arc::new(Anyone)).with_single_cert(chain, key).unwrap())
        });
        Self::listen(move |mock, mut socket| {
            let Some(tls) = &tls else { return mock.answer(&mut socket, "") };
            let mut session = ServerConnection::new(tls.clone()).unwrap();
            session.complete_io(&mut socket)?;
            let subject = |chain: &[CertificateDer<'_>]| {
                x509_parser::parse_x509_certificate(&chain[0]).unwrap().1.subject().to_string()
            };
            let subject = session.peer_certificates().map(subject).unwrap_or_default();
            mock.answer(&mut rustls::Stream::new(&mut session, &mut socket), &subject)
        })
    }

    /// An HTTP and SOCKS5 proxy that leads to one port of loopback, whatever it is asked for.
    pub fn proxy(to: u16) -> Arc<Self> {
        Self::listen(move |mock, mut client| {
            let mut first = [0];
            client.peek(&mut first)?;
            if first == [5] {
                mock.note(format!("socks {}", socks_login(&client)?).trim());
            } else {
                let (line, headers, _) = read_request(&mut client)?;
                let login = headers.get("proxy-authorization").map_or("", String::as_str);
                mock.note(format!("{} {login}", line.split(' ').next().unwrap()).trim());
                if login == format!("Basic {}", crate::support::encode("wrong:wrong")) {
                    return reply(&mut client, 407, &json!({}));
                }
                if !line.starts_with("CONNECT") {
                    return reply(&mut client, 200, &any_reply());
                }
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            }
            let server = TcpStream::connect(("127.0.0.1", to))?;
            thread::scope(|scope| {
                for (mut from, mut to) in [(&client, &server), (&server, &client)] {
                    scope.spawn(move || io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Write)));
                }
            });
            Ok(())
        })
    }

    /// Who has called since this was last asked.
    pub fn callers(&self) -> String {
        Vec::from_iter(std::mem::take(&mut *self.seen.lock().unwrap())).join(" | ")
    }

    fn listen(serve: impl Fn(&Self, TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Arc::new(Self { port: listener.local_addr().unwrap().port(), ..Self::default() });
        let shared = Arc::new((mock.clone(), serve));
        thread::spawn(move || {
            for (socket, shared) in listener.incoming().flatten().zip(std::iter::repeat(shared)) {
                thread::spawn(move || shared.1(&shared.0, socket));
            }
        });
        mock
    }

    fn note(&self, caller: &str) {
        self.seen.lock().unwrap().insert(caller.to_owned());
    }

    fn answer(&self, stream: &mut (impl Read + Write), subject: &str) -> io::Result<()> {
        let (line, headers, body) = read_request(stream)?;
        if line.contains("/.well-known/openid-configuration") {
            return reply(stream, 200, &json!({"token_endpoint": format!("https://127.0.0.1:{}/token", self.port)}));
        }
        if line.starts_with("POST /token") {
            // Like some real issuers, it takes the client's name only in the form.
            let has = |pair: &str| body.split('&').any(|own| own == pair);
            let is_good = |count| has("client_id=cli") && has(&format!("refresh_token=refresh-{count}"));
            let next = |count| is_good(count).then_some(count + 1);
            let Ok(count) = self.refreshes.fetch_update(Ordering::SeqCst, Ordering::SeqCst, next) else {
                return reply(stream, 400, &json!({"error": "invalid_grant"}));
            };
            let refresh = format!("refresh-{}", count + 1);
            return reply(stream, 200, &json!({"access_token": "a", "id_token": jwt(FAR), "refresh_token": refresh}));
        }
        let login = headers.get("authorization").map_or("", String::as_str);
        if login == "Bearer stale" {
            return reply(stream, 401, &json!({}));
        }
        let acts_as = headers.iter().filter(|(name, _)| name.starts_with("impersonate-"));
        let mut caller = vec![subject.to_owned(), login.to_owned()];
        caller.extend(acts_as.map(|(name, value)| format!("{}={value}", name.trim_start_matches("impersonate-"))));
        caller.extend(line.contains(" /prefix/").then(|| "under /prefix".to_owned()));
        caller.retain(|part| !part.is_empty());
        self.note(&if caller.is_empty() { "nobody".to_owned() } else { caller.join(", ") });
        reply(stream, 200, &any_reply())
    }
}

/// It reads as the signer's resources, and as an empty list.
fn any_reply() -> Value {
    json!({"resources": [{"name": "viewercertificates"}]})
}

/// In the year 2100.
pub const FAR: u64 = 4_102_444_800;

pub fn jwt(expiry: u64) -> String {
    format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": expiry}).to_string()))
}

/// The first line, the headers and the body.
fn read_request(stream: &mut impl Read) -> io::Result<(String, BTreeMap<String, String>, String)> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let (line, rest) = head.split_first().ok_or(io::ErrorKind::UnexpectedEof)?;
    let mut headers = BTreeMap::<String, String>::new();
    for (name, value) in rest.iter().filter_map(|line| line.split_once(": ")) {
        headers.entry(name.to_lowercase()).or_default().push_str(value);
    }
    let mut body = String::new();
    reader.take(headers.get("content-length").map_or(0, |length| length.parse().unwrap())).read_to_string(&mut body)?;
    Ok((line.clone(), headers, body))
}

fn reply(stream: &mut impl Write, code: u16, body: &Value) -> io::Result<()> {
    let (body, headers) = (body.to_string(), "Connection: close\r\nContent-Type: application/json");
    let whole = format!("HTTP/1.1 {code} Mock\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(whole.as_bytes()).and_then(|()| stream.flush())
}

/// Goes through the handshake for an IPv4 address.
fn socks_login(mut client: &TcpStream) -> io::Result<String> {
    let read = move |count: u8| {
        let (mut client, mut bytes) = (client, vec![0; count.into()]);
        client.read_exact(&mut bytes).map(|()| bytes)
    };
    let has_login = read(read(2)?[1])?.contains(&2);
    client.write_all(&[5, if has_login { 2 } else { 0 }])?;
    let mut login = Vec::new();
    if has_login {
        login = [read(read(2)?[1])?, read(read(1)?[0])?].join(&b':');
        client.write_all(&[1, 0])?;
    }
    read(10)?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    Ok(String::from_utf8(login).unwrap())
}

/// Takes any client certificate, or none.
#[derive(Debug)]
struct Anyone;

type Signed = Result<HandshakeSignatureValid, Error>;

impl ClientCertVerifier for Anyone {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Signed {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Signed {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        default_provider().signature_verification_algorithms.supported_schemes()
    }
}
