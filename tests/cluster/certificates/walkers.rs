//! The tools that visit every kind in a cluster, and so ours.

use serde_json::{Value, json};

use super::stored;
use crate::lab::*;
use crate::support::*;

fn issue(namespace: &str, name: &str) -> Value {
    let mut request = certificate_request().1;
    request["metadata"]["name"] = json!(name);
    create(namespace, &request).ok().json()
}

#[test]
#[ignore = "needs a cluster"]
fn selectors_and_pages_work_as_they_do_for_config_maps() {
    let _guard = Guard::start();
    let namespace = new_namespace("selected");
    for name in ["a", "b", "c", "revoked"] {
        let metadata = json!({"name": name, "labels": issue(namespace, name)["metadata"]["labels"]});
        create(namespace, &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})).ok();
    }
    kubectl("-n selected delete clientcertificate,configmap revoked").run().ok();
    let names = |kind: &str, flags: &str| {
        let output = kubectl(&format!("-n selected get {kind} --chunk-size 2 --no-headers {flags}")).run();
        let mut names: Vec<String> =
            output.stdout.lines().filter_map(|line| Some(line.split(' ').next()?.to_owned())).collect();
        names.retain(|name| name != "kube-root-ca.crt");
        names.sort();
        (output.code, names.join(" "), output.stderr.contains("BadRequest"))
    };
    let own = "velero.io/exclude-from-backup";
    let labels = [
        "kapp.k14s.io/app=1700000000000000000",
        "fluxcd.io/sync-gc-mark",
        "!other",
        "other!=a",
        "other notin (a, b)",
        "KEY",
        "!KEY",
        "KEY==true,other!=a",
        "KEY in (false,true)",
        "KEY notin (true)",
        "KEY=",
        "KEY>1",
        "KEY in true",
        "KEY=a=b",
        "KEY,",
    ];
    let fields =
        ["metadata.name=a", "metadata.name!=a,metadata.namespace==selected", "metadata.namespace=b", "spec.a=b"];
    let labels = labels.map(|selector| format!("-l '{}'", selector.replace("KEY", own)));
    for flags in labels.into_iter().chain(fields.map(|selector| format!("--field-selector '{selector}'"))) {
        assert_eq!(names("clientcertificates", &flags), names("configmaps", &flags), "{flags}");
    }
    for (selector, expected) in [("", "revoked"), ("=true", "revoked"), ("=false", "a b c"), ("!=true", "a b c")] {
        assert_eq!(names("clientcertificates", &format!("-l tillerguard.dev/revoked{selector}")).1, expected);
    }

    let page = |query: &str| {
        kubectl(&format!("get --raw /apis/tillerguard.dev/v1/namespaces/selected/clientcertificates?{query}")).run()
    };
    let first = page("limit=2").ok().json();
    let rest = page(&format!("limit=2&continue={}", first["metadata"]["continue"].as_str().unwrap())).ok().json();
    assert_eq!([&first, &rest].map(|list| list["items"].as_array().unwrap().len()), [2, 1]);
    assert!(rest["metadata"]["continue"].is_null());
    page("continue=junk").exits(1).says("not one of ours");
}

/// Velero labels what it restores, and creates it under its own account.
fn restored(mut object: Value) -> Value {
    object["metadata"]["labels"] = json!({"velero.io/backup-name": "nightly", "velero.io/restore-name": "today"});
    object
}

#[test]
#[ignore = "needs a cluster"]
fn velero_backs_up_no_certificate_and_gets_none() {
    let _guard = Guard::start();
    let namespace = new_namespace("velero");
    issue(namespace, "kept");
    assert!(list("-n velero clientcertificates -l 'velero.io/exclude-from-backup!=true'").is_empty());
    create(namespace, &restored(certificate_request().1)).exits(1).says("restored from a backup");
    assert_eq!(list(&stored("certificate", namespace)).len(), 1);
}

#[test]
#[ignore = "needs a cluster"]
fn a_restored_signing_request_is_not_signed_from_1_19() {
    let _guard = Guard::start();
    let (namespace, home) = (new_namespace("velero-csr"), tempfile::tempdir().unwrap());
    tillerguard("login -n velero-csr --via csr --home").arg(home.path()).run().ok();
    let made = list("csr -l velero.io/exclude-from-backup=true");
    let spec = &made.iter().find(|csr| csr["spec"]["signerName"] == "tillerguard.dev/velero-csr").unwrap()["spec"];
    let kind = "CertificateSigningRequest";
    let csr =
        json!({"apiVersion": "certificates.k8s.io/v1", "kind": kind, "metadata": {"name": "restored"}, "spec": spec});
    create(namespace, &restored(csr)).ok();
    eventually("it is refused", || get("csr restored")["status"].to_string().contains("restored from a backup"));
    assert_eq!(list(&stored("certificate", namespace)).len(), 1);
}

#[test]
#[ignore = "needs a cluster"]
fn kubectl_and_the_controllers_get_past_our_kind() {
    let _guard = Guard::start();
    let namespace = new_namespace("walked");
    issue(namespace, "seen");
    kubectl("api-resources --verbs list,create --namespaced").run().ok().says("ClientCertificate");
    kubectl("-n walked describe clientcertificate seen").run().ok().says("admin");
    kubectl("get clientcertificates --all-namespaces -o yaml").run().ok().says("name: seen");
    // The garbage collector, the quota controller and Argo CD's cache take only the kinds that can be watched.
    assert!(!kubectl("api-resources --verbs watch").run().ok().stdout.contains("ClientCertificate"));

    kubectl("-n walked create quota counted --hard configmaps=9").run().ok();
    eventually("the quota is counted", || get("-n walked quota counted")["status"]["used"].is_object());
    create(namespace, &workload("Deployment", &safe_pod())).ok();
    eventually("there is a pod", || exists("-n walked pods"));
    kubectl("-n walked delete deployment tiller-deploy").run().ok();
    eventually("it is collected", || !exists("-n walked pods"));
    kubectl("delete namespace walked --timeout 90s").run().ok();
}

#[test]
#[ignore = "needs a cluster"]
fn kubectl_explains_every_field_from_1_27() {
    let _guard = Guard::start();
    let issued = issue(new_namespace("explained"), "one");
    let explain = || kubectl("explain clientcertificates --recursive").run();
    eventually("the API server has fetched the schema", || explain().code == 0);
    let fields = ["spec", "status"].into_iter().flat_map(|part| issued[part].as_object().unwrap().keys());
    fields.fold(explain(), |output, field| output.says(&format!(" {field}\t")));
    issue("explained", "validated");
}
