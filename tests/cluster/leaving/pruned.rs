//! What keeps a forgotten Tiller from a release whose records have gone to the other storage.

use super::*;

impl Scene {
    /// Each tombstone's kind, release and reason.
    fn tombstones(&self) -> Vec<String> {
        let words = |object: &Value| {
            let labels = &object["metadata"]["labels"];
            [&object["kind"], &labels["NAME"], &labels["tillerguard.dev/tombstone"]]
                .map(|word| word.as_str().unwrap())
                .join(" ")
        };
        list(&format!("-n {} configmaps,secrets -l OWNER=TILLER,VERSION=0", self.namespace)).iter().map(words).collect()
    }

    fn audits(&self, rule: &str) -> Option<Value> {
        let mut report = self.run("audit -o json").json();
        report["findings"].take().as_array().unwrap().iter().find(|finding| finding["rule"] == rule).cloned()
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_storage_that_is_emptied_keeps_a_tombstone_until_the_records_return() {
    uninstall();
    let scene = Scene::new("emptied");
    scene.install("shop", &settings("shop"));
    scene.store(&record("blog", 1, "DEPLOYED", "emptied", ""));
    setup("emptied", "--prune").ok();
    let in_config_maps = ["ConfigMap blog pruned", "ConfigMap shop pruned"];
    assert_eq!(scene.tombstones(), in_config_maps);
    assert_eq!((scene.states(), scene.findings()), (vec!["blog helm2".into(), "shop helm2".into()], vec![]));

    scene.run("migrate shop --yes").ok();
    assert_eq!(scene.tombstones(), ["ConfigMap blog pruned", "ConfigMap shop migrated", "Secret shop migrated"]);
    scene.run("migrate --undo --yes").ok();
    assert_eq!(scene.tombstones(), in_config_maps);

    // The name of a release that Tiller has purged is free again on the way back.
    scene.kubectl("delete secret blog.v1");
    setup("emptied", "--undo --prune").ok();
    assert_eq!(scene.tombstones(), ["Secret shop pruned"]);
    scene.run("migrate --yes").ok();
    scene.run("migrate --undo --yes").ok();
    assert_eq!(scene.tombstones(), ["Secret shop pruned"]);
    setup("emptied", "").ok();
    assert_eq!((scene.tombstones(), scene.records("secrets").len()), (vec![], 2));
}

#[test]
#[ignore = "needs a cluster"]
fn setup_covers_an_earlier_prune_and_a_release_that_was_installed_since() {
    uninstall();
    let scene = Scene::new("covered");
    scene.install("shop", &settings("shop"));
    setup("covered", "--prune").ok();
    create("covered", &as_secret(record("since", 1, "DEPLOYED", "covered", ""))).ok();
    assert_eq!(scene.audits("unprotected").unwrap()["level"], "note");
    // As an earlier version left it.
    scene.kubectl("delete configmap shop.tombstone");
    let finding = scene.audits("unprotected").unwrap();
    assert_eq!([&finding["level"], &finding["fix"]], ["warning", "tillerguard setup -n covered"]);

    let generation = tiller("covered")["metadata"]["generation"].take();
    setup("covered", "").ok();
    assert_eq!(scene.tombstones(), ["ConfigMap shop pruned", "ConfigMap since pruned"]);
    assert_eq!((scene.audits("unprotected"), &tiller("covered")["metadata"]["generation"]), (None, &generation));
    setup("covered", "").ok().says("Nothing to do");
}

#[test]
#[ignore = "needs a cluster"]
fn a_purge_through_a_forgotten_tiller_is_reported_until_someone_has_looked() {
    uninstall();
    let scene = Scene::new("forgotten");
    scene.install("shop", &settings("shop"));
    scene.store(&record("blog", 1, "DEPLOYED", "forgotten", ""));
    setup("forgotten", "").ok();
    scene.kubectl("delete configmap shop shop.v1 shop.v2");
    assert_eq!(scene.findings(), ["shop purged-elsewhere"]);
    setup("forgotten", "--prune").ok().says("may have purged it");
    assert!(scene.audits("purged-elsewhere").unwrap()["message"].as_str().unwrap().contains("of shop"));
    follow(&scene.run("migrate --yes").exits(1).says("Migrated 1 of 2"), "Then: ");
    assert_eq!((scene.findings(), scene.audits("purged-elsewhere")), (vec![], None));
}
