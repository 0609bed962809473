//! Issuing: processor time beside cfssl, and waiting time beside Kubernetes' own signer.

use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};

use crate::lab::{Guard, new_namespace};
use crate::measure::{Goal, cpu_each, interleave, milliseconds, row};
use crate::peers::{CFSSL_PORT, Peers, api_server, identity};
use crate::support::https::Connection;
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
    let for_cfssl = json!({"certificate_request": decode(&request["spec"]["request"])}).to_string();
    let (issuing, mut user) = (path(new_namespace("issuing")), 0);
    let [ours, theirs] = interleave(7, |index| {
        user += 1;
        let headers = format!("X-Remote-User: user-{user}\r\nX-Remote-Group: system:masters\r\n");
        cpu_each([&guard.signer.process, &peers.cfssl][index], BATCH, || {
            for _ in 0..BATCH {
                let reply = match index {
                    0 => signer.send("POST", &issuing, &headers, request.to_string().as_bytes()),
                    _ => cfssl.send("POST", "/api/v1/cfssl/sign", "", for_cfssl.as_bytes()),
                };
                assert!(reply.unwrap().body.contains("\"certificate\":\""));
            }
        })
    });
    row(
        "CPU for a P-256 request, with its login, rights, record and Event",
        "µs",
        ours.median(),
        ("cfssl", theirs.median()),
        Goal::AtMost(0.5),
    );

    let mut api = Connection::new(api_server().connect().unwrap());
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

fn poll(mut is_done: impl FnMut() -> bool) {
    let done = (0..10_000).any(|_| {
        std::thread::sleep(Duration::from_millis(1));
        is_done()
    });
    assert!(done);
}
