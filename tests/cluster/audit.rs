mod fixes;
mod leftovers;

use serde_json::{Value, json};

use crate::certificates::stored;
use crate::lab::*;
use crate::proxy::Proxy;
use crate::releases::*;
use crate::support::*;

pub fn report(namespace: &str) -> Value {
    tillerguard(&format!("audit -n {namespace} -o json")).run().json()
}

/// A namespace whose Tiller has mutual TLS in its own Deployment.
pub fn with_hardened_workload(name: &str) -> &str {
    let hardened = tillerguard("harden -o json -").feed(workload("Deployment", &safe_pod()).to_string()).ok().json();
    create(new_namespace(name), &hardened).ok();
    tiller_file(name, "ca.crt");
    name
}

pub fn fix(holder: &Value, rule: &str) -> String {
    let finding = holder["findings"].as_array().unwrap().iter().find(|finding| finding["rule"] == rule);
    finding.unwrap_or_else(|| panic!("no {rule} in {holder}"))["fix"].as_str().unwrap().to_owned()
}

/// Runs a `fix:` line in a shell, less any words before its command, and agrees to what it asks.
#[track_caller]
pub fn run_fix(fix: &str) -> Output {
    let start = ["kubectl ", "tillerguard setup ", "tillerguard login ", "tillerguard ca "]
        .iter()
        .filter_map(|word| fix.find(word))
        .min();
    let ours = r#"tillerguard() { if [ "$1" = login ]; then "$0" "$@"; else "$0" "$@" --yes; fi; }"#;
    let script = format!("{ours}; {}", &fix[start.unwrap_or_else(|| panic!("no command in {fix}"))..]);
    program("sh", "-c").arg(script).arg(tillerguard("").get_program()).run().ok()
}

