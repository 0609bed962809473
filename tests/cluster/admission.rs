use serde_json::json;

use crate::lab::*;
use crate::proxy::{Kubelet, Proxy};
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn every_kind_is_refused_when_unsafe_and_admitted_when_safe() {
    let _guard = Guard::start();
    let namespace = new_namespace("kinds");
    for pod in [unsafe_pod(), unlabelled(unsafe_pod())] {
        for object in WORKLOAD_KINDS.map(|kind| workload(kind, &pod)).iter().chain([&pod]) {
            try_out(namespace, object).exits(1).says("default-service-account").says("configmap-storage");
        }
    }
    for kind in WORKLOAD_KINDS {
        assert!(!try_out(namespace, &workload(kind, &safe_pod())).ok().stdout.contains("--tls-verify"), "{kind}");
    }
    try_out(namespace, &safe_pod()).ok().says("--tls-verify").says("--listen=127.0.0.1:44134");
    assert!(!exists(&format!("-n {namespace} secret/tillerguard-tls")), "a dry run has no side effect");
}

#[test]
#[ignore = "needs a cluster"]
fn the_match_conditions_pass_on_every_tiller_and_no_ordinary_pod() {
    let _guard = Guard::start();
    let namespace = new_namespace("matching");
    let other = json!({"name": "other", "image": "nginx"});
    for spec in [
        json!({"containers": [other, {"name": "a", "image": "toolbox", "command": ["/bin/tiller"]}]}),
        json!({"containers": [{"name": "a", "image": "toolbox", "command": ["sh", "-c"], "args": ["tiller"]}]}),
        json!({"containers": [{"name": "a", "image": "toolbox", "command": ["$(P)"], "env": [{"name": "E"}, {"name": "P", "value": "/tiller"}]}]}),
        json!({"containers": [{"name": "tiller", "image": "renamed", "ports": [{"containerPort": 44134}, {"containerPort": 44135}], "env": [{"name": "TILLER_NAMESPACE"}]}]}),
        json!({"containers": [other], "initContainers": [{"name": "a", "image": IMAGE}]}),
    ] {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec});
        try_out(namespace, &pod).exits(1).says("unsafe Tiller");
        try_out(namespace, &workload("CronJob", &pod)).exits(1).says("unsafe Tiller");
    }
    let mut renamed = safe_pod();
    renamed["spec"]["containers"] = json!([{"name": "tiller", "image": "registry.example.com/tiller-prod:v2.17.0"}]);
    try_out(namespace, &workload("Deployment", &renamed)).exits(1).says("configmap-storage");
    renamed["spec"]["containers"] = json!([{"name": "a", "image": "renamed", "args": ["--storage=secret"]}]);
    try_out(namespace, &renamed).ok().says("--tls-verify");

    let metric = |name: &str| {
        let metrics = kubectl("get --raw /metrics").run().ok().stdout;
        metrics
            .lines()
            .filter(|line| line.starts_with(name))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
            .sum::<u64>()
    };
    let calls = || metric("apiserver_admission_webhook_admission_duration_seconds_count");
    let mut ordinary = unlabelled(unsafe_pod());
    ordinary["spec"]["containers"] = json!([other]);
    let create_ordinary = || {
        let before = calls();
        for object in WORKLOAD_KINDS.map(|kind| workload(kind, &ordinary)).iter().chain([&ordinary]) {
            try_out(namespace, object).ok();
        }
        calls() - before
    };
    if minor_version() >= 28 {
        // Controllers that retry an earlier test's Tiller make calls of their own.
        eventually("ordinary pods cost no call", || create_ordinary() == 0);
        assert_eq!(metric("apiserver_admission_match_condition_evaluation_errors_total"), 0);
    } else {
        assert!(create_ordinary() >= 8);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn follows_the_namespaces_labels() {
    let _guard = Guard::start();
    let namespace = new_namespace("modes");
    for mode in ["warn", "off"] {
        label(namespace, &format!("mode={mode}"));
        eventually(mode, || try_out(namespace, &unsafe_pod()).code == 0);
        assert!(!try_out(namespace, &safe_pod()).ok().stdout.contains("--tls-verify"));
        label(namespace, "mode=misspelt");
        eventually("enforce", || try_out(namespace, &unsafe_pod()).stderr.contains("unsafe Tiller"));
    }
    label(namespace, "listen=network");
    eventually("network", || !try_out(namespace, &safe_pod()).ok().says("--tls-verify").stdout.contains("--listen"));
}

#[test]
#[ignore = "needs a cluster"]
fn an_unsafe_tiller_from_before_can_be_scaled_and_deleted_but_not_changed() {
    let _guard = Guard::start();
    let namespace = new_namespace("from-before");
    label(namespace, "mode=off");
    eventually("off", || create(namespace, &workload("Deployment", &unsafe_pod())).code == 0);
    let mut pod = unlabelled(unsafe_pod());
    pod["metadata"]["finalizers"] = json!(["example.test/hold"]);
    create(namespace, &pod).ok();
    label(namespace, "mode=enforce");
    eventually("enforce", || try_out(namespace, &unsafe_pod()).stderr.contains("unsafe Tiller"));

    let run = |words: &str| kubectl(&format!("-n {namespace} {words}")).run();
    run("set image deployment/tiller-deploy tiller=tiller:v2.16.0").exits(1).says("configmap-storage");
    run("set image pod/tiller tiller=tiller:v2.16.0").exits(1).says("configmap-storage");
    if minor_version() >= 23 {
        run(&format!("debug pod/tiller --image={IMAGE}")).exits(1).says("unsafe Tiller");
        run("debug pod/tiller --image=busybox").ok();
    }
    run(r#"patch deployment tiller-deploy -p '{"spec": {"replicas": 0}}'"#).ok();
    run("delete pod tiller --wait=false").ok();
    run(r#"patch pod tiller --type merge -p '{"metadata": {"finalizers": null}}'"#).ok();
    run("delete deployment tiller-deploy").ok();
}

#[test]
#[ignore = "needs a cluster"]
fn a_retired_namespace_takes_no_new_tiller_and_lets_the_old_one_be_changed() {
    let _guard = Guard::start();
    let namespace = with_tiller("retired-rule");
    let run = |words: &str| kubectl(&format!("-n {namespace} {words}")).run();
    run("create deployment other --image nginx").ok();
    label(namespace, "retired=true");
    eventually("it is refused", || try_out(namespace, &workload("StatefulSet", &safe_pod())).stderr.contains("Helm 3"));
    let refusal = try_out(namespace, &unlabelled(unsafe_pod())).exits(1).says("retired:").stderr;
    assert!(!refusal.contains("setup"), "{refusal}");
    run(&format!("set image deployment/other nginx={IMAGE}")).exits(1).says("retired:");

    run("scale deployment tiller-deploy --replicas 0").ok();
    run("set env deployment/tiller-deploy TILLER_HISTORY_MAX=9").ok();
    run("delete deployment tiller-deploy other").ok();
    let allow = refusal.split("To allow Tiller again: ").nth(1).unwrap();
    program("sh", "-c").arg(allow).run().ok();
    eventually("it is admitted", || try_out(namespace, &safe_pod()).code == 0);
}

/// Runs the command that a refusal opens with. The tests have no Helm 2, so kubectl stands in for its `--upgrade`.
fn follow_the_refusal(refusal: &str) {
    let command = refusal.split("keep every release, run: ").nth(1).unwrap().lines().next().unwrap();
    let helm = r#"helm() { kubectl -n "$4" set image deployment/tiller-deploy "tiller=$6"; }"#;
    let ours = r#"tillerguard() { "$0" "$@" --yes; }"#;
    program("sh", "-c").arg(format!("{helm}; {ours}; {command}")).arg(tillerguard("").get_program()).run().ok();
}

#[test]
#[ignore = "needs a cluster"]
fn repair_refuses_a_tiller_that_could_not_start_and_one_command_mends_that() {
    let (_guard, namespace) = (Guard::start(), "no-account");
    kubectl("create namespace no-account").run().ok();
    label(namespace, "mode=repair");
    let helm_init = workload("Deployment", &unsafe_pod());
    eventually("it is refused", || try_out(namespace, &helm_init).stderr.contains("tiller, which does not exist"));
    follow_the_refusal(&create(namespace, &helm_init).exits(1).stderr);
    create(namespace, &helm_init).ok();
    eventually("a hardened pod", || exists("-n no-account pods -l tillerguard.dev/hardened=true"));
}

#[test]
#[ignore = "needs a cluster"]
fn the_fix_for_an_old_tiller_ends_in_a_hardened_one() {
    let (_guard, _kubelet) = (Guard::start(), Kubelet::start(&Proxy::start()));
    let (namespace, mut pod) = (new_namespace("too-old"), unsafe_pod());
    pod["spec"]["containers"][0]["image"] = json!("tiller:v2.6.2");
    label(namespace, "mode=off");
    eventually("off", || create(namespace, &workload("Deployment", &pod)).code == 0);
    label(namespace, "mode=enforce");
    eventually("enforce", || try_out(namespace, &pod).stderr.contains("old-tiller"));
    follow_the_refusal(&try_out(namespace, &pod).stderr);
    let template = get("-n too-old deployment tiller-deploy")["spec"]["template"]["spec"].take();
    pod["spec"] = template;
    eventually("it is hardened", || try_out(namespace, &pod).stdout.contains("--tls-verify"));
    assert_eq!(pod["spec"]["containers"][0]["image"], IMAGE);
}

/// No OpenShift runs here, so this holds the pod to what its restricted-v2 SCC demands.
#[test]
#[ignore = "needs a cluster"]
fn the_openshift_overlay_leaves_the_choice_of_user_to_the_platform() {
    let objects = render("deploy/overlays/openshift");
    let deployment = objects["items"].as_array().unwrap().iter().find(|object| object["kind"] == "Deployment").unwrap();
    let pod = &deployment["spec"]["template"]["spec"];
    let printed = tillerguard("manifests --kube-version 1.34 --openshift").run().ok().stdout;
    let printed: Vec<serde_json::Value> = serde_saphyr::from_str_multiple(&printed).unwrap();
    assert!(printed.contains(deployment));
    assert_eq!(pod["securityContext"], json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}}));
    let confined =
        json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
    assert!(pod["containers"].as_array().unwrap().iter().all(|container| container["securityContext"] == confined));
}
