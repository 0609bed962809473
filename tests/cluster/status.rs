//! `status`, on one cluster and on a fleet.

mod claims;
mod next;

use std::fs;
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::gate::pod::GatedTiller;
use crate::lab::*;
use crate::proxy::Proxy;
use crate::releases::*;
use crate::support::*;

fn line(namespace: &str) -> Value {
    tillerguard(&format!("status -n {namespace} -o json")).run().json()["clusters"][0]["tillers"][0].take()
}

/// A kubeconfig with a context for each name, server and user.
pub fn fleet(contexts: &[(&str, &Value, Value)]) -> tempfile::NamedTempFile {
    let mut config = json!({"apiVersion": "v1", "kind": "Config", "clusters": [], "users": [], "contexts": []});
    for (name, cluster, user) in contexts {
        let context = json!({"cluster": name, "user": name});
        for (key, entry) in [("cluster", *cluster), ("user", user), ("context", &context)] {
            config[format!("{key}s")].as_array_mut().unwrap().push(json!({"name": name, key: entry}));
        }
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, config.to_string()).unwrap();
    file
}

pub fn cluster_and_user(kubeconfig: &str) -> (Value, Value) {
    let mut config = kubectl("config view --flatten -o json").env("KUBECONFIG", kubeconfig).run().ok().json();
    (config["clusters"][0]["cluster"].take(), config["users"][0]["user"].take())
}

#[test]
#[ignore = "needs a cluster"]
fn a_cluster_that_is_dead_silent_or_forbidden_gets_its_own_line_and_is_never_clean() {
    uninstall();
    old_install(&Proxy::start(), "many-contexts", "warn", 1, &[]);
    let (live, admin) = cluster_and_user(&std::env::var("KUBECONFIG").unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let [dead, silent] = ["127.0.0.1:1".to_owned(), listener.local_addr().unwrap().to_string()]
        .map(|address| json!({"server": format!("https://{address}"), "insecure-skip-tls-verify": true}));
    let folder = tempfile::tempdir().unwrap();
    let plugin = |script: &str| {
        let script = format!("cd {}; {script}", folder.path().display());
        json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "sh", "args": ["-c", script]}})
    };
    let config = fleet(&[
        ("asks", &live, plugin("echo hunter2; echo Password: >/dev/tty || exit 3; read -r _ </dev/tty")),
        ("dead", &dead, admin.clone()),
        ("forbidden", &live, cluster_and_user(&new_user("fleet-blind")).1),
        ("hangs", &live, plugin("echo $$ >pid; exec sleep 600")),
        ("it's live", &live, admin.clone()),
        ("silent", &silent, admin),
    ]);
    let words =
        format!("status --all-contexts -n many-contexts --request-timeout 4s --kubeconfig {}", config.path().display());
    let clusters = tillerguard(&format!("{words} -o json")).run().exits(2).json()["clusters"].take();
    let causes =
        ["credential plugin sh failed", "can't reach", "may not", "did not answer within 4s", "", "can't reach"];
    for (cluster, cause) in clusters.as_array().unwrap().iter().zip(causes) {
        let error = cluster["error"].as_str().unwrap_or_default();
        assert!(
            error.contains(cause) && error.is_empty() == cause.is_empty() && !error.contains("hunter2"),
            "{cluster}"
        );
        assert_eq!(cluster["tillers"].as_array().unwrap().len(), usize::from(cause.is_empty()));
        assert!(cluster["server"].as_str().unwrap().starts_with("https://"));
    }
    let state = format!("/proc/{}/stat", fs::read_to_string(folder.path().join("pid")).unwrap().trim());
    eventually("the plugin has been ended", || !fs::read_to_string(&state).is_ok_and(|state| state.contains(" S ")));

    // With no current context, the command works only if it names the right one.
    let _guard = Guard::start();
    let clusters = tillerguard(&format!("{words} -o json")).run().json()["clusters"].take();
    let next = clusters[4]["tillers"][0]["next"].as_str().unwrap().strip_prefix("tillerguard ").unwrap();
    tillerguard(&format!("{next} --dry-run")).env("KUBECONFIG", "/missing").run().ok().says("Cluster: it's live");

    let mut on_a_terminal = program("script", "--quiet --return /dev/null --command");
    let text = on_a_terminal.arg(format!("{} {words}", env!("CARGO_BIN_EXE_tillerguard"))).run().exits(2).stdout;
    assert!(text.matches("unknown  unknown").count() == 5 && !text.contains("Password:"), "{text}");
}

#[test]
#[ignore = "needs a cluster"]
fn the_report_for_auditors_has_each_part_and_keeps_text_as_text() {
    let _guard = Guard::start();
    let tiller = GatedTiller::start("reported");
    Person::logged_in("reported-ann", tiller.namespace).helm_with("-values hunter2", "install shop").ok();
    tillerguard("grant -n reported --user").arg("<script>\u{202e}\"x").run().ok();
    assert_eq!(line(tiller.namespace)["stage"], "gated");

    let (live, admin) = cluster_and_user(&std::env::var("KUBECONFIG").unwrap());
    let config = fleet(&[
        ("<img src=a>", &json!({"server": "https://a:hunter2@127.0.0.1:1"}), admin.clone()),
        ("live", &live, admin),
    ]);
    let page = tillerguard("status --all-contexts -n reported -o html --kubeconfig").arg(config.path()).run().exits(2);
    let parts = [
        concat!("tillerguard ", env!("CARGO_PKG_VERSION")),
        live["server"].as_str().unwrap(),
        if minor_version() < 28 { "User: kubeconfig user live" } else { "User: admin" },
        "1 of 2 clusters could not be read",
        "What needs action",
        "<li>The gate checks each call",
        "<strong>cannot-store-releases</strong>",
        "<td>reported-ann</td><td>full</td><td>1</td>",
        "<td>reported-ann</td><td>install</td><td>shop</td>",
        "&lt;script&gt;\\u{202e}&quot;x",
        "&lt;img src=a&gt;",
    ];
    let page = parts.into_iter().fold(page, Output::says).stdout;
    for unwanted in ["<script", "<img", "<link", "url(", "href=\"h", "\u{202e}", "It can manage each", "hunter2"] {
        assert!(!page.contains(unwanted), "{unwanted}");
    }
}
