//! Old releases and charts, fitted to today's Kubernetes. Real Helm 3 and 4 are the judges.

mod groups;
mod saved_chart;
mod selectors;
pub mod stored;
mod surroundings;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use self::stored::{DELETED, DEPLOYED, FAILED, PENDING_UPGRADE, SUPERSEDED, Stored, StoredChart};
use crate::lab::{create, exists, get, kubectl, minor_version, new_namespace};
use crate::support::{Run, program, tillerguard};

const PRE_ROLLBACK: i32 = 7;
const WEB: &str = "
apiVersion: extensions/v1beta1
kind: Deployment
metadata: {name: web, labels: {heritage: SERVICE}}
spec:
  template:
    metadata: {labels: {app: web, heritage: SERVICE}}
    spec: {containers: [{name: app, image: app}]}
---
apiVersion: apps/v1beta1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db
  replicas: 0
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: app, image: app}]}}
  volumeClaimTemplates:
    - metadata: {name: data, labels: {heritage: SERVICE}}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
";

/// With a home of its own, our plugin, and the tillerguard under test on its path.
struct Helm {
    path: String,
    home: TempDir,
}

impl Helm {
    fn new(major: u32) -> Self {
        let path = program("tests/lab/helm", &major.to_string()).run().ok().stdout.trim().to_owned();
        let helm = Self { path, home: tempfile::tempdir().unwrap() };
        if major == 4 {
            tillerguard("post-render --write-plugin").arg(helm.home.path().join("helm4-plugins")).run().ok();
        }
        helm
    }

    fn command(&self, words: &str) -> Command {
        let ours = Path::new(env!("CARGO_BIN_EXE_tillerguard")).parent().unwrap();
        let mut command = program(&self.path, words);
        command.env("PATH", format!("{}:{}", ours.display(), std::env::var("PATH").unwrap()));
        command.envs(["HELM_DATA_HOME", "HELM_CONFIG_HOME", "HELM_CACHE_HOME"].map(|name| (name, self.home.path())));
        command.env("HELM_PLUGINS", self.home.path().join("helm4-plugins"));
        command
    }

    /// What a person sees, all of it as standard output.
    fn on_terminal(&self, words: &str) -> crate::support::Output {
        let mut script = program("script", "--quiet --return /dev/null --command");
        script.arg(format!("{} {}", self.path, words.trim()));
        script.envs(self.command("").get_envs().map(|(name, value)| (name, value.unwrap()))).run()
    }

    /// Saves the release's chart, and returns the upgrade that `releases chart` advises.
    fn advised_upgrade(&self, namespace: &str, release: &str) -> String {
        let mut save = tillerguard(&format!("releases chart -n {namespace} {release} --dir"));
        let advice = save.arg(self.home.path().join("chart")).run().ok().stdout;
        advice.split_once("  helm ").unwrap().1.to_owned()
    }
}

/// Stores a superseded and a deployed revision in the release's own namespace, and makes the manifest's objects.
fn install(stored: &Stored<'_>) {
    let namespace = stored.namespace;
    create(namespace, &stored.config_map(1, SUPERSEDED)).ok();
    create(namespace, &stored.config_map(2, DEPLOYED)).ok();
    if !stored.manifest.is_empty() {
        kubectl(&format!("-n {namespace} create -f -")).feed(post_render(namespace, stored.manifest)).ok();
    }
}

fn post_render(namespace: &str, manifest: &str) -> String {
    tillerguard(&format!("post-render -n {namespace}")).feed(manifest).ok().stdout
}

fn migrate(namespace: &str) -> crate::support::Output {
    tillerguard(&format!("migrate -n {namespace} --yes")).run().ok()
}

/// Runs a command that was printed as advice.
fn follow(command: &str) {
    match command.trim().split_once(' ').unwrap() {
        ("tillerguard", words) => tillerguard(words).run().ok(),
        (other, words) => program(other, words).run().ok(),
    };
}

fn serve_kind(group: &str, kind: &str, version: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = [json!({"name": version, "served": true, "storage": true, "schema": schema})];
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions},
    });
    create("default", &definition).ok();
    kubectl(&format!("wait --for=condition=Established crd/{plural}.{group}")).run().ok();
    crate::support::eventually("it is listed", || kubectl("get --raw /apis").run().stdout.contains(group));
}