#[test]
#[ignore = "needs a cluster"]
fn lists_each_tiller_once_before_tillerguard_is_installed() {
    uninstall();
    let (proxy, namespace) = (Proxy::start(), "listed");
    old_install(&proxy, namespace, "enforce", 2, &[]);
    let mut pod = unsafe_pod();
    pod["metadata"] = json!({"name": "bare"});
    create(namespace, &pod).ok();
    pod["metadata"] = json!({"name": "static", "annotations": {"kubernetes.io/config.mirror": "a"}});
    pod["spec"]["nodeName"] = json!("node");
    create(namespace, &pod).ok();

    let report = report(namespace);
    let rows: Vec<Value> = report["tillers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| json!([row["kind"], row["name"], row["nextRestart"]]))
        .collect();
    assert_eq!(
        json!(rows),
        json!([
            ["Deployment", "tiller-deploy", "refused"],
            ["Pod", "bare", "refused"],
            ["StaticPod", "static", "out-of-reach"]
        ])
    );
    assert_eq!(report["installed"], false);
    kubectl("-n listed create service nodeport tiller --tcp 44134").run().ok();
    assert!(!audited(namespace).contains(&"exposed-service".to_owned()), "it selects other pods");
    kubectl("-n listed set selector service tiller app=helm").run().ok();
    tillerguard("audit")
        .run()
        .exits(1)
        .says("Deployment/tiller-deploy")
        .says("through NodePort")
        .says("configmaps is forbidden");
    let sarif = tillerguard("audit -n listed -o sarif").run().exits(1);
    validate_sarif(&sarif);
    let sarif = sarif.json();
    assert_eq!(sarif["runs"][0]["results"][0]["ruleId"], "default-service-account");
}

#[test]
#[ignore = "needs a cluster"]
fn the_command_that_unbinds_spares_the_other_subjects() {
    uninstall();
    old_install(&Proxy::start(), "bound", "enforce", 1, &[]);
    let subjects = "--user someone --user system:serviceaccount:bound:default";
    kubectl(&format!("create clusterrolebinding \"it's $(odd)\" --clusterrole cluster-admin {subjects}")).run().ok();
    let command = fix(&report("bound"), "privileged-default-account");
    program("sh", "-c").arg(command.strip_prefix("once nothing depends on it: ").unwrap()).run().ok();
    assert!(!audited("bound").contains(&"cluster-admin".to_owned()));
    assert_eq!(get("clusterrolebinding \"it's $(odd)\"")["subjects"].as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "needs a cluster"]
fn names_what_slipped_past_and_what_is_not_enforced() {
    uninstall();
    let namespace = new_namespace("slipped");
    kubectl("-n slipped create rolebinding edit --clusterrole edit --serviceaccount slipped:tiller").run().ok();
    create(namespace, &workload("Deployment", &safe_pod())).ok();
    eventually("a pod", || exists("-n slipped pods"));
    let _guard = Guard::start();
    assert_eq!(audited(namespace), ["depends-on-webhook", "slipped-past"]);
    assert_eq!(
        fix(&report(namespace)["tillers"][0], "slipped-past"),
        "kubectl -n slipped rollout restart deployment/tiller-deploy"
    );
    kubectl("-n slipped delete pods --all").run().ok();
    eventually("the new pod is clean", || audited(namespace) == ["depends-on-webhook"]);
    assert_eq!(fix(&report(namespace)["tillers"][0], "depends-on-webhook"), "tillerguard setup -n slipped");

    label(namespace, "mode=warn");
    kubectl("-n slipped delete serviceaccount tiller").run().ok();
    assert_eq!(audited(namespace), ["missing-account", "network-listen", "no-client-auth", "not-enforced"]);
}

#[test]
#[ignore = "needs a cluster"]
fn names_ownerless_records_lost_cas_and_ending_certificates() {
    let _guard = Guard::start();
    let namespace = new_namespace("leftovers");
    create(namespace, &old_records()[0]).ok();
    assert_eq!(audited(namespace), ["unknown-tiller"]);

    let mut params = rcgen::CertificateParams::default();
    params.not_after = time::OffsetDateTime::now_utc() + time::Duration::days(3);
    let ending = params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tillerguard-tls"}, "stringData": {"tls.crt": ending}});
    create(namespace, &secret).ok();
    assert_eq!(audited(namespace), ["ca-gone", "certificate-ending", "unknown-tiller"]);

    create(new_namespace("orphan"), &certificate_request().1).ok();
    kubectl(&format!("label --overwrite {} tillerguard.dev/namespace-uid=earlier", stored("ca", "orphan"))).run().ok();
    assert_eq!(audited("orphan"), ["orphaned-ca"]);
}

#[test]
#[ignore = "needs a cluster"]
fn what_it_may_not_read_is_unknown_never_clean() {
    let output = tillerguard(&format!("audit --kubeconfig {}", new_user("blind"))).run().exits(2);
    let text = output.says("Unknown").says("blind may not get").says(" pods, ").stdout;
    assert!(!text.contains("No Tiller found") && text.matches("forbidden").count() == 1, "{text}");
}

#[test]
#[ignore = "needs a cluster"]
fn scale_10000_pods_take_under_100_mb() {
    uninstall();
    let (proxy, namespace) = (Proxy::start(), new_namespace("many-pods"));
    proxy.create_many(&path(namespace, "pods"), 10_000, |index| {
        // The word makes each pod one that has to be parsed, and 4 KB is a usual size.
        let container = json!({"name": "a", "image": if index == 9999 { IMAGE } else { "distiller" }});
        json!({"metadata": {"name": format!("pod-{index}"), "annotations": {"a": "x".repeat(2500)}}, "spec": {"containers": [container]}})
    });
    let (output, megabytes) = measure_memory("audit");
    output.says("Pod/pod-9999");
    println!("peak memory of audit: {megabytes} MB");
    assert!(megabytes < 100);
}

#[test]
#[ignore = "needs a cluster"]
fn a_dry_run_shows_a_namespace_that_the_platform_has_made_the_webhook_skip() {
    let _guard = Guard::start();
    let namespace = with_hardened_workload("skipped");
    kubectl("-n skipped create rolebinding edit --clusterrole edit --serviceaccount skipped:tiller").run().ok();
    assert_eq!(audited(namespace), [""; 0]);

    kubectl("create clusterrole auditor --verb get,list --resource '*.*'").run().ok();
    kubectl("create clusterrolebinding auditor --clusterrole auditor --user auditor").run().ok();
    let as_auditor = format!("audit -n skipped --kubeconfig {}", new_user("auditor"));
    tillerguard(&as_auditor).run().ok().says("guard-untested").says("cannot create resource \"pods\"");

    // As AKS does to a configuration that does not opt out.
    let mut webhooks = get("validatingwebhookconfiguration tillerguard");
    for configuration in [&webhooks, &get("mutatingwebhookconfiguration tillerguard")] {
        assert_eq!(configuration["metadata"]["annotations"]["admissions.enforcer/disabled"], "true");
    }
    for webhook in webhooks["webhooks"].as_array_mut().unwrap() {
        let terms = webhook["namespaceSelector"]["matchExpressions"].as_array_mut().unwrap();
        terms.push(json!({"key": "control-plane", "operator": "DoesNotExist"}));
    }
    let change = json!({"webhooks": webhooks["webhooks"]}).to_string();
    kubectl("patch validatingwebhookconfiguration tillerguard --type merge -p").arg(change).run().ok();
    kubectl("label namespace skipped control-plane=true").run().ok();
    eventually("it is found", || audited(namespace) == ["not-guarded"]);
    run_fix(&fix(&report(namespace), "not-guarded")).says("control-plane");
    install();
    eventually("it is guarded again", || audited(namespace).is_empty());
}
