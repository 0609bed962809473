//! Rights that outlive a Tiller or a release.

use serde_json::{Value, json};

use super::fixes::{finding, mend};
use super::{report, run_fix};
use crate::lab::*;
use crate::proxy::{Kubelet, Proxy};
use crate::releases::*;
use crate::setup::setup;
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn the_old_accounts_binding_is_named_after_a_move_and_after_retire() {
    let (_guard, proxy, folder) = (Guard::start(), Proxy::start(), tempfile::tempdir().unwrap());
    let _kubelet = Kubelet::start(&proxy);
    for account in ["default", "tiller", "deployer"] {
        let (old, new) = (&format!("was-{account}"), &format!("now-{account}"));
        old_install(&proxy, old, "warn", 1, &[]);
        kubectl(&format!("-n {old} create serviceaccount {account}")).run();
        wait_for_account(old, account);
        kubectl(&format!("-n {old} set serviceaccount deployment tiller-deploy {account}")).run().ok();
        kubectl(&format!(
            "create clusterrolebinding {old} --clusterrole cluster-admin --serviceaccount {old}:{account}"
        ))
        .run()
        .ok();
        let command = format!("kubectl delete clusterrolebinding {old}");

        let moved = setup(new, &format!("--from {old}")).ok().stdout;
        assert!(moved.lines().last().unwrap().ends_with(&command), "{moved}");
        for namespace in [old, new] {
            assert!(finding(namespace, "leftover-binding").unwrap().ends_with(&command));
        }
        let mut retire = tillerguard(&format!("retire -n {new} --yes --backup"));
        retire.arg(folder.path().join(account)).run().ok().says(&command);
        tillerguard("audit").run().exits(1).says(&command);
        mend(old, "leftover-binding");
        assert_eq!([audited(old), audited(new)], [[""; 0]; 2]);
    }

    let namespace = new_namespace("deleted-by-hand");
    kubectl("create clusterrolebinding by-hand --clusterrole cluster-admin --serviceaccount deleted-by-hand:tiller")
        .run()
        .ok();
    mend(namespace, "leftover-binding");
}

#[test]
#[ignore = "needs a cluster"]
fn cluster_roles_that_a_purge_has_left_are_named_and_no_others() {
    uninstall();
    let (proxy, namespace) = (Proxy::start(), "purged");
    old_install(&proxy, namespace, "warn", 1, &[record("purged-not", 1, "FAILED", namespace, "")]);
    kubectl("create clusterrolebinding purged --clusterrole cluster-admin --serviceaccount purged:default").run().ok();
    let make = |name: &str, metadata: Value, account: &str, writer: &str| {
        let subject = json!({"kind": "ServiceAccount", "namespace": namespace, "name": account});
        let reference = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name});
        for (plural, mut object) in [
            ("clusterroles", json!({"rules": [{"verbs": ["get"], "nonResourceURLs": ["/a"]}]})),
            ("clusterrolebindings", json!({"roleRef": reference, "subjects": [subject]})),
        ] {
            object["metadata"] = metadata.clone();
            object["metadata"]["name"] = json!(name);
            proxy.create(&format!("/apis/rbac.authorization.k8s.io/v1/{plural}?fieldManager={writer}"), &object);
        }
    };
    let of = |release: &str, key: &str| json!({"labels": {"heritage": "Tiller", "release": release}, "annotations": {key: "a"}});
    make("purged-labelled", of("purged-gone", "a"), "default", "a");
    make("purged-unlabelled", json!({}), "gone", "Go-http-client");
    make("purged-in-use", json!({}), "default", "Go-http-client");
    make("purged-on-record", of("purged-not", "a"), "gone", "a");
    make("purged-helm-3", of("purged-gone", "meta.helm.sh/release-name"), "default", "a");
    make("purged-applied", of("purged-gone", "kubectl.kubernetes.io/last-applied-configuration"), "default", "a");

    let left = || {
        let mut findings = report(namespace)["findings"].as_array().unwrap().clone();
        findings.retain(|one| one["rule"] == "left-by-release" && one["object"].as_str().unwrap().contains(" purged-"));
        findings
    };
    // Kubernetes 1.17 notes no writer.
    let names = &["purged-labelled", "purged-unlabelled"][..if minor_version() < 18 { 1 } else { 2 }];
    let expected =
        ["ClusterRoleBinding", "ClusterRole"].map(|kind| names.iter().map(move |name| format!("{kind} {name}")));
    let objects: Vec<String> = left().iter().map(|one| one["object"].as_str().unwrap().to_owned()).collect();
    assert_eq!(objects, expected.into_iter().flatten().collect::<Vec<_>>());
    tillerguard("audit").run().exits(1).says("ClusterRoleBinding purged-labelled");
    for one in left() {
        run_fix(one["fix"].as_str().unwrap());
    }
    assert!(left().is_empty());
    kubectl("delete clusterrolebindings purged purged-on-record").run().ok();
    kubectl("delete clusterrole purged-on-record").run().ok();
}
