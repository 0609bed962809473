//! What keeps Helm 2 from a release that has left it, through every later command.

use super::*;

#[test]
#[ignore = "needs a cluster"]
fn tombstones_outlast_a_move_and_a_retirement_and_count_as_no_release() {
    let (_guard, scene) = (Guard::start(), Scene::new("graves"));
    scene.install("shop", &settings("shop"));
    scene.run("releases export --file before").ok();
    scene.run("migrate --yes").ok();
    assert_eq!((tombstones("graves", "shop"), scene.findings()), (2, vec![]));
    label("graves", "mode=enforce");
    eventually("the webhook enforces", || try_out("graves", &unsafe_pod()).code == 1);
    scene.kubectl("create serviceaccount tiller");
    wait_for_account("graves", "tiller");
    try_out("graves", &workload("StatefulSet", &safe_pod())).ok();
    label("graves", "mode=warn");

    setup("graves", "--prune").ok();
    let rules = audited("graves");
    assert!(
        !rules.iter().any(|rule| ["exposed-releases", "stranded-releases", "unfinished"].contains(&&**rule)),
        "{rules:?}"
    );
    scene.run("releases export --file after").ok().says("Wrote 2 release records");

    setup("graves-new", "--from graves").ok();
    tillerguard(&format!("retire -n graves-new --backup {} --yes", scene.file("last"))).run().ok();
    for namespace in ["graves", "graves-new"] {
        assert_eq!(tombstones(namespace, "shop"), 2, "{namespace}");
        assert_eq!(list(&format!("-n {namespace} configmaps,secrets -l tillerguard.dev/placeholder")).len(), 2);
        // A move leaves the old account's bindings.
        assert!(audited(namespace).iter().all(|rule| rule == "leftover-binding"), "{namespace}");
        assert_eq!(tillerguard(&format!("releases -n {namespace} -o json")).run().ok().json()["releases"], json!([]));
        let import = format!("releases import -n {namespace} --file {} --yes", scene.file("before"));
        tillerguard(&import).run().exits(2).says("shop has been migrated");
        assert!(records(&scene.proxy, namespace, "secrets").is_empty() && scene.records("configmaps").is_empty());
    }
    scene
        .run("migrate shop --yes")
        .exits(2)
        .says("shop has been migrated to Helm 3, and graves holds only its tombstone");

    // The way back that the refusal names.
    tillerguard(&format!("releases import -n graves-new --file {} --yes", scene.file("last"))).run().ok();
    tillerguard("migrate -n graves-new --undo --yes").run().ok();
    assert_eq!((records(&scene.proxy, "graves-new", "secrets").len(), tombstones("graves-new", "shop")), (2, 1));
    assert!(exists("-n graves-new configmaps -l tillerguard.dev/tombstone=pruned"));
}

