//! The CertificateSigningRequest door.

use serde_json::{Value, json};

use crate::certificates::stored;
use crate::lab::*;
use crate::support::*;

fn submit(person: &Person, name: &str, signer: &str, usage: &str) {
    let spec = json!({"signerName": signer, "usages": [usage], "request": certificate_request().1["spec"]["request"]});
    let csr = json!({"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": name}, "spec": spec});
    kubectl(&format!("create -f - --kubeconfig {}", person.kubeconfig)).feed(csr.to_string()).ok();
}

fn status(name: &str) -> Value {
    get(&format!("csr {name}"))["status"].take()
}

#[test]
#[ignore = "needs a cluster"]
fn signs_once_for_the_right_or_on_approval_and_touches_nothing_else_from_1_19() {
    let _guard = Guard::start();
    let _second = Service::spawn("signer", SIGNER_PORT + 1, "");
    let (namespace, other) = (with_tiller("csr"), new_namespace("csr-other"));
    let person = Person::new("requester", "");
    tillerguard("grant -n csr --user requester --via csr").run().ok();
    eventually("the grant works", || person.run("login -n csr --via csr").code == 0);
    assert!(person.is_trusted_in(namespace) && person.file("ca.pem") == tiller_file(namespace, "ca.crt"));
    tillerguard("certs -n csr").run().ok().says("requester").says("csr");

    submit(&person, "waits", "tillerguard.dev/csr-other", "client auth");
    submit(&person, "denied", "tillerguard.dev/csr-other", "client auth");
    kubectl("certificate deny denied").run().ok();
    let denied = status("denied");
    submit(&person, "foreign", "tillerguard.dev.example.com/csr", "client auth");
    submit(&person, "serves", "tillerguard.dev/csr", "server auth");
    submit(&person, "nowhere", "tillerguard.dev/missing", "client auth");
    for index in 0..5 {
        submit(&person, &format!("raced-{index}"), "tillerguard.dev/csr", "client auth");
    }
    eventually("all are signed", || (0..5).all(|index| status(&format!("raced-{index}"))["certificate"].is_string()));
    assert_eq!(list(&stored("certificate", namespace)).len(), 6);
    for (name, cause) in [("serves", "server auth"), ("nowhere", "does not exist")] {
        let condition = &status(name)["conditions"][0];
        assert!(condition["type"] == "Failed" && condition["message"].to_string().contains(cause), "{condition}");
    }
    assert_eq!([status("waits"), status("foreign"), status("denied")], [json!({}), json!({}), denied]);

    kubectl("certificate approve waits").run().ok();
    eventually("the approved one is signed", || status("waits")["certificate"].is_string());
    assert_eq!(subject(&decode(&status("waits")["certificate"])), "CN=requester");
    assert_eq!(list(&stored("certificate", other)).len(), 1);
    person
        .run("login -n csr-other --via csr --timeout 1s")
        .exits(2)
        .says("kubectl certificate approve tillerguard-csr-other-");
}

#[test]
#[ignore = "needs a cluster"]
fn the_door_is_off_and_we_could_not_approve_if_we_tried_before_1_19() {
    let guard = Guard::start();
    assert!(guard.signer.log().contains("are not signed"));
    let home = tempfile::tempdir().unwrap();
    tillerguard("login -n default --via csr --home").arg(home.path()).run().exits(2).says("needs Kubernetes 1.19");
    assert!(!can_i(&format!("update csr --subresource approval --as system:serviceaccount:{SYSTEM}:tillerguard")));
}
