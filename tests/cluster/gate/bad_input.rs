//! What Helm would never send, on HTTP/2 streams of our own.

use std::io::Write;
use std::net::TcpStream;
use std::process::Stdio;
use std::sync::Arc;

use axum::http::Request;
use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion, version};
use tokio_rustls::TlsConnector;

use super::pod::*;
use crate::lab::*;
use crate::support::*;

const SERVICE: &str = "/hapi.services.tiller.ReleaseService";

/// Shows the person's certificate and signs with `key`, which need not be its own.
async fn connect(
    person: &Person,
    key: &str,
    version: &'static SupportedProtocolVersion,
) -> anyhow::Result<SendRequest<Bytes>> {
    let certificate = |name: &str| CertificateDer::from_pem_slice(person.file(name).as_bytes()).unwrap();
    let (provider, mut roots) = (default_provider(), RootCertStore::empty());
    roots.add(certificate("ca.pem"))?;
    let key = provider.key_provider.load_private_key(PrivateKeyDer::from_pem_slice(key.as_bytes())?)?;
    let identity = SingleCertAndKey::from(CertifiedKey::new(vec![certificate("cert.pem")], key));
    let config = ClientConfig::builder_with_provider(provider.into()).with_protocol_versions(&[version])?;
    let config = config.with_root_certificates(roots).with_client_cert_resolver(Arc::new(identity));
    let stream = tokio::net::TcpStream::connect(GATE).await?;
    let stream = TlsConnector::from(Arc::new(config)).connect("127.0.0.1".try_into()?, stream).await?;
    let (sender, connection) = h2::client::handshake(stream).await?;
    tokio::spawn(connection);
    Ok(sender)
}

async fn open(person: &Person) -> SendRequest<Bytes> {
    connect(person, &person.file("key.pem"), &version::TLS13).await.unwrap()
}

async fn begin(
    sender: &SendRequest<Bytes>,
    method: &str,
    body: &[u8],
    ends: bool,
) -> anyhow::Result<(ResponseFuture, h2::SendStream<Bytes>)> {
    let request = Request::post(format!("https://127.0.0.1{SERVICE}/{method}")).header("x-helm-api-client", "v2.17.0");
    let (response, mut stream) = sender.clone().ready().await?.send_request(request.body(())?, false)?;
    stream.send_data(body.to_vec().into(), ends)?;
    Ok((response, stream))
}

/// The gRPC status and message with which a call ends.
async fn ending((response, _stream): (ResponseFuture, h2::SendStream<Bytes>)) -> anyhow::Result<String> {
    let (head, mut body) = response.await?.into_parts();
    while !head.headers.contains_key("grpc-status") && body.data().await.transpose()?.is_some() {}
    let trailers =
        if head.headers.contains_key("grpc-status") { head.headers } else { body.trailers().await?.unwrap() };
    Ok(format!("{} {}", trailers["grpc-status"].to_str()?, trailers["grpc-message"].to_str()?))
}

fn framed(length: usize, message: &[u8]) -> Vec<u8> {
    [&[0][..], &u32::try_from(length).unwrap().to_be_bytes(), message].concat()
}

fn whole(message: &[u8]) -> Vec<u8> {
    framed(message.len(), message)
}

