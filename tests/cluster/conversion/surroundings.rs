//! What is around a release: its CRDs, its history, Flux, the people who deploy it, and Helm's own defaults.

use std::fs;

use serde_json::json;

use super::stored::{DEPLOYED, SUPERSEDED, Stored, StoredChart};
use super::{Helm, findings, follow, install, migrate, rules, serve_kind};
use crate::lab::{create, get, kubectl, list, new_namespace, new_user, uninstall};
use crate::support::{Run, eventually, tillerguard, unsafe_pod, workload};

const SETTINGS: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\ndata: {kept: a, dropped: b}\n";

#[test]
#[ignore = "needs a cluster"]
fn a_dropped_version_of_a_crd_gets_a_fix_that_mends_it() {
    let namespace = new_namespace("dropped-version");
    let widget = |version: &str, name: &str| {
        format!("apiVersion: dropped.test/{version}\nkind: Widget\nmetadata: {{name: {name}}}\n")
    };
    serve_kind("dropped.test", "Widget", "v1");
    let helms = [("three", Helm::new(3)), ("four", Helm::new(4))];
    for (name, _) in &helms {
        let (manifest, template) = (widget("v1alpha1", name), widget("v1", name));
        let chart = StoredChart { files: vec![("templates/a.yaml", template.as_bytes())], ..StoredChart::default() };
        create(
            namespace,
            &Stored { name, namespace, manifest: &manifest, chart, ..<_>::default() }.config_map(1, DEPLOYED),
        )
        .ok();
        kubectl(&format!("-n {namespace} create -f -")).feed(template).ok();
    }
    let found = findings(namespace).remove(0);
    assert_eq!(rules(&found), ["removed-api", "unserved-kind"]);
    let fix = "Run kubectl edit crd widgets.dropped.test, and give v1alpha1 served: true";
    assert!(found.iter().all(|finding| finding["fix"].as_str().unwrap().contains(fix)), "{found:?}");

    let mut definition = get("crd widgets.dropped.test");
    let mut copy = definition["spec"]["versions"][0].clone();
    (copy["name"], copy["storage"]) = (json!("v1alpha1"), json!(false));
    definition["spec"]["versions"].as_array_mut().unwrap().push(copy);
    kubectl("replace -f -").feed(definition.to_string()).ok();
    eventually("the findings are gone", || findings(namespace).iter().all(Vec::is_empty));
    migrate(namespace);
    for (name, helm) in &helms {
        let before = get(&format!("-n {namespace} widget {name}"));
        helm.command(&helm.advised_upgrade(namespace, name)).run().ok();
        assert_eq!(get(&format!("-n {namespace} widget {name}"))["metadata"]["uid"], before["metadata"]["uid"]);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_release_is_not_migrated_while_the_aggregated_api_of_one_of_its_objects_is_down() {
    let namespace = new_namespace("api-down");
    let manifest = "apiVersion: down.test/v1\nkind: Widget\nmetadata: {name: a}\n";
    for (name, manifest) in [("widget", manifest), ("plain", "")] {
        create(namespace, &Stored { name, namespace, manifest, ..Stored::default() }.config_map(1, DEPLOYED)).ok();
    }
    let spec = json!({"group": "down.test", "version": "v1", "service": {"namespace": namespace, "name": "absent"},
        "insecureSkipTLSVerify": true, "groupPriorityMinimum": 100, "versionPriority": 100});
    let service = json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
        "metadata": {"name": "v1.down.test"}, "spec": spec});
    kubectl("create -f -").feed(service.to_string()).ok();
    eventually("it is seen to be down", || {
        tillerguard(&format!("migrate -n {namespace} --dry-run")).run().stdout.contains("does not answer")
    });
    let migration = tillerguard(&format!("migrate -n {namespace} --yes")).run();
    kubectl("delete apiservice v1.down.test").run().ok();
    migration.exits(1).says("down.test/v1, which does not answer").says("Migrated 1 of 2");
}

#[test]
#[ignore = "needs a cluster"]
fn odd_values_of_an_old_revision_cost_no_record() {
    let namespace = new_namespace("odd-values");
    let store = |name, revision, status, values: &[u8]| {
        create(namespace, &Stored { name, namespace, ..Stored::default() }.with_values(values, revision, status)).ok();
    };
    store("comments", 1, SUPERSEDED, b"a: \"x\"# note\nb: [1]#\nc: d # caf\xe9\ne: |# note\n  f\n");
    store("comments", 2, DEPLOYED, b"");
    store("latin", 1, DEPLOYED, b"a: b\npassword: caf\xe9\n");
    store("latin", 2, SUPERSEDED, b"");
    store("latin", 3, DEPLOYED, b"");
    store("latest", 1, DEPLOYED, b"password: caf\xe9\n");
    let fix = findings(namespace)[1][0]["fix"].as_str().unwrap().to_owned();
    assert!(fix.contains("releases chart") && !fix.contains("delete"), "{fix}");

    let refusal = tillerguard(&format!("migrate -n {namespace} comments latin --yes")).run().exits(1);
    let refusal = refusal.says("revision 1: its values can't be read: line 2: a byte is not UTF-8").stdout;
    let advice = refusal.lines().find(|line| line.starts_with("refused: latin")).unwrap();
    follow(&format!("{} --yes", advice.rsplit("run: ").next().unwrap()));
    for helm in [Helm::new(3), Helm::new(4)] {
        let values = helm.command(&format!("get values comments --revision 1 -n {namespace} -o json")).run().ok();
        assert_eq!(values.json(), json!({"a": "x", "b": [1], "c": "d", "e": "f\n"}));
        let history = helm.command(&format!("history latin -n {namespace} -o json")).run().ok().json();
        assert_eq!(history.as_array().unwrap().iter().map(|one| &one["revision"]).collect::<Vec<_>>(), [2, 3]);
    }
    let folder = tempfile::tempdir().unwrap();
    tillerguard(&format!("releases chart -n {namespace} latin --revision 1 --dir")).arg(folder.path()).run().ok();
    assert_eq!(fs::read(folder.path().join("release-values.yaml")).unwrap(), b"a: b\npassword: caf\xe9\n");
}

