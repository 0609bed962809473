//! The cluster that `tests/lab/cluster` started, and tillerguard beside it under its own ServiceAccount.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use serde_json::{Value, json};

use crate::api::{self, Api};
pub use crate::api::{exists, get, list};
use crate::support::https::Client;
use crate::support::{Output, Process, Run, decode, eventually, program, tillerguard};

pub const SYSTEM: &str = "tillerguard-system";
pub const WEBHOOK_PORT: u16 = 28443;
pub const SIGNER_PORT: u16 = 29443;

pub fn kubectl(words: &str) -> Command {
    program("kubectl", words)
}

/// The answer of `kubectl auth can-i`, which exits 1 for "no" and for a failure alike.
#[track_caller]
pub fn can_i(words: &str) -> bool {
    let output = kubectl(&format!("auth can-i {words}")).run();
    match output.stdout.split_whitespace().next() {
        Some("yes") => true,
        Some("no") => false,
        _ => panic!("{words}: {output:?}"),
    }
}

pub fn create(namespace: &str, object: &Value) -> Output {
    kubectl(&format!("-n {namespace} create -o json -f -")).feed(object.to_string())
}

/// Sends an object through admission without storing it.
pub fn try_out(namespace: &str, object: &Value) -> Output {
    let kind = object["kind"].as_str().unwrap();
    let mut object = object.clone();
    if kind == "CronJob" && minor_version() < 21 {
        object["apiVersion"] = json!("batch/v1beta1");
    }
    let group = object["apiVersion"].as_str().unwrap();
    let root = if group == "v1" { "api" } else { "apis" };
    let path = format!("/{root}/{group}/namespaces/{namespace}/{}s?dryRun=All", kind.to_lowercase());
    kubectl(&format!("create --raw {path} -f -")).feed(object.to_string())
}

pub fn minor_version() -> u32 {
    static MINOR: OnceLock<u32> = OnceLock::new();
    *MINOR.get_or_init(|| {
        let version = Api::connect().get("/version").unwrap();
        version["gitVersion"].as_str().unwrap().split('.').nth(1).unwrap().parse().unwrap()
    })
}

pub fn folder() -> PathBuf {
    std::env::var("LAB_DIR").expect("run these with tests/cluster/run").into()
}

/// The kubeconfig of a user with no rights yet.
pub fn new_user(name: &str) -> String {
    Person::new(name, "").kubeconfig
}

/// With the accounts `default` and `tiller`.
pub fn new_namespace(name: &str) -> &str {
    let mut api = Api::connect();
    api.create("/api/v1/namespaces", &json!({"metadata": {"name": name}}));
    api.create(&format!("/api/v1/namespaces/{name}/serviceaccounts"), &json!({"metadata": {"name": "tiller"}}));
    for account in ["default", "tiller"] {
        wait_for_account(name, account);
    }
    name
}

pub fn wait_for_account(namespace: &str, account: &str) {
    eventually("the account is usable", || {
        let found = Api::connect().get(&format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}"));
        found.is_some_and(|found| minor_version() >= 24 || found["secrets"].is_array())
    });
}

pub fn event_messages(namespace: &str, reason: &str) -> Vec<String> {
    let events = list(&format!("-n {namespace} events --field-selector reason={reason}"));
    events.iter().map(|event| event["message"].as_str().unwrap().to_owned()).collect()
}

/// One file of Tiller's Secret, once there is one.
pub fn tiller_file(namespace: &str, name: &str) -> String {
    let secret = format!("-n {namespace} secret/tillerguard-tls");
    eventually("Tiller's Secret exists", || exists(&secret));
    decode(&get(&secret)["data"][name])
}

/// Whether a server with Tiller's `ca.crt` would let this client in, by the rules of Go's `crypto/tls`.
pub fn is_trusted(namespace: &str, certificate: &str) -> bool {
    let own = pem::parse(certificate).unwrap();
    let client = x509_parser::parse_x509_certificate(own.contents()).unwrap().1;
    let trust = pem::parse_many(tiller_file(namespace, "ca.crt")).unwrap();
    let trust: Vec<_> =
        trust.iter().map(|block| x509_parser::parse_x509_certificate(block.contents()).unwrap().1).collect();
    let is_offered = trust.iter().any(|held| held.subject().as_raw() == client.issuer().as_raw());
    is_offered
        && trust
            .iter()
            .any(|held| *held == client || (held.is_ca() && client.verify_signature(Some(held.public_key())).is_ok()))
}

