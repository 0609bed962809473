//! Evicting Tiller after a change, and the signer's options.

use serde_json::{Value, json};

use crate::lab::*;
use crate::proxy::{Kubelet, Proxy};
use crate::support::*;

fn revoke_one(namespace: &str) -> Output {
    let serial = create(namespace, &certificate_request().1).ok().json()["status"]["serial"].take();
    tillerguard(&format!("revoke -n {namespace} --timeout 40s --serial {serial}")).run()
}

fn pod_uid(namespace: &str) -> Value {
    list(&format!("-n {namespace} pods"))[0]["metadata"]["uid"].take()
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_that_would_not_come_back_hardened_is_left_and_revoke_says_why() {
    let _guard = Guard::start_with("", "--revocation-wait 1s");
    let _kubelet = Kubelet::start(&Proxy::start());
    create(new_namespace("bare"), &safe_pod()).ok();
    tiller_file("bare", "ca.crt");
    label(with_tiller("lax"), "mode=warn");
    kubectl(&format!("-n {} create pdb tiller --selector app=helm --min-available 1", with_tiller("budget")))
        .run()
        .ok();
    eventually("the budget is counted", || get("-n budget pdb tiller")["status"]["currentHealthy"] == 1);

    std::thread::scope(|scope| {
        for (namespace, cause) in
            [("bare", "no controller"), ("lax", "would not be hardened"), ("budget", "disruption budget")]
        {
            scope.spawn(move || {
                let before = pod_uid(namespace);
                revoke_one(namespace).exits(2).says("recorded").says(cause);
                assert_eq!(pod_uid(namespace), before);
                assert!(event_messages(namespace, "RestartBlocked").iter().any(|message| message.contains(cause)));
            });
        }
    });
    kubectl("-n budget delete pdb tiller").run().ok();
    tillerguard("revoke -n budget --user admin").run().ok();
    assert_eq!(event_messages("budget", "Restarted").len(), 1);
}

#[test]
#[ignore = "needs a cluster"]
fn times_at_the_end_of_the_calendar_stop_neither_that_namespace_nor_another() {
    let guard = Guard::start();
    let namespace = with_tiller("year-9999");
    let (last, past_the_last) = ("9999-12-30T22:00:00Z", "9999-12-31T23:59:59Z");
    let fields = json!({"f:metadata": {"f:labels": {"f:tillerguard.dev/hardened": {}}}});
    let manager = json!({"manager": "a", "operation": "Update", "apiVersion": "v1", "time": past_the_last, "fieldsType": "FieldsV1", "fieldsV1": fields});
    let mut pod = unlabelled(unsafe_pod());
    pod["spec"]["containers"][0]["image"] = json!("nginx");
    pod["metadata"]["labels"]["tillerguard.dev/hardened"] = json!("true");
    create(namespace, &pod).ok();
    let (proxy, pod) = (Proxy::start(), "/api/v1/namespaces/year-9999/pods/tiller");
    proxy.call("PATCH", pod, &json!({"metadata": {"managedFields": [manager]}}));
    proxy.call("PATCH", &format!("{pod}/status"), &json!({"status": {"startTime": past_the_last}}));
    eventually("the pod is passed over", || guard.signer.log().contains("passing over an object"));

    // A new replica must list what is there.
    drop(guard);
    let _guard = Guard::start_with("", "--revocation-wait 1s");
    let before = get("-n year-9999 pods -l app=helm")["items"][0]["metadata"]["uid"].take();
    let restart = json!({"since": last, "deadline": last, "pods": [before], "blocked": null});
    kubectl("-n year-9999 annotate secret tillerguard-tls")
        .arg(format!("tillerguard.dev/restart={restart}"))
        .run()
        .ok();
    eventually("its Tiller is restarted", || !event_messages(namespace, "Restarted").is_empty());
    with_tiller("year-2020");
    kubectl("-n year-9999 delete pod tiller").run().ok();
}

#[test]
#[ignore = "needs a cluster"]
fn revoke_claims_no_success_while_a_tiller_obeys_anyone() {
    let _guard = Guard::start();
    label(new_namespace("wide-open"), "mode=off");
    eventually("it is admitted", || create("wide-open", &unsafe_pod()).code == 0);
    revoke_one("wide-open").exits(2).says("obeys any client");
}

#[test]
#[ignore = "needs a cluster"]
fn no_pod_is_evicted_while_the_webhook_is_down() {
    let _guard = Guard::start_with("", "--webhook-addr 127.0.0.1:1");
    revoke_one(with_tiller("webhook-down")).exits(2).says("needs the webhook");
}

#[test]
#[ignore = "needs a cluster"]
fn options_shape_the_certificates_and_the_secret() {
    let flags = "--organization 'A, Inc.' --organizational-unit B --locality C --province D --country DE --key-algorithm rsa-2048 \
                 --client-lifetime 1h --tiller-name tiller.{namespace}.example --secret-label team=a --secret-annotation note=b";
    let _guard = Guard::start_with("", flags);
    let namespace = with_tiller("options");
    let describe = |pem: &str| program("openssl", "x509 -noout -text").feed(pem).ok();
    describe(&tiller_file(namespace, "tls.crt")).says("DNS:tiller.options.example").says("(2048 bit)");
    let metadata = get("-n options secret tillerguard-tls")["metadata"].take();
    assert_eq!(json!([metadata["labels"]["team"], metadata["annotations"]["note"]]), json!(["a", "b"]));
    let certificate = decode(&create(namespace, &certificate_request().1).ok().json()["status"]["certificate"]);
    assert_eq!(subject(&certificate), "C=DE, ST=D, L=C, O=A, Inc., OU=B, CN=admin");
    program("openssl", "x509 -noout -checkend 3700").feed(&certificate).exits(1).says("will expire");
    tillerguard("signer --server-lifetime 1h --renew-before 2h").run().exits(2).says("--renew-before");
    tillerguard("signer --tiller-name 'a b'").run().exits(2).says("no DNS name");
}
