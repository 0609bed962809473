//! Upgrades through `post-render` leave each selector with its pods, or change nothing.

use std::fs;

use serde_json::{Value, json};

use super::stored::{Stored, StoredChart};
use super::{Helm, findings, follow, install, migrate, post_render, rules, serve_kind};
use crate::lab::{get, kubectl, list, minor_version, new_namespace};
use crate::support::{Run, eventually, program, tillerguard};

const SHOP: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {LABELS}}
  template: {metadata: {labels: {LABELS}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec: {selector: {LABELS}, ports: [{port: 80}]}
";
const NEIGHBOURS: &str = "
---
apiVersion: v1
kind: Pod
metadata: {name: bare, labels: {LABELS, role: bare}}
spec: {containers: [{name: app, image: app}]}
---
apiVersion: monitoring.test/v1
kind: PodMonitor
metadata: {name: shop}
spec: {selector: {matchLabels: {LABELS}}}
";
const RENDERED_LABELS: &str = "app: shop, heritage: '{{ .Release.Service }}'";

/// Returns the upgrade that `releases chart` advises.
fn migrated(helm: &Helm, namespace: &str, objects: &str) -> String {
    let (manifest, template) =
        (objects.replace("LABELS", "app: shop, heritage: Tiller"), objects.replace("LABELS", RENDERED_LABELS));
    let chart = StoredChart { files: vec![("templates/all.yaml", template.as_bytes())], ..StoredChart::default() };
    install(&Stored { name: "shop", namespace, manifest: &manifest, chart, ..Stored::default() });
    migrate(namespace);
    helm.advised_upgrade(namespace, "shop")
}

fn without_post_render(upgrade: &str) -> &str {
    upgrade.split(" --post-renderer").next().unwrap()
}

fn follow_refusal(shown: &str) {
    for command in shown.lines().filter(|line| line.starts_with("  kubectl ")) {
        let for_old_kubectl = command.replace("=orphan", "=false").replace(" --cascade=foreground", "");
        follow(if minor_version() < 20 { &for_old_kubectl } else { command });
    }
}

fn service_selector(namespace: &str) -> Value {
    get(&format!("-n {namespace} service shop"))["spec"]["selector"].take()
}

#[test]
#[ignore = "needs a cluster"]
fn a_retry_through_post_render_gives_each_selector_its_pods_back() {
    serve_kind("monitoring.test", "PodMonitor", "v1");
    for major in [3, 4] {
        let (helm, name) = (Helm::new(major), format!("retry-{major}"));
        let namespace = new_namespace(&name);
        let upgrade = migrated(&helm, namespace, &format!("{SHOP}{NEIGHBOURS}"));
        let heritages = || {
            let objects = list(&format!("-n {namespace} deployment/shop service/shop pod/bare podmonitor/shop"));
            let places =
                ["/spec/template/metadata/labels", "/spec/selector", "/metadata/labels", "/spec/selector/matchLabels"];
            objects
                .iter()
                .zip(places)
                .map(|(object, place)| object.pointer(place).unwrap()["heritage"].clone())
                .collect::<Vec<_>>()
        };
        let fail = || helm.command(without_post_render(&upgrade)).run().exits(1).says("field is immutable");

        fail();
        assert_eq!(heritages(), ["Tiller", "Helm", "Helm", "Helm"]);
        helm.command(&format!("rollback shop -n {namespace}")).run().ok();
        assert_eq!(heritages(), ["Tiller"; 4]);
        assert_eq!(rules(&findings(namespace)[0]), ["frozen-label"; 2]);
        helm.command(&upgrade).run().ok();
        assert_eq!(heritages(), ["Tiller"; 4]);
        assert_eq!(rules(&findings(namespace)[0]), ["frozen-label"; 2]);

        // With no rollback, Helm sends a custom resource only what differs from the last deployed manifest.
        fail();
        helm.command(&upgrade).run().ok();
        assert_eq!(heritages(), ["Tiller", "Tiller", "Tiller", "Helm"]);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn another_selector_is_refused_before_helm_changes_anything_and_the_advice_changes_it() {
    for major in [3, 4] {
        let (helm, name) = (Helm::new(major), format!("other-selector-{major}"));
        let namespace = new_namespace(&name);
        let upgrade = migrated(&helm, namespace, SHOP);
        let pods = |selector: &str| list(&format!("-n {namespace} pods -l {selector}"));
        eventually("the pod exists", || pods("app=shop").len() == 1);
        let next = SHOP.replace("LABELS", "app.kubernetes.io/name: shop");
        fs::write(helm.home.path().join("chart/templates/all.yaml"), &next).unwrap();

        let shown = helm.on_terminal(&upgrade).exits(1).says("but a selector can't change").stdout;
        assert_eq!(shown.matches("--cascade=orphan").count(), 1, "{shown}");
        assert_eq!(service_selector(namespace), json!({"app": "shop", "heritage": "Tiller"}));
        assert_eq!(list(&format!("-n {namespace} secrets -l owner=helm")).len(), 2);
        let template = format!("template shop chart -n {namespace} --is-upgrade");
        let rendered = helm.command(&template).current_dir(&helm.home).run().ok().stdout;
        let piped = tillerguard(&format!("post-render -n {namespace}")).feed(rendered);
        assert_eq!(piped.exits(1).says("but a selector can't change").stdout, "");

        follow_refusal(&shown);
        helm.command(&upgrade).run().ok();
        assert_eq!(service_selector(namespace), json!({"app.kubernetes.io/name": "shop"}));
        assert_eq!(pods("app=shop,app.kubernetes.io/name=shop").len(), 1);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn the_advice_gives_a_stateful_set_its_pod_and_stops_the_pod_that_may_not_run_twice() {
    let (helm, namespace) = (Helm::new(3), new_namespace("other-selector-state"));
    let deployment = SHOP.split("---").next().unwrap();
    let stateful_set = deployment.replace("Deployment", "StatefulSet").replace("{LABELS}", "{LABELS, part: db}");
    let objects = format!(
        "{}  strategy: {{type: Recreate}}\n---{stateful_set}  serviceName: shop\n  updateStrategy: {{type: OnDelete}}\n",
        deployment.replace("{LABELS}", "{LABELS, part: web}")
    );
    let upgrade = migrated(&helm, namespace, &objects);
    let pods = |selector: &str| list(&format!("-n {namespace} pods -l {selector}"));
    eventually("both pods exist", || pods("app=shop").len() == 2);
    let old_pod = pods("part=db").remove(0);
    let next = objects.replace("LABELS", "app: store, tier: new");
    fs::write(helm.home.path().join("chart/templates/all.yaml"), &next).unwrap();

    let refused = helm.on_terminal(&upgrade).exits(1).says("which interrupts the service").says("another value of app");
    let shown = refused.says("is down until its new pods are ready").stdout;
    follow_refusal(&shown);
    helm.command(&upgrade).run().ok();
    eventually("the old pod has an owner, and the other is gone", || {
        let adopted = pods("app=store,part=db").pop().unwrap();
        assert_eq!(adopted["metadata"]["uid"], old_pod["metadata"]["uid"]);
        adopted["metadata"]["ownerReferences"].is_array() && pods("app=shop").is_empty()
    });
}

#[test]
#[ignore = "needs a cluster"]
fn a_changed_selector_passes_with_the_flag_that_the_refusal_names() {
    let namespace = new_namespace("allowed-selector");
    migrated(&Helm::new(3), namespace, SHOP);
    let next = SHOP.replace("LABELS", "name: shop");
    tillerguard(&format!("post-render -n {namespace}")).feed(&next).exits(1).says("=--allow-selector-change");
    assert_eq!(
        tillerguard(&format!("post-render -n {namespace} --allow-selector-change")).feed(&next).ok().stdout,
        next
    );
}

#[test]
#[ignore = "needs a cluster"]
fn post_render_reads_the_cluster_that_helms_variables_name() {
    let namespace = new_namespace("helm-variables");
    let helms = [Helm::new(3), Helm::new(4)];
    migrated(&helms[0], namespace, SHOP);
    // Its current context names no server, so only the variables lead to the cluster.
    let mut config = kubectl("config view --raw -o json").run().ok().json();
    config["contexts"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "other", "context": {"cluster": "none", "user": "admin"}}));
    config["current-context"] = json!("other");
    let (kubeconfig, lab) = (helms[0].home.path().join("kubeconfig"), &config["clusters"][0]["cluster"]);
    fs::write(&kubeconfig, config.to_string()).unwrap();
    let context = [("HELM_KUBECONTEXT", "lab"), ("HELM_KUBETOKEN", ""), ("HELM_KUBEINSECURE_SKIP_TLS_VERIFY", "false")];
    for helm in &helms {
        let flags =
            format!("--post-renderer=tillerguard --post-renderer-args=post-render --post-renderer-args=-n={namespace}");
        let mut upgrade = helm.command(&format!("upgrade shop chart -n {namespace} {flags}"));
        upgrade.current_dir(&helms[0].home).env("KUBECONFIG", &kubeconfig).envs(context).run().ok();
    }

    let run = |flags: &str, variables: &[(&str, &str)]| {
        let mut command = tillerguard(&format!("post-render -n {namespace} {flags}"));
        command.env("KUBECONFIG", &kubeconfig).envs(variables.iter().copied());
        command.feed(SHOP.replace("LABELS", "app: shop, heritage: Helm"))
    };
    let server = ("HELM_KUBEAPISERVER", lab["server"].as_str().unwrap());
    let authority = ("HELM_KUBECAFILE", lab["certificate-authority"].as_str().unwrap());
    run("", &[]).exits(2).says("names no server");
    run("--context lab", &[("HELM_KUBECONTEXT", "other")]).ok().says("heritage: Tiller");
    run("", &[server, authority]).ok().says("heritage: Tiller");
    run("", &[server, ("HELM_KUBEINSECURE_SKIP_TLS_VERIFY", "1")]).ok().says("heritage: Tiller");
    run("", &[server, ("HELM_KUBEINSECURE_SKIP_TLS_VERIFY", "yes")]).exits(2).says("certificate");
    run("", &[server, authority, ("HELM_KUBETLS_SERVER_NAME", "other.test")]).exits(2).says("other.test");
    run("", &[server, authority, ("HELM_KUBETOKEN", "wrong")]).exits(2).says("does not accept your credentials");
    run("", &[server, authority, ("HELM_KUBEASUSER", "nobody")]).exits(2).says("User \"nobody\"");
    run("", &[server, authority, ("HELM_KUBEASUSER", "nobody"), ("HELM_KUBEASGROUPS", "a,system:masters")]).ok();
}

#[test]
#[ignore = "needs a cluster"]
fn post_render_reads_the_cluster_that_helms_flags_name() {
    let namespace = new_namespace("helm-flags");
    let helms = [Helm::new(3), Helm::new(4)];
    migrated(&helms[0], namespace, SHOP);
    let (home, lab) = (helms[0].home.path(), kubectl("config view --raw -o json").run().ok().json());
    let other = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    other.set_nonblocking(true).unwrap();
    let mut both = lab.clone();
    let server = format!("http://{}", other.local_addr().unwrap());
    both["clusters"].as_array_mut().unwrap().push(json!({"name": "other", "cluster": {"server": server}}));
    both["contexts"].as_array_mut().unwrap().push(json!({"name": "other", "context": {"cluster": "other"}}));
    both["current-context"] = json!("other");
    fs::write(home.join("both"), both.to_string()).unwrap();
    fs::write(home.join("lab"), lab.to_string()).unwrap();
    let upgrade = |helm: &Helm, flags: &str| {
        let ours =
            format!("--post-renderer tillerguard --post-renderer-args post-render --post-renderer-args -n={namespace}");
        let mut upgrade = helm.command(&format!("upgrade shop chart -n {namespace} {ours} {flags}"));
        upgrade.current_dir(home).env("KUBECONFIG", home.join("both")).run()
    };
    for helm in &helms {
        upgrade(helm, "--kube-context lab").ok();
        upgrade(helm, "--kubeconfig=lab").ok();
    }
    upgrade(&helms[0], "--kube-context lab --post-renderer-args=--context=other").exits(1).says("Helm works on");

    // As when a program has Helm built in.
    let alone = |flags: &str| {
        let mut command = tillerguard(&format!("post-render -n {namespace} {flags}"));
        command.env("KUBECONFIG", home.join("both")).feed(SHOP.replace("LABELS", "app: shop, heritage: Helm"))
    };
    alone("").exits(2).says("several contexts");
    alone("--context lab").ok().says("heritage: Tiller");
    assert_eq!(other.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
#[ignore = "needs a cluster"]
fn a_missing_namespace_gets_a_warning_and_an_install_may_make_it() {
    let manifest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}\n";
    assert_eq!(tillerguard("post-render -n default").feed(manifest).ok().stderr, "");
    for major in [3, 4] {
        let (helm, namespace) = (Helm::new(major), format!("not-yet-{major}"));
        let warning = format!("warning: namespace {namespace} does not exist");
        tillerguard(&format!("post-render -n {namespace}")).feed(manifest).ok().says(&warning);
        assert_eq!(post_render(&namespace, manifest), manifest);
        let chart = helm.home.path().join("chart");
        fs::create_dir_all(chart.join("templates")).unwrap();
        fs::write(chart.join("Chart.yaml"), "{apiVersion: v1, name: a, version: 1.0.0}").unwrap();
        fs::write(chart.join("templates/a.yaml"), manifest).unwrap();
        let flags =
            format!("--post-renderer=tillerguard --post-renderer-args=post-render --post-renderer-args=-n={namespace}");
        let install = format!("install a {} -n {namespace} --create-namespace {flags}", chart.display());
        helm.on_terminal(&install).ok().says(&warning);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn helm_3_keeps_its_plugins_beside_ours_and_gets_them_back() {
    let (helm_3, helm_4) = (Helm::new(3), Helm::new(4));
    let shared = helm_4.home.path();
    fs::create_dir_all(shared.join("plugins/hello")).unwrap();
    fs::write(shared.join("plugins/hello/plugin.yaml"), "{name: hello, version: 1.0.0, command: echo hello}").unwrap();
    let in_shared_home = |helm: &Helm, words: &str| {
        program(&helm.path, words).env("HELM_DATA_HOME", shared).env("HELM_CACHE_HOME", shared).run()
    };
    helm_4.command("plugin list").run().ok().says("tillerguard");
    in_shared_home(&helm_3, "hello").ok();

    in_shared_home(&helm_4, "plugin install examples/helm-plugin").ok();
    in_shared_home(&helm_3, "hello").exits(1).says("failed to load plugins");
    in_shared_home(&helm_4, "plugin uninstall tillerguard").ok();
    in_shared_home(&helm_3, "hello").ok();
}
