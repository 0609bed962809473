//! `setup` beside rollbacks, second runs, signals, quotas and other people's edits. None may cost a release.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::lab::*;
use crate::proxy::{Kubelet, Proxy};
use crate::releases::*;
use crate::running::{Running, follow};
use crate::setup::{setup, tiller};
use crate::support::*;

struct Scene {
    proxy: Arc<Proxy>,
    namespace: &'static str,
    before: Records,
    _kubelet: Kubelet,
}

impl Scene {
    /// A plain Tiller with that many revisions of `shop`, and no webhook.
    fn new(namespace: &'static str, revisions: usize) -> Self {
        uninstall();
        let proxy = Proxy::start();
        let kubelet = Kubelet::start(&proxy);
        old_install(&proxy, namespace, "warn", 1, &[]);
        proxy.create_many(&path(namespace, "configmaps"), revisions, |index| {
            record("shop", index + 1, if index + 1 == revisions { "DEPLOYED" } else { "SUPERSEDED" }, namespace, "")
        });
        Self { before: records(&proxy, namespace, "configmaps"), proxy, namespace, _kubelet: kubelet }
    }

    fn kubectl(&self, words: &str) -> Output {
        kubectl(&format!("-n {} {words}", self.namespace)).run().ok()
    }

    fn setup(&self, flags: &str) -> Output {
        setup(self.namespace, flags)
    }

    fn records(&self, plural: &str) -> Records {
        records(&self.proxy, self.namespace, plural)
    }

    fn replicas(&self) -> Value {
        tiller(self.namespace)["spec"]["replicas"].take()
    }

    /// A `setup --prune` that has copied some of the records.
    fn in_mid_move(&self) -> Running {
        let running = Running::start(&format!("setup -n {} --yes --prune", self.namespace));
        let first = path(self.namespace, "secrets") + "?labelSelector=OWNER%3DTILLER&limit=20";
        eventually("the move has begun", || !self.proxy.list(&first).is_empty());
        running
    }

    fn roll_back(&self) {
        eventually("it is rolled back", || {
            kubectl(&format!("-n {} rollout undo deployment/tiller-deploy", self.namespace)).run().code == 0
        });
        self.kubectl("rollout status deployment/tiller-deploy");
    }

