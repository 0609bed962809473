//! One table of kubeconfigs and flags, on which kubectl and tillerguard must end up as the same user, or both fail.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::lab::*;
use crate::proxy::Proxy;
use crate::support::*;

/// A mount namespace of its own holds the files that a pod has.
const AS_IN_A_POD: &str = r#"d=/var/run/secrets/kubernetes.io/serviceaccount; mount -t tmpfs none /run; mkdir -p $d
    cp token "$LAB_DIR/ca.crt" $d; printf default >$d/namespace; exec "$@""#;
const ACCOUNT: &str = "system:serviceaccount:tillerguard-system:tillerguard";

/// A folder of kubeconfigs, and the API server's address with no scheme.
fn kubeconfigs() -> (TempDir, String) {
    let files = tempfile::tempdir().unwrap();
    let own: Value = serde_json::from_slice(&fs::read(folder().join("tillerguard.conf")).unwrap()).unwrap();
    let good = kubectl("config view --raw -o json").run().ok().json();
    let write = |name: &str, change: &dyn Fn(&mut Value)| {
        let mut config = good.clone();
        change(&mut config);
        fs::write(files.path().join(name), config.to_string()).unwrap();
    };
    write("good", &|config| {
        config["users"].as_array_mut().unwrap().push(json!({"name": "account", "user": own["users"][0]["user"]}));
        config["clusters"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "dead", "cluster": {"server": "https://127.0.0.1:1"}}));
    });
    write("no-context", &|config| config["current-context"] = json!(""));
    write("lost-context", &|config| config["current-context"] = json!("lost"));
    write("acting", &|config| config["users"][0]["user"] = json!({"as": "actor"}));
    write("other-name", &|config| config["clusters"][0]["cluster"]["tls-server-name"] = json!("other.invalid"));
    write("other-ca", &|config| {
        config["clusters"][0]["cluster"]["certificate-authority"] = json!(folder().join("front-proxy-ca.crt"))
    });
    fs::write(files.path().join("broken"), "clusters: [").unwrap();
    fs::write(files.path().join("token"), own["users"][0]["user"]["token"].as_str().unwrap()).unwrap();
    let address = good["clusters"][0]["cluster"]["server"].as_str().unwrap().replace("https://", "");
    (files, address)
}

