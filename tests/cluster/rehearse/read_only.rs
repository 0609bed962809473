//! Whatever Helm sends and whatever its environment says, a rehearsal writes nothing.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::mpsc;
use std::thread;

use serde_json::{Value, json};

use super::Scene;
use crate::lab::{Guard, kubectl};
use crate::support::https::{Client, Reply};
use crate::support::{Process, Run, client_certificate, decode, eventually, program, tillerguard};

const SETTINGS: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\ndata: {a: «old¦new»}";
/// It waits, so that the test can speak to the proxy in its place.
const WAITING_HELM: &str = r#"#!/bin/sh
[ "$1" != version ] || exec echo v3.19.0
touch "$HOME/cache"
echo "$$ $KUBECONFIG" >"$0.part" && mv "$0.part" "$0.started"
exec sleep 300"#;

/// A rehearsal whose Helm has started.
struct Paused {
    rehearsal: Process,
    helm_process: String,
    kubeconfig: PathBuf,
    client: Client,
    authorization: String,
}

impl Paused {
    fn start(scene: &Scene) -> Self {
        let started = script(scene, "helm", WAITING_HELM).with_extension("started");
        let mut command = scene.tillerguard("rehearse --helm ./helm");
        let rehearsal = Process(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        eventually("Helm has started", || started.exists());
        let said = fs::read_to_string(&started).unwrap();
        fs::remove_file(started).unwrap();
        let (helm_process, kubeconfig) = said.trim().split_once(' ').unwrap();
        let config: Value = serde_json::from_slice(&fs::read(kubeconfig).unwrap()).unwrap();
        let cluster = &config["clusters"][0]["cluster"];
        let port = cluster["server"].as_str().unwrap().strip_prefix("https://127.0.0.1:").unwrap();
        Self {
            rehearsal,
            helm_process: helm_process.to_owned(),
            kubeconfig: kubeconfig.into(),
            client: Client::new(&format!("127.0.0.1:{port}"), &decode(&cluster["certificate-authority-data"]), None),
            authorization: format!(
                "Authorization: Bearer {}\r\n",
                config["users"][0]["user"]["token"].as_str().unwrap()
            ),
        }
    }

    fn send(&self, method: &str, path: &str, body: &Value) -> Reply {
        self.client.try_send(method, path, &self.authorization, body.to_string().as_bytes()).unwrap()
    }

    fn stop(mut self, signal: &str) {
        let folder = self.kubeconfig.parent().unwrap();
        assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
        assert!(folder.join("chart/templates/all.yaml").exists());
        assert!(folder.join("cache").exists(), "the private folder is Helm's HOME");
        program("sh", "-c").arg(format!("kill -{signal} {}", self.rehearsal.0.id())).run().ok();
        assert_eq!(self.rehearsal.0.wait().unwrap().code(), Some(2), "{signal}");
        assert!(!folder.exists(), "{signal}");
        let state = || fs::read_to_string(format!("/proc/{}/stat", self.helm_process));
        assert!(state().map_or(true, |state| state.contains(") Z ")), "Helm has outlived {signal}");
    }
}

fn script(scene: &Scene, name: &str, text: &str) -> PathBuf {
    let path = scene.write(name, text);
    fs::set_permissions(&path, Permissions::from_mode(0o700)).unwrap();
    path
}

#[test]
#[ignore = "needs a cluster"]
fn no_request_writes_and_a_signal_leaves_nothing_behind() {
    let _guard = Guard::start();
    let scene = Scene::new("rehearse-requests", 3);
    scene.install("shop", "", SETTINGS);
    let (namespace, before, paused) = (&scene.namespace, scene.state(), Paused::start(&scene));
    let home = format!("/api/v1/namespaces/{namespace}");
    let (all, one) = (format!("{home}/configmaps"), format!("{home}/configmaps/settings"));
    let named = |name| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": "b"}});
    let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "propagationPolicy": "Background"});

    for query in ["", "?dryRun=", "?dryRun=None&fieldManager=a%23", "?fieldManager=a%26dryRun%3D"] {
        for (method, path, body, code) in [
            ("GET", &one, &Value::Null, 200),
            ("POST", &all, &named("new"), 201),
            ("PUT", &one, &named("settings"), 200),
            ("DELETE", &one, &options, 200),
            ("DELETE", &home, &options, 200),
            ("DELETE", &all, &options, 403),
            ("OPTIONS", &one, &Value::Null, 403),
            ("TRACE", &one, &Value::Null, 403),
            ("delete", &one, &options, 403),
        ] {
            let reply = paused.send(method, &format!("{path}{query}"), body);
            assert_eq!(reply.code, code, "{method} {path}{query}: {reply:?}");
        }
    }
    assert_eq!(paused.send("CONNECT", "127.0.0.1:1", &Value::Null).code, 403);
    let mut patch = scene.kubectl(r#"patch configmap/settings -o json -p '{"data": {"a": "patched"}}'"#);
    assert_eq!(patch.env("KUBECONFIG", &paused.kubeconfig).run().ok().json()["data"]["a"], "patched");

    for path in
        ["finalize", "status", "serviceaccounts/default/token", "pods/a/exec", "pods/a%2Fexec", "services/a/proxy"]
    {
        for method in ["GET", "POST", "PUT", "PATCH", "DELETE"] {
            let reply = paused.send(method, &format!("{home}/{path}"), &json!({}));
            assert!(reply.body.contains("a rehearsal does not pass on"), "{method} {path}: {reply:?}");
        }
    }
    let upgrade = format!("{}Connection: Upgrade\r\nUpgrade: websocket\r\n", paused.authorization);
    for (headers, code) in [(upgrade.as_str(), 403), ("", 401), ("Authorization: Bearer other\r\n", 401)] {
        assert_eq!(paused.client.try_send("GET", &one, headers, b"").unwrap().code, code, "{headers}");
    }

    // The signer refuses this request, so a success shows that it was never asked.
    let (aggregated, damaged) =
        (format!("/apis/tillerguard.dev/v1/namespaces/{namespace}/clientcertificates"), client_certificate("damaged"));
    kubectl(&format!("create --raw {aggregated}?dryRun=All -f -")).feed(damaged.to_string()).exits(1);
    assert_eq!(paused.send("POST", &aggregated, &damaged).json(), damaged);
    for method in ["PUT", "PATCH"] {
        // The signer serves neither verb.
        assert_eq!(paused.send(method, &format!("{aggregated}/absent"), &damaged).json(), damaged, "{method}");
    }

    assert_eq!(scene.state(), before);
    assert_eq!(scene.get(&format!("namespace/{namespace}"))["status"]["phase"], "Active");
    let first_token = paused.authorization.clone();
    paused.stop("TERM");
    for signal in ["INT", "HUP", "QUIT"] {
        let paused = Paused::start(&scene);
        assert_eq!(paused.client.try_send("GET", &one, &first_token, b"").unwrap().code, 401);
        paused.stop(signal);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn no_variable_leads_helm_past_the_proxy_from_1_22() {
    let elsewhere = TcpListener::bind("127.0.0.1:0").unwrap();
    elsewhere.set_nonblocking(true).unwrap();
    let address = format!("https://{}", elsewhere.local_addr().unwrap());
    for major in [3, 4] {
        let scene = Scene::new("rehearse-variables", major);
        scene.install("shop", "", SETTINGS);
        let (before, mut rehearse) = (scene.state(), scene.rehearse("-o json"));
        rehearse.env("HOME", scene.temporary()).env("HELM_KUBEAPISERVER", &address).envs([
            ("HELM_KUBECONTEXT", "other"),
            ("HELM_KUBETOKEN", "other"),
            ("HELM_KUBEASUSER", "other"),
            ("HELM_KUBECAFILE", "/missing"),
            ("HELM_KUBETLS_SERVER_NAME", "other"),
            ("HELM_DRIVER", "configmap"),
            ("HELM_NAMESPACE", "other"),
            ("HELM_PLUGINS", "/missing"),
        ]);
        assert_eq!(scene.effects(&rehearse.run().exits(1)), ["shop changes-data ConfigMap settings data.a"]);
        assert_eq!(scene.state(), before);
        assert_eq!(fs::read_dir(scene.temporary()).unwrap().count(), 0);
    }
    assert_eq!(elsewhere.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
#[ignore = "needs a cluster"]
fn with_no_helm_3_or_4_it_says_so() {
    let scene = Scene::new("rehearse-no-helm", 3);
    let helm2 = script(&scene, "bin/helm", "#!/bin/sh\necho 'Client: v2.17.0+ga690bad'");
    let bin: &Path = helm2.parent().unwrap();
    tillerguard("rehearse").env("PATH", bin).run().exits(2).says("needs Helm 3 or 4").says("helm: it is v2.17.0");
    std::os::unix::fs::symlink(&scene.helm, bin.join("helm3")).unwrap();
    scene.install("shop", "", SETTINGS);
    scene.tillerguard("rehearse").env("PATH", bin).run().exits(1).says("with Helm v3.");
}

#[test]
#[ignore = "needs a cluster"]
fn a_server_too_old_for_dry_runs_is_asked_only_for_its_version() {
    let scene = Scene::new("rehearse-old-server", 3);
    let (server, (asked, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let config = json!({
        "current-context": "old", "contexts": [{"name": "old", "context": {"cluster": "old"}}],
        "clusters": [{"name": "old", "cluster": {"server": format!("http://{}", server.local_addr().unwrap())}}],
    });
    thread::spawn(move || {
        for mut stream in server.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            asked.send(head[0].clone()).unwrap();
            let version = json!({"gitVersion": "v1.12.10"});
            write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{version}").unwrap();
        }
    });
    let kubeconfig = scene.write("old", &config.to_string());
    scene.rehearse("").env("KUBECONFIG", kubeconfig).run().exits(2).says("Kubernetes 1.12").says("1.13 or later");
    for request in requests.try_iter() {
        assert!(request.starts_with("GET /version"), "{request}");
    }
}
