//! `migrate` gives Helm 3 what is the release's, and changes nothing for anyone else.

use super::*;

fn manifest(objects: &[&Value]) -> String {
    objects.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n---\n")
}

fn created(object: &Output) -> i64 {
    object.json()["metadata"]["creationTimestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
}

#[test]
#[ignore = "needs a cluster"]
fn helm_3_gets_what_a_failed_revision_made_and_not_what_it_only_names() {
    let scene = Scene::new("failed");
    let mut theirs = settings("theirs");
    theirs["metadata"]["namespace"] = json!(new_namespace("failed-neighbour"));
    let began = created(&create("failed-neighbour", &theirs).ok()) + 1;
    scene.install("shop", &settings("shop"));
    eventually("the upgrade begins", || jiff::Timestamp::now().as_second() >= began);
    create("failed", &settings("added")).ok();
    let (shop, added) = (settings("shop"), settings("added"));
    scene.store(&failed_record(began, "shop", 3, "failed", &manifest(&[&shop, &added, &theirs])));
    scene.store(&failed_record(began, "never", 1, "failed", &manifest(&[&theirs])));

    scene.run("migrate --yes").ok().says("foreign-object: ConfigMap failed-neighbour/theirs");
    scene.run("migrate --undo --yes").ok();
    assert_eq!(scene.metadata("added")[1], added["metadata"]["labels"]);
    scene.run("migrate --yes").ok();
    scene.helm("uninstall never");
    let chart = scene.folder.path().join("chart");
    std::fs::create_dir_all(chart.join("templates")).unwrap();
    std::fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: shop, version: 1.0.0}").unwrap();
    std::fs::write(chart.join("templates/all.yaml"), manifest(&[&shop, &added])).unwrap();
    scene.helm(&format!("upgrade shop {} --dry-run=server", chart.display()));
    scene.helm("uninstall shop");
    assert!(!exists("-n failed configmap/added") && !exists("-n failed configmap/shop"));
    assert!(get("-n failed-neighbour configmap theirs")["metadata"]["annotations"].is_null());
}

#[test]
#[ignore = "needs a cluster"]
fn finishing_tillers_deletion_spares_what_is_not_the_releases() {
    let scene = Scene::new("half-deleted");
    let mut left = settings("left");
    left["metadata"]["labels"]["release"] = json!("old");
    for object in [&left, &settings("by-hand")] {
        create(scene.namespace, object).ok();
    }
    scene.install("new", &settings("taken"));
    let named = manifest(&[&left, &settings("by-hand"), &settings("taken")]);
    scene.store(&record("old", 1, "DELETING", scene.namespace, &named));
    scene.run("migrate --yes").ok().says("foreign-object: ConfigMap half-deleted/taken");
    scene.helm("uninstall old");
    let is_there = |name| exists(&format!("-n half-deleted configmap/{name}"));
    assert_eq!(["left", "by-hand", "taken"].map(is_there), [false, true, true]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_label_stays_where_something_selects_on_it() {
    let scene = Scene::new("label-selected");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    apply(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    }));
    let labels = |app: &str| json!({"app": app, "app.kubernetes.io/managed-by": "Tiller"});
    let object = |kind: &str, name: &str, spec: Value| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": labels(name)}, "spec": spec});
    let pod = |name: &str| object("Pod", name, json!({"containers": [{"name": "a", "image": "a"}]}));
    let service = |name: &str| object("Service", name, json!({"selector": labels("served"), "ports": [{"port": 80}]}));
    let items = [pod("served"), pod("idle"), service("watched"), service("unwatched")];
    scene.install("shop", &json!({"apiVersion": "v1", "kind": "List", "items": items}));
    // It is no part of the release, and lives elsewhere.
    let spec = json!({"selector": {"matchLabels": labels("watched")}, "namespaceSelector": {"any": true}});
    let monitor = json!({"apiVersion": "monitoring.coreos.com/v1", "kind": "ServiceMonitor", "metadata": {"name": "all"}, "spec": spec});
    let monitors = "create --raw /apis/monitoring.coreos.com/v1/namespaces/default/servicemonitors -f -";
    eventually("the kind is served", || kubectl(monitors).feed(monitor.to_string()).code == 0);

    let marks = || {
        ["pod served", "pod idle", "service watched", "service unwatched"].map(|name| {
            let metadata = get(&format!("-n label-selected {name}"))["metadata"].take();
            json!([
                metadata["labels"]["app.kubernetes.io/managed-by"],
                metadata["annotations"]["meta.helm.sh/release-name"]
            ])
        })
    };
    let output = scene.run("migrate --yes").ok().says("selected-label: Pod label-selected/served: Service");
    output.says("selected-label: Service label-selected/watched: ServiceMonitor all").says("first upgrade will set it");
    assert_eq!(marks(), ["Tiller", "Helm", "Tiller", "Helm"].map(|label| json!([label, "shop"])));
    scene.run("migrate --undo --yes").ok();
    assert_eq!(marks(), [(); 4].map(|()| json!(["Tiller", null])));
    kubectl("delete crd servicemonitors.monitoring.coreos.com").run().ok();
}

#[test]
#[ignore = "needs a cluster"]
fn two_tillers_that_migrate_one_name_at_once_mix_nothing() {
    let scenes = [Scene::new("rival-one"), Scene::new("rival-two")];
    let home = new_namespace("rival-home");
    for ((scene, count), began) in scenes.iter().zip([2, 5]).zip([1000, 2000]) {
        for revision in 1..=count {
            scene.store(&failed_record(began, "shop", revision, home, ""));
        }
    }
    let runs = scenes.each_ref().map(|scene| Running::at_prompt(&format!("migrate -n {}", scene.namespace)));
    let codes =
        std::thread::scope(|scope| runs.map(|run| scope.spawn(|| run.agree().code)).map(|run| run.join().unwrap()));
    assert_ne!(codes, [0, 0]);
    // Where both gave up, either may go on.
    let outcomes = scenes.each_ref().map(|scene| scene.run("migrate --yes").code);
    let (winner, loser) = if outcomes[0] == 0 { (0, 1) } else { (1, 0) };
    assert_eq!(outcomes[winner] + outcomes[loser], 1);
    assert_eq!(list("-n rival-home secrets -l owner=helm").len(), [2, 5][winner]);
    assert_eq!((scenes[loser].findings(), tombstones(scenes[loser].namespace, "shop")), (vec![], 0));
    assert_eq!(scenes[loser].records("configmaps").len(), [2, 5][loser]);
}