#[test]
#[ignore = "needs a cluster"]
fn whatever_kubectl_reaches_we_reach_as_the_same_user() {
    let _guard = Guard::start();
    // An old server leaves that group out for a user who is impersonated with groups of their own.
    tillerguard(&format!("grant -n {} --group system:authenticated --user actor", new_namespace("reach"))).run().ok();
    kubectl("create clusterrole acting --verb impersonate --resource users --resource-name actor").run().ok();
    kubectl("create clusterrolebinding acting --clusterrole acting --user").arg(ACCOUNT).run().ok();
    eventually("the rights work", || can_i(&format!("impersonate users/actor --as {ACCOUNT}")));
    let ((files, address), proxy) = (kubeconfigs(), Proxy::start());
    let token = format!("--token {}", fs::read_to_string(files.path().join("token")).unwrap());
    let bare =
        format!("--server https://{address} --certificate-authority {} {token}", folder().join("ca.crt").display());

    let run = |command: Command, kubeconfig: &str, in_a_pod: bool| {
        let mut shell = program("unshare", "--mount sh -ec");
        shell
            .args([if in_a_pod { AS_IN_A_POD } else { r#"exec "$@""# }, "sh"])
            .arg(command.get_program())
            .args(command.get_args());
        let (host, port) = address.split_once(':').unwrap();
        shell.envs(
            [("KUBERNETES_SERVICE_HOST", host), ("KUBERNETES_SERVICE_PORT", port)].into_iter().filter(|_| in_a_pod),
        );
        shell.env("KUBECONFIG", kubeconfig).env("HOME", files.path()).current_dir(&files);
        shell.feed(certificate_request().1.to_string())
    };
    for (kubeconfig, in_a_pod, flags, expected) in [
        ("missing:good", false, "", Ok("admin")),
        ("no-context:good", false, "", Ok("admin")),
        ("good", false, "--kubeconfig missing", Err("missing")),
        ("missing", true, "", Ok(ACCOUNT)),
        ("good", true, "", Ok("admin")),
        ("broken", true, "", Err("broken")),
        ("lost-context", true, "", Err("lost")),
        ("no-context", false, &bare, Ok(ACCOUNT)),
        ("acting", false, &token, Ok("actor")),
        ("other-name", false, "", Err("other.invalid")),
        ("other-name", false, &format!("--server https://{address}"), Ok("admin")),
        ("good", false, "--tls-server-name other.invalid", Err("other.invalid")),
        ("good", false, &format!("--server {}", proxy.address), Ok("admin")),
        ("good", false, "--as actor --as-group a --as-group b", Ok("actor")),
        ("good", false, "--kube-user account --request-timeout 20", Ok(ACCOUNT)),
        ("good", false, "--kube-user nobody", Err("nobody")),
        ("good", false, "--cluster dead", Err("127.0.0.1:1")),
        ("other-ca", false, "", Err("certificate")),
        ("other-ca", false, "--insecure-skip-tls-verify", Ok("admin")),
        ("other-ca", false, "--insecure-skip-tls-verify=false", Err("certificate")),
    ] {
        let path = "/apis/tillerguard.dev/v1/namespaces/reach/clientcertificates?dryRun=All";
        let words = format!("create --raw {path} -f - {}", flags.replace("--kube-user", "--user"));
        let theirs = run(program(&std::env::var("KUSTOMIZE_KUBECTL").unwrap(), &words), kubeconfig, in_a_pod);
        let ours = run(tillerguard(&format!("login -n reach --renew -o json {flags}")), kubeconfig, in_a_pod);
        match expected {
            Ok(user) => {
                let users = json!([theirs.ok().json()["status"]["username"], ours.ok().json()["username"]]);
                assert_eq!(users, json!([user, user]), "{kubeconfig} {flags}");
            }
            Err(cause) => drop([theirs.exits(1).says(cause), ours.exits(2).says(cause)]),
        }
    }

    // With no scheme both speak plain HTTP, and neither sends a credential.
    run(tillerguard(&format!("certs -n reach --server {address}")), "good", false)
        .exits(2)
        .says("HTTP request to an HTTPS server");
    run(tillerguard(&format!("certs -n reach --server {address} {token}")), "good", false)
        .exits(2)
        .says("in the clear");
    kubectl("delete clusterrole,clusterrolebinding acting").run().ok();
}

/// The flag for a server that has nothing, as a cluster without tillerguard has nothing of ours.
pub fn answering_404() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let flag = format!("--server http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let serve = async {
            listener.set_nonblocking(true).unwrap();
            axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), axum::Router::new()).await
        };
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve)
    });
    flag
}

/// A server that gives these replies to the lists of certificates, in order, and the signer's discovery to anything else.
fn scripted(replies: Vec<(&'static str, Value)>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let flag = format!("--server http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut replies, mut unanswered) = (replies.into_iter(), Vec::new());
        for mut stream in listener.incoming().flatten() {
            let head: Vec<String> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let reply = match &head[0] {
                line if line.contains("/version") => Some(("404 Not Found", json!({}))),
                line if line.contains("clientcertificates") && !line.contains("revoked") => replies.next(),
                _ => Some(("200 OK", json!({"resources": [{"name": "viewercertificates"}]}))),
            };
            match reply.map(|(status, body)| (status, body.to_string())) {
                Some((status, body)) => write!(
                    stream,
                    "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                )
                .unwrap(),
                None => unanswered.push(stream),
            }
        }
    });
    flag
}

#[test]
fn a_busy_server_is_waited_for_and_a_list_whose_token_has_aged_starts_again() {
    let page = |names: &[&str], token: &str| {
        let item = |name: &&str| json!({"apiVersion": "", "kind": "", "metadata": {"name": name}, "spec": {}, "status": {"serial": name}});
        ("200 OK", json!({"metadata": {"continue": token}, "items": names.iter().map(item).collect::<Value>()}))
    };
    let server = scripted(vec![
        ("429 Too Many Requests\r\nRetry-After: 3", json!("busy")),
        page(&["a", "b"], "old"),
        ("410 Gone", json!({"kind": "Status", "code": 410, "reason": "Expired"})),
        page(&["a"], "new"),
        page(&["b", "c"], ""),
    ]);
    let certs = |flags: &str| {
        tillerguard(&format!("certs -n team -o json {server} {flags}")).env("KUBECONFIG", "/missing").run()
    };
    let start = Instant::now();
    let listed = certs("").ok().json();
    assert!(start.elapsed() >= Duration::from_secs(3));
    assert_eq!(
        listed["certificates"].as_array().unwrap().iter().map(|row| &row["name"]).collect::<Vec<_>>(),
        ["a", "b", "c"]
    );
    certs("--request-timeout 1s")
        .exits(2)
        .says("GET /apis/tillerguard.dev/v1/namespaces/team/clientcertificates timed out");
}
