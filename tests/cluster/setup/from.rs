//! `setup --from`, and the way back.

use serde_json::{Value, json};

use super::{setup, tiller, tiller_may};
use crate::lab::*;
use crate::proxy::{Kubelet, Proxy, for_each_write};
use crate::releases::*;
use crate::support::*;

fn two_records() -> [Value; 2] {
    [record("shop", 1, "SUPERSEDED", "default", "a: 1"), record("shop", 2, "DEPLOYED", "default", "a: 2")]
}

fn holds_nothing(namespace: &str) -> bool {
    !exists(&format!("-n {namespace} deployments,services"))
        && !exists(&format!("-n {namespace} configmaps,secrets -l OWNER=TILLER,!tillerguard.dev/tombstone"))
}

#[test]
#[ignore = "needs a cluster"]
fn a_tiller_moves_with_its_releases_settings_and_service_and_comes_back() {
    let (_guard, proxy, old, new) = (Guard::start(), Proxy::start(), "old-home", "new-home");
    let _kubelet = Kubelet::start(&proxy);
    old_install(&proxy, old, "warn", 1, &two_records());
    for words in [
        "create secret generic proxy --from-literal HTTPS_PROXY=a",
        "set env deployment/tiller-deploy --from secret/proxy",
        "set env deployment/tiller-deploy TILLER_NAMESPACE=old-home TILLER_HISTORY_MAX=7",
        "expose deployment tiller-deploy --port 44134 --type NodePort",
        "expose deployment tiller-deploy --port 44135 --name metrics",
    ] {
        kubectl(&format!("-n {old} {words}")).run().ok();
    }
    label(old, "listen=network");
    let (before, template) = (records(&proxy, old, "configmaps"), tiller(old)["spec"]["template"].take());

    setup(new, "--from new-home").exits(2).says("--from must name");
    setup(new, "--from kube-public").exits(2).says("no Tiller in kube-public");
    setup(with_tiller("occupied"), "--from old-home").exits(2).says("is in the way");
    setup(new, "--from old-home --dry-run").ok().says("move 2 release records");
    assert!(!exists("namespace new-home"));

    setup(new, "--from old-home").ok().says("TILLER_NAMESPACE=new-home").says("Service old-home/metrics selects");
    assert!(!exists("-n new-home service/metrics"));
    kubectl("-n old-home delete service metrics").run().ok();
    assert_eq!([old, new].map(|namespace| tombstones(namespace, "shop")), [2, 1]);
    assert!(exists("-n new-home configmaps -l tillerguard.dev/tombstone=pruned"));
    assert_eq!(list("-n old-home configmaps,secrets -l tillerguard.dev/placeholder").len(), 2);
    assert_eq!(records(&proxy, new, "secrets"), before);
    assert!(holds_nothing(old) && tiller_may(new, "create deployments -n default"));
    let pod = list("-n new-home pods -l tillerguard.dev/hardened").remove(0).to_string();
    for part in [r#""value":"new-home""#, r#""value":"7""#, "--storage=secret", "--tls-verify"] {
        assert!(pod.contains(part) && pod.contains("--listen=:44134"), "{part}: {pod}");
    }
    assert_eq!(decode(&get("-n new-home secret proxy")["data"]["HTTPS_PROXY"]), "a");
    assert_eq!(get("-n new-home service tiller-deploy")["spec"]["selector"], template["metadata"]["labels"]);
    setup(new, "--from old-home").ok().says("Nothing to do");
    setup(old, "").exits(2).says("is retired");
    setup(new, "--from occupied").exits(2).says("is in the way");
    eventually("no Tiller can return", || {
        try_out(old, &workload("Deployment", &safe_pod())).stderr.contains("retired")
    });

    create(new, &as_secret(record("since", 1, "DEPLOYED", "default", ""))).ok();
    let latest = records(&proxy, new, "secrets");
    setup(new, "--undo").ok().says("back in old-home");
    assert_eq!(records(&proxy, old, "configmaps"), latest);
    assert_eq!(json!([tiller(old)["spec"]["template"], tiller(old)["status"]["readyReplicas"]]), json!([template, 1]));
    assert!(holds_nothing(new) && exists("-n old-home service/tiller-deploy"));
    assert_eq!([old, new].map(|namespace| tombstones(namespace, "shop")), [0, 2]);
    assert!(!exists("-n old-home configmaps,secrets -l tillerguard.dev/placeholder"));
    setup(new, "--undo").ok().says("Nothing to undo");

    // One that has been set up where it is leaves no moved ConfigMap behind.
    setup(old, "").ok();
    setup(new, "--from old-home").ok();
    assert!(holds_nothing(old) && records(&proxy, new, "secrets") == latest);
    setup(new, "--undo").ok();
    assert_eq!(records(&proxy, old, "secrets"), latest);
}

#[test]
#[ignore = "needs a cluster"]
fn a_move_that_is_killed_after_any_write_can_be_finished_or_called_off() {
    let (_guard, proxy) = (Guard::start(), Proxy::start());
    let _kubelet = Kubelet::start(&proxy);
    // The writes before these are the lock, the namespace, its rights and the gate's trial, as in any setup.
    for_each_write(14, |nth| {
        if nth > 27 {
            return false;
        }
        let (old, new) = (&format!("leaves-{nth}"), &format!("arrives-{nth}"));
        old_install(&proxy, old, "warn", 2, &two_records());
        let before = records(&proxy, old, "configmaps");
        let kill = |nth: usize, flags: &str| {
            let was_killed = proxy.kill_after_write(nth, &format!("setup -n {new} --yes {flags}"));
            for (namespace, plural) in [(old, "configmaps"), (new, "secrets")] {
                let running =
                    list(&format!("-n {namespace} deployments")).iter().any(|one| one["spec"]["replicas"] != 0);
                assert!(!running || records(&proxy, namespace, plural) == before, "write {nth} of {flags}");
            }
            let is_whole = records(&proxy, old, "configmaps") == before;
            assert!(is_whole || tombstones(old, "shop") == 2, "write {nth} of {flags}");
            was_killed
        };
        assert!(kill(nth, &format!("--from {old}")) || nth > 25, "write {nth}");
        if nth == 19 {
            setup(new, &format!("--from {}", with_tiller("bystander"))).exits(2).says("came from leaves-19");
        }
        if nth % 2 == 1 {
            setup(new, &format!("--from {old}")).ok();
            assert!(holds_nothing(old) && tiller(new)["spec"]["replicas"] == 2, "write {nth}");
            assert_eq!(records(&proxy, new, "secrets"), before, "write {nth}");
        }
        kill(nth - 11, "--undo");
        setup(new, "--undo").ok();
        assert!(holds_nothing(new) && tiller(old)["spec"]["replicas"] == 2, "write {nth}");
        assert_eq!(records(&proxy, old, "configmaps"), before, "write {nth}");
        kubectl(&format!("-n {old} delete deployment tiller-deploy")).run().ok();
        true
    });
}
