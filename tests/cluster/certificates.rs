mod walkers;

use std::fs;

use serde_json::json;

use crate::lab::*;
use crate::support::*;

pub fn stored(kind: &str, namespace: &str) -> String {
    format!("-n {SYSTEM} secrets,configmaps -l tillerguard.dev/kind={kind},tillerguard.dev/namespace={namespace}")
}

#[test]
#[ignore = "needs a cluster"]
fn only_a_namespaces_admin_gets_a_certificate_and_it_is_recorded() {
    let _guard = Guard::start();
    let namespace = new_namespace("rights");
    let request = |user: &str, namespace: &str| {
        kubectl(&format!("--kubeconfig {user} -n {namespace} create -o json -f -"))
            .feed(certificate_request().1.to_string())
    };
    let [admin, editor] = ["admin", "edit"].map(|role| {
        kubectl(&format!("-n {namespace} create rolebinding {role} --clusterrole {role} --user with-{role}"))
            .run()
            .ok();
        new_user(&format!("with-{role}"))
    });
    eventually("the role is aggregated", || request(&admin, namespace).code == 0);
    let status = request(&admin, namespace).ok().json()["status"].take();
    assert_eq!(subject(&decode(&status["certificate"])), "CN=with-admin");
    assert!(get(&stored("certificate", namespace)).to_string().contains(status["serial"].as_str().unwrap()));
    request(&editor, namespace).exits(1).says("Forbidden");
    request(&admin, "default").exits(1).says("Forbidden");
    create("missing", &certificate_request().1).exits(1).says("does not exist");
    create(namespace, &client_certificate("junk")).exits(1).says("no BEGIN CERTIFICATE REQUEST");
}

#[test]
#[ignore = "needs a cluster"]
fn asked_directly_the_signer_checks_both_the_caller_and_the_right() {
    let guard = Guard::start();
    let path = format!("/apis/tillerguard.dev/v1/namespaces/{}/clientcertificates", new_namespace("direct"));
    kubectl("-n direct create rolebinding team --clusterrole cluster-admin --group 'a, b'").run().ok();
    let ask = |identity: &str, headers: &str| {
        let [certificate, key] =
            ["crt", "key"].map(|suffix| fs::read_to_string(folder().join(format!("{identity}.{suffix}"))).unwrap());
        guard.signer.client(Some((&certificate, &key))).post(&path, headers, certificate_request().1.to_string()).code
    };
    assert_eq!(ask("front-proxy", "X-Remote-User: a\r\nX-Remote-Group: x\r\nX-Remote-Group: a, b\r\n"), 201);
    assert_eq!(ask("front-proxy", "X-Remote-User: a\r\nX-Remote-Group: x,system:masters\r\n"), 403);
    new_user("front-proxy-client");
    assert_eq!(ask("front-proxy-client", "X-Remote-User: a\r\nX-Remote-Group: system:masters\r\n"), 401);
}

#[test]
#[ignore = "needs a cluster"]
fn tillers_secret_is_written_for_a_hardened_pod_and_kept_as_output() {
    let _guard = Guard::start();
    let (namespace, decoy) = (new_namespace("output"), new_namespace("decoy"));
    let mut labelled = safe_pod();
    labelled["metadata"]["labels"] = json!({"tillerguard.dev/hardened": "true"});
    labelled["spec"]["containers"] = json!([{"name": "a", "image": "nginx"}]);
    create(decoy, &labelled).ok();
    create(namespace, &safe_pod()).ok();
    let ca = tiller_file(namespace, "ca.crt");
    assert_eq!(decode(&create(namespace, &certificate_request().1).ok().json()["status"]["ca"]), ca);
    eventually("the Event", || {
        event_messages(namespace, "Hardened").iter().any(|text| text.contains("tillerguard login -n output"))
    });
    assert!(!exists(&stored("ca", decoy)), "the label alone makes no CA");

    let secret = format!("-n {namespace} secret/tillerguard-tls");
    kubectl(&format!("delete {secret}")).run().ok();
    assert_eq!(tiller_file(namespace, "ca.crt"), ca);
    let data = get(&secret)["data"].take();
    kubectl(&format!(r#"patch {secret} -p '{{"stringData": {{"ca.crt": "mine", "extra": "x"}}}}'"#)).run().ok();
    eventually("the edit is undone", || {
        get(&secret)["data"] == data && !event_messages(namespace, "EditOverwritten").is_empty()
    });
}

#[test]
#[ignore = "needs a cluster"]
fn a_lost_ca_is_never_replaced_silently() {
    let guard = Guard::start();
    let namespace = new_namespace("lost");
    create(namespace, &safe_pod()).ok();
    let ca = tiller_file(namespace, "ca.crt");
    drop(guard);
    kubectl(&format!("delete {}", stored("ca", namespace))).run().ok();

    let _guard = Guard::start();
    eventually("the Event", || {
        event_messages(namespace, "CertificatesUnavailable").iter().any(|text| text.contains("is gone"))
    });
    create(namespace, &certificate_request().1).exits(1).says("is gone");
    assert!(tiller_file(namespace, "ca.crt") == ca && !exists(&stored("ca", namespace)));
}

#[test]
#[ignore = "needs a cluster"]
fn a_namespace_made_again_gets_a_new_ca_and_the_old_one_stays() {
    let _guard = Guard::start();
    let ca = || create(new_namespace("again"), &certificate_request().1).ok().json()["status"]["ca"].take();
    let first = ca();
    kubectl("delete namespace again --timeout 90s").run().ok();
    assert_ne!(ca(), first);
    assert_eq!(list(&stored("ca", "again")).len(), 2);
}
