//! The programs that we are measured against, and connections to everything.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use serde_json::{Value, json};

use crate::lab::{Guard, SYSTEM, folder, get, label, new_namespace, try_out};
use crate::support::https::Client;
use crate::support::{Process, decode, eventually, program, review, safe_pod};

pub const OPA_PORT: u16 = 28181;
pub const CANNED_PORT: u16 = 28182;
pub const CFSSL_PORT: u16 = 28183;

pub struct Peers {
    pub opa: Process,
    pub canned: Process,
    pub cfssl: Process,
    authority: String,
}

pub fn policy(name: &str) -> PathBuf {
    PathBuf::from("benches/peers").join(name).canonicalize().unwrap()
}

/// A 4 KB review of a Tiller Pod that needs the patch. The API server fills the Pod in, as it does before admission.
pub fn tiller_review() -> Value {
    static POD: OnceLock<Value> = OnceLock::new();
    let pod = POD.get_or_init(|| {
        label(new_namespace("sample"), "mode=off");
        let manifest = fs::read_to_string("tests/fixtures/open-tiller.yaml").unwrap();
        let documents: Vec<Value> = serde_saphyr::from_str_multiple(&manifest).unwrap();
        let mut pod = safe_pod();
        let command = pod["spec"]["containers"][0]["command"].take();
        pod["spec"]["containers"] = documents[1]["spec"]["template"]["spec"]["containers"].clone();
        pod["spec"]["containers"][0]["command"] = command;
        eventually("the Pod is not patched", || !try_out("sample", &pod).ok().stdout.contains("--tls-verify"));
        try_out("sample", &pod).ok().json()
    });
    let mut review = review(pod, None);
    review["request"]["namespace"] = json!("default");
    review["request"]["object"]["metadata"]["namespace"] = json!("default");
    let padding = 4000_usize.saturating_sub(review.to_string().len());
    review["request"]["object"]["metadata"]["annotations"] = json!({"note": "x".repeat(padding)});
    review
}

pub fn opa(words: &str) -> Command {
    program(&std::env::var("OPA").unwrap(), words)
}

/// With one of the lab's certificates.
pub fn identity(name: &str) -> [String; 2] {
    ["crt", "key"].map(|suffix| fs::read_to_string(folder().join(format!("{name}.{suffix}"))).unwrap())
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
        let mut bare = review(&safe_pod(), None);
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
            opa: spawn(opa.arg(policy("tiller.rego")), OPA_PORT),
            canned: spawn(&mut canned, CANNED_PORT),
            cfssl: spawn(&mut cfssl, CFSSL_PORT),
            authority: decode(&serving["ca.crt"]),
        }
    }

    pub fn client(&self, port: u16) -> Client {
        Client::new(&format!("127.0.0.1:{port}"), &self.authority, None)
    }
}