#[test]
#[ignore = "needs a cluster"]
fn flux_and_people_without_rights_are_named_and_the_binding_lets_them_in() {
    let (namespace, tiller) = (new_namespace("around-apps"), new_namespace("around"));
    create(tiller, &Stored { name: "shop", namespace, manifest: SETTINGS, ..<_>::default() }.config_map(1, DEPLOYED))
        .ok();
    kubectl(&format!("-n {namespace} create -f -")).feed(SETTINGS).ok();
    for key in ["flux.weave.works/antecedent", "helm.fluxcd.io/antecedent"] {
        kubectl(&format!("-n {namespace} annotate configmap settings {key}=gitops:helmrelease/shop")).run().ok();
        tillerguard(&format!("releases -n {tiller}")).run().exits(1).says("managed-by-flux: HelmRelease gitops/shop");
        kubectl(&format!("-n {namespace} annotate configmap settings {key}-")).run().ok();
    }
    tillerguard(&format!("releases -n {tiller}")).run().ok();

    let people = "--user around-dev --user around-lead --group 'around team' --service-account tiller";
    tillerguard(&format!("grant -n {tiller} {people}")).run().ok();
    kubectl(&format!("-n {namespace} create rolebinding lead --clusterrole=edit --user=around-lead")).run().ok();
    let warning = || {
        let output = tillerguard(&format!("migrate -n {tiller} --dry-run")).run().ok();
        (output.stdout + &output.stderr).lines().find(|line| line.contains("Helm 3's Secrets")).map(str::to_owned)
    };
    assert!(!warning().unwrap().contains("kubectl"), "no Tiller has given them anything");
    uninstall();
    create(tiller, &workload("Deployment", &unsafe_pod())).ok();
    kubectl(&format!("-n {namespace} create rolebinding tiller --clusterrole=edit --serviceaccount={tiller}:default"))
        .run()
        .ok();
    let names = "it: group around team, serviceaccount around:tiller, user around-dev. ";
    eventually("only those without the right are named", || warning().unwrap().contains(names));
    let advice = warning().unwrap().rsplit("run: ").next().unwrap().to_owned();
    assert!(advice.ends_with("--user=NAME") && !advice.contains("around-dev"), "{advice}");
    let chosen = "--user=around-dev --group='around team' --serviceaccount=around:tiller";
    advice.replace("--user=NAME", chosen).split(" && ").for_each(follow);
    eventually("nobody is named", || warning().is_none());
    migrate(tiller);
    let kubeconfig = new_user("around-dev");
    for helm in [Helm::new(3), Helm::new(4)] {
        helm.command(&format!("rollback shop 1 -n {namespace}")).env("KUBECONFIG", &kubeconfig).run().ok();
    }
}

#[test]
#[ignore = "needs a cluster"]
fn helm_keeps_ten_revisions_unless_it_is_told_otherwise() {
    let namespace = new_namespace("ten-revisions");
    let helms = [("three", Helm::new(3)), ("four", Helm::new(4))];
    let mut records = Vec::new();
    for (name, _) in &helms {
        let stored = Stored { name, namespace, ..Stored::default() };
        records.extend(
            (1..=12).map(|revision| stored.config_map(revision, if revision < 12 { SUPERSEDED } else { DEPLOYED })),
        );
    }
    create(namespace, &json!({"apiVersion": "v1", "kind": "List", "items": records})).ok();
    migrate(namespace);
    for (name, helm) in &helms {
        let upgrade = helm.advised_upgrade(namespace, name);
        for (flag, kept) in [("--history-max 0", 13), ("", 10)] {
            helm.command(&format!("{} {flag}", upgrade.split(" --post-renderer").next().unwrap())).run().ok();
            assert_eq!(list(&format!("-n {namespace} secrets -l owner=helm,name={name}")).len(), kept);
        }
    }
}

#[test]
#[ignore = "needs a cluster"]
fn server_side_apply_neither_changes_nor_removes_what_tiller_wrote_from_1_22() {
    let (helm, namespace) = (Helm::new(4), new_namespace("server-side"));
    let template = b"{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {kept: changed}}";
    let chart = StoredChart { files: vec![("templates/a.yaml", template)], ..StoredChart::default() };
    install(&Stored { name: "shop", namespace, manifest: SETTINGS, chart, ..Stored::default() });
    migrate(namespace);
    let upgrade = helm.advised_upgrade(namespace, "shop");
    let data = || get(&format!("-n {namespace} configmap settings"))["data"].take();
    helm.command(&format!("{upgrade} --server-side=true")).run().exits(1).says("conflict");
    helm.command(&format!("{upgrade} --server-side=true --force-conflicts")).run().ok();
    assert_eq!(data(), json!({"kept": "changed", "dropped": "b"}));

    helm.command(&format!("rollback shop 2 -n {namespace}")).run().ok();
    helm.command(&upgrade).run().ok();
    assert_eq!(data(), json!({"kept": "changed"}));
}
