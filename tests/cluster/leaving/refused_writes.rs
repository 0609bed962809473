//! What would stop a run halfway is found before it begins.

use super::*;

/// A policy that refuses one kind of write in a namespace, until it is dropped.
struct Refusal(&'static str);

impl Refusal {
    /// It is a webhook that nothing serves, which every Kubernetes version has.
    fn start(namespace: &'static str, operation: &str, resource: &str, is_refusing: impl Fn() -> bool) -> Self {
        kubectl(&format!("label --overwrite namespace {namespace} example.com/policy={namespace}")).run().ok();
        apply(&json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": namespace},
            "webhooks": [{
                "name": "policy.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
                "clientConfig": {"url": "https://127.0.0.1:1/"},
                "namespaceSelector": {"matchLabels": {"example.com/policy": namespace}},
                "rules": [{"operations": [operation], "apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource]}],
            }],
        }));
        eventually("the dry run is refused", is_refusing);
        Self(namespace)
    }
}

impl Drop for Refusal {
    fn drop(&mut self) {
        kubectl(&format!("delete validatingwebhookconfiguration {}", self.0)).run();
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_dry_run_finds_each_write_that_a_policy_refuses() {
    uninstall();
    let scene = Scene::new("policed");
    scene.store(&record("shop", 1, "DEPLOYED", new_namespace("policed-apps"), ""));
    let assert_is_found = |words: &str, operation: &str, resource: &str| {
        let objects = || scene.kubectl("get configmaps,secrets,deployments -o name").stdout;
        let (before, dry_run) = (objects(), || scene.run(&format!("{words} --dry-run")));
        let refusal = Refusal::start("policed", operation, resource, || {
            let output = dry_run();
            output.code != 0 && format!("{}{}", output.stdout, output.stderr).contains("policy.example.com")
        });
        assert_ne!(scene.run(&format!("{words} --yes")).code, 0, "{words}");
        assert_eq!(objects(), before, "{words} with no {operation} of {resource}");
        drop(refusal);
        eventually("the policy is gone", || dry_run().code == 0);
    };
    let retire = "retire --backup all --abandon shop";
    for (words, operation, resource) in [
        ("migrate", "CREATE", "secrets"),
        ("migrate", "CREATE", "configmaps"),
        ("migrate", "DELETE", "configmaps"),
        (retire, "CREATE", "secrets"),
        (retire, "DELETE", "configmaps"),
        (retire, "UPDATE", "deployments"),
        (retire, "DELETE", "deployments"),
    ] {
        assert_is_found(words, operation, resource);
    }
    scene.run("releases export --file saved").ok();
    scene.kubectl("delete configmap shop.v1");
    assert_is_found("releases import --file saved", "CREATE", "configmaps");
    scene.run("releases import --file saved --yes").ok();
    scene.run("migrate --yes").ok();
    assert_is_found("migrate --undo", "CREATE", "configmaps");
    assert_is_found("migrate --undo", "DELETE", "secrets");
}

#[test]
#[ignore = "needs a cluster"]
fn a_record_with_a_finalizer_is_refused_beforehand() {
    uninstall();
    let scene = Scene::new("held");
    scene.install("shop", &settings("shop"));
    scene.kubectl(r#"patch configmap shop.v1 -p '{"metadata": {"finalizers": ["example.com/backup"]}}'"#);
    scene.run("retire --backup all --abandon shop --yes").exits(2).says("held/shop.v1 has a finalizer");
    setup("held-elsewhere", "--from held").exits(2).says("held/shop.v1 has a finalizer");
    follow(&scene.run("migrate --yes").exits(1), "what set that: ");
    scene.run("migrate --yes").ok();
    scene.run("migrate --yes").ok().says("Nothing to do");
}

#[test]
#[ignore = "needs a cluster"]
fn a_second_retire_knows_that_a_release_was_deleted() {
    let scene = Scene::new("deleted");
    for (revision, status) in [(1, "SUPERSEDED"), (2, "SUPERSEDED"), (3, "DELETED")] {
        scene.store(&record("shop", revision, status, "deleted", ""));
    }
    scene.store(&record("blog", 1, "DEPLOYED", "deleted", ""));
    scene.store(&record("wiki", 1, "DEPLOYED", "deleted", ""));
    scene.run("migrate blog wiki --yes").ok();
    let words = format!("retire -n deleted --backup {} --yes", scene.file("all"));
    assert!(scene.proxy.kill_after_write_of("configmaps/shop.v", 1, &words));
    assert!(exists("-n deleted configmap/shop.v3"));
    for words in ["migrate shop --yes", "migrate blog --undo --yes"] {
        scene.run(words).exits(2).says("retire was stopped");
    }
    // As an earlier version, which wrote no tombstone and deleted in any order, could leave it.
    scene.kubectl("delete configmap/shop.v3 configmap/shop.tombstone secret/shop.tombstone");
    scene.kubectl("delete configmaps,secrets -l NAME=wiki");
    tillerguard(&words).run().ok().says("is retired");
    assert_eq!(tombstones("deleted", "wiki"), 2);
    assert_eq!((scene.records("configmaps").len(), tombstones("deleted", "shop")), (0, 2));
}
