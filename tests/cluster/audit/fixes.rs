//! Each `fix:` line is run as printed, and its finding must then be gone.

use serde_json::{Value, json};

use super::{fix, report, run_fix};
use crate::lab::*;
use crate::proxy::{Kubelet, Proxy};
use crate::releases::*;
use crate::support::*;

fn finding(namespace: &str, rule: &str) -> Option<String> {
    let report = report(namespace);
    let has_it = |holder: &&Value| holder["findings"].as_array().unwrap().iter().any(|finding| finding["rule"] == rule);
    report["tillers"].as_array().unwrap().iter().chain([&report]).find(has_it).map(|holder| fix(holder, rule))
}

#[track_caller]
fn mend(namespace: &str, rule: &str) {
    eventually(rule, || finding(namespace, rule).is_some());
    run_fix(&finding(namespace, rule).unwrap());
    eventually(&format!("{rule} is gone"), || finding(namespace, rule).is_none());
}

#[test]
#[ignore = "needs a cluster"]
fn each_fix_for_a_tiller_ends_its_finding() {
    let (_guard, proxy, namespace) = (Guard::start(), Proxy::start(), "fixes");
    let _kubelet = Kubelet::start(&proxy);
    let run = |words: &str| kubectl(&format!("-n {namespace} {words}")).run().ok();
    old_install(&proxy, namespace, "warn", 1, &[]);
    run("create clusterrolebinding fixes --clusterrole cluster-admin --serviceaccount fixes:default");
    mend(namespace, "cluster-admin");
    assert!(!exists("clusterrolebinding/fixes"));
    run("expose deployment tiller-deploy --port 44134 --type NodePort");
    mend(namespace, "exposed-service");
    run("delete rolebinding tiller-fixes-releases tiller-fixes-resources");
    mend(namespace, "cannot-store-releases");
    run("delete serviceaccount tiller");
    mend(namespace, "missing-account");
    create(namespace, &record("shop", 1, "DEPLOYED", namespace, "")).ok();
    mend(namespace, "stranded-releases");
    mend(namespace, "exposed-releases");

    label(namespace, "mode=warn");
    eventually("warn", || !try_out(namespace, &safe_pod()).stdout.contains("--tls-verify"));
    run("delete pods --all");
    eventually("an open pod", || exists("-n fixes pods -l '!tillerguard.dev/hardened'"));
    mend(namespace, "not-enforced");
    mend(namespace, "slipped-past");
    assert_eq!(audited(namespace), [""; 0]);

    label(namespace, "mode=repair");
    run("delete deployment tiller-deploy");
    eventually("no Tiller", || finding(namespace, "unknown-tiller").is_some());
    run_fix(&finding(namespace, "unknown-tiller").unwrap()).says("shop.v1");
    let mut pod = unsafe_pod();
    pod["spec"]["containers"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "a", "image": "a", "args": ["localhost:44134"]}));
    eventually("repair", || create(namespace, &workload("Deployment", &pod)).code == 0);
    mend(namespace, "depends-on-repair");
    run_fix(&finding(namespace, "plaintext-neighbour").unwrap());
    assert!(is_trusted(namespace, &decode(&get("-n fixes secret tiller-client")["data"]["tls.crt"])));
}

#[test]
#[ignore = "needs a cluster"]
fn the_fix_for_kube_system_takes_the_releases_along() {
    uninstall();
    let (proxy, namespace) = (Proxy::start(), "kube-system");
    let _kubelet = Kubelet::start(&proxy);
    wait_for_account(namespace, "default");
    create(namespace, &workload("Deployment", &unsafe_pod())).ok();
    create(namespace, &record("shop", 1, "DEPLOYED", "default", "")).ok();
    let before = records(&proxy, namespace, "configmaps");
    mend(namespace, "kube-system");
    assert_eq!(records(&proxy, "tiller", "secrets"), before);
    kubectl("label namespace kube-system tillerguard.dev/retired-").run().ok();
    kubectl("-n tiller delete deployment/tiller-deploy secret/shop.v1").run().ok();
}