pub fn handshake_fails_without_the_key(person: &Person, other_key: &str) {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        for version in [&version::TLS12, &version::TLS13] {
            let call = async |key: &str| {
                ending(begin(&connect(person, key, version).await?, "Nothing", b"", true).await?).await
            };
            assert!(call(&person.file("key.pem")).await.is_ok() && call(other_key).await.is_err());
        }
    });
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a cluster"]
async fn it_reads_a_request_as_tiller_does_and_bad_input_costs_only_its_call() {
    let _guard = Guard::start();
    let tiller = GatedTiller::start("gate-input");
    let [person, leaver] =
        ["person", "leaver"].map(|name| Person::logged_in(&format!("input-{name}"), tiller.namespace));
    person.helm("install shop").ok();
    let sender = open(&person).await;
    let stalled = begin(&sender, "UpdateRelease", &framed(20 << 20, b"\x0a"), false).await.unwrap();

    let named = whole(b"\x0a\x04shop");
    for (method, body, expected) in [
        ("DropDatabase", named.clone(), "12 the gate passes on only"),
        ("UninstallRelease?a", named.clone(), "12 the gate passes on only"),
        ("UninstallRelease", [&[1], &named[1..]].concat(), "12 the message is compressed"),
        ("UninstallRelease", named.repeat(2), "3 the call holds a second message"),
        ("UninstallRelease", Vec::new(), "3 the call holds no message"),
        ("UninstallRelease", named[..8].to_vec(), "3 the message was cut short"),
        ("UninstallRelease", whole(b"\x0a\x09shop"), "3 the message is not a whole"),
        ("UninstallRelease", whole(b"\x08\x01"), "3 the message is not a whole"),
        ("UninstallRelease", framed((20 << 20) + 1, b""), "8 the message has 20971521 bytes"),
        ("GetHistory", framed(17 << 10, b""), "8 the message has 17408 bytes"),
    ] {
        let ended = ending(begin(&sender, method, &body, true).await.unwrap()).await.unwrap();
        assert!(ended.starts_with(expected), "{method}: {ended}");
    }
    assert_eq!((tiller.calls().len(), tiller.history("").len()), (1, 1));

    // It claims to be a dry run for another release, and then takes both back.
    let twice = whole(b"\x0a\x05decoy\x10\x01\x0a\x04shop\x10\x00");
    assert_eq!(ending(begin(&sender, "RollbackRelease", &twice, true).await.unwrap()).await.unwrap(), "0 ");
    assert_eq!(tiller.calls()[1], "RollbackRelease shop");
    assert_eq!(tiller.history("shop")[1]["action"], "rollback");

    // A request that was admitted before a revocation gains nothing by arriving after it.
    let leaving = open(&leaver).await;
    let mut late = begin(&leaving, "UninstallRelease", &named[..7], false).await.unwrap();
    tiller.run("revoke --user input-leaver").ok();
    late.1.send_data(named[7..].to_vec().into(), true).unwrap();
    assert!(ending(late).await.unwrap().contains("revoked"));
    // The refusal comes although the body never does.
    assert!(ending(begin(&leaving, "GetHistory", b"", false).await.unwrap()).await.unwrap().contains("revoked"));

    person.helm_with("-quiet -size 20900000", "install large").ok();
    assert!(ending(stalled).await.unwrap().starts_with("4 less than 128 KiB"));
    assert_eq!(tiller.calls()[2..], ["InstallRelease large"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a cluster"]
async fn floods_cut_no_call_and_keep_nobody_out() {
    let _guard = Guard::start();
    let mut tiller = GatedTiller::start("gate-flood");
    let [person, flooder] =
        ["person", "flooder"].map(|name| Person::logged_in(&format!("flood-{name}"), tiller.namespace));
    tiller.run("revoke --user flood-flooder").ok();
    let mut long = Process(
        helm(person.home.path(), "-quiet -values sleep=5s", "install shop").stdout(Stdio::null()).spawn().unwrap(),
    );
    eventually("it has begun", || !tiller.calls().is_empty());

    let handshakes: Vec<TcpStream> = (0..600).map(|_| TcpStream::connect(GATE).unwrap()).collect();
    for (mut stream, start) in
        handshakes.iter().zip([&b"\x16\x03"[..], b"PRI *", b"GET / HTTP/1.1\r\n\r\n", b""].iter().cycle())
    {
        let _ = stream.write_all(start);
    }
    let sender = open(&flooder).await;
    for _ in 0..2000 {
        // The gate hangs up on a client that resets streams this fast.
        let Ok(call) = begin(&sender, "ListReleases", &whole(b""), true).await else { break };
        drop(call);
    }
    person.helm("version").ok();
    assert!(long.0.wait().unwrap().success() && tiller.gate.0.try_wait().unwrap().is_none());
    assert_eq!(tiller.calls(), ["InstallRelease shop", "GetVersion "]);
}
