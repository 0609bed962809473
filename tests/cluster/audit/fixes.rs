//! Each `fix:` line is run as printed, and its finding must then be gone.

use serde_json::{Value, json};

use super::{fix, report, run_fix};
use crate::lab::*;
use crate::proxy::{Kubelet, Proxy};
use crate::releases::*;
use crate::support::*;

pub fn finding(namespace: &str, rule: &str) -> Option<String> {
    let report = report(namespace);
    let has_it = |holder: &&Value| holder["findings"].as_array().unwrap().iter().any(|finding| finding["rule"] == rule);
    report["tillers"].as_array().unwrap().iter().chain([&report]).find(has_it).map(|holder| fix(holder, rule))
}

#[track_caller]
pub fn mend(namespace: &str, rule: &str) {
    eventually(rule, || finding(namespace, rule).is_some());
    run_fix(&finding(namespace, rule).unwrap());
    eventually(&format!("{rule} is gone"), || finding(namespace, rule).is_none());
}

#[test]
#[ignore = "needs a cluster"]
fn each_fix_for_a_tiller_ends_its_finding() {
    let (_guard, proxy, namespace) = (Guard::start(), Proxy::start(), "fixes");
    let _kubelet = Kubelet::start(&proxy);
    let run = |words: &str| kubectl(&format!("-n {namespace} {words}")).run().ok();
    old_install(&proxy, namespace, "warn", 1, &[]);
    run("create clusterrolebinding fixes --clusterrole cluster-admin --serviceaccount fixes:default");
    mend(namespace, "cluster-admin");
    assert!(!exists("clusterrolebinding/fixes"));
    run("expose deployment tiller-deploy --port 44134 --type NodePort");
    mend(namespace, "exposed-service");
    run("delete rolebinding tiller-fixes-releases tiller-fixes-resources");
    mend(namespace, "cannot-store-releases");
    run("delete serviceaccount tiller");
    mend(namespace, "missing-account");
    create(namespace, &record("shop", 1, "DEPLOYED", namespace, "")).ok();
    mend(namespace, "stranded-releases");
    mend(namespace, "exposed-releases");

    label(namespace, "mode=warn");
    eventually("warn", || !try_out(namespace, &safe_pod()).stdout.contains("--tls-verify"));
    run("delete pods --all");
    eventually("an unpatched pod", || {
        list("-n fixes pods").iter().any(|pod| !pod["spec"].to_string().contains("--listen"))
    });
    mend(namespace, "not-enforced");
    mend(namespace, "slipped-past");
    assert_eq!(audited(namespace), [""; 0]);

    label(namespace, "mode=repair");
    run("delete deployment tiller-deploy");
    eventually("no Tiller", || finding(namespace, "unknown-tiller").is_some());
    run_fix(&finding(namespace, "unknown-tiller").unwrap()).says("shop.v1");
    let mut pod = unsafe_pod();
    pod["spec"]["containers"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "a", "image": "a", "args": ["localhost:44134"]}));
    eventually("repair", || create(namespace, &workload("Deployment", &pod)).code == 0);
    mend(namespace, "depends-on-repair");
    run_fix(&finding(namespace, "plaintext-neighbour").unwrap());
    assert!(is_trusted(namespace, &decode(&get("-n fixes secret tiller-client")["data"]["tls.crt"])));
}

#[test]
#[ignore = "needs a cluster"]
fn the_fix_for_kube_system_takes_the_releases_along() {
    uninstall();
    let (proxy, namespace) = (Proxy::start(), "kube-system");
    let _kubelet = Kubelet::start(&proxy);
    wait_for_account(namespace, "default");
    create(namespace, &workload("Deployment", &unsafe_pod())).ok();
    create(namespace, &record("shop", 1, "DEPLOYED", "default", "")).ok();
    let before = records(&proxy, namespace, "configmaps");
    let text = tillerguard("audit -n kube-system").run().exits(1).stdout;
    let setups: Vec<&str> = text.lines().filter_map(|line| Some(line.split_once("tillerguard setup ")?.1)).collect();
    assert!(setups.len() > 2 && setups.iter().all(|rest| *rest == "-n tiller --from kube-system"), "{text}");
    mend(namespace, "kube-system");
    assert_eq!(records(&proxy, "tiller", "secrets"), before);
    kubectl("label namespace kube-system tillerguard.dev/retired-").run().ok();
    kubectl("-n tiller delete deployment/tiller-deploy secret/shop.v1").run().ok();
}

