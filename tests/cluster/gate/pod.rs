//! A gated Tiller. These clusters run no pod, so its two containers run here as processes.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::lab::{Person, account_config, kubectl, list, tiller_file, with_tiller};
use crate::proxy::{Kubelet, Proxy};
use crate::support::{Output, Process, Run, eventually, program, tillerguard};

pub const GATE: &str = "127.0.0.1:24134";
pub const TILLER: &str = "127.0.0.1:24137";
pub const PROBE: &str = "127.0.0.1:24138";

pub struct GatedTiller {
    pub namespace: &'static str,
    pub gate: Process,
    pub tiller: Process,
    pub folder: TempDir,
    _kubelet: Kubelet,
}

pub fn stand_in(name: &str, words: &str) -> Command {
    program(&format!("{}/{name}", std::env::var("STAND_INS").unwrap()), words)
}

/// A Helm command through the gate, with the files in `home`.
pub fn helm(home: &Path, flags: &str, words: &str) -> Command {
    stand_in("caller", &format!("-home {} {flags} {GATE} {words}", home.display()))
}

impl Person {
    pub fn helm(&self, words: &str) -> Output {
        self.helm_with("", words)
    }

    pub fn helm_with(&self, flags: &str, words: &str) -> Output {
        helm(self.home.path(), flags, words).run()
    }
}

impl GatedTiller {
    pub fn start(namespace: &'static str) -> Self {
        Self::in_front_of(with_tiller(namespace))
    }

    /// For a namespace that has its Tiller already.
    pub fn in_front_of(namespace: &'static str) -> Self {
        let kubelet = Kubelet::start(&Proxy::start());
        tillerguard(&format!("setup -n {namespace} --gate --yes")).run().ok();
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name).display().to_string();
        let mut config = account_config(namespace, "tiller");
        config["contexts"][0]["context"]["namespace"] = json!(namespace);
        fs::write(path("kubeconfig"), config.to_string()).unwrap();
        sync_secret(namespace, folder.path());

        let key = path("pod.pem");
        tillerguard(&format!("gate --make-key --key-file {key}")).run().ok();
        let spawn = |mut command: Command, log: &str| {
            Process(command.stderr(File::create(path(log)).unwrap()).spawn().unwrap())
        };
        let files = format!("--tls-key={key} --tls-cert={key} --tls-ca-cert={key}");
        let tiller =
            spawn(stand_in("tiller", &format!("--listen={TILLER} --probe=false --tls-verify {files}")), "tiller.log");
        let addresses = format!("--listen {GATE} --probe-listen {PROBE} --tiller-addr {TILLER}");
        let files = format!("--key-file {key} --tls-dir {} --kubeconfig {}", path(""), path("kubeconfig"));
        let mut gate = tillerguard(&format!("gate {addresses} {files}"));
        let variables = only_pod(namespace)["spec"]["containers"][1]["env"].take();
        for variable in variables.as_array().unwrap() {
            gate.env(variable["name"].as_str().unwrap(), variable["value"].as_str().unwrap());
        }
        let gate = spawn(gate, "gate.log");
        eventually("both listen", || [PROBE, TILLER].iter().all(|address| TcpStream::connect(address).is_ok()));
        Self { namespace, gate, tiller, folder, _kubelet: kubelet }
    }

    pub fn run(&self, words: &str) -> Output {
        tillerguard(&format!("{words} -n {}", self.namespace)).run()
    }

    pub fn history(&self, words: &str) -> Vec<Value> {
        self.run(&format!("history -o json {words}")).ok().json()["calls"].as_array().unwrap().clone()
    }

    /// Each call that has reached Tiller, as its method and release.
    pub fn calls(&self) -> Vec<String> {
        let log = fs::read_to_string(self.folder.path().join("tiller.log")).unwrap();
        log.lines()
            .filter_map(|line| Some(line.split_once(" call ")?.1.replace('"', "").replace(" dry=false", "")))
            .collect()
    }

    pub fn pod(&self) -> Value {
        only_pod(self.namespace)
    }

    pub fn viewer(&self, name: &str) -> Person {
        let person = Person::new(name, "");
        self.run(&format!("grant --view --user {name}")).ok();
        eventually("the grant works", || person.run(&format!("login -n {}", self.namespace)).code == 0);
        person
    }
}

impl Drop for GatedTiller {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read(self.folder.path().join("gate.log")).unwrap_or_default();
            let _ = std::io::Write::write_all(&mut std::io::stderr(), &log[log.len().saturating_sub(2000)..]);
        }
    }
}

/// `kubectl auth can-i` knows only the kinds that discovery lists.
pub fn may_ask_the_signer(user: &str, namespace: &str) -> bool {
    let right =
        json!({"verb": "create", "group": "tillerguard.dev", "resource": "gatereviews", "namespace": namespace});
    let mut review = kubectl("create --raw /apis/authorization.k8s.io/v1/subjectaccessreviews -f -");
    review.feed(json!({"spec": {"user": user, "resourceAttributes": right}}).to_string()).ok().json()["status"]["allowed"]
        == true
}

pub fn only_pod(namespace: &str) -> Value {
    let [pod] = list(&format!("-n {namespace} pods")).try_into().unwrap();
    pod
}

pub fn has_gate(pod: &Value) -> bool {
    pod["spec"]["containers"][1]["name"] == "tillerguard-gate"
}

/// Does what the kubelet does when the Secret changes.
pub fn sync_secret(namespace: &str, folder: &Path) {
    for name in ["tls.crt", "tls.key"] {
        fs::write(folder.join(name), tiller_file(namespace, name)).unwrap();
    }
}
