//! Bringing records back, in either Helm, after the releases have moved on.

use super::*;

#[test]
#[ignore = "needs a cluster"]
fn an_import_passes_over_what_tiller_has_superseded_and_takes_names() {
    let scene = Scene::new("since");
    for name in ["shop", "blog", "wiki"] {
        scene.install(name, &settings(name));
    }
    scene.run("releases export --file all").ok();
    let replace = |record: Value| kubectl("-n since replace -f -").feed(record.to_string()).ok();
    replace(record("shop", 2, "SUPERSEDED", "since", &settings("shop").to_string()));
    scene.store(&record("shop", 3, "DEPLOYED", "since", ""));
    let truth = scene.records("configmaps");
    scene.kubectl("delete configmaps -l NAME=blog");
    scene.run("releases import --file all --yes").ok().says("Restored 2 release records");
    assert_eq!(scene.records("configmaps"), truth);

    // One release has been purged and installed anew, and another migrated.
    replace(record("shop", 1, "SUPERSEDED", "since", "another: history"));
    scene.run("migrate wiki --yes").ok();
    scene.kubectl("delete configmaps -l NAME=blog");
    scene.run("releases import --file all --yes").exits(2).says("add their names to this command");
    scene.run("releases import --file all --yes shop").exits(2).says("other content under the name shop.v1");
    scene.run("releases import --file all --yes blgo").exits(2).says("holds no release blgo. It has blog, shop, wiki");
    scene.run("releases import --file all --yes blog").ok();
    assert_eq!(scene.states(), ["blog helm2", "shop helm2", "wiki migrated"]);

    // Where there is no tombstone, Helm 3's own records show that the release has left.
    scene.run("releases export --file later").ok();
    let import =
        |file: &str| tillerguard(&format!("releases import -n since-too --file {} --yes wiki", scene.file(file))).run();
    new_namespace("since-too");
    import("all").exits(2).says("wiki has been migrated").says("helm history wiki --namespace since");
    import("later").ok();
    assert_eq!(tombstones("since-too", "wiki"), 2);
}

#[test]
#[ignore = "needs a cluster"]
fn lost_helm_3_records_come_back_when_the_release_is_named() {
    let scene = Scene::new("lost-records");
    let mut kept = settings("kept");
    kept["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    scene.install("shop", &settings("shop"));
    scene.install("blog", &json!({"apiVersion": "v1", "kind": "List", "items": [settings("blog"), kept]}));
    scene.run("migrate --yes").ok();
    let history = scene.helm("history shop -o json").json();
    scene.kubectl("delete configmap blog");
    scene.kubectl("delete secrets -l owner=helm");

    assert_eq!(scene.findings(), ["shop helm3-records-gone"]);
    scene.run("migrate --yes").ok().says("Nothing to do");
    scene.run("migrate blog --yes").ok().says("Nothing to do");
    follow_own(&scene.run("releases").exits(1), "fix: ").says("gets its history up to revision 2 again");
    assert_eq!((scene.helm("history shop -o json").json(), scene.findings()), (history, vec![]));
    assert!(!exists("-n lost-records secrets -l owner=helm,name=blog"));
}

#[test]
#[ignore = "needs a cluster"]
fn an_abandoned_release_stays_away_from_tiller_if_helm_3_has_it() {
    let scene = Scene::new("converted");
    scene.install("shop", &settings("shop"));
    scene.store(&record("blog", 1, "DEPLOYED", "converted", ""));
    // As another converter leaves a release: in both Helms.
    scene.run("migrate shop --yes").ok();
    let converted = scene.kubectl("get secrets -l owner=helm -o json").stdout;
    scene.run("migrate --undo --yes").ok();
    kubectl("create -f -").feed(converted).ok();
    // And one whose name an unrelated release has taken.
    let chart = scene.folder.path().join("chart");
    std::fs::create_dir(&chart).unwrap();
    std::fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: new, version: 1.0.0}").unwrap();
    scene.helm(&format!("install blog {}", chart.display()));

    scene.run("retire --backup all --abandon shop --abandon blog --yes").ok();
    scene.run("releases import --file all --yes").exits(2).says("shop has been migrated");
    scene.run("releases import --file all --yes blog").ok().says("Helm 3 has another release converted/blog");
    assert_eq!(["shop", "blog"].map(|name| tombstones("converted", name)), [2, 0]);
}

#[test]
#[ignore = "needs a cluster"]
fn every_command_sees_an_import_that_was_killed_and_names_its_end() {
    uninstall();
    let scene = Scene::new("half-restored");
    for revision in 1..=20 {
        scene.store(&record("shop", revision, if revision == 20 { "DEPLOYED" } else { "SUPERSEDED" }, "default", ""));
        if revision == 2 {
            scene.run("releases export --file early").ok();
        }
    }
    scene.run("releases export --file all").ok();
    scene.kubectl("delete configmaps -l NAME=shop");
    let finish = format!("tillerguard releases import -n half-restored --file {}", scene.file("all"));
    assert!(scene.proxy.kill_after_write_of("shop.v", 3, &format!("{} --yes", &finish["tillerguard ".len()..])));
    assert!(scene.records("configmaps").len() < 20);

    for words in ["migrate", "setup", "retire --backup last --abandon shop", "releases import --file early"] {
        scene.run(&format!("{words} --yes")).exits(2).says(&finish);
    }
    setup("half-restored-new", "--from half-restored").exits(2).says(&finish);
    scene.run("audit").exits(1).says(&finish);
    assert_eq!(scene.run("status -o json").json()["clusters"][0]["tillers"][0]["next"], finish);
    scene.run("releases export --file partial").ok().says(&finish);
    follow_own(&scene.run("releases").exits(1), "fix: ");
    assert!(!exists("-n half-restored configmap/shop.importing"));
    scene.run("migrate --dry-run").ok().says("convert 20 of 20 revisions");
}
