//! The programs that we are measured against, and connections to everything.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::lab::{Guard, SYSTEM, folder, get};
use crate::support::https::Client;
use crate::support::{Process, decode, eventually, program};

pub const OPA_PORT: u16 = 28181;
pub const CANNED_PORT: u16 = 28182;
pub const CFSSL_PORT: u16 = 28183;

pub struct Peers {
    pub opa: Process,
    pub canned: Process,
    pub cfssl: Process,
    authority: String,
}

pub fn baseline(name: &str) -> PathBuf {
    PathBuf::from("../shared/baseline").join(name).canonicalize().unwrap()
}

/// A 4 KB review of a Tiller Pod that needs the patch, in a namespace that exists.
pub fn tiller_review() -> Value {
    let mut review: Value = serde_json::from_slice(&fs::read(baseline("review.json")).unwrap()).unwrap();
    review["request"]["namespace"] = json!("default");
    review
}

pub fn opa(words: &str) -> Command {
    program(&std::env::var("OPA").unwrap(), words)
}

/// With one of the lab's certificates.
pub fn identity(name: &str) -> [String; 2] {
    ["crt", "key"].map(|suffix| fs::read_to_string(folder().join(format!("{name}.{suffix}"))).unwrap())
}

pub fn api_server() -> Client {
    let ([certificate, key], [authority, _]) = (identity("admin"), identity("ca"));
    Client::new("127.0.0.1:26443", &authority, Some((&certificate, &key)))
}

impl Peers {
    /// The webhooks serve our own certificate, so that the API server reaches all of them in the same way.
    pub fn start(guard: &Guard) -> Self {
        let serving = get(&format!("-n {SYSTEM} secret tillerguard-webhook-tls"))["data"].take();
        for name in ["tls.crt", "tls.key", "ca.crt", "ca.key"] {
            fs::write(folder().join(format!("peer-{name}")), decode(&serving[name])).unwrap();
        }
        let spawn = |command: &mut Command, port: u16| {
            let process =
                Process(command.current_dir(folder()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
            eventually("a peer listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
            process
        };
        let tls = "--tls-cert-file peer-tls.crt --tls-private-key-file peer-tls.key";
        let mut opa =
            opa(&format!("run --server --skip-version-check --log-level error --addr 127.0.0.1:{OPA_PORT} {tls}"));
        let mut bare = crate::support::review(&crate::support::safe_pod(), None);
        bare["request"]["namespace"] = json!("default");
        bare["request"]["object"]["spec"]["volumes"] = json!([{"name": "token"}]);
        bare["request"]["object"]["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "token"}]);
        let patch = guard.webhook.client(None).post("/mutate", "", bare.to_string()).json()["response"]["patch"].take();
        let canned = format!("-addr 127.0.0.1:{CANNED_PORT} -cert peer-tls.crt -key peer-tls.key -patch {patch}");
        let mut canned = program(&format!("{}/canned", std::env::var("STAND_INS").unwrap()), &canned);
        // cfssl 1.2 reads no ECDSA key in PKCS#8.
        crate::support::Run::run(program("openssl", "ec -in peer-ca.key -out peer-ca.sec1").current_dir(folder())).ok();
        let mut cfssl = program(
            "cfssl",
            &format!("serve -loglevel 5 -address 127.0.0.1 -port {CFSSL_PORT} -ca peer-ca.crt -ca-key peer-ca.sec1"),
        );
        Self {
            opa: spawn(opa.arg(baseline("opa-policy.rego")), OPA_PORT),
            canned: spawn(&mut canned, CANNED_PORT),
            cfssl: spawn(&mut cfssl, CFSSL_PORT),
            authority: decode(&serving["ca.crt"]),
        }
    }

    pub fn client(&self, port: u16) -> Client {
        Client::new(&format!("127.0.0.1:{port}"), &self.authority, None)
    }
}
