//! Following `NEXT` blindly, with the real commands.

use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::conversion::stored::{DEPLOYED, FAILED, Stored, StoredChart};
use crate::lab::*;
use crate::proxy::{Kubelet, Proxy, Tap};
use crate::releases::*;
use crate::support::*;

const SHOP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: shop}, data: {colour: red}}";

/// Someone in a checkout, who runs what `status` says.
struct Follower<'a> {
    namespace: &'a str,
    checkout: TempDir,
    helm: String,
    steps: Vec<String>,
}

impl<'a> Follower<'a> {
    fn new(namespace: &'a str) -> Self {
        let (checkout, helm) = (tempfile::tempdir().unwrap(), program("tests/lab/helm", "3").run().ok().stdout);
        program("git", "init --quiet").current_dir(&checkout).run().ok();
        Self { namespace, checkout, helm: helm.trim().to_owned(), steps: Vec::new() }
    }

    fn line(&self) -> Value {
        let mut status = tillerguard(&format!("status -n {} -o json", self.namespace));
        status.current_dir(&self.checkout).run().json()["clusters"][0]["tillers"][0].take()
    }

    fn shell(&self, command: &str) -> Output {
        let script = r#"tillerguard() { case $1 in setup|migrate|retire) "$0" "$@" --yes ;; *) "$0" "$@" ;; esac; }; "#;
        let path = format!("{}:{}", Path::new(&self.helm).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut shell = program("sh", "-c");
        shell.arg(script.to_owned() + command).arg(tillerguard("").get_program()).env("PATH", path);
        shell.current_dir(&self.checkout).run()
    }

    /// Runs `next` until a person is needed, and returns what for and what the command that explains it has printed.
    fn go_on(&mut self) -> (String, String) {
        while let Some(line) = Some(self.line()).filter(|line| line["next"] != "") {
            let command = line["next"].as_str().unwrap();
            let output = self.shell(command);
            if let Some(needs) = line["needs"].as_str() {
                assert!(output.code < 2 && self.line() == line, "{command} is harmless: {output:?}");
                return (needs.to_owned(), output.stdout);
            }
            assert!(output.code == 0 || output.stdout.contains("Migrated 1 of 2"), "{output:?}");
            self.steps.push(format!("{}: {command}", line["stage"].as_str().unwrap()));
            assert!(self.steps.len() < 10, "{:#?}", self.steps);
        }
        <_>::default()
    }

    fn upgrade_as_told(&mut self) {
        let (needs, explanation) = self.go_on();
        assert!(needs.starts_with("upgrade shop"), "{needs}");
        let start = explanation.find("helm upgrade shop").unwrap();
        self.shell(explanation[start..].lines().next().unwrap()).ok();
    }
}

fn shop(home: &str) -> Value {
    create(new_namespace(home), &serde_saphyr::from_str(SHOP).unwrap()).ok();
    let chart = StoredChart { files: vec![("templates/shop.yaml", SHOP.as_bytes())], ..StoredChart::default() };
    Stored { name: "shop", namespace: home, manifest: SHOP, chart, ..Stored::default() }.config_map(1, DEPLOYED)
}

fn cluster() -> String {
    kubectl("config current-context").run().ok().stdout.trim().to_owned()
}

#[test]
#[ignore = "needs a cluster"]
fn it_leads_from_an_open_tiller_to_none() {
    uninstall();
    let (proxy, mut follower) = (Proxy::start(), Follower::new("led"));
    let _kubelet = Kubelet::start(&proxy);
    old_install(&proxy, "led", "warn", 1, &[shop("led-apps")]);
    kubectl("create clusterrolebinding led --clusterrole cluster-admin --serviceaccount led:default").run().ok();
    let changes_nothing = || {
        let tap = Tap::new(&proxy, usize::MAX);
        for report in ["status", "audit", "access", "releases", "post-render"] {
            let output = tillerguard(&format!("{report} -n led {}", tap.flag)).feed(SHOP);
            assert!(output.code < 2 && tap.writes() == 0, "{report} changes nothing: {output:?}");
        }
    };
    changes_nothing();
    let (needs, explanation) = follower.go_on();
    assert!(needs.contains("manifests --image IMAGE") && explanation.contains("docker buildx"), "{needs}");
    let _guard = Guard::start();

    let (needs, explanation) = follower.go_on();
    let unbind = "kubectl delete clusterrolebinding led";
    assert!(needs.contains(unbind) && explanation.contains(unbind), "{needs}");
    follower.shell(unbind).ok();
    changes_nothing();
    follower.upgrade_as_told();
    changes_nothing();

    follower.shell("helm rollback shop 1 -n led-apps").ok();
    assert_eq!(follower.line()["releases"]["upgraded"], 0);
    follower.shell("helm rollback shop 2 -n led-apps").ok();
    assert_eq!(follower.go_on().0, "");
    let cluster = cluster();
    assert_eq!(
        follower.steps,
        [
            "open: tillerguard setup -n led",
            "gated: tillerguard setup -n led --prune",
            "gated: tillerguard migrate -n led",
            &format!("gated: tillerguard prepare -n led --dir {cluster}-led-charts"),
            &format!("gated: tillerguard retire -n led --backup {cluster}-led-backup/releases.jsonl"),
        ]
    );
    let last = follower.line();
    assert_eq!(
        json!([last["stage"], last["findings"], last["releases"]]),
        json!(["retired", 0, {"helm2": 0, "migrated": 1, "upgraded": 1}])
    );
    tillerguard("status -n led").run().ok().says("1 of 1").says("nothing");
    let taken = follower.shell("git add . && git ls-files").ok().says("Chart.yaml").stdout;
    assert!(!taken.contains("jsonl") && follower.shell("test -s *-backup/releases.jsonl").code == 0, "{taken}");
    follower.shell("helm rollback shop 1 -n led-apps").ok();
    assert_eq!(follower.line()["releases"]["upgraded"], 0);
}

#[test]
#[ignore = "needs a cluster"]
fn releases_with_no_tiller_need_no_install_and_a_refused_one_needs_a_person() {
    uninstall();
    let mut follower = Follower::new(new_namespace("led-alone"));
    create("led-alone", &shop("led-alone-apps")).ok();
    let chart = StoredChart { files: vec![("templates/empty.yaml", b"")], ..StoredChart::default() };
    let lost = Stored { name: "lost", namespace: "led-alone-gone", chart, ..Stored::default() };
    create("led-alone", &lost.config_map(1, FAILED)).ok();
    let (needs, explanation) = follower.go_on();
    assert!(needs.contains("kubectl create namespace led-alone-gone") && explanation.contains("refused: lost"));
    kubectl("create namespace led-alone-gone").run().ok();
    follower.upgrade_as_told();
    assert_eq!(follower.go_on().0, "");
    let commands: Vec<&str> = follower.steps.iter().map(|step| step.split(" -n ").next().unwrap()).collect();
    assert_eq!(commands, ["migrate", "migrate", "prepare", "retire"].map(|name| format!("absent: tillerguard {name}")));
}

#[test]
#[ignore = "needs a cluster"]
fn an_empty_tiller_is_not_retired_and_a_prune_that_keeps_a_record_is_not_repeated() {
    let (_guard, proxy, mut follower) = (Guard::start(), Proxy::start(), Follower::new("led-empty"));
    let _kubelet = Kubelet::start(&proxy);
    old_install(&proxy, "led-empty", "warn", 1, &[shop("led-empty-apps")]);
    follower.shell("tillerguard setup -n led-empty").ok();
    kubectl("-n led-empty delete secret shop.v1").run().ok();
    assert!(follower.go_on().0.contains("it has no release") && follower.steps.is_empty());
    assert!(exists("-n led-empty deployment/tiller-deploy configmap/shop.v1"));
}
