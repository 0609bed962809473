//! Issuing: processor time beside cfssl, and waiting time beside Kubernetes' own signer.

use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};

use crate::api::admin_connection;
use crate::lab::{Guard, new_namespace};
use crate::measure::{Goal, cpu_each, interleave, milliseconds, row};
use crate::peers::{CFSSL_PORT, Peers, identity};
use crate::pki::{Authority, Profile, Serial, Terms, VerifiedRequest};
use crate::support::https::{Connection, Reply};
use crate::support::{certificate_request, decode, safe_pod};

const BATCH: usize = 100;
/// Under the 20 calls a second that the controller manager allows itself.
const PACE: Duration = Duration::from_millis(150);

pub fn run(guard: &Guard, peers: &Peers) {
    let request = certificate_request().1;
    let path = |namespace: &str| format!("/apis/tillerguard.dev/v1/namespaces/{namespace}/clientcertificates");
    let [certificate, key] = identity("front-proxy");
    let mut signer = Connection::new(guard.signer.client(Some((&certificate, &key))).connect().unwrap());
    let mut cfssl = Connection::new(TcpStream::connect(("127.0.0.1", CFSSL_PORT)).unwrap());
    let pem = decode(&request["spec"]["request"]);
    let for_cfssl = json!({"certificate_request": pem}).to_string();
    let (issuing, mut user) = (path(new_namespace("issuing")), 0);
    let [ours, theirs, core] = interleave(7, |index| {
        user += 1;
        let headers = format!("X-Remote-User: user-{user}\r\nX-Remote-Group: system:masters\r\n");
        let is_signed = |reply: std::io::Result<Reply>| assert!(reply.unwrap().body.contains("\"certificate\":\""));
        match index {
            0 => cpu_each(guard.signer.process.0.id(), BATCH, || {
                (0..BATCH)
                    .for_each(|_| is_signed(signer.send("POST", &issuing, &headers, request.to_string().as_bytes())));
            }),
            1 => cpu_each(peers.cfssl.0.id(), BATCH, || {
                (0..BATCH).for_each(|_| is_signed(cfssl.send("POST", "/api/v1/cfssl/sign", "", for_cfssl.as_bytes())));
            }),
            _ => check_and_issue(&pem),
        }
    });
    let cfssl = ("cfssl", theirs.median());
    row(
        "CPU to check a P-256 request and issue its certificate, in process",
        "µs",
        core.median(),
        cfssl,
        Goal::AtMost(0.5),
    );
    row(
        "the same in the signer, with TLS, login, rights, record and Event",
        "µs",
        ours.median(),
        cfssl,
        Goal::AtMost(4.0),
    );

    let mut api = admin_connection();
    let mut call = |method: &str, path: &str, body: &Value| {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        api.send(method, path, "", body.as_bytes()).unwrap().json()
    };
    let csrs = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
    let spec = json!({"signerName": "kubernetes.io/kube-apiserver-client", "usages": ["client auth"], "request": request["spec"]["request"]});
    let waiting = path(new_namespace("waiting"));
    let mut turn = 0;
    let [ours, secret, built_in] = interleave(40, |index| {
        turn += 1;
        let name = format!("turn-{turn}");
        let home = format!("/api/v1/namespaces/{name}");
        if index == 1 {
            call("POST", "/api/v1/namespaces", &json!({"metadata": {"name": name}}));
            call("POST", &format!("{home}/serviceaccounts"), &json!({"metadata": {"name": "tiller"}}));
        }
        std::thread::sleep(PACE);
        if index == 1 {
            assert_eq!(call("POST", &format!("{home}/pods"), &safe_pod())["kind"], "Pod");
        }
        milliseconds(|| match index {
            0 => assert!(call("POST", &waiting, &request)["status"]["certificate"].is_string()),
            1 => poll(|| call("GET", &format!("{home}/secrets/tillerguard-tls"), &Value::Null)["data"].is_object()),
            _ => {
                let mut csr = call("POST", csrs, &json!({"metadata": {"name": name}, "spec": spec}));
                csr["status"] = json!({"conditions": [{"type": "Approved", "status": "True"}]});
                call("PUT", &format!("{csrs}/{name}/approval"), &csr);
                poll(|| call("GET", &format!("{csrs}/{name}"), &Value::Null)["status"]["certificate"].is_string());
            }
        })
    });
    let built_in = ("built-in signer", built_in.median());
    row("from request to certificate", "ms", ours.median(), built_in, Goal::AtMost(1.0));
    row("from a namespace's first Tiller Pod to its Secret", "ms", secret.median(), built_in, Goal::AtMost(1.0));
}

/// Ten batches, since a running thread's time is counted only at each tick of the scheduler.
fn check_and_issue(pem: &str) -> f64 {
    let (profile, now) = (Profile::default(), jiff::Timestamp::now());
    let authority = Authority::generate("issuing", &profile, now).unwrap();
    cpu_each(std::process::id(), 10 * BATCH, || {
        for _ in 0..10 * BATCH {
            let request = VerifiedRequest::from_pem(pem.as_bytes()).unwrap();
            let terms = Terms {
                name: "user",
                serial: Serial::random().unwrap(),
                now,
                not_after: now + profile.client_lifetime,
            };
            assert!(authority.sign_request(&request, terms, &profile).unwrap().pem().contains("BEGIN CERTIFICATE"));
        }
    })
}

fn poll(mut is_done: impl FnMut() -> bool) {
    let done = (0..10_000).any(|_| {
        std::thread::sleep(Duration::from_millis(1));
        is_done()
    });
    assert!(done);
}
