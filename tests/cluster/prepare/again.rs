//! A second run, after the cluster or the folder has moved on.

use std::fs::{self, File};

use serde_json::{Value, json};

use super::{Installed, SETTINGS};
use crate::rehearse::Scene;
use crate::support::Run;

fn colour(scene: &Scene) -> Value {
    scene.get("configmap/shop")["data"]["colour"].take()
}

#[test]
#[ignore = "needs a cluster"]
fn what_has_gone_stale_is_saved_again() {
    let scene = Scene::new("prepare-stale", 3);
    Installed::settings("shop").install(&scene);
    scene.prepare("").run().ok().says("[1/1] shop").says("The passwords are in saved/*/*/values.yaml");
    fs::write(scene.saved("shop/notes.txt"), "mine").unwrap();

    let green = SETTINGS.replace("blue", "green");
    Installed { values: "colour: green", files: &[("templates/settings.yaml", &green)], ..Installed::settings("shop") }
        .upgrade_record(&scene);
    scene.patch("configmap/shop", &json!({"data": {"colour": "green"}}));
    scene.prepare("").run().ok().says("saved again");
    assert!(scene.read_saved("shop/prepared.json").contains("\"revision\": 2"));
    scene.patch("configmap/shop", &json!({"data": {"colour": "pink"}}));
    scene.prepare("").run().ok().says("saved again").says("kept: ConfigMap");
    scene.migrate("");
    scene.upgrade_to_saved("shop", "").ok();
    assert_eq!(colour(&scene), "pink");
    scene.prepare("").run().ok().says("as it was saved");

    // Someone upgrades with another value, and someone else has only a clone.
    scene.upgrade_to_saved("shop", "--set colour=grey").ok();
    scene.prepare("").run().ok().says("saved again");
    fs::remove_file(scene.saved("shop/values.yaml")).unwrap();
    scene.prepare("").run().ok().says("saved again");
    scene.upgrade_to_saved("shop", "").ok();
    assert_eq!((colour(&scene), scene.read_saved("shop/notes.txt")), (json!("grey"), "mine".into()));

    scene.write("next/Chart.yaml", "{apiVersion: v2, name: store, version: 2.0.0}");
    scene.write(
        "next/templates/a.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: shop}, data: {colour: black}}",
    );
    scene.helm("upgrade shop ./next").ok();
    scene.prepare("").run().exits(1).says("its saved chart is stale: Helm 3 runs another chart now");
    assert!(!fs::read_to_string(scene.home.path().join("saved/helmfile.yaml")).unwrap().contains("shop"));
    scene.helm("uninstall shop").ok();
    scene.prepare("").run().exits(1).says("it is no longer deployed there");
    fs::remove_dir_all(scene.saved("shop")).unwrap();
    scene.prepare("").run().ok().says("skipped: it is uninstalled");
}

#[test]
#[ignore = "needs a cluster"]
fn no_edited_file_is_overwritten() {
    let scene = Scene::new("prepare-edited", 3);
    for name in ["blog", "shop", "wiki"] {
        Installed::settings(name).install(&scene);
    }
    scene.write("saved/.gitignore", "mine\n");
    scene.prepare("blog shop").run().ok();
    assert!(!scene.in_git().contains("colour: blue"));
    // Git's line ends are no edit.
    let template = "blog/chart/templates/settings.yaml";
    fs::write(scene.saved(template), scene.read_saved(template).replace('\n', "\r\n")).unwrap();
    let values = scene.read_saved("shop/values.yaml") + "# Mine.\n";
    fs::write(scene.saved("shop/values.yaml"), &values).unwrap();
    let helmfile = scene.write("saved/helmfile.yaml", "releases: []\n");
    scene.write(&format!("saved/{}/wiki/values.yaml", scene.namespace), "mine");
    for name in ["blog", "shop"] {
        scene.patch(&format!("configmap/{name}"), &json!({"data": {"colour": "pink"}}));
    }

    let report =
        scene.prepare("-o json").run().exits(2).says("holds files that prepare did not write").says("It lacks");
    assert_eq!(
        scene.effects(&report),
        ["shop undoes-live-change ConfigMap shop data.colour", "shop changes-data ConfigMap shop data.colour"]
    );
    assert!(scene.read_saved("blog/values.yaml").contains("pink"));
    Installed::settings("shop").upgrade_record(&scene);
    scene.prepare("shop").run().exits(1).says("you have edited values.yaml").says("its saved chart is stale");
    assert_eq!([scene.read_saved("shop/values.yaml"), scene.read_saved("wiki/values.yaml")], [values, "mine".into()]);
    assert_eq!(fs::read_to_string(helmfile).unwrap(), "releases: []\n");
}

#[test]
#[ignore = "needs a cluster"]
fn a_folder_of_another_cluster_or_run_is_refused() {
    let scene = Scene::new("prepare-folder", 3);
    Installed::settings("shop").install(&scene);
    scene.prepare("").run().ok();
    let lock = File::open(scene.home.path().join("saved")).unwrap();
    lock.lock().unwrap();
    scene.prepare("").run().exits(2).says("another prepare is at work");
    drop(lock);

    let path = scene.home.path().join("saved/prepared.json");
    let mut state: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    assert_eq!(state["cluster"]["uid"].as_str().map(str::len), Some(64));
    (state["cluster"]["uid"], state["cluster"]["context"]) = (json!("another"), json!("staging"));
    fs::write(&path, state.to_string()).unwrap();
    scene.prepare("").run().exits(2).says("another cluster, whose context was staging");
    fs::write(&path, r#"{"version": 2}"#).unwrap();
    scene.prepare("").run().exits(2).says("a later tillerguard");
    scene.tillerguard("prepare --dir new --helm /bin/false").run().exits(2).says("Install Helm 3.9 or later");
}