    #[track_caller]
    fn assert_all_in(&self, plural: &str) {
        assert_eq!(self.records(plural), self.before);
        assert_eq!(self.replicas(), 1);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_rollout_undo_after_a_prune_costs_no_release() {
    for (namespace, flags, plural) in [("rolled-back", "", "secrets"), ("rolled-back-undone", "--undo", "configmaps")] {
        let scene = Scene::new(namespace, 3);
        scene.setup("--prune").ok();
        scene.roll_back();
        scene.setup(flags).ok();
        scene.assert_all_in(plural);
        scene.assert_all_in("secrets");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn the_marks_of_format_1_are_taken_over_and_decide_no_deletion() {
    let scene = Scene::new("format-1", 2);
    // As that release left an interrupted run: one record copied, marked and pruned; one only copied.
    let run = "2026-01-01T00:00:00Z";
    for (name, (labels, text)) in &scene.before {
        let digest =
            aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, format!("release {}\n{text}", text.len()).as_bytes());
        let annotations = json!({"tillerguard.dev/run": run, "tillerguard.dev/moved-sha256": hex::encode(digest)});
        let metadata = json!({"name": name, "labels": labels, "annotations": annotations});
        scene.proxy.create(
            &path(scene.namespace, "secrets"),
            &json!({"metadata": metadata, "data": {"release": encode(text)}}),
        );
    }
    scene.kubectl("delete configmap shop.v1");
    scene.kubectl(&format!(
        "annotate deployment tiller-deploy tillerguard.dev/run={run} tillerguard.dev/stopped-replicas=1"
    ));
    scene.kubectl("scale deployment tiller-deploy --replicas 0");
    scene.setup("--prune").ok();
    scene.assert_all_in("secrets");
    assert!(scene.records("configmaps").is_empty());
}

#[test]
#[ignore = "needs a cluster"]
fn a_plan_that_went_stale_at_the_prompt_stops() {
    let scene = Scene::new("stale-plan", 200);
    scene.kubectl(
        r#"patch deployment tiller-deploy --type json -p '[{"op": "add", "path": "/spec/template/spec/containers/0/args", "value": ["--storage=secret"]}]'"#,
    );
    let mut first = scene.in_mid_move();
    first.signal("STOP");
    let second = Running::at_prompt("setup -n stale-plan");
    first.signal("CONT");
    first.wait().ok();
    second.agree().exits(2).says("nothing was changed").says("the plan is out of date");
    scene.assert_all_in("secrets");
}

#[test]
#[ignore = "needs a cluster"]
fn a_second_run_names_the_first_and_takes_over_from_one_that_is_paused() {
    let scene = Scene::new("two-runs", 200);
    // It keeps the first run waiting, with its lock.
    let pod = LingeringPod::of("two-runs");
    let mut first = Running::start("setup -n two-runs --yes --prune");
    eventually("the first has stopped Tiller", || scene.replicas() == 0);
    let holder = format!("locked by tillerguard setup (process {} on", first.id());
    scene.setup("--prune").exits(2).says(&holder).says("nothing was changed");

    first.signal("STOP");
    drop(pod);
    scene.setup("--prune").ok().says(&holder);
    let versions = || {
        let objects = list("-n two-runs secrets,configmaps");
        objects.iter().map(|object| object["metadata"]["resourceVersion"].clone()).collect::<Vec<_>>()
    };
    let settled = versions();
    first.signal("CONT");
    first.wait().exits(2).says("wrote nothing more");
    assert_eq!(versions(), settled);
    scene.assert_all_in("secrets");
}

#[test]
#[ignore = "needs a cluster"]
fn a_signal_in_mid_move_starts_tiller_again_and_says_what_to_run() {
    for (namespace, signal) in [("interrupted", "INT"), ("terminated", "TERM")] {
        let scene = Scene::new(namespace, 300);
        let mut running = scene.in_mid_move();
        running.signal(signal);
        running.wait().exits(2).says(&format!("SIG{signal}")).says("started again as it was").says("run this again");
        scene.assert_all_in("configmaps");
        assert!(!exists(&format!("-n {namespace} configmap/tillerguard-lock")));
        scene.setup("--prune").ok();
        scene.assert_all_in("secrets");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_last_copy_is_kept_by_a_prune_and_set_aside_by_an_undo() {
    let scene = Scene::new("last-copy", 3);
    scene.setup("").ok();
    scene.kubectl("delete secret shop.v1 shop.v2");
    let output = scene.setup("--prune").ok().says("shop.v1 is the last copy");
    assert_eq!(scene.records("configmaps").into_keys().collect::<Vec<_>>(), ["shop.v1", "shop.v2"]);
    follow(&output, "To be rid of it: ");

    scene.setup("--undo").ok().says("set aside 1 ConfigMaps");
    assert_eq!(scene.records("configmaps").into_keys().collect::<Vec<_>>(), ["shop.v3"]);
    scene.setup("").ok();
    let audit = tillerguard("audit -n last-copy").run().exits(1).says("set-aside-releases");
    let name = scene.kubectl("get secrets -l tillerguard.dev/set-aside -o name").stdout;
    let follow_manual = |part: &str| {
        let line = include_str!("../../docs/records.md").lines().find(|line| line.contains(part)).unwrap();
        let command = line.replace("-n team", "-n last-copy").replace("secret shop.v2.aside-0a1b2c3d4e5f", name.trim());
        program("sh", "-ec").arg(command).run().ok()
    };
    follow_manual("get secrets -l").says("shop.v2.aside-").says("stale");
    follow_manual("| jq");
    assert_eq!(scene.records("secrets")["shop.v2"], scene.before["shop.v2"]);
    follow(&audit, "if you need none of them: ");
    assert!(!audited("last-copy").contains(&"set-aside-releases".to_owned()));
}

#[test]
#[ignore = "needs a cluster"]
fn after_a_rollout_undo_it_asks_whether_a_missing_record_was_purged() {
    let scene = Scene::new("in-doubt", 3);
    scene.setup("").ok();
    scene.roll_back();
    scene.kubectl("delete secret/shop.v1 configmap/shop.v2");
    follow(&scene.setup("").exits(2).says("configmaps shop.v1"), "To keep them: ");
    follow(&scene.setup("").exits(2).says("secrets shop.v2"), "if they were purged: ");
    scene.setup("").ok();
    assert_eq!(scene.records("secrets").into_keys().collect::<Vec<_>>(), ["shop.v1", "shop.v3"]);
}

#[test]
#[ignore = "needs a cluster"]
fn immutable_records_never_leave_tiller_stopped_from_1_19() {
    let scene = Scene::new("immutable", 2);
    scene.setup("").ok();
    scene.kubectl(r#"patch configmap/shop.v1 configmap/shop.v2 -p '{"immutable": true}'"#);
    kubectl("-n immutable replace -f -")
        .feed(as_secret(record("shop", 2, "DEPLOYED", "immutable", "# new")).to_string())
        .ok();
    let truth = scene.records("secrets");
    scene.setup("--undo --dry-run").exits(2).says("immutable");
    let output = scene.setup("--undo").exits(2).says("immutable");
    assert_eq!(scene.replicas(), 1);
    follow(&output, "run this again: ");
    scene.setup("--undo").ok();
    assert_eq!(scene.records("configmaps"), truth);
}

#[test]
#[ignore = "needs a cluster"]
fn a_quota_that_is_too_small_is_found_beforehand() {
    let scene = Scene::new("quota", 3);
    let count = |plural: &str| scene.proxy.list(&path("quota", plural)).len();
    // Room for the records but not for tillerguard-tls, and none for the lock as a ConfigMap.
    scene.kubectl(&format!(
        "create quota objects --hard secrets={},configmaps={}",
        count("secrets") + 3,
        count("configmaps")
    ));
    let is_counted = || {
        let quota = get("-n quota resourcequota objects");
        quota["status"]["used"]["secrets"].is_string() && quota["status"]["hard"] == quota["spec"]["hard"]
    };
    eventually("the quota is counted", is_counted);
    scene.setup("--dry-run").exits(2).says("ResourceQuota quota/objects");
    let output = scene.setup("").exits(2);
    scene.assert_all_in("configmaps");
    follow(&output, "Run: ");
    eventually("the new quota is counted", is_counted);
    scene.setup("--prune").ok();
    scene.assert_all_in("secrets");
}

#[test]
#[ignore = "needs a cluster"]
fn an_object_that_only_has_tillers_label_is_left_alone() {
    let scene = Scene::new("impostor", 1);
    let notes = json!({"metadata": {"name": "notes", "labels": {"OWNER": "TILLER"}}, "data": {"todo": "mine"}});
    scene.proxy.create(&path("impostor", "configmaps"), &notes);
    let output = scene.setup("--prune").ok().says("no key named release");
    assert_eq!(get("-n impostor configmap notes")["data"], notes["data"]);
    scene.assert_all_in("secrets");
    follow(&output, "as a record: ");
    assert!(!audited("impostor").contains(&"stranded-releases".to_owned()));
}
