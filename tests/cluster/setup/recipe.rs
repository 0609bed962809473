//! What `setup` does with no flag.

use serde_json::{Value, json};

use super::{setup, tiller, tiller_may};
use crate::gate::pod::{has_gate, only_pod};
use crate::lab::*;
use crate::proxy::{Kubelet, Proxy};
use crate::releases::*;
use crate::running::Running;
use crate::support::*;

fn gate_label(namespace: &str) -> Value {
    get(&format!("namespace {namespace}"))["metadata"]["labels"]["tillerguard.dev/gate"].take()
}

fn is_hardened(pod: &Value) -> bool {
    let words = pod["spec"]["containers"][0].to_string();
    words.contains("--tls-verify") && words.contains("--listen=127.0.0.1")
}

#[test]
#[ignore = "needs a cluster"]
fn one_plan_and_one_restart_end_behind_the_gate_and_no_gate_is_remembered() {
    let (_guard, proxy, namespace) = (Guard::start(), Proxy::start(), "recipe");
    let _kubelet = Kubelet::start(&proxy);
    old_install(&proxy, namespace, "warn", 1, &old_records());
    let plan =
        |output: &Output| output.stdout.lines().take_while(|line| !line.starts_with("Summary")).collect::<String>();
    let shown = setup(namespace, "--dry-run").ok().says("tillerguard.dev/gate=true");
    let done = setup(namespace, "").ok().says("Tiller runs behind the gate").says("tillerguard grant -n recipe");
    assert_eq!(plan(&shown), plan(&done));
    assert!(done.stdout.matches("Plan for").count() == 1 && !done.stdout.contains("rollout restart"));
    assert!(has_gate(&only_pod(namespace)) && is_hardened(&only_pod(namespace)));
    let made = || event_messages(namespace, "SuccessfulCreate").len();
    eventually("the first pod and one more have been made", || made() == 2);
    setup(namespace, "").ok().says("Nothing to do");

    setup(namespace, "--no-gate --prune").ok().says("Tiller runs with no gate");
    assert!(!has_gate(&only_pod(namespace)) && is_hardened(&only_pod(namespace)));
    assert!(records(&proxy, namespace, "configmaps").is_empty());
    setup(namespace, "").ok().says("Nothing to do");
    setup(namespace, "--gate").ok().says("Tiller runs behind the gate");

    // Format 1 of the marks has neither the label nor the annotation.
    setup(namespace, "--no-gate").ok();
    label(namespace, "gate-");
    kubectl("-n recipe annotate rolebinding tiller-recipe-releases tillerguard.dev/format-").run().ok();
    setup(namespace, "").ok().says("Nothing to do");
    setup(namespace, "--label team=a").ok();
    setup(namespace, "").ok().says("Nothing to do");
    setup("recipe-moved", "--from recipe").ok().says("Tiller runs with no gate");
    setup("recipe-moved", "").ok().says("Nothing to do");
}

#[test]
#[ignore = "needs a cluster"]
fn where_the_gate_can_never_run_it_hardens_and_a_passing_failure_changes_nothing() {
    let (guard, proxy, namespace) = (Guard::start(), Proxy::start(), "gateless");
    let kubelet = Kubelet::start_only(&proxy, |pod| pod["metadata"]["name"] != "tillerguard-gate-trial");
    old_install(&proxy, namespace, "warn", 1, &old_records());
    let state = || json!([tiller(namespace)["spec"], get("namespace gateless")["metadata"]["labels"]]);
    let before = state();
    tillerguard("setup -n gateless --yes --timeout 3s").run().exits(2).says("--no-gate").says("Tiller was not stopped");
    assert_eq!(state(), before);

    let Guard { webhook: _webhook, signer } = guard;
    drop(signer);
    eventually("the API is down", || kubectl("get --raw /apis/tillerguard.dev/v1").run().code != 0);
    setup(namespace, "").exits(2).says("does not answer");
    assert_eq!(state(), before);

    let _signer = Service::spawn("signer", SIGNER_PORT, "");
    kubectl("delete apiservice v1.tillerguard.dev").run().ok();
    eventually("the API is gone", || kubectl("get --raw /apis/tillerguard.dev/v1").run().stderr.contains("NotFound"));
    setup(namespace, "--gate").exits(2).says("without APIService");
    setup(namespace, "").ok().says("Tiller gets no gate, since").says("Tiller runs with no gate");
    assert!(is_hardened(&only_pod(namespace)) && gate_label(namespace).is_null());

    drop(kubelet);
    let _kubelet = Kubelet::start(&proxy);
    install();
    wait_for_the_api();
    setup(namespace, "").ok().says("Tiller runs behind the gate");
}

