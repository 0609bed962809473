//! `setup --fit-releases`, with the API server as the judge.

use serde_json::{Value, json};

use super::{setup, tiller_may};
use crate::audit::{fix, report, run_fix};
use crate::lab::*;
use crate::proxy::{Kubelet, Proxy};
use crate::releases::*;
use crate::support::*;

const RBAC: &str = "rbac.authorization.k8s.io";

fn role(kind: &str, name: &str, verb: &str, resource: &str) -> Value {
    let rules = json!([{"apiGroups": [""], "resources": [resource], "verbs": [verb]}]);
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": {"name": name}, "rules": rules})
}

fn binding(kind: &str, name: &str, role_kind: &str, role: &str) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": {"name": name},
        "roleRef": {"apiGroup": RBAC, "kind": role_kind, "name": role},
        "subjects": [{"apiGroup": RBAC, "kind": "User", "name": "someone"}],
    })
}

fn stored(release: &str, revision: usize, status: &str, namespace: &str, objects: &[Value]) -> Value {
    let manifest = objects.iter().map(Value::to_string).collect::<Vec<_>>().join("\n---\n");
    record(release, revision, status, namespace, &manifest)
}

/// Patches, deletes and creates the object as Tiller's account, in dry runs. Returns the first refusal.
fn refusal(tiller: &str, home: &str, object: &Value) -> Option<String> {
    let (api_version, kind) = (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap());
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or(home);
    let scope = if kind.starts_with("Cluster") { String::new() } else { format!("/namespaces/{namespace}") };
    let root = if api_version == "v1" { "api" } else { "apis" };
    let all = format!("/{root}/{api_version}{scope}/{}s", kind.to_lowercase());
    let one = format!("{all}/{}", object["metadata"]["name"].as_str().unwrap());
    let proxy = Proxy::start_with(&format!("--as system:serviceaccount:{tiller}:tiller"));
    let change = json!({"metadata": {"labels": {"upgraded": "yes"}}});
    let calls =
        [("GET", &one, &Value::Null), ("PATCH", &one, &change), ("DELETE", &one, &Value::Null), ("POST", &all, object)];
    calls.into_iter().find_map(|(method, path, body)| {
        let reply = proxy.call(method, &format!("{path}?dryRun=All"), body);
        // Only a request that has passed every check of rights learns that the object exists.
        (reply["status"] == "Failure" && reply["reason"] != "AlreadyExists").then(|| reply["message"].to_string())
    })
}