#[test]
#[ignore = "needs a cluster"]
fn a_lone_record_goes_only_once_its_tombstones_stand() {
    let scene = Scene::new("lone");
    scene.store(&record("shop", 1, "DEPLOYED", "lone", ""));
    assert!(scene.proxy.kill_after_write_of("configmaps/shop.v1", 1, "migrate -n lone --yes"));
    assert!(!exists("-n lone configmap/shop.v1"));
    assert_eq!((tombstones("lone", "shop"), scene.findings()), (2, vec!["shop unfinished".to_owned()]));
    follow_own(&scene.run("releases"), "fix: ");
    assert_eq!(scene.findings(), [""; 0]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_release_with_no_tombstone_is_reported_and_a_name_can_be_freed() {
    uninstall();
    let scene = Scene::new("unprotected");
    scene.install("shop", &settings("shop"));
    scene.run("migrate --yes").ok();
    // As an earlier version left it.
    scene.kubectl("delete configmap/shop.tombstone secret/shop.tombstone");
    assert_eq!(scene.findings(), ["shop unprotected"]);
    follow_own(&scene.run("releases").exits(1), "fix: ").says("leave a tombstone of shop");
    assert_eq!((tombstones("unprotected", "shop"), scene.findings()), (2, vec![]));

    let manual = include_str!("../../../docs/records.md").split_once("### Free a name").unwrap().1;
    let commands = manual.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    program("sh", "-ec").arg(commands.replace("-n team", "-n unprotected")).run().ok();
    assert_eq!(tombstones("unprotected", "shop"), 0);
    scene.store(&record("shop", 1, "DEPLOYED", "default", ""));
    assert_eq!((scene.states(), scene.findings()), (vec!["shop helm2".to_owned()], vec![]));
}

#[test]
#[ignore = "needs a cluster"]
fn every_command_sees_a_move_that_was_stopped_and_names_its_end() {
    uninstall();
    let scene = Scene::new("half-left");
    scene.install("shop", &settings("shop"));
    scene.run("releases export --file before").ok();
    let admin = Person::new("half-left-admin", "");
    scene.kubectl("create rolebinding admin --clusterrole admin --user half-left-admin");
    let finish = "tillerguard setup -n half-arrived --from half-left";

    // First with only the new workload made, and then with one of the two records moved.
    for word in ["half-arrived/deployments", "half-left/configmaps/shop.v"] {
        assert!(scene.proxy.kill_after_write_of(word, 1, "setup -n half-arrived --from half-left --yes"));
        for namespace in ["half-left", "half-arrived"] {
            let run = |words: &str| tillerguard(&format!("{words} -n {namespace}")).current_dir(&scene.folder).run();
            for words in
                ["migrate", "migrate --undo", "retire --backup all --abandon shop", "releases import --file before"]
            {
                run(&format!("{words} --yes")).exits(2).says(finish);
            }
            assert_ne!(run("releases").says(finish).code, 0);
            run("audit").exits(1).says(finish);
            run("setup --yes").exits(2).says(finish);
        }
    }
    assert!(!exists("-n half-left secrets -l owner=helm") && exists("-n half-arrived deployment/tiller-deploy"));
    setup("half-elsewhere", "--from half-arrived").exits(2).says(finish);
    // Someone who may look at neither Namespaces nor the other side.
    let refusal = admin.run("migrate -n half-left --yes").exits(2);
    follow_own(&refusal, "to finish it: ");
    assert_eq!(records(&scene.proxy, "half-arrived", "secrets").len(), 2);
    scene.run("releases import --file before --yes").exits(2).says("give -n half-arrived");
    tillerguard("migrate -n half-arrived --yes").run().ok();
}

#[test]
#[ignore = "needs a cluster"]
fn a_purge_during_a_migration_leaves_helm_3_no_release_without_objects() {
    let scene = Scene::new("purged-midway");
    scene.install("shop", &settings("shop"));
    assert!(scene.proxy.kill_after_write_of("configmaps/shop.v", 1, "migrate -n purged-midway --yes"));
    for words in ["setup --yes", "setup --undo --yes"] {
        scene.run(words).exits(2).says("the migration of shop is not finished");
    }
    // A purge that had read the history before the tombstones were written.
    scene.kubectl("delete configmap shop shop.v2");
    let refusal = scene.run("migrate --yes").exits(1).says("as by helm delete --purge");
    assert_eq!(scene.helm("list -o json").json(), json!([]));
    follow(&refusal, "from Helm 3: ");
    scene.run("migrate shop --yes").ok();
    assert_eq!((scene.helm("list --all -o json").json(), scene.findings()), (json!([]), vec![]));
}

#[test]
#[ignore = "needs a cluster"]
fn a_move_keeps_the_protection_of_every_release_in_both_namespaces() {
    uninstall();
    let (scene, other) = (Scene::new("careful"), Scene::new("careful-taken"));
    scene.install("shop", &settings("shop"));
    scene.store(&record("blog", 1, "DEPLOYED", "careful", ""));
    other.store(&record("shop", 1, "DEPLOYED", "careful-taken", ""));
    other.run("migrate --yes").ok();
    other.kubectl("delete deployment tiller-deploy");
    eventually("its pod is gone", || !exists("-n careful-taken pods,replicasets"));
    setup("careful-taken", "--from careful").exits(2).says("another release named shop was migrated");

    scene.run("migrate blog --yes").ok();
    scene.store(&record("blog", 2, "FAILED", "careful", ""));
    setup("careful-new", "--from careful").exits(2).says("Helm 2 has written to blog");
    scene.kubectl("delete configmap blog.v2");

    // A pipeline on ConfigMaps still goes by the copies that setup left there.
    setup("careful", "").ok();
    assert!(scene.proxy.kill_after_write_of(
        "careful/configmaps/shop.v",
        1,
        "setup -n careful-new --from careful --yes"
    ));
    assert_eq!(tombstones("careful", "shop"), 2);
    setup("careful-new", "--from careful").ok();
    assert!(scene.records("configmaps").is_empty() && scene.records("secrets").is_empty());
}