/// A namespace with a hardened Tiller in a Deployment, once it has its Secret.
pub fn with_tiller(name: &str) -> &str {
    create(new_namespace(name), &crate::support::workload("Deployment", &crate::support::safe_pod())).ok();
    tiller_file(name, "ca.crt");
    name
}

/// A namespace's one pod, which outlasts its deletion until this is dropped. It is bound to a node with no kubelet. A
/// finalizer would not do, since the garbage collector soon marks a deleted pod that has no node as failed.
pub struct LingeringPod {
    namespace: &'static str,
    name: String,
}

impl LingeringPod {
    pub fn of(namespace: &'static str) -> Self {
        let pods = || list(&format!("-n {namespace} pods"));
        eventually("there is one pod", || pods().len() == 1);
        let name = pods()[0]["metadata"]["name"].as_str().unwrap().to_owned();
        create(namespace, &json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": namespace}})).ok();
        let binding = json!({"metadata": {"name": name}, "target": {"kind": "Node", "name": namespace}});
        kubectl(&format!("create --raw /api/v1/namespaces/{namespace}/pods/{name}/binding -f -"))
            .feed(binding.to_string())
            .ok();
        Self { namespace, name }
    }
}

impl Drop for LingeringPod {
    fn drop(&mut self) {
        let Self { namespace, name } = self;
        kubectl(&format!("-n {namespace} delete pod/{name} node/{namespace} --force --grace-period 0")).run();
    }
}

/// A user with a Helm folder of their own.
pub struct Person {
    pub kubeconfig: String,
    pub home: tempfile::TempDir,
}

impl Person {
    pub fn new(name: &str, group: &str) -> Self {
        let kubeconfig = program("tests/lab/cluster", "user").args([name, group]).run().ok().stdout.trim().to_owned();
        Self { kubeconfig, home: tempfile::tempdir().unwrap() }
    }

    pub fn logged_in(name: &str, namespace: &str) -> Self {
        let person = Self::new(name, "");
        tillerguard(&format!("grant -n {namespace} --user {name}")).run().ok();
        eventually("the grant works", || person.run(&format!("login -n {namespace}")).code == 0);
        person
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = tillerguard(words);
        command.env("KUBECONFIG", &self.kubeconfig).env("HELM_HOME", self.home.path());
        command
    }

    pub fn run(&self, words: &str) -> Output {
        self.command(words).run()
    }

    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.home.path().join(name)).unwrap()
    }

    pub fn is_trusted_in(&self, namespace: &str) -> bool {
        is_trusted(namespace, &self.file("cert.pem"))
    }
}

pub fn kustomize(kustomization: &str) -> String {
    program(&std::env::var("KUSTOMIZE_KUBECTL").unwrap(), "kustomize").arg(kustomization).run().ok().stdout
}

/// The objects of a kustomization, with the Service pointed at loopback, since no pod runs here.
pub fn render(kustomization: &str) -> Value {
    let yaml = kustomize(kustomization);
    let mut objects: Vec<Value> = serde_saphyr::from_str_multiple(&yaml).unwrap();
    for object in &mut objects {
        match object["kind"].as_str().unwrap() {
            "Service" => object["spec"] = json!({"type": "ExternalName", "externalName": "localhost"}),
            "APIService" => object["spec"]["service"]["port"] = json!(SIGNER_PORT),
            _ => {}
        }
        for webhook in object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
            webhook["clientConfig"]["service"]["port"] = json!(WEBHOOK_PORT);
        }
    }
    json!({"apiVersion": "v1", "kind": "List", "items": objects})
}

pub fn kustomization() -> &'static str {
    match minor_version() {
        ..19 => "deploy/overlays/before-1.19",
        19..21 => "deploy/overlays/before-1.21",
        21..25 => "deploy/overlays/before-1.25",
        25..28 => "deploy/overlays/before-1.28",
        28.. => "deploy",
    }
}

pub fn apply(objects: &Value) {
    kubectl("apply -f -").feed(objects.to_string()).ok();
}

/// Applies `deploy/`, and writes the kubeconfig of its ServiceAccount.
pub fn install() {
    static OBJECTS: OnceLock<Value> = OnceLock::new();
    // Reading the server's schemas is most of an apply. The tests of the overlays apply with them.
    let without_schemas = "apply --validate=false --openapi-patch=false -f -";
    kubectl(without_schemas).feed(OBJECTS.get_or_init(|| render(kustomization())).to_string()).ok();
    fs::write(folder().join("tillerguard.conf"), account_config(SYSTEM, "tillerguard").to_string()).unwrap();
}

