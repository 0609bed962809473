//! `migrate` and `retire`: who owns what, before and after. `conversion` judges what the records become.

mod escalation;
mod import;
mod ownership;
mod pruned;
mod refused_writes;
mod rights;
mod tombstones;

use std::sync::Arc;

use serde_json::{Value, json};

use crate::lab::*;
use crate::proxy::{Kubelet, Proxy};
use crate::releases::*;
use crate::running::{Running, follow};
use crate::setup::{setup, tiller};
use crate::support::*;

/// A Tiller whose releases deploy to its own namespace.
struct Scene {
    proxy: Arc<Proxy>,
    namespace: &'static str,
    folder: tempfile::TempDir,
    _kubelet: Kubelet,
}

fn settings(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {"app.kubernetes.io/managed-by": "Tiller"}}})
}

impl Scene {
    fn new(namespace: &'static str) -> Self {
        let proxy = Proxy::start();
        let kubelet = Kubelet::start(&proxy);
        old_install(&proxy, namespace, "warn", 1, &[]);
        Self { proxy, namespace, folder: tempfile::tempdir().unwrap(), _kubelet: kubelet }
    }

    /// Two revisions of a release that holds one object.
    fn install(&self, name: &str, object: &Value) {
        kubectl(&format!("-n {} apply -f -", self.namespace)).feed(object.to_string()).ok();
        for (revision, status) in [(1, "SUPERSEDED"), (2, "DEPLOYED")] {
            self.store(&record(name, revision, status, self.namespace, &object.to_string()));
        }
    }

    fn store(&self, record: &Value) {
        self.proxy.create(&path(self.namespace, "configmaps"), record);
    }

    fn run(&self, words: &str) -> Output {
        tillerguard(&format!("{words} -n {}", self.namespace)).current_dir(&self.folder).run()
    }

    fn kubectl(&self, words: &str) -> Output {
        kubectl(&format!("-n {} {words}", self.namespace)).run().ok()
    }

    fn helm(&self, words: &str) -> Output {
        let helm = program("tests/lab/helm", "3").run().ok().stdout;
        program(helm.trim(), &format!("{words} -n {}", self.namespace)).run().ok()
    }

    fn records(&self, plural: &str) -> Records {
        records(&self.proxy, self.namespace, plural)
    }

    fn states(&self) -> Vec<String> {
        let listed = self.run("releases -o json").json();
        let state =
            |release: &Value| format!("{} {}", release["name"].as_str().unwrap(), release["state"].as_str().unwrap());
        listed["releases"].as_array().unwrap().iter().map(state).collect()
    }

    /// The rules of what `releases` finds, each after its release's name.
    fn findings(&self) -> Vec<String> {
        let mut found = Vec::new();
        for release in self.run("releases -o json").json()["releases"].as_array().unwrap() {
            let findings = release["findings"].as_array().unwrap().iter();
            found.extend(
                findings.map(|one| format!("{} {}", release["name"].as_str().unwrap(), one["rule"].as_str().unwrap())),
            );
        }
        found
    }

    fn file(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    fn metadata(&self, name: &str) -> Value {
        let metadata = get(&format!("-n {} configmap {name}", self.namespace))["metadata"].take();
        json!([metadata["uid"], metadata["labels"], metadata["annotations"]])
    }
}

/// Runs the tillerguard command that follows `lead`, up to a comment or the end of its line.
#[track_caller]
fn follow_own(output: &Output, lead: &str) -> Output {
    let text = format!("{}{}", output.stdout, output.stderr);
    let advice = text.split_once(&format!("{lead}tillerguard ")).unwrap_or_else(|| panic!("no {lead:?} in {text}")).1;
    tillerguard(&format!("{} --yes", advice.split(['#', '\n']).next().unwrap())).run().ok()
}

#[test]
#[ignore = "needs a cluster"]
fn a_release_goes_to_helm_3_with_its_twins_and_comes_back_as_it_was() {
    uninstall();
    let scene = Scene::new("there-and-back");
    scene.install("shop", &settings("shop"));
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "there-and-back"}});
    scene.install("blog", &role);
    setup(scene.namespace, "").ok();
    let (before, metadata) = (scene.records("secrets"), scene.metadata("shop"));

    scene.run("migrate --dry-run").ok().says("outside there-and-back: ClusterRole there-and-back");
    scene.run("migrate").exits(2).says("--yes");
    assert_eq!(scene.states(), ["blog helm2", "shop helm2"]);
    scene.run("releases export --file before").ok();
    let advice = scene.run("migrate shop --yes").ok().stdout;
    scene.run("releases import --file before --yes").exits(2).says("shop has been migrated");
    scene.run("releases export --file after").ok();
    scene
        .helm(advice.lines().find_map(|line| line.strip_prefix("  helm ")).unwrap())
        .says("superseded")
        .says("deployed");
    assert_eq!(scene.states(), ["blog helm2", "shop migrated"]);
    let marked = scene.metadata("shop");
    assert_eq!(
        json!([marked[0], marked[1], marked[2]["meta.helm.sh/release-name"]]),
        json!([metadata[0], {"app.kubernetes.io/managed-by": "Helm"}, "shop"])
    );

    // Neither storage shows it to Tiller again, whichever way setup goes.
    for flags in ["--undo", ""] {
        setup(scene.namespace, flags).ok();
        for plural in ["configmaps", "secrets"] {
            assert_eq!(scene.records(plural).into_keys().collect::<Vec<_>>(), ["blog.v1", "blog.v2"]);
        }
    }
    scene.run("migrate shop --yes").ok().says("Nothing to do");
    scene.run("migrate --undo --yes").ok().says("give shop back to Tiller");
    assert_eq!((scene.records("secrets"), scene.metadata("shop")), (before, metadata));
    assert!(
        !exists("-n there-and-back secrets -l owner=helm")
            && !exists("-n there-and-back secrets -l tillerguard.dev/set-aside")
    );
    scene.run("releases import --file after --yes").ok();
    assert!(!exists("-n there-and-back secrets -l tillerguard.dev/set-aside=migrated"));
}

