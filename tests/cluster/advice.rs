//! Advice must act on the cluster that was asked about, and never on the kubeconfig's current one.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::conversion::stored::{DEPLOYED, Stored};
use crate::lab::*;
use crate::proxy::{Kubelet, Proxy};
use crate::releases::*;
use crate::status::{cluster_and_user, fleet};
use crate::support::*;

/// Each command that the text holds, from its program to the flag that names the cluster.
fn advised<'a>(text: &'a str, our_commands: &[String]) -> Vec<&'a str> {
    let mut starts: Vec<String> = our_commands.iter().map(|command| format!("tillerguard {command} ")).collect();
    starts.extend(["kubectl ", "  helm ", "see helm "].map(str::to_owned));
    let places: BTreeSet<usize> =
        starts.iter().flat_map(|start| text.match_indices(start.as_str()).map(|(place, _)| place)).collect();
    let command = |&place: &usize| {
        let next = places.range(place + 1..).next().copied().unwrap_or(text.len());
        let rest = text[place..next].lines().next().unwrap();
        let end = rest.find("context=prod").unwrap_or_else(|| panic!("this names no cluster: {rest}"));
        &rest[..end + "context=prod".len()]
    };
    places.iter().map(command).collect()
}

/// Those that take the cluster flags.
fn our_commands() -> Vec<String> {
    let help = tillerguard("--help").run().ok().stdout;
    let names = help.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let takes_them = |name: &&str| {
        let help = tillerguard(&format!("help {name}")).run().stdout;
        !name.is_empty() && (help.contains("--context") || *name == "ca")
    };
    names.filter(takes_them).map(str::to_owned).collect()
}

#[test]
#[ignore = "needs a cluster"]
fn every_printed_command_parses_and_names_the_cluster_that_was_asked_about() {
    uninstall();
    let (proxy, namespace, folder) = (Proxy::start(), "advised", tempfile::tempdir().unwrap());
    let _kubelet = Kubelet::start(&proxy);
    let (live, admin) = cluster_and_user(&std::env::var("KUBECONFIG").unwrap());
    let config = fleet(&[("dead", &json!({"server": "https://127.0.0.1:1"}), admin.clone()), ("prod", &live, admin)]);
    let mut settings: Value = serde_json::from_slice(&fs::read(&config).unwrap()).unwrap();
    settings["current-context"] = json!("dead");
    fs::write(&config, settings.to_string()).unwrap();

    let stored = |name, manifest| Stored { name, namespace, manifest, ..Stored::default() }.config_map(1, DEPLOYED);
    let admin = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: advised}, \
                 rules: [{apiGroups: ['*'], resources: ['*'], verbs: ['*']}]}";
    let records = [stored("shop", ""), stored("wide", admin), record("lost", 1, "DEPLOYED", "advised-gone", "")];
    old_install(&proxy, namespace, "warn", 1, &records);
    kubectl("-n advised expose deployment tiller-deploy --port 44134 --type NodePort").run().ok();
    kubectl("-n advised create rolebinding old --clusterrole edit --serviceaccount advised:default").run().ok();

    let (ours, helm) = (our_commands(), program("tests/lab/helm", "3").run().ok().stdout);
    let advises = |words: &str| {
        let scope = if words.starts_with("uninstall") { "" } else { "-n advised" };
        let mut command = tillerguard(&format!("{words} {scope} --context prod"));
        let output =
            command.env("KUBECONFIG", config.path()).env("HELM_HOME", folder.path()).current_dir(&folder).run();
        let text = format!("{}\n{}", output.stdout, output.stderr);
        let commands: BTreeSet<&str> = advised(&text, &ours).into_iter().collect();
        assert!(!commands.is_empty(), "{words} gave no advice: {text}");
        // Only the JSON and the page escape quotes, and the text has the same commands.
        let is_plain = |command: &&str| !command.contains(['\\', '&']);
        for words in commands.into_iter().filter(is_plain).filter_map(|command| command.strip_prefix("tillerguard ")) {
            let parsed = tillerguard(words).env("KUBECONFIG", "/dev/null").current_dir(&folder).run();
            let code = if words.contains("--help") { 0 } else { 2 };
            assert!(parsed.code == code && !parsed.stderr.contains("--help"), "{words}: {parsed:?}");
        }
    };
    for words in ["status", "status -o json", "status -o html", "audit", "audit -o json", "audit -o sarif"] {
        advises(words);
    }
    for words in ["releases", "releases -o json", "releases chart shop --dir shop", "migrate absent", "setup --yes"] {
        advises(words);
    }
    let _guard = Guard::start();
    for words in ["setup --yes", "status", "grant --view --user advised", "login", "revoke --user nobody --yes"] {
        advises(words);
    }
    for words in ["setup --no-gate --yes", "login --secret client", "retire --backup all --yes", "migrate --yes"] {
        advises(words);
    }
    advises("uninstall --dry-run");
    advises("status");
    advises(&format!("rehearse --helm {}", helm.trim()));
    advises(&format!("prepare --dir charts --helm {}", helm.trim()));
    for words in ["migrate --undo --yes shop", "retire --backup all --abandon shop --abandon wide --abandon lost --yes"]
    {
        advises(words);
    }
    for words in ["setup --yes", "login --check"] {
        advises(words);
    }
}
