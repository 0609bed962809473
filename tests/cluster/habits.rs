//! The README's cluster commands, `manifests`, and the kinds of kubeconfig that people have.

use serde_json::{Value, json};

use crate::lab::*;
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn the_readmes_cluster_commands_work_in_order() {
    let _guard = Guard::start();
    let home = tempfile::tempdir().unwrap();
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
        // Other tests have left unsafe Tillers for the audit to find.
        assert!(output.code == 0 || (words == "audit" && output.stdout.contains("Tiller")), "{words}: {output:?}");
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