/// The UID and spec of each object of a manifest that exists.
fn live_state(namespace: &str, manifest: &str) -> Vec<Value> {
    let found = kubectl(&format!("-n {namespace} get --ignore-not-found -o json -f -")).feed(manifest).ok();
    let objects = if found.stdout.is_empty() { Vec::new() } else { found.json()["items"].as_array().unwrap().clone() };
    objects.iter().map(|object| json!([object["metadata"]["uid"], object["spec"], object["webhooks"]])).collect()
}

/// Before Kubernetes 1.22, only the first rows: the others are still served there, or came later.
fn each_removed_api() -> String {
    let is_removed = |document: &&str| minor_version() >= 22 || !document.contains("networking.k8s.io/v1beta1");
    include_str!("../removed-apis/old.yaml").split("---\n").take_while(is_removed).collect::<Vec<_>>().join("---\n")
}

#[test]
#[ignore = "needs a cluster"]
fn helm_3_manages_a_release_of_each_removed_api() {
    manages_each_removed_api(3);
}

// Helm 4 does not support old servers, and on 1.17 its wait for a hook does not end.
#[test]
#[ignore = "needs a cluster"]
fn helm_4_manages_a_release_of_each_removed_api_from_1_22() {
    manages_each_removed_api(4);
}

fn manages_each_removed_api(major: u32) {
    let (helm, name) = (Helm::new(major), format!("removed-apis-{major}"));
    let (namespace, manifest) = (new_namespace(&name), each_removed_api());
    let hook = "apiVersion: extensions/v1beta1\nkind: NetworkPolicy\nmetadata: {name: hook}\nspec: {podSelector: {}}";
    let chart = StoredChart { files: vec![("templates/all.yaml", manifest.as_bytes())], ..StoredChart::default() };
    let hooks = vec![(PRE_ROLLBACK, hook)];
    install(&Stored { name: "shop", namespace, manifest: &manifest, chart, hooks, ..Stored::default() });
    let converted = post_render(namespace, &manifest);
    let before = live_state(namespace, &converted);
    assert!(before.len() >= if minor_version() >= 22 { 34 } else { 12 });

    // Many of these kinds are beyond Tiller's rights. Each agrees with the live one, but for a slice's old topology.
    let mut escalating = findings(namespace).remove(0);
    escalating.retain(|finding| finding["rule"] == "escalates");
    let slice = format!("EndpointSlice {namespace}/converted");
    assert!(escalating.iter().all(|finding| finding["object"] == slice), "{escalating:?}");
    tillerguard(&format!("migrate -n {namespace} --yes --allow-escalation shop")).run().ok();
    helm.command(&format!("rollback shop 1 -n {namespace}")).run().ok();
    assert!(exists(&format!("-n {namespace} networkpolicy/hook")));
    helm.command(&helm.advised_upgrade(namespace, "shop")).run().ok();
    live_state(namespace, &converted).iter().zip(&before).for_each(|(after, before)| assert_eq!(after, before));

    // The stored bodies, and not only the patches from them, are good enough to make the objects.
    let stored = helm.command(&format!("get manifest shop --revision 1 -n {namespace}")).run().ok().stdout;
    helm.command(&format!("uninstall shop -n {namespace}")).run().ok();
    crate::support::eventually("nothing is left", || live_state(namespace, &converted).is_empty());
    if minor_version() >= 27 {
        kubectl(&format!("-n {namespace} create --dry-run=server --validate=strict -f -")).feed(stored).ok();
    }
}

#[test]
#[ignore = "needs a cluster"]
fn the_items_of_a_typed_list_are_converted_and_marked() {
    let (helm, namespace) = (Helm::new(3), new_namespace("typed-list"));
    let manifest = "
apiVersion: rbac.authorization.k8s.io/v1beta1
kind: RoleList
items: [{metadata: {name: reader}, rules: [{apiGroups: [''], resources: [pods], verbs: [get]}]}]
---
apiVersion: extensions/v1beta1
kind: NetworkPolicyList
items: []
";
    create(namespace, &Stored { name: "shop", namespace, manifest, ..Stored::default() }.config_map(1, DEPLOYED)).ok();
    kubectl(&format!("-n {namespace} create role reader --verb get --resource pods")).run().ok();
    migrate(namespace);
    let role = format!("-n {namespace} role/reader");
    assert_eq!(get(&role)["metadata"]["annotations"]["meta.helm.sh/release-name"], "shop");
    helm.command(&format!("uninstall shop -n {namespace}")).run().ok();
    assert!(!exists(&role));
}

