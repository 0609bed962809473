//! Helm 3 is handed nothing that Tiller's account could not have done.

use super::*;
use crate::conversion::stored::{DEPLOYED, SUPERSEDED, Stored, StoredChart};

const PRE_DELETE: i32 = 3;
const PRE_ROLLBACK: i32 = 7;

fn admin_binding(name: &str) -> String {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": name},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "User", "name": "deployer"}],
    })
    .to_string()
}

fn node_role(name: &str, verb: &str) -> Value {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name},
        "rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": [verb]}],
    })
}

impl Scene {
    /// Its Tiller may manage its own namespace, and nothing else.
    fn with_least_rights(namespace: &'static str) -> Self {
        let scene = Self::new(namespace);
        scene.kubectl(&format!("create rolebinding tiller --clusterrole admin --serviceaccount {namespace}:default"));
        scene
    }

    fn store_with_hook(&self, name: &str, hook: &str) {
        let stored = Stored { name, namespace: self.namespace, hooks: vec![(PRE_DELETE, hook)], ..Stored::default() };
        self.store(&stored.config_map(1, DEPLOYED));
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_hook_beyond_tillers_rights_runs_only_if_the_user_allows_it() {
    let scene = Scene::with_least_rights("forged-hook");
    scene.store_with_hook("forged", &admin_binding("forged-hook-forged"));
    scene.store_with_hook("honest", &node_role("forged-hook-honest", "list").to_string());
    scene.store_with_hook("plain", &settings("plain").to_string());
    let template =
        format!(r#"{{{{ if eq .Release.Service "Helm" }}}}{}{{{{ end }}}}"#, admin_binding("forged-hook-sly"));
    let chart = StoredChart { files: vec![("templates/a.yaml", template.as_bytes())], ..StoredChart::default() };
    scene.store(&Stored { name: "sly", namespace: "forged-hook", chart, ..Stored::default() }.config_map(1, DEPLOYED));
    assert_eq!(scene.findings(), ["forged escalates", "honest escalates", "sly escalates"]);
    scene.run("releases").exits(1).says("2 of 4 ready to migrate");

    scene.run("migrate --yes --allow-escalation forgot").exits(2).says("no release forgot");
    scene.run("migrate --yes --allow-escalation forged --drop-escalation forged").exits(2).says("choose one");
    let output = scene.run("migrate --yes").exits(1).says("Migrated 2 of 4");
    let output = output.says("as a pre-delete hook, to give ClusterRole cluster-admin to User deployer");
    follow_own(&output, "without that, run: ").says("left out: escalates: ClusterRoleBinding forged-hook-forged");
    scene.run("migrate --yes --allow-escalation honest").ok().says("to allow list on nodes");
    scene.run("migrate --yes").ok().says("Nothing to do");
    assert_eq!(scene.findings(), ["forged escalates", "sly escalates"], "their charts may still render it");
    let saved = scene.run("releases chart sly --dir sly").exits(1).says("escalates: store/templates/a.yaml");
    assert!(!saved.stdout.contains("helm upgrade"), "{saved:?}");
    let advice = saved.stdout.split_once("  tillerguard ").unwrap().1;
    let helm = program("tests/lab/helm", "3").run().ok().stdout;
    let rehearsal = tillerguard(advice).args(["--helm", helm.trim()]).run();
    rehearsal.exits(1).says("escalates: ClusterRoleBinding forged-hook-sly");

    scene.helm("uninstall forged honest plain");
    assert!(!exists("clusterrolebinding/forged-hook-forged"));
    assert!(exists("clusterrole/forged-hook-honest") && exists("-n forged-hook configmap/plain"));
}

#[test]
#[ignore = "needs a cluster"]
fn a_rollback_neither_deletes_nor_widens_what_is_beyond_tillers_rights() {
    let scene = Scene::with_least_rights("widened");
    let live = create("widened", &node_role("widened", "list")).ok().json();
    let (binding, victim) = (admin_binding("widened"), new_namespace("widened-victim"));
    kubectl("-n widened-victim create secret generic key --from-literal key=not-yours").run().ok();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key", "namespace": victim}});
    let old = format!("---\n{}\n---\n{binding}\n---\n{secret}", node_role("widened", "*"));
    let shop = Stored { name: "shop", namespace: "widened", ..Stored::default() };
    let hooks = vec![(PRE_ROLLBACK, binding.as_str())];
    scene.store(&Stored { manifest: &old, hooks, ..shop.clone() }.config_map(1, SUPERSEDED));
    scene.store(&Stored { manifest: &node_role("widened", "list").to_string(), ..shop }.config_map(2, DEPLOYED));

    scene.run("migrate --yes").ok().says("it is written as it is now").says("the pre-rollback hooks");
    assert!(!scene.helm("get manifest shop --revision 1").stdout.contains("Secret"));
    scene.helm("rollback shop 1");
    let now = get("clusterrole/widened");
    assert_eq!([&now["metadata"]["uid"], &now["rules"]], [&live["metadata"]["uid"], &live["rules"]]);
    scene.helm("uninstall shop");
    assert!(exists("-n widened-victim secret/key") && !exists("clusterrolebinding/widened"));
    assert!(!exists("clusterrole/widened"), "it was the release's");
}

#[test]
#[ignore = "needs a cluster"]
fn a_second_migrate_mends_our_records_and_none_of_helms() {
    let scene = Scene::with_least_rights("mended");
    let binding = admin_binding("mended");
    create("mended", &node_role("mended", "list")).ok();
    let taken = node_role("mended", "*").to_string();
    let hooks = vec![(PRE_DELETE, binding.as_str())];
    let shop = Stored { name: "shop", namespace: "mended", manifest: &taken, hooks, ..Stored::default() };
    scene.store(&shop.config_map(1, DEPLOYED));
    scene.store_with_hook("blog", &binding);
    scene.store_with_hook("rolled", &binding);
    // This leaves what the last release wrote: whole records, and no note of a decision.
    scene.run("migrate --yes --allow-escalation shop --allow-escalation blog --allow-escalation rolled").ok();
    scene.helm("rollback rolled 1");
    scene.kubectl("annotate secrets -l tillerguard.dev/set-aside tillerguard.dev/escalation-");
    let chart = scene.folder.path().join("chart");
    std::fs::create_dir_all(chart.join("templates")).unwrap();
    std::fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: new, version: 1.0.0}").unwrap();
    std::fs::write(chart.join("templates/a.yaml"), node_role("mended-by-helm", "get").to_string()).unwrap();
    scene.helm(&format!("upgrade blog {}", chart.display()));
    // The changelog's way for a Tiller that has been retired.
    scene.run("retire --backup all --yes").ok();
    scene.run("releases import --file all --yes").ok();
    let helms_own = get("-n mended secret/sh.helm.release.v1.blog.v2");
    assert_eq!(scene.findings(), ["rolled escalates", "shop escalates", "shop escalates"]);

    let output = scene.run("migrate --yes").exits(1).says("mend blog").says("refused: shop: escalates");
    let output = output.says("a rollback has copied it into revision 2, which is Helm 3's own");
    follow_own(&output, "without that, run: ").says("out of 1 Helm 3 records, and unmark 1 objects");
    scene.run("migrate --yes").ok().says("Nothing to do");
    assert_eq!(get("-n mended secret/sh.helm.release.v1.blog.v2"), helms_own);
    assert_eq!(scene.helm("history blog -o json").json()[0]["status"], "superseded");
    assert!(get("clusterrole/mended")["metadata"]["annotations"].is_null());

    scene.helm("rollback blog 1");
    scene.helm("uninstall blog shop");
    assert!(exists("clusterrole/mended") && !exists("clusterrolebinding/mended"));
}