#[test]
#[ignore = "needs a cluster"]
fn a_client_that_dials_the_service_is_named_before_it_is_cut_off() {
    let (_guard, proxy, namespace) = (Guard::start(), Proxy::start(), "dialled");
    let _kubelet = Kubelet::start(&proxy);
    old_install(&proxy, namespace, "warn", 1, &[]);
    kubectl("-n dialled expose deployment tiller-deploy --port 44134").run().ok();
    let client = |name: &str, container: Value| {
        let mut pod = unlabelled(unsafe_pod());
        pod["metadata"]["name"] = json!(name);
        pod["spec"]["containers"] = json!([container]);
        pod
    };
    let variable = json!([{"name": "HELM_HOST", "value": "tiller-deploy.dialled:44134"}]);
    let flag = "--host=tiller-deploy.dialled.svc:44134";
    create(new_namespace("dialler"), &client("by-variable", json!({"name": "a", "image": "a", "env": variable}))).ok();
    let mut job = workload("CronJob", &client("a", json!({"name": "a", "image": "a", "args": [flag]})));
    job["metadata"]["name"] = json!("nightly");
    job["apiVersion"] = json!(if minor_version() < 21 { "batch/v1beta1" } else { "batch/v1" });
    create("dialler", &job).ok();

    let names = |output: Output| output.says("Pod dialler/by-variable dials").says("CronJob dialler/nightly dials");
    names(tillerguard("audit -n dialled").run().exits(1));
    names(crate::setup::setup("dialled-next", "--from dialled --dry-run").ok()).says("tiller-deploy.dialled-next");
    let text = names(crate::setup::setup(namespace, "").ok()).stdout;
    assert!(text.lines().last().unwrap().contains(" dials "), "the warnings come last: {text}");

    run_fix(&finding(namespace, "client-cut-off").unwrap());
    kubectl("-n dialled rollout restart deployment/tiller-deploy").run().ok();
    assert!(is_trusted(namespace, &decode(&get("-n dialler secret helm-client")["data"]["tls.crt"])));
    kubectl("-n dialler delete pod/by-variable").run().ok();
    kubectl("-n dialler set env cronjob/nightly HELM_TLS_ENABLE=true").run().ok();
    eventually("no client is cut off", || finding(namespace, "client-cut-off").is_none());
}

#[test]
#[ignore = "needs a cluster"]
fn a_switch_to_secrets_by_hand_is_warned_of_at_admission_and_in_an_event() {
    let (_guard, proxy, namespace) = (Guard::start(), Proxy::start(), new_namespace("hand-switched"));
    let _kubelet = Kubelet::start(&proxy);
    create(namespace, &record("shop", 1, "DEPLOYED", namespace, "")).ok();
    let tiller = workload("Deployment", &safe_pod());
    // Older servers pass no warning on.
    if minor_version() >= 19 {
        eventually("the warning", || try_out(namespace, &tiller).ok().stderr.contains("stranded-releases"));
    }
    create(namespace, &tiller).ok();
    eventually("the Event", || !event_messages(namespace, "ReleasesStranded").is_empty());
    run_fix(&event_messages(namespace, "ReleasesStranded")[0]);
    assert!(exists("-n hand-switched secret/shop.v1"));
    eventually("no warning", || !try_out(namespace, &safe_pod()).stderr.contains("stranded-releases"));
}

/// A self-signed CA, and a certificate from it for our Service, as a clock that is a year ahead would make them.
fn files_from_the_future() -> [String; 4] {
    let mut params =
        rcgen::CertificateParams::new(["tillerguard.tillerguard-system.svc".into(), "localhost".into()]).unwrap();
    let (mut own, key, own_key) =
        (params.clone(), rcgen::KeyPair::generate().unwrap(), rcgen::KeyPair::generate().unwrap());
    params.not_before = time::OffsetDateTime::now_utc() + time::Duration::days(365);
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    own.distinguished_name.push(rcgen::DnType::CommonName, "server");
    let authority = params.self_signed(&key).unwrap().pem();
    let certificate = own.signed_by(&own_key, &rcgen::Issuer::from_params(&params, &key)).unwrap().pem();
    [authority, key.serialize_pem(), certificate, own_key.serialize_pem()]
}

#[test]
#[ignore = "needs a cluster"]
fn our_own_ca_from_the_future_is_replaced_and_a_namespaces_is_reported() {
    let guard = Guard::start();
    let namespace = with_tiller("too-early");
    let [authority, key, certificate, own_key] = files_from_the_future();
    let write = |secret: &str, files: Value| {
        kubectl(&format!("-n {SYSTEM} patch {secret} -p")).arg(json!({"stringData": files}).to_string()).run().ok()
    };
    for secret in ["secret/tillerguard-webhook-tls", "secret/tillerguard-signer-tls"] {
        write(secret, json!({"ca.crt": authority, "ca.key": key, "tls.crt": certificate, "tls.key": own_key}));
        let stored = || decode(&get(&format!("-n {SYSTEM} {secret}"))["data"]["ca.crt"]);
        eventually("it is replaced", || !stored().contains(authority.trim()));
    }
    eventually("both are trusted", || guard.webhook.is_ready() && guard.signer.is_ready());
    wait_for_the_api();
    eventually("the webhook is called", || try_out(namespace, &unsafe_pod()).stderr.contains("denied the request"));

    let stored = list(&crate::certificates::stored("ca", namespace)).remove(0)["metadata"]["name"].take();
    write(&format!("secret/{}", stored.as_str().unwrap()), json!({"ca-1.crt": authority, "ca-1.key": key}));
    let _kubelet = Kubelet::start(&Proxy::start());
    mend(namespace, "ca-not-yet-valid");
    assert!(Person::logged_in("punctual", namespace).is_trusted_in(namespace));
}