#[test]
#[ignore = "needs a cluster"]
fn tiller_can_not_write_a_migrated_release_again_from_1_19() {
    let scene = Scene::new("old-pipeline");
    scene.install("shop", &settings("shop"));
    scene.run("migrate --yes").ok();
    let failed = record("shop", 1, "FAILED", scene.namespace, "");
    for record in [failed.clone(), as_secret(failed)] {
        kubectl("-n old-pipeline replace -f -").feed(record.to_string()).exits(1).says("immutable");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn an_undo_is_refused_once_either_helm_has_used_the_release() {
    let scene = Scene::new("used");
    for name in ["diverged", "kept", "rolled", "untouched", "uninstalled"] {
        scene.install(name, &settings(name));
    }
    scene.run("migrate --yes").ok();
    scene.helm("rollback rolled 1");
    scene.helm("uninstall kept --keep-history");
    scene.helm("uninstall uninstalled");
    scene.kubectl("delete configmap diverged.v1");
    scene.store(&record("diverged", 1, "FAILED", scene.namespace, ""));

    let output = scene.run("migrate --undo --yes").exits(1).says("refused: uninstalled: Helm 3 has uninstalled it");
    let output = output.says("refused: rolled: Helm 3 has upgraded, rolled back").says("refused: kept: Helm 3 has");
    assert_eq!(
        scene.states(),
        ["diverged diverged", "kept migrated", "rolled migrated", "uninstalled migrated", "untouched helm2"]
    );
    scene.run("retire --backup all --abandon untouched --yes").exits(1).says("diverged has diverged");
    follow(&output.says("refused: diverged: Helm 2 has written"), "&& ");
    scene.run("migrate diverged --yes").ok().says("keep Tiller from writing diverged.v1 again");
}

#[test]
#[ignore = "needs a cluster"]
fn a_release_with_a_fault_is_refused_whole_and_the_others_go_on() {
    let (scene, other) = (Scene::new("refusing"), Scene::new("refusing-too"));
    for name in ["good", "pending", "corrupt", "bomb", "foreign", "named", "first", "twice", "copied"] {
        scene.install(name, &settings(name));
    }
    scene.store(&record("pending", 3, "PENDING_UPGRADE", "refusing", ""));
    scene.store(&record("homeless", 1, "DEPLOYED", "refusing-gone", ""));
    scene.kubectl(r#"patch configmap corrupt.v1 -p '{"data": {"release": "H4sIAAAA"}}'"#);
    kubectl("-n refusing replace -f -")
        .feed(record("bomb", 1, "SUPERSEDED", "refusing", &" ".repeat(33 << 20)).to_string())
        .ok();
    let foreign = json!({"data": record("someone", 1, "SUPERSEDED", "refusing", "")["data"]});
    scene.kubectl(&format!("patch configmap foreign.v1 -p '{foreign}'"));
    let mut copy = record("copied", 2, "DEPLOYED", "refusing", "");
    copy["metadata"]["name"] = json!("backup-copied.v2");
    scene.store(&copy);
    // Helm 3 has a release of one name, and another that owns an object.
    let chart = scene.folder.path().join("chart");
    std::fs::create_dir_all(chart.join("templates")).unwrap();
    std::fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: new, version: 1.0.0}").unwrap();
    scene.helm(&format!("install named {}", chart.display()));
    std::fs::write(chart.join("templates/a.yaml"), settings("modern").to_string()).unwrap();
    scene.helm(&format!("install modern {}", chart.display()));
    scene.store(&record("taker", 1, "DEPLOYED", "refusing", &settings("modern").to_string()));
    // Another Tiller has a release with one of these objects, and has migrated one of the same name.
    other.store(&record("second", 1, "DEPLOYED", "refusing", &settings("first").to_string()));
    other.store(&record("twice", 1, "DEPLOYED", "refusing", ""));
    other.run("migrate twice --yes").ok();

    scene.run("migrate good.v2 --yes").exits(2).says("Give the release's name: good");
    scene.run("migrate second --yes").exits(2).says("give -n refusing-too");
    let mut before = scene.records("configmaps");
    let mut output = scene.run("migrate --yes").exits(1).says("Migrated 1 of 11");
    for (release, cause) in [
        ("pending", "PENDING_UPGRADE"),
        ("homeless", "namespace does not exist"),
        ("corrupt", "corrupt.v1 can't be read"),
        ("bomb", "32 MiB"),
        ("foreign", "is not what its name and labels say"),
        ("named", "name is taken"),
        ("taker", "belongs to the Helm 3 release refusing/modern"),
        ("first", "also belongs to the deployed release second"),
        ("twice", "name is taken"),
        ("copied", "both labelled as revision 2"),
    ] {
        let line = output.stdout.lines().find(|line| line.starts_with(&format!("refused: {release}: ")));
        assert!(line.is_some_and(|line| line.contains(cause)), "{release}: {output:?}");
    }
    before.retain(|name, _| !name.starts_with("good."));
    assert_eq!(scene.records("configmaps"), before);
    assert_eq!(scene.metadata("first")[1], settings("")["metadata"]["labels"]);

    output = scene.run("migrate pending homeless named --dry-run").exits(1);
    for lead in ["&& ", "there. Run: ", "its records: "] {
        follow(&output, lead);
    }
    scene.kubectl("label configmap first app.kubernetes.io/instance=first");
    scene.run("migrate pending homeless named first --yes").ok();
}

#[test]
#[ignore = "needs a cluster"]
fn a_releases_namespace_is_not_taken_for_tillers() {
    let scene = Scene::new("tillers-own");
    scene.store(&record("shop", 1, "DEPLOYED", new_namespace("releases-own"), ""));
    for words in ["migrate --yes", "retire --backup all --yes", "releases export --file all"] {
        tillerguard(&format!("{words} -n releases-own"))
            .current_dir(&scene.folder)
            .run()
            .exits(2)
            .says("give -n tillers-own");
    }
    scene.kubectl(r#"patch deployment tiller-deploy --type json -p '[{"op": "add", "path": "/spec/template/spec/containers/0/args", "value": ["--storage=sql"]}]'"#);
    scene.kubectl("delete configmap shop.v1");
    scene.run("migrate --yes").exits(2).says("sql storage");
    scene.run("retire --backup all --yes").exits(2).says("SQL");
}

#[test]
#[ignore = "needs a cluster"]
fn after_a_kill_helm_3_holds_back_and_retire_waits() {
    let scene = Scene::new("half-way");
    scene.install("shop", &settings("shop"));
    // Both records go aside, and the first is deleted.
    assert!(scene.proxy.kill_after_write_of("configmaps/shop.v", 1, "migrate -n half-way --yes"));
    assert_eq!(scene.helm("list -o json").json(), json!([]));
    assert_eq!(scene.states(), ["shop helm2"]);
    scene.run("retire --backup all --yes").exits(1).says("is not finished");
    scene.run("migrate --yes").ok();
    assert_eq!(scene.helm("list -o json").json()[0]["revision"], "2");
}

#[test]
#[ignore = "needs a cluster"]
fn retire_removes_what_is_tillers_and_keeps_the_next_one_out() {
    let (_guard, scene) = (Guard::start(), Scene::new("retired"));
    scene.install("shop", &settings("shop"));
    scene.install("relic", &settings("relic"));
    scene.store(&record("deleted", 1, "DELETED", "retired", ""));
    scene.kubectl("create rolebinding old-rights --clusterrole admin --serviceaccount retired:default");
    scene.kubectl("expose deployment tiller-deploy --port 44134");
    setup("retired", "").ok();
    eventually("Tiller is hardened", || {
        scene.kubectl("delete pods -l !tillerguard.dev/hardened");
        exists("-n retired secret/tillerguard-tls")
    });
    let _person = Person::logged_in("pensioner", "retired");

    scene.run("retire --backup all --yes").exits(1).says("shop has not been migrated").says("relic has not");
    scene.run("migrate shop --yes").ok();
    scene.run("retire --backup all --abandon relics --yes").exits(2).says("no release relics");
    std::fs::write(scene.folder.path().join("mine"), "my notes").unwrap();
    scene.run("retire --backup mine --abandon relic --yes").exits(2).says("not a file from");
    scene.run("retire --backup all --abandon relic --dry-run").ok().says("delete Deployment");
    assert_eq!(tiller("retired")["spec"]["replicas"], 1);

    let relic = scene.records("secrets");
    let words = format!("retire -n retired --backup {}/all --abandon relic --yes", scene.folder.path().display());
    assert!(scene.proxy.kill_after_write_of("secrets/relic.v", 1, &words));
    let backup = std::fs::read(scene.folder.path().join("all")).unwrap();
    let output = tillerguard(&words).run().ok().says("is retired");
    tillerguard(&words).run().ok().says("Nothing to do");
    assert_eq!(std::fs::read(scene.folder.path().join("all")).unwrap(), backup);

    follow(&output, "needs it:\n  ");
    assert!(
        !exists("-n retired deployments,services,roles,rolebindings") && !exists("-n retired serviceaccount/tiller")
    );
    let names = scene.kubectl("get secrets,configmaps -o name").stdout;
    let mut names: Vec<&str> =
        names.lines().filter(|name| !name.contains("-token-") && !name.contains("kube-root-ca")).collect();
    names.sort_unstable();
    assert_eq!(
        names,
        [
            "configmap/deleted.tombstone",
            "configmap/relic",
            "configmap/relic.tombstone",
            "configmap/relic.v1",
            "configmap/shop",
            "configmap/shop.tombstone",
            "configmap/shop.v1",
            "secret/deleted.tombstone",
            "secret/relic.tombstone",
            "secret/relic.v1",
            "secret/sh.helm.release.v1.shop.v1",
            "secret/sh.helm.release.v1.shop.v2",
            "secret/shop.tombstone",
            "secret/shop.v1",
        ]
    );
    assert_eq!(scene.run("certs -o json").ok().json()["certificates"][0]["revoked"], true);
    assert!(exists(&crate::certificates::stored("ca", "retired")));
    try_out("retired", &workload("Deployment", &safe_pod())).exits(1).says("retired").says("Helm 3");
    assert_eq!(audited("retired"), [""; 0]);
    assert!(!exists("-n retired events --field-selector type=Warning,source=tillerguard"));

    scene.run("releases import --file all --yes").ok();
    assert_eq!(scene.records("secrets"), relic);
    // The records have returned to Secrets alone.
    assert_eq!(["deleted", "relic", "shop"].map(|name| tombstones("retired", name)), [1, 1, 2]);
    assert!(exists("-n retired configmap/relic.tombstone") && !exists("-n retired configmap/relic.v1"));
}

#[test]
#[ignore = "needs a cluster"]
fn retire_starts_tiller_again_if_it_wrote_while_it_was_stopping() {
    let (_guard, scene) = (Guard::start(), Scene::new("last-minute"));
    setup("last-minute", "").ok();
    let pod = LingeringPod::of("last-minute");
    let mut running =
        Running::start(&format!("retire -n last-minute --yes --backup {}/all", scene.folder.path().display()));
    eventually("Tiller is stopping", || tiller("last-minute")["spec"]["replicas"] == 0);
    create("last-minute", &as_secret(record("late", 1, "DEPLOYED", "last-minute", ""))).ok();
    drop(pod);
    running.wait().exits(2).says("late.v1 changed").says("started again as it was");
    eventually("Tiller has a pod again", || exists("-n last-minute pods"));
    assert!(exists("-n last-minute secret/late.v1"));
    assert!(get("namespace last-minute")["metadata"]["labels"]["tillerguard.dev/retired"].is_null());
}

#[test]
#[ignore = "needs a cluster"]
fn a_release_that_a_rolled_back_tiller_has_purged_is_not_revived() {
    uninstall();
    let scene = Scene::new("revenant");
    scene.install("shop", &settings("shop"));
    setup("revenant", "").ok();
    eventually("it is rolled back", || kubectl("-n revenant rollout undo deployment/tiller-deploy").run().code == 0);
    scene.kubectl("rollout status deployment/tiller-deploy");
    scene.kubectl("delete configmaps -l NAME=shop");
    scene.run("migrate --yes").exits(1).says("if they were purged");
    scene.run("retire --backup all --yes").exits(2).says("if they were purged");
}
