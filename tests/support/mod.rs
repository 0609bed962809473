//! What the offline and the cluster tests share: running programs, and HTTPS on a real handshake.
#![allow(dead_code, reason = "each test crate uses its own part")]

pub mod https;

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

pub const IMAGE: &str = "ghcr.io/helm/tiller:v2.17.0";

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in:\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    pub fn documents(&self) -> Vec<Value> {
        serde_json::Deserializer::from_str(&self.stdout).into_iter().map(Result::unwrap).collect()
    }
}

pub fn tillerguard(words: &str) -> Command {
    let mut command = program(env!("CARGO_BIN_EXE_tillerguard"), words);
    command.env_remove("HELM_HOME").env_remove("TILLER_NAMESPACE");
    command
}

pub fn program(name: &str, words: &str) -> Command {
    let mut command = Command::new(name);
    command.args(shlex::split(words).unwrap());
    command
}

pub trait Run {
    fn feed(&mut self, input: impl AsRef<[u8]>) -> Output;

    fn run(&mut self) -> Output {
        self.feed("")
    }
}

impl Run for Command {
    fn feed(&mut self, input: impl AsRef<[u8]>) -> Output {
        let mut child = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref().to_vec());
        std::thread::spawn(move || stdin.write_all(&input));
        let output = child.wait_with_output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Output { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

/// Killed when dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(90), "never true: {what}");
        // Most conditions start kubectl, so a long wait at a quick pace would take a core from the other lanes.
        std::thread::sleep((began.elapsed() / 4).clamp(Duration::from_millis(100), Duration::from_secs(1)));
    }
}

/// What follows `prefix` on the README's lines, up to a comment or the next command.
pub fn readme_commands(prefix: &str) -> Vec<String> {
    let blocks = include_str!("../../README.md").split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let lines = blocks.flat_map(str::lines).filter_map(|line| line.strip_prefix(prefix));
    lines.map(|line| line.split(['#', '|', '&']).next().unwrap().trim().to_owned()).collect()
}

/// Against the schema and GitHub's rules.
#[track_caller]
pub fn validate_sarif(output: &Output) {
    let file = tempfile::Builder::new().suffix(".sarif").tempfile().unwrap();
    std::fs::write(&file, &output.stdout).unwrap();
    program("tests/lab/validate-sarif", "").arg(file.path()).run().ok();
}

pub fn decode(value: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap()
}

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

pub fn unsafe_pod() -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "tiller", "labels": {"app": "helm", "name": "tiller"}},
        "spec": {"containers": [{"name": "tiller", "image": IMAGE}]},
    })
}

pub fn safe_pod() -> Value {
    let mut pod = unsafe_pod();
    pod["spec"]["serviceAccountName"] = json!("tiller");
    pod["spec"]["containers"][0]["command"] = json!(["/tiller", "--storage=secret"]);
    pod
}

pub fn unlabelled(mut pod: Value) -> Value {
    pod["metadata"]["labels"] = json!({"app": "other"});
    pod
}

pub fn review(object: &Value, old: Option<&Value>) -> Value {
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "the-uid", "kind": {"kind": object["kind"]}, "namespace": "team", "userInfo": {"username": "developer"},
        "operation": if old.is_some() { "UPDATE" } else { "CREATE" }, "object": object, "oldObject": old,
    }})
}

pub const WORKLOAD_KINDS: [&str; 7] =
    ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController", "Job", "CronJob"];

/// A valid object of `kind` around `pod`, with the pod's labels.
pub fn workload(kind: &str, pod: &Value) -> Value {
    let labels = &pod["metadata"]["labels"];
    let mut template = json!({"metadata": {"labels": labels}, "spec": pod["spec"]});
    if kind.ends_with("Job") {
        template["spec"]["restartPolicy"] = json!("Never");
    }
    let (api_version, spec) = match kind {
        "Job" => ("batch/v1", json!({"template": template})),
        "CronJob" => ("batch/v1", json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": {"template": template}}})),
        "ReplicationController" => ("v1", json!({"template": template})),
        "StatefulSet" => {
            ("apps/v1", json!({"serviceName": "a", "selector": {"matchLabels": labels}, "template": template}))
        }
        _ => ("apps/v1", json!({"selector": {"matchLabels": labels}, "template": template})),
    };
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "tiller-deploy", "labels": labels}, "spec": spec})
}

/// A new key, and a `ClientCertificate` that asks for it to be signed.
pub fn certificate_request() -> (String, Value) {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let request = rcgen::CertificateParams::default().serialize_request(&key).unwrap().pem().unwrap();
    (key.serialize_pem(), client_certificate(request))
}

pub fn client_certificate(request: impl AsRef<[u8]>) -> Value {
    json!({"apiVersion": "tillerguard.dev/v1", "kind": "ClientCertificate", "metadata": {}, "spec": {"request": encode(request)}})
}

pub fn subject(certificate: &str) -> String {
    let block = pem::parse(certificate).unwrap();
    x509_parser::parse_x509_certificate(block.contents()).unwrap().1.subject().to_string()
}
