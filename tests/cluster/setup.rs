mod addon;
mod fit;
mod from;
mod recipe;

use std::fs;

use serde_json::{Value, json};

use crate::lab::*;
use crate::proxy::{Kubelet, Proxy, for_each_write};
use crate::releases::*;
use crate::support::*;

pub fn setup(namespace: &str, flags: &str) -> Output {
    tillerguard(&format!("setup -n {namespace} --yes --timeout 60s {flags}")).run()
}

pub fn tiller(namespace: &str) -> Value {
    get(&format!("-n {namespace} deployment tiller-deploy"))
}

fn mode(namespace: &str) -> Value {
    get(&format!("namespace {namespace}"))["metadata"]["labels"]["tillerguard.dev/mode"].take()
}

fn tiller_may(namespace: &str, words: &str) -> bool {
    can_i(&format!("{words} --as system:serviceaccount:{namespace}:tiller"))
}

#[test]
#[ignore = "needs a cluster"]
fn from_an_unsafe_tiller_to_a_safe_one_with_every_release() {
    uninstall();
    let (proxy, namespace) = (Proxy::start(), "journey");
    let _kubelet = Kubelet::start(&proxy);
    old_install(&proxy, namespace, "enforce", 1, &old_records());
    kubectl("create clusterrolebinding journey --clusterrole cluster-admin --serviceaccount journey:default")
        .run()
        .ok();
    kubectl(r#"-n journey patch serviceaccount default -p '{"imagePullSecrets": [{"name": "mirror"}]}'"#).run().ok();
    let before = records(&proxy, namespace, "configmaps");
    assert_eq!(before.len(), 7);
    let flagged = [
        "cluster-admin",
        "configmap-storage",
        "default-service-account",
        "network-listen",
        "no-client-auth",
        "privileged-default-account",
    ];
    assert_eq!(audited(namespace), flagged);

    let _guard = Guard::start();
    tillerguard("setup -n journey").run().exits(2).says("Plan for journey").says("--yes");
    setup(namespace, "--dry-run").ok().says("Releases deployed to default: broken, old.site, shop");
    assert!(!exists("-n journey serviceaccount/tiller"));
    setup(namespace, "--label team=a --annotation 'note=b, c'").ok();
    assert_eq!(records(&proxy, namespace, "secrets"), before);
    assert_eq!(records(&proxy, namespace, "configmaps"), before);
    assert_eq!(
        tiller(namespace)["spec"]["template"]["spec"]["containers"][0]["command"],
        json!([
            "/tiller",
            "--storage=secret",
            "--tls-verify",
            "--tls-key=/etc/tillerguard-tls/tls.key",
            "--tls-cert=/etc/tillerguard-tls/tls.crt",
            "--tls-ca-cert=/etc/tillerguard-tls/ca.crt",
        ])
    );
    let pod = &list("-n journey pods -l tillerguard.dev/hardened")[0]["spec"];
    assert_eq!(
        [&pod["serviceAccountName"], &pod["imagePullSecrets"][0]["name"], &mode(namespace)],
        ["tiller", "mirror", "repair"]
    );
    assert_eq!(get("-n default role tiller-journey-resources")["metadata"]["annotations"]["note"], "b, c");
    assert!(tiller_may(namespace, "create deployments -n default") && tiller_may(namespace, "list secrets -n journey"));
    assert!(
        !tiller_may(namespace, "create pods -n journey")
            && !tiller_may(namespace, "patch namespace/default -n default")
    );
    assert_eq!(audited(namespace), ["exposed-releases", "privileged-default-account"]);

    setup(namespace, "").ok().says("Nothing to do");
    kubectl(r#"-n journey patch configmap shop.v1 -p '{"data": {"release": "edited"}}'"#).run().ok();
    setup(namespace, "--prune").ok().says("shop.v1 has changed");
    assert_eq!(records(&proxy, namespace, "configmaps").into_keys().collect::<Vec<_>>(), ["shop.v1"]);
    kubectl("-n journey delete configmap/shop.v1 clusterrolebinding/journey").run().ok();
    assert_eq!(audited(namespace), [""; 0]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_fresh_namespace_takes_a_plain_helm_init() {
    let _guard = Guard::start();
    setup("fresh", "--resource-namespace fresh-apps").ok();
    assert!(tiller_may("fresh", "create services -n fresh-apps"));
    wait_for_account("fresh", "default");
    wait_for_account("fresh", "tiller");
    let plain = fs::read_to_string("tests/fixtures/open-tiller.yaml").unwrap().replace("kube-system", "fresh");
    eventually("repair mode admits it", || kubectl("apply -f -").feed(&plain).code == 0);
    eventually("a hardened pod", || exists("-n fresh pods -l tillerguard.dev/hardened"));

    let pod = &list("-n fresh pods")[0]["spec"];
    assert_eq!(pod["serviceAccountName"], "tiller");
    assert!(pod["containers"][0]["args"].as_array().unwrap().contains(&json!("--storage=secret")));
    let mounts = pod["containers"][0]["volumeMounts"].as_array().unwrap();
    let token = mounts.iter().find(|mount| mount["mountPath"].as_str().unwrap().ends_with("/serviceaccount")).unwrap();
    let volume = pod["volumes"].as_array().unwrap().iter().find(|volume| volume["name"] == token["name"]).unwrap();
    assert!(
        volume["projected"].is_object()
            || volume["secret"]["secretName"].as_str().unwrap().starts_with("tiller-token-"),
        "{volume}"
    );
    assert!(!pod.to_string().contains("default-token"));
    assert_eq!(audited("fresh"), ["depends-on-repair", "depends-on-webhook"]);

    create("fresh", &old_records()[0]).ok();
    eventually("repair hides no release", || try_out("fresh", &unsafe_pod()).stderr.contains("would hide them"));
    assert!(audited("fresh").contains(&"stranded-releases".to_owned()));
}

#[test]
#[ignore = "needs a cluster"]
fn mutual_tls_outlasts_the_webhook_and_an_undo_takes_both_runs_back() {
    uninstall();
    let (proxy, namespace) = (Proxy::start(), "stays-shut");
    let _kubelet = Kubelet::start(&proxy);
    old_install(&proxy, namespace, "warn", 1, &[]);
    let template = || tiller(namespace)["spec"]["template"].take();
    let original = template();
    setup(namespace, "").ok().says("again once tillerguard is installed");
    assert!(!template().to_string().contains("--tls"));

    let guard = Guard::start();
    setup(namespace, "").ok().says("mutual TLS");
    assert!(!template().to_string().contains("--listen") && !audited(namespace).contains(&"depends-on-webhook".into()));
    let unprotected = with_tiller("stays-shut-later");
    drop(guard);
    uninstall();
    setup(unprotected, "").ok();
    for namespace in [namespace, unprotected] {
        kubectl(&format!("-n {namespace} delete pods --all")).run().ok();
        eventually("a new pod", || exists(&format!("-n {namespace} pods")));
        assert!(list(&format!("-n {namespace} pods"))[0]["spec"].to_string().contains("--tls-verify"));
    }
    setup(namespace, "--undo").ok();
    assert_eq!(template(), original);
}

#[test]
#[ignore = "needs a cluster"]
fn killed_after_any_write_it_finishes_the_job_when_run_again() {
    let (_guard, proxy) = (Guard::start(), Proxy::start());
    let _kubelet = Kubelet::start(&proxy);
    let kills = for_each_write(1, |nth| {
        let namespace = &format!("killed-{nth}");
        old_install(&proxy, namespace, "warn", 2, &old_records()[4..]);
        let (before, template) =
            (records(&proxy, namespace, "configmaps"), tiller(namespace)["spec"]["template"].take());

        let mut was_killed = proxy.kill_after_write(nth, &format!("setup -n {namespace} --yes --prune"));
        setup(namespace, "--prune").ok();
        assert_eq!(records(&proxy, namespace, "secrets"), before, "write {nth}");
        let spec = tiller(namespace)["spec"].take();
        assert_eq!(
            json!([spec["replicas"], spec["template"]["spec"]["serviceAccountName"], mode(namespace)]),
            json!([2, "tiller", "repair"])
        );
        assert!(records(&proxy, namespace, "configmaps").is_empty());

        was_killed |= proxy.kill_after_write(nth, &format!("setup -n {namespace} --yes --undo"));
        setup(namespace, "--undo").ok();
        assert_eq!(records(&proxy, namespace, "configmaps"), before, "write {nth} of the undo");
        let spec = tiller(namespace)["spec"].take();
        assert_eq!(json!([spec["replicas"], spec["template"], mode(namespace)]), json!([2, template, "warn"]));
        assert!(!exists(&format!("-A roles,rolebindings,serviceaccounts -l tillerguard.dev/setup={namespace}")));
        was_killed
    });
    assert!(
        kills >= 23,
        "5 objects, 3 records written 5 times each, a stop, a start and a label; but only {kills} writes"
    );
}

#[test]
#[ignore = "needs a cluster"]
fn an_upgrade_and_a_purge_outlive_a_second_run_an_undo_and_a_third_run() {
    let (_guard, proxy, namespace) = (Guard::start(), Proxy::start(), "between");
    let _kubelet = Kubelet::start(&proxy);
    old_install(&proxy, namespace, "warn", 1, &old_records());
    kubectl("-n between create serviceaccount tiller").run().ok();
    setup(namespace, "").ok();

    let work_as_tiller = |plural: &str, revision: usize, purged: &str| {
        let convert = |record: Value| if plural == "secrets" { as_secret(record) } else { record };
        let superseded = convert(record("shop", revision - 1, "SUPERSEDED", "default", ""));
        kubectl("-n between replace -f -").feed(superseded.to_string()).ok();
        proxy.create(&path(namespace, plural), &convert(record("shop", revision, "DEPLOYED", "default", "")));
        kubectl(&format!("-n between delete {plural} -l NAME={purged}")).run().ok();
        records(&proxy, namespace, plural)
    };
    let truth = work_as_tiller("secrets", 5, "broken");
    setup(namespace, "").ok();
    assert_eq!(records(&proxy, namespace, "secrets"), truth);

    setup(namespace, "--undo").ok();
    assert_eq!(records(&proxy, namespace, "configmaps"), truth);
    assert!(exists("-n between serviceaccount/tiller"), "setup did not make it");

    let truth = work_as_tiller("configmaps", 6, "old.site");
    setup(namespace, "").ok();
    assert_eq!(records(&proxy, namespace, "secrets"), truth);
}

#[test]
#[ignore = "needs a cluster"]
fn an_old_tiller_that_is_started_by_hand_loses_and_resurrects_nothing() {
    let (_guard, proxy, namespace) = (Guard::start(), Proxy::start(), "by-hand");
    let _kubelet = Kubelet::start(&proxy);
    old_install(&proxy, namespace, "warn", 1, &old_records());
    let run = |words: &str| kubectl(&format!("-n {namespace} {words}")).run().ok();
    run(
        r#"patch deployment tiller-deploy --type json -p '[{"op": "add", "path": "/spec/template/spec/containers/0/args", "value": ["--storage=configmap"]}]'"#,
    );
    // Seven copies: killed before the first mark.
    assert!(proxy.kill_after_write_of("/secrets ", 7, "setup -n by-hand --yes"));
    run("scale deployment tiller-deploy --replicas 1");
    run("delete configmaps -l NAME=broken");
    kubectl("-n by-hand replace -f -").feed(record("shop", 4, "SUPERSEDED", "default", "").to_string()).ok();
    let truth = records(&proxy, namespace, "configmaps");
    setup(namespace, "").ok();
    assert_eq!(records(&proxy, namespace, "secrets"), truth);
    setup(namespace, "--undo").ok();
    setup(namespace, "").ok();

    label(namespace, "mode=warn");
    eventually("it is rolled back", || kubectl("-n by-hand rollout undo deployment tiller-deploy").run().code == 0);
    run("rollout status deployment tiller-deploy");
    run("delete secrets -l OWNER=TILLER");
    run("annotate deployment tiller-deploy tillerguard.dev/undo-");
    for flags in ["--undo", "--prune"] {
        setup(namespace, flags).exits(2).says("marked as moved");
    }
    assert_eq!(records(&proxy, namespace, "configmaps"), truth);
}

#[test]
#[ignore = "needs a cluster"]
fn what_would_go_wrong_stops_it_before_it_stops_tiller() {
    let (_guard, proxy, namespace) = (Guard::start(), Proxy::start(), "refusals");
    let _kubelet = Kubelet::start(&proxy);
    old_install(&proxy, namespace, "warn", 1, &[record("shop", 1, "PENDING_INSTALL", "default", "")]);
    let run = |words: &str| kubectl(&format!("-n {namespace} {words}")).run().ok();
    let refuses = |flags: &str, cause: &str| {
        let before = tiller(namespace)["spec"].take();
        setup(namespace, flags).exits(2).says(cause);
        assert_eq!(json!([tiller(namespace)["spec"], mode(namespace)]), json!([before, "warn"]));
    };
    refuses("", "shop.v1, which is PENDING");

    create(namespace, &as_secret(record("shop", 1, "FAILED", "default", "other: content"))).ok();
    let failed = records(&proxy, namespace, "secrets");
    refuses("--ignore-pending", "conflict");
    assert_eq!(records(&proxy, namespace, "secrets"), failed);
    run("delete secret shop.v1");

    run("create rolebinding admin --clusterrole admin --user namespace-admin");
    let as_admin =
        format!("--ignore-pending --resource-namespace refusals --kubeconfig {}", new_user("namespace-admin"));
    refuses(&as_admin, "you may not patch namespaces");
    assert!(!exists("-n refusals serviceaccount/tiller"));

    run("set image deployment/tiller-deploy tiller=tiller:v2.6.0");
    refuses("--ignore-pending", "old-tiller");
    run(&format!("set image deployment/tiller-deploy tiller={IMAGE}"));
    run(r#"patch deployment tiller-deploy -p '{"spec": {"template": {"spec": {"priorityClassName": "missing"}}}}'"#);
    refuses("--ignore-pending", "would be refused");
    run(r#"patch deployment tiller-deploy -p '{"spec": {"template": {"spec": {"priorityClassName": null}}}}'"#);

    label(namespace, "mode=repair");
    setup(namespace, &as_admin).ok();
    assert_eq!(records(&proxy, namespace, "secrets").len(), 1);
}

#[test]
#[ignore = "needs a cluster"]
fn says_what_the_releases_need_and_keeps_an_account_of_tillers_own() {
    let (_guard, proxy, namespace) = (Guard::start(), Proxy::start(), "footprint");
    let _kubelet = Kubelet::start(&proxy);
    let manifest = "# a\n---\napiVersion: rbac.authorization.k8s.io/v1beta1\nkind: ClusterRole\nmetadata: {name: a}\n---\n\
                    apiVersion: v1\nkind: Service\nmetadata: {name: a, namespace: kube-system}\nspec: {}\nspec: {}\n";
    let mut junk = record("junk", 1, "DEPLOYED", "default", "");
    junk["data"]["release"] = json!("not a release");
    let (ingress, dns) =
        (record("ingress", 1, "DEPLOYED", "default", manifest), record("dns", 1, "DEPLOYED", "kube-system", ""));
    old_install(&proxy, namespace, "warn", 1, &[ingress, dns, junk]);
    kubectl("-n footprint set serviceaccount deployment/tiller-deploy own").run().ok();

    let objects = setup(namespace, "--dry-run -o yaml").ok().stdout;
    assert!(objects.contains("tillerguard.dev/mode: repair") && !objects.contains("cluster-admin"));
    setup(namespace, "--dry-run -o yaml --cluster-admin").ok().says("ClusterRoleBinding");
    setup(namespace, "")
        .ok()
        .says("ingress (create services in kube-system)")
        .says("Add --fit-releases")
        .says("junk.v1");
    assert_eq!(tiller(namespace)["spec"]["template"]["spec"]["serviceAccountName"], "own");
    assert_eq!(records(&proxy, namespace, "secrets").len(), 3);
    assert!(!tiller_may(namespace, "create pods -n kube-system"));

    old_install(&proxy, "narrow", "warn", 0, &[record("shop", 1, "DEPLOYED", "default", "")]);
    setup("narrow", "--resource-namespace narrow").ok();
    setup("narrow", "--prune").ok();
    assert!(!tiller_may("narrow", "create pods -n default"), "a later run widens nothing");

    kubectl("apply -f -").feed(setup("gitops", "--dry-run -o yaml").ok().stdout).ok();
    setup("gitops", "").ok().says("Nothing to do");
    setup("kube-system", "--dry-run").ok().says("a namespace of Tiller's own");
}

#[test]
#[ignore = "needs a cluster"]
fn the_old_accounts_pod_security_policy_comes_along_before_1_25() {
    let _guard = Guard::start();
    let namespace = new_namespace("policies");
    for name in ["carried", "withheld"] {
        let any = json!({"rule": "RunAsAny"});
        let spec = json!({"seLinux": any, "runAsUser": any, "fsGroup": any, "supplementalGroups": any});
        create(namespace, &json!({"apiVersion": "policy/v1beta1", "kind": "PodSecurityPolicy", "metadata": {"name": name}, "spec": spec})).ok();
    }
    let rule = json!({"apiGroups": ["policy"], "resources": ["podsecuritypolicies"], "verbs": ["use"], "resourceNames": ["carried"]});
    create(namespace, &json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "psp"}, "rules": [rule]})).ok();
    kubectl("-n policies create rolebinding psp --role psp --serviceaccount policies:default").run().ok();
    setup(namespace, "").ok();
    assert_eq!(get("-n policies role tiller-policies-pod-security")["rules"][0]["resourceNames"], json!(["carried"]));
}

#[test]
#[ignore = "needs a cluster"]
fn scale_5000_revisions_move_in_under_200_mb() {
    let (_guard, proxy, namespace) = (Guard::start(), Proxy::start(), "many-revisions");
    let _kubelet = Kubelet::start(&proxy);
    old_install(&proxy, namespace, "warn", 1, &[]);
    proxy.create_many(&path(namespace, "configmaps"), 5000, |index| {
        let mut record = record(&format!("release-{}", index / 50), index % 50 + 1, "SUPERSEDED", "default", "");
        // Neighbours, so that they are in flight together.
        if index < 49 {
            record["data"]["release"] = json!("QUJD".repeat(260_000));
        }
        record
    });
    let (output, megabytes) = measure_memory(&format!("setup -n {namespace} --yes --prune"));
    output.ok().says("Moved 5000 records");
    let count = |plural: &str| {
        kubectl(&format!("-n {namespace} get {plural} -l OWNER=TILLER,VERSION!=0 --no-headers"))
            .run()
            .ok()
            .stdout
            .lines()
            .count()
    };
    assert_eq!([count("secrets"), count("configmaps")], [5000, 0]);
    println!("peak memory of setup: {megabytes} MB");
    assert!(megabytes < 200);

    let folder = tempfile::tempdir().unwrap();
    new_namespace("many-restored");
    for words in [format!("export -n {namespace}"), "import -n many-restored --yes".into()] {
        let (output, megabytes) = measure_memory(&format!("releases {words} --file {}/all", folder.path().display()));
        output.ok().says("5000");
        println!("peak memory of releases {words}: {megabytes} MB");
        assert!(megabytes < 200);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn an_account_that_withholds_its_token_still_gives_tiller_one() {
    let (_guard, proxy, namespace) = (Guard::start(), Proxy::start(), "withheld");
    let _kubelet = Kubelet::start(&proxy);
    old_install(&proxy, namespace, "warn", 1, &[]);
    let account = json!({"metadata": {"name": "tiller"}, "automountServiceAccountToken": false});
    proxy.create(&path(namespace, "serviceaccounts"), &account);
    let before = tiller(namespace)["spec"]["template"].take();
    setup(namespace, "").ok();
    let mounts = list("-n withheld pods")[0]["spec"]["containers"][0]["volumeMounts"].to_string();
    assert!(mounts.contains("/var/run/secrets/kubernetes.io/serviceaccount"), "{mounts}");
    setup(namespace, "--undo").ok();
    assert_eq!(tiller(namespace)["spec"]["template"], before);
}