#[test]
#[ignore = "needs a cluster"]
fn the_trial_pod_of_a_killed_run_goes_with_the_gate() {
    let (_guard, proxy, namespace) = (Guard::start(), Proxy::start(), "left-trial");
    let _kubelet = Kubelet::start_only(&proxy, |pod| pod["metadata"]["name"] != "tillerguard-gate-trial");
    old_install(&proxy, namespace, "warn", 1, &old_records());
    let is_left = || exists("-n left-trial pod tillerguard-gate-trial");
    for way_out in ["--undo", "--no-gate"] {
        let mut running = Running::start("setup -n left-trial --yes");
        eventually("it tries the gate", is_left);
        running.signal("KILL");
        running.wait();
        setup(namespace, way_out).ok().says("left-trial/tillerguard-gate-trial");
        assert!(!is_left());
    }

    kubectl("-n left-trial run tillerguard-gate-trial --image anothers").run().ok();
    setup(namespace, "--undo").ok();
    assert!(is_left());
}

#[test]
#[ignore = "needs a cluster"]
fn the_releases_get_what_the_old_account_had_and_no_more() {
    let (_guard, proxy, namespace) = (Guard::start(), Proxy::start(), "inherits");
    let _kubelet = Kubelet::start(&proxy);
    let home = new_namespace("inherits-apps");
    let object =
        |version, kind, name| json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}}).to_string();
    let in_system =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a", "namespace": "kube-system"}});
    let stored = [
        record("had", 1, "DEPLOYED", home, &object("scheduling.k8s.io/v1", "PriorityClass", "inherits")),
        record("lacked", 1, "DEPLOYED", home, &object("storage.k8s.io/v1", "StorageClass", "inherits")),
        record("wide", 1, "DEPLOYED", home, &in_system.to_string()),
    ];
    old_install(&proxy, namespace, "warn", 1, &stored);
    kubectl("create clusterrole inherits --verb '*' --resource priorityclasses,secrets,namespaces").run().ok();
    kubectl("create clusterrolebinding inherits --clusterrole inherits --serviceaccount inherits:default").run().ok();
    assert!(!setup(namespace, "--dry-run --resource-namespace inherits").ok().stdout.contains("for had:"));

    setup(namespace, "").ok().says("wide is left out").says("lacked (").says("Add --fit-releases");
    assert!(tiller_may(namespace, "delete priorityclass/inherits"));
    assert!(!tiller_may(namespace, "create storageclasses") && !tiller_may(namespace, "create secrets -n kube-system"));
    setup(namespace, "").ok().says("Nothing to do");
    setup(namespace, "--fit-releases").exits(1);
    assert!(tiller_may(namespace, "create storageclasses"));
}

#[test]
#[ignore = "needs a cluster"]
fn a_failure_after_tiller_is_ready_leaves_the_gate_in_place() {
    let (_guard, proxy, namespace) = (Guard::start(), Proxy::start(), "stays-gated");
    let _kubelet = Kubelet::start_only(&proxy, |pod| !has_gate(pod));
    old_install(&proxy, namespace, "warn", 1, &old_records());
    let mut running = Running::start("setup -n stays-gated --yes --prune");
    eventually("its new pod waits", || list("-n stays-gated pods").iter().any(has_gate));
    // The tombstones come after the start, and find no room.
    kubectl("-n stays-gated create quota full --hard configmaps=0").run().ok();
    eventually("the quota counts", || !get("-n stays-gated quota full")["status"]["used"].is_null());
    let _kubelet = Kubelet::start(&proxy);
    running.wait().exits(2).says("room in the quota").says("started as planned");
    assert!(has_gate(&only_pod(namespace)) && gate_label(namespace) == "true");
}
