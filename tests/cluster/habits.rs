//! The README's cluster commands, `manifests`, and the kinds of kubeconfig that people have.

use serde_json::{Value, json};

use crate::lab::*;
use crate::proxy::Proxy;
use crate::releases::{old_install, record};
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn the_readmes_cluster_commands_work_in_order() {
    let _guard = Guard::start();
    let home = tempfile::tempdir().unwrap();
    kubectl("create namespace team").run();
    let commands = readme_commands("tillerguard ");
    assert!(commands.len() >= 9);
    let helm = program("tests/lab/helm", "3").run().ok().stdout;
    let path = format!("{}:{}", helm.trim().trim_end_matches("/helm"), std::env::var("PATH").unwrap());
    for words in commands {
        let asks = ["setup", "migrate", "retire"].iter().any(|command| words.starts_with(command));
        let output = tillerguard(&words)
            .args(asks.then_some("--yes"))
            .env("HOME", home.path())
            .env("PATH", &path)
            .current_dir(&home)
            .run();
        // Other tests have left unsafe Tillers for `status` to find.
        assert!(output.code == 0 || (words == "status" && output.code == 1), "{words}: {output:?}");
    }
    assert!(home.path().join(".helm/env").exists());
}

#[test]
#[ignore = "needs a cluster"]
fn manifests_prints_what_kustomize_does() {
    let sorted = |yaml: &str| {
        let mut objects: Vec<Value> = serde_saphyr::from_str_multiple(yaml).unwrap();
        objects.sort_by_key(|object| format!("{} {}", object["kind"], object["metadata"]["name"]));
        objects
    };
    for (flags, kustomization) in [
        ("", kustomization()),
        ("--kube-version 1.28", "deploy"),
        ("--kube-version 1.27", "deploy/overlays/before-1.28"),
        ("--kube-version 1.21", "deploy/overlays/before-1.25"),
        ("--kube-version 1.19", "deploy/overlays/before-1.21"),
        ("--kube-version 1.18", "deploy/overlays/before-1.19"),
        ("--kube-version 1.34 --default-mode warn", "deploy/overlays/warn"),
        ("--kube-version 1.34 --no-apiservice", "deploy/overlays/no-apiservice"),
    ] {
        assert_eq!(
            sorted(&tillerguard(&format!("manifests {flags}")).run().ok().stdout),
            sorted(&kustomize(kustomization)),
            "{flags}"
        );
    }
}

#[test]
#[ignore = "needs a cluster"]
fn exec_plugins_and_oidc_tokens_log_in() {
    install();
    let mut config: Value = serde_json::from_slice(&std::fs::read(folder().join("tillerguard.conf")).unwrap()).unwrap();
    let token = config["users"][0]["user"]["token"].take();
    let version = "client.authentication.k8s.io/v1beta1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}});
    let oidc = json!({"id-token": token, "client-id": "a", "client-secret": "b", "refresh-token": "c", "idp-issuer-url": "https://127.0.0.1:1"});
    for user in [
        json!({"exec": {"apiVersion": version, "command": "echo", "args": [credential.to_string()]}}),
        json!({"auth-provider": {"name": "oidc", "config": oidc}}),
    ] {
        config["users"][0]["user"] = user;
        let file = folder().join("other.conf");
        std::fs::write(&file, config.to_string()).unwrap();
        tillerguard("grant -n default --user a --kubeconfig")
            .arg(file)
            .run()
            .exits(2)
            .says("system:serviceaccount:tillerguard-system:tillerguard");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_misspelt_namespace_is_an_error_and_text_from_a_record_stays_text() {
    for command in ["releases", "migrate", "audit", "status", "access", "certs", "history", "revoke --user a"] {
        tillerguard(&format!("-n typo {command}")).run().exits(2).says("namespace typo does not exist");
    }
    let odd = "a\u{9b}\u{202e}b";
    create(new_namespace("odd-text"), &record("shop", 1, "DEPLOYED", odd, "")).ok();
    let output = tillerguard("releases -n odd-text -o json").run();
    assert!(output.stdout.is_ascii(), "{output:?}");
    assert_eq!(output.json()["releases"][0]["namespace"], odd);
    kubectl("-n odd-text delete configmap shop.v1").run().ok();
}

#[test]
#[ignore = "needs a cluster"]
fn a_plan_names_its_cluster_and_ends_with_a_summary_and_its_warnings() {
    uninstall();
    let namespace = "last-words";
    old_install(&Proxy::start(), namespace, "warn", 1, &[record("shop", 1, "FAILED", "default", "")]);
    let config = kubectl("config view -o json").run().ok().json();
    let context = config["current-context"].as_str().unwrap();
    let cluster = format!("Cluster: {context} ({})", config["clusters"][0]["cluster"]["server"].as_str().unwrap());
    let plan = tillerguard(&format!("--context {context} -n {namespace} setup --dry-run")).run().ok().stdout;
    let end: Vec<&str> = plan.lines().skip(1).skip_while(|line| line.starts_with("  ")).collect();
    assert!(end[0] == cluster && end[1].starts_with("Summary: ") && end[2].starts_with("warning: "), "{plan}");
    for words in ["migrate", "grant --user a", "retire --abandon shop --backup /tmp/last-words.jsonl"] {
        tillerguard(&format!("{words} -n {namespace} --dry-run")).run().ok().says(&cluster);
    }
}