#[test]
#[ignore = "needs a cluster"]
fn every_object_of_every_release_stays_manageable_and_nothing_else_is_granted() {
    let (_guard, proxy, tiller) = (Guard::start(), Proxy::start(), "fit");
    let _kubelet = Kubelet::start(&proxy);
    let (home, other) = (new_namespace("fit-apps"), new_namespace("fit-other"));
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "widgets.fit.test"},
        "spec": {"group": "fit.test", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [version]},
    });
    create(home, &definition).ok();
    let objects = [
        json!({"apiVersion": "fit.test/v1", "kind": "Widget", "metadata": {"name": "mine"}}),
        role("ClusterRole", "fit-nodes", "list", "nodes"),
        binding("ClusterRoleBinding", "fit-nodes", "ClusterRole", "fit-nodes"),
        role("Role", "leader", "update", "endpoints"),
        binding("RoleBinding", "leader", "Role", "leader"),
        binding("RoleBinding", "viewer", "ClusterRole", "view"),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "mine", "namespace": other}}),
    ];
    eventually("the kind is served", || create(home, &objects[0]).code == 0);
    for object in &objects[1..] {
        create(object["metadata"]["namespace"].as_str().unwrap_or(home), object).ok();
    }
    old_install(
        &proxy,
        tiller,
        "warn",
        1,
        &[stored("shop", 1, "DEPLOYED", home, &objects), stored("homeless", 1, "DEPLOYED", "fit-gone", &objects[3..5])],
    );
    kubectl("create clusterrolebinding fit --clusterrole cluster-admin --serviceaccount fit:default").run().ok();
    for rule in ["cluster-admin", "default-service-account"] {
        assert_eq!(fix(&report(tiller)["tillers"][0], rule), "tillerguard setup -n fit");
    }

    setup(tiller, &format!("--resource-namespace {home}")).ok().says("Add --fit-releases");
    assert!(objects.iter().all(|object| refusal(tiller, home, object).unwrap().contains("forbidden")));
    assert_eq!(fix(&report(tiller), "privileged-default-account"), "tillerguard setup -n fit --fit-releases");

    // May write every role, and holds none of these rights.
    kubectl("create clusterrole fit-writer --verb '*' --resource namespaces,secrets,configmaps,serviceaccounts,pods,deployments.apps").run().ok();
    kubectl("create clusterrole fit-rbac --verb get,list,create,patch,delete --resource roles,rolebindings,clusterroles,clusterrolebindings").run().ok();
    for role in ["fit-writer", "fit-rbac", "view"] {
        kubectl(&format!("create clusterrolebinding weak-{role} --clusterrole {role} --user fit-weak")).run().ok();
    }
    setup(tiller, &format!("--fit-releases --kubeconfig {}", new_user("fit-weak"))).exits(2).says("you may not grant");
    assert!(!exists("-A roles,clusterroles -l tillerguard.dev/for-release,tillerguard.dev/setup=fit"));

    setup(tiller, "--fit-releases --dry-run").ok().says("for shop: delete, get, patch widgets of fit.test named mine");
    run_fix(&fix(&report(tiller)["tillers"][0], "release-beyond-rights"));
    run_fix(&fix(&report(tiller), "privileged-default-account"));
    assert_eq!(audited(tiller), ["exposed-releases"]);
    for object in &objects {
        assert_eq!(refusal(tiller, home, object), None);
    }
    for words in [
        "patch clusterrole/admin",
        "delete widgets.fit.test/other -n fit-apps",
        "get nodes",
        "list configmaps -n fit-other",
    ] {
        assert!(!tiller_may(tiller, words), "{words}");
    }
    assert!(!setup(tiller, "").ok().says("Nothing to do").stdout.contains("warning"));
    setup(tiller, "--fit-releases").ok().says("Nothing to do");

    create(tiller, &as_secret(stored("shop", 2, "DEPLOYED", home, &objects[3..5]))).ok();
    kubectl("-n fit label --overwrite secret shop.v1 STATUS=SUPERSEDED").run().ok();
    setup(tiller, "--fit-releases").ok().says("Nothing to do");
    kubectl("-n fit delete secret shop.v1").run().ok();
    setup(tiller, "--fit-releases").ok().says("delete ClusterRole tiller-fit-release:shop");
    assert!(
        !tiller_may(tiller, "create widgets.fit.test -n fit-apps")
            && tiller_may(tiller, "update endpoints -n fit-apps")
    );
    create(tiller, &as_secret(stored("nodes", 1, "DEPLOYED", home, &objects[1..2]))).ok();
    setup(tiller, "--fit-releases").ok().says("create ClusterRole");
    setup(tiller, "--undo").ok();
    assert!(!exists("-A roles,rolebindings,clusterroles,clusterrolebindings -l tillerguard.dev/setup=fit"));
    kubectl("delete crd/widgets.fit.test clusterrolebinding/weak-fit-writer").run().ok();
}

#[test]
#[ignore = "needs a cluster"]
fn a_forged_record_gains_nothing_and_an_escalation_must_be_named() {
    let (_guard, proxy, tiller) = (Guard::start(), Proxy::start(), "forged");
    let _kubelet = Kubelet::start(&proxy);
    let (home, victim) = (new_namespace("forged-apps"), new_namespace("forged-victim"));
    let admin = |name: &str| [binding("ClusterRoleBinding", name, "ClusterRole", "cluster-admin")];
    let records = [
        stored("failed", 1, "FAILED", victim, &admin("forged-new")),
        stored("hopeful", 1, "DEPLOYED", home, &admin("forged-new")),
        stored("namesake", 1, "DEPLOYED", home, &admin("cluster-admin")),
    ];
    old_install(&proxy, tiller, "warn", 1, &records);
    setup(tiller, "--fit-releases --allow-escalation hopeful --allow-escalation namesake")
        .ok()
        .says("more than the cluster confirms");
    assert!(!exists("-A roles,clusterroles -l tillerguard.dev/for-release,tillerguard.dev/setup=forged"));
    assert!(!tiller_may(tiller, "create pods -n forged-victim"));
    kubectl("-n forged delete secrets hopeful.v1 namesake.v1").run().ok();

    let real = admin("forged-real");
    create(home, &real[0]).ok();
    create(tiller, &as_secret(stored("dashboard", 1, "DEPLOYED", home, &real))).ok();
    assert_eq!(fix(&report(tiller)["tillers"][0], "release-beyond-rights"), "tillerguard migrate -n forged dashboard");
    setup(tiller, "--fit-releases").exits(1).says("may do anything").says("--allow-escalation dashboard");
    assert!(refusal(tiller, home, &real[0]).unwrap().contains("forbidden"));
    setup(tiller, "--fit-releases --allow-escalation typo").exits(2).says("no release \"typo\"");
    setup(tiller, "--fit-releases --allow-escalation dashboard").ok();
    assert_eq!(refusal(tiller, home, &real[0]), None);
    setup(tiller, "--fit-releases").ok().says("Nothing to do");
    assert_eq!(fix(&report(tiller)["tillers"][0], "cluster-admin"), "tillerguard migrate -n forged dashboard");
    kubectl("delete clusterrolebinding forged-real tiller-forged-release:dashboard").run().ok();
}