#[test]
#[ignore = "needs a cluster"]
fn a_frozen_label_is_found_and_the_advice_gets_the_upgrade_through() {
    for major in [3, 4] {
        let (helm, name) = (Helm::new(major), format!("frozen-{major}"));
        let (namespace, manifest) = (new_namespace(&name), WEB.replace("SERVICE", "Tiller"));
        let template = WEB.replace("SERVICE", "{{ .Release.Service }}");
        let requirements = b"dependencies: [{name: web, alias: front, version: 1.x}, {name: unused, version: 1.x}]";
        let files = vec![("templates/web.yaml", template.as_bytes())];
        let subcharts = vec![StoredChart { name: "front", files, ..StoredChart::default() }];
        let chart = StoredChart { files: vec![("requirements.yaml", requirements)], subcharts, ..<_>::default() };
        install(&Stored { name: "shop", namespace, manifest: &manifest, chart, ..Stored::default() });
        let converted = post_render(namespace, &manifest);
        let before = live_state(namespace, &converted);

        let fix = findings(namespace)[0].iter().find(|found| found["rule"] == "frozen-label").unwrap()["fix"].clone();
        migrate(namespace).says("frozen-label");
        let upgrade = helm.advised_upgrade(namespace, "shop");
        assert!(upgrade.trim().ends_with(fix.as_str().unwrap().rsplit("` ").next().unwrap()));
        helm.command(upgrade.split(" --post-renderer").next().unwrap()).run().exits(1).says("UPGRADE FAILED");
        helm.command(&upgrade).run().ok();
        assert_eq!(live_state(namespace, &converted), before);
        assert_eq!(get(&format!("-n {namespace} deployment web"))["metadata"]["labels"]["heritage"], "Helm");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn values_mean_what_helm_reads_in_their_text() {
    let values = "
words: [y, No, ON, yEs, 'on', ~, 2019-01-02, 1:30, 1.2.3, '0755', \"\\x85\\u2028\", -inf, 0x]
numbers: [0755, 089, 0x1F, 0o17, -0b11, 1_000, 1e3, 1.10, .5, 2., +3, 12345678901234567890]
tags: [!!str 1, !!int '2', !!binary aGk=]
on: a key
010: another
twice: 1
twice: 2
base: &base {p: 1, q: 1}
merged: {q: 0, <<: *base, p: 2}
folded: >
  no line break
  at the end";
    let (helm, namespace) = (Helm::new(3), new_namespace("yaml-values"));
    install(&Stored { name: "shop", namespace, values, ..Stored::default() });
    migrate(namespace);
    let upgrade = helm.advised_upgrade(namespace, "shop");
    let get_values = || helm.command(&format!("get values shop -n {namespace} -o json")).run().ok().json();
    let converted = get_values();
    helm.command(upgrade.split(" --post-renderer").next().unwrap()).run().ok();
    assert_eq!(converted, get_values());
    assert_eq!(converted["true"], "a key");

    // What we write means the same to Kubernetes' parser as what we read.
    let old = format!("apiVersion: apps/v1beta2\nkind: Deployment\nmetadata: {{name: a}}{values}\n");
    let as_read = |manifest: &str| kubectl("annotate --local -f - a=b -o json").feed(manifest).ok().json();
    assert_eq!(as_read(&post_render(namespace, &old)), as_read(&old.replace("v1beta2", "v1")));
}

#[test]
#[ignore = "needs a cluster"]
fn a_record_too_large_for_helm_3_loses_only_chart_files() {
    let (helm, namespace) = (Helm::new(3), new_namespace("too-large"));
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(780_000).collect();
    for (name, size) in [("fits", 750_000), ("shop", noise.len())] {
        let chart = StoredChart { files: vec![("noise", &noise[..size])], ..StoredChart::default() };
        install(&Stored { name, namespace, chart, ..Stored::default() });
    }
    tillerguard(&format!("migrate -n {namespace} fits --yes")).run().ok();
    migrate(namespace).says("too-large");
    for name in ["fits", "shop"] {
        helm.command(&format!("rollback {name} -n {namespace}")).run().ok();
    }
    helm.advised_upgrade(namespace, "shop");
    assert!(fs::read(helm.home.path().join("chart/noise")).unwrap() == noise);
}

fn findings(namespace: &str) -> Vec<Vec<Value>> {
    let report = tillerguard(&format!("releases -n {namespace} -o json")).run().json();
    report["releases"]
        .as_array()
        .unwrap()
        .iter()
        .map(|release| release["findings"].as_array().unwrap().clone())
        .collect()
}

fn rules(findings: &[Value]) -> Vec<&Value> {
    findings.iter().map(|finding| &finding["rule"]).collect()
}

#[test]
#[ignore = "needs a cluster"]
fn releases_names_each_obstacle_and_its_fixes_clear_the_way() {
    let namespace = new_namespace("obstacles");
    let stuck = WEB.replace("SERVICE", "none");
    let release = |name| Stored { name, namespace, ..Stored::default() };
    install(&release("clean"));
    install(&Stored { manifest: &stuck, ..release("stuck") });
    install(&release("waiting"));
    create(namespace, &release("waiting").config_map(3, PENDING_UPGRADE)).ok();
    create(namespace, &Stored { manifest: &stuck, ..release("deleted") }.config_map(1, DELETED)).ok();
    create(namespace, &Stored { namespace: "obstacles-gone", ..release("homeless") }.config_map(1, DEPLOYED)).ok();
    let mut damaged = release("damaged").config_map(1, DEPLOYED);
    damaged["data"]["release"] = json!("H4sIAAAA");
    create(namespace, &crate::releases::as_secret(damaged)).ok();

    let list = |flags: &str| tillerguard(&format!("releases {flags}")).run();
    list("-n obstacles").exits(1).says("3 of 6 ready to migrate (2 with no finding), 0 migrated, 3 to be mended");
    list("-A").exits(1).says("removed-api: Deployment obstacles/web");
    let found = findings(namespace);
    let rules: Vec<_> = found.iter().map(|all| rules(all)).collect();
    let expected = json!([[], ["unreadable"], [], ["missing-namespace"], ["removed-api", "removed-api"], ["pending"]]);
    assert_eq!(json!(rules), expected);
    let audit = || tillerguard("audit -n obstacles").run();
    audit().says("stuck-releases").says("serves: stuck\n").says("tillerguard releases -n obstacles\n");

    for fix in found.iter().filter_map(|all| all.first()?["fix"].as_str()) {
        let folder = tempfile::tempdir().unwrap();
        for command in fix.rsplit("run: ").next().unwrap().split(" && ") {
            let mut command = match command.split_once(' ').unwrap() {
                ("tillerguard", words) if words.starts_with("migrate") => tillerguard(&format!("{words} --yes")),
                ("tillerguard", words) => tillerguard(words),
                (other, words) => program(other, words),
            };
            command.current_dir(&folder).run().ok();
        }
    }
    list("-n obstacles").ok().says("4 of 4 ready to migrate (4 with no finding), 1 migrated");
    assert!(!audit().stdout.contains("stuck-releases"));
    let expected = json!({
        "name": "stuck", "namespace": namespace, "tillerNamespace": namespace, "chart": "store-1.2.0", "revision": 2,
        "status": "DEPLOYED", "state": "migrated", "findings": [],
    });
    assert_eq!(list("-n obstacles -o json").json()["releases"][3], expected);

    // What a forgotten pipeline leaves where no placeholder stops it.
    kubectl("-n obstacles delete --ignore-not-found configmap stuck.v1").run().ok();
    create(namespace, &release("stuck").config_map(1, FAILED)).ok();
    list("-n obstacles").exits(1).says("diverged: ConfigMap obstacles/stuck.v1");
}