/// The kubeconfig of a ServiceAccount.
pub fn account_config(namespace: &str, account: &str) -> Value {
    let request =
        json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": 7200}});
    let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
    let token = Api::connect().create(&path, &request)["status"]["token"].take();
    let cluster =
        json!({"server": format!("https://{}", api::ADDRESS), "certificate-authority": folder().join("ca.crt")});
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
    })
}

/// Takes the webhooks away, as in a cluster that has never had tillerguard.
pub fn uninstall() {
    kubectl("delete --ignore-not-found validatingwebhookconfiguration,mutatingwebhookconfiguration tillerguard")
        .run()
        .ok();
    eventually("no webhook is called", || try_out("default", &crate::support::unsafe_pod()).code == 0);
}

pub fn label(namespace: &str, label: &str) {
    kubectl(&format!("label --overwrite namespace {namespace} tillerguard.dev/{label}")).run().ok();
}

/// Runs a command, and returns its peak memory in MB too.
pub fn measure_memory(words: &str) -> (Output, u64) {
    let report = tempfile::NamedTempFile::new().unwrap();
    let command = tillerguard(words);
    let output = program("/usr/bin/time", "-q -f %M -o")
        .arg(report.path())
        .arg(command.get_program())
        .args(command.get_args())
        .run();
    (output, fs::read_to_string(report.path()).unwrap().trim().parse::<u64>().unwrap() * 1024 / 1_000_000)
}

/// One container of one replica.
pub struct Service {
    pub process: Process,
    name: &'static str,
    port: u16,
}

impl Service {
    pub fn spawn(name: &'static str, port: u16, flags: &str) -> Self {
        let mut command = tillerguard(&format!("{name} --addr 127.0.0.1:{port} {flags} --kubeconfig"));
        let log = File::create(folder().join(format!("{port}.log"))).unwrap();
        Self {
            process: Process(command.arg(folder().join("tillerguard.conf")).stderr(log).spawn().unwrap()),
            name,
            port,
        }
    }

    /// Trusts what the API server has been told to trust.
    pub fn client(&self, identity: Option<(&str, &str)>) -> Client {
        let bundle = match self.name {
            "webhook" => {
                get("validatingwebhookconfiguration tillerguard")["webhooks"][0]["clientConfig"]["caBundle"].take()
            }
            _ => get("apiservice v1.tillerguard.dev")["spec"]["caBundle"].take(),
        };
        Client::new(
            &format!("127.0.0.1:{}", self.port),
            &if bundle.is_null() { String::new() } else { decode(&bundle) },
            identity,
        )
    }

    pub fn is_ready(&self) -> bool {
        self.client(None).try_send("GET", "/readyz", "", b"").is_ok_and(|reply| reply.code == 200)
    }

    pub fn signal(&self, signal: &str) {
        program("sh", "-c").arg(format!("kill -{signal} {}", self.process.0.id())).run().ok();
    }

    /// The sum of the samples whose line holds all of `parts`.
    pub fn metric(&self, parts: &[&str]) -> i64 {
        let metrics = self.client(None).get("/metrics").body;
        let samples =
            metrics.lines().filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<i64>().unwrap()).sum()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(folder().join(format!("{}.log", self.port))).unwrap()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let _ =
                std::io::Write::write_all(&mut std::io::stderr(), &log.as_bytes()[log.len().saturating_sub(4000)..]);
        }
    }
}

/// One replica, ready and reachable from the API server.
pub struct Guard {
    pub webhook: Service,
    pub signer: Service,
}

impl Guard {
    pub fn start() -> Self {
        Self::start_with("", "")
    }

    pub fn start_with(webhook_flags: &str, signer_flags: &str) -> Self {
        install();
        let webhook = Service::spawn("webhook", WEBHOOK_PORT, webhook_flags);
        let signer = Service::spawn("signer", SIGNER_PORT, signer_flags);
        eventually("both services are ready", || webhook.is_ready() && signer.is_ready());
        wait_for_the_api();
        eventually("the API server calls the webhook", || {
            let output = try_out("default", &crate::support::unsafe_pod());
            output.stderr.contains("denied the request") || (output.code == 0 && webhook_flags.contains("warn"))
        });
        Self { webhook, signer }
    }
}

pub fn wait_for_the_api() {
    eventually("the aggregated API answers", || {
        // A change makes the aggregator probe at once, not in half a minute.
        let (mut api, patch) =
            (Api::connect(), json!({"metadata": {"annotations": {"probed": jiff::Timestamp::now()}}}));
        api.send("PATCH", "/apis/apiregistration.k8s.io/v1/apiservices/v1.tillerguard.dev", &patch);
        api.send("GET", "/apis/tillerguard.dev/v1", &Value::Null).code == 200
    });
}