#[test]
#[ignore = "needs a cluster"]
fn hooks_that_reach_beyond_the_releases_namespace_must_be_allowed_by_name() {
    let (_guard, proxy, tiller) = (Guard::start(), Proxy::start(), "hooked");
    let _kubelet = Kubelet::start(&proxy);
    let (home, victim) = (new_namespace("hooked-apps"), new_namespace("hooked-payments"));
    let hook =
        |kind: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": victim, "namespace": victim}});
    let kinds = ["Pod", "Secret", "Namespace", "PersistentVolume"];
    old_install(
        &proxy,
        tiller,
        "warn",
        1,
        &kinds.map(|kind| record_of_hooks(&kind.to_lowercase(), home, &[hook(kind)])),
    );
    let gained = || {
        ["create pods", "get secret/hooked-payments", "delete namespace/hooked-payments", "create persistentvolumes"]
            .map(|words| tiller_may(tiller, &format!("{words} -n {victim}")))
    };
    assert!(!tillerguard("audit -n hooked").run().exits(1).stdout.contains("--fit-releases"));
    setup(tiller, "--fit-releases").exits(1).says("(Pod hooked-payments/hooked-payments)").says("a node's files");
    assert_eq!(gained(), [false; 4]);
    assert!(!tillerguard("audit -n hooked").run().exits(1).stdout.contains("--fit-releases"));
    setup(tiller, "--fit-releases --allow-escalation pod").exits(1);
    eventually("only that is granted", || gained() == [true, false, false, false]);
}

#[test]
#[ignore = "needs a cluster"]
fn one_more_namespace_takes_one_role_and_the_manuals_steps_let_a_chart_gain_a_rule() {
    let (_guard, proxy, tiller) = (Guard::start(), Proxy::start(), "grows");
    let _kubelet = Kubelet::start(&proxy);
    let home = new_namespace("grows-apps");
    let mut objects = [role("Role", "own", "get", "pods")];
    create(home, &objects[0]).ok();
    old_install(&proxy, tiller, "warn", 1, &[stored("shop", 1, "DEPLOYED", home, &objects)]);
    setup(tiller, "--fit-releases").ok();
    let plan = setup(tiller, "--fit-releases --resource-namespace grows-more").ok().says("Summary: 3 steps (create 3)");
    assert!(!plan.stdout.contains("release:shop") && !plan.stdout.contains("warning"), "{plan:?}");
    setup(tiller, "--fit-releases").ok().says("Nothing to do");

    objects[0] = role("Role", "own", "list", "endpoints");
    let upgrade = || {
        let words = "-n grows-apps patch role own --type merge --as system:serviceaccount:grows:tiller -p";
        kubectl(words).arg(json!({"rules": objects[0]["rules"]}).to_string()).run()
    };
    upgrade().exits(1).says("not currently held");
    let page =
        include_str!("../../../docs/troubleshooting.md").replace("-n apps", "-n grows-apps").replace("team", tiller);
    let steps = page.split("```sh\n").find(|block| block.contains("create role")).unwrap().split("```").next().unwrap();
    for step in steps.lines() {
        if step.starts_with("helm upgrade") {
            eventually("the upgrade passes", || upgrade().code == 0);
            create(tiller, &as_secret(stored("shop", 2, "DEPLOYED", home, &objects))).ok();
        } else {
            run_fix(step);
        }
    }
    assert!(!exists("-n grows-apps role/tiller-extra"));
    assert_eq!(refusal(tiller, home, &objects[0]), None);
}
