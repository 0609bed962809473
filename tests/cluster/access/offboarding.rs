//! `revoke` for people who leave: everywhere, several at once, and around other people's work.

use std::fs::File;

use serde_json::json;

use super::{certs, pod_names, restart_note, seconds_of_patience};
use crate::lab::*;
use crate::proxy::{Kubelet, Proxy};
use crate::running::Running;
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn a_revocation_runs_to_its_end_when_its_output_cannot_be_written() {
    let _guard = Guard::start();
    let namespace = with_tiller("disk-full");
    let person = Person::logged_in("unheard", namespace);
    let mut revoke = tillerguard("revoke -n disk-full --user unheard");
    let output = revoke.stdout(File::create("/dev/full").unwrap()).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(2) && stderr.contains("ran to its end"), "{stderr}");
    assert!(!person.is_trusted_in(namespace) && !can_i("-n disk-full create clientcertificates --as unheard"));
}

#[test]
#[ignore = "needs a cluster"]
fn all_tillers_are_told_whichever_of_them_fails_and_each_restarts_once() {
    let _guard = Guard::start();
    create(new_namespace("every-a"), &safe_pod()).ok();
    let namespaces = ["every-a", with_tiller("every-b"), with_tiller("every-c")];
    let people =
        namespaces.map(|namespace| ["gone-1", "gone-2", "kept"].map(|name| Person::logged_in(name, namespace)));
    tillerguard(&format!("grant -n {} --user gone-1", new_namespace("every-d"))).run().ok();

    label(new_namespace("every-e"), "mode=off");
    eventually("it is admitted", || create("every-e", &unsafe_pod()).code == 0);

    let revoke = |flags: &str| tillerguard(&format!("revoke -A --user gone-1 --user gone-2 {flags}")).run();
    revoke("--dry-run").ok().says("of gone-2 in every-c").says("would wait for the Tiller of every-b");
    assert!(people[2][1].is_trusted_in("every-c"));
    let output = revoke("--now")
        .exits(2)
        .says("shuts nobody out of every-e")
        .says("every-a: FAILED")
        .says("no controller")
        .says("not complete in every-a.");
    let output = output.says("every-b: Tiller no longer accepts it").says("every-c: Tiller no longer accepts it");
    assert!(output.stdout.rfind("revoked ").unwrap() < output.stdout.find("no longer accepts").unwrap());
    for (namespace, people) in namespaces.iter().zip(&people) {
        assert_eq!(certs(namespace), [json!(["gone-1", true]), json!(["gone-2", true]), json!(["kept", false])]);
        assert_eq!(people.each_ref().map(|person| person.is_trusted_in(namespace)), [false, false, true]);
    }
    assert_eq!(["every-b", "every-c"].map(|namespace| event_messages(namespace, "Restarted").len()), [1, 1]);
    assert!(!can_i("-n every-d create clientcertificates --as gone-1"));
    kubectl("delete namespace every-a every-e --wait=false").run().ok();
}

#[test]
#[ignore = "needs a cluster"]
fn a_release_in_flight_is_awaited_until_someone_says_now_and_then_its_cure_is_named() {
    let _guard = Guard::start();
    let namespace = with_tiller("busy");
    let _kubelet = Kubelet::start(&Proxy::start());
    let [_, job] = ["busy-leaver", "busy-job"].map(|name| Person::logged_in(name, namespace));
    eventually("Tiller is ready", || list("-n busy pods")[0]["status"]["phase"] == "Running");
    for (revision, status) in [("1", "DEPLOYED"), ("2", "FAILED"), ("3", "PENDING_UPGRADE")] {
        let labels = json!({"OWNER": "TILLER", "NAME": "shop", "VERSION": revision, "STATUS": status});
        let metadata = json!({"name": format!("shop.v{revision}"), "labels": labels});
        create(namespace, &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})).ok();
    }
    let pods = pod_names(namespace);

    let mut patient = Running::start("revoke -n busy --user busy-leaver");
    eventually("the signer is told to hold back", || restart_note(namespace)["inUseUntil"].is_string());
    assert_eq!(seconds_of_patience(namespace), 300);
    job.run("exec -n busy --timeout 3s -- true").exits(2).says("has not restarted, so nothing was run");
    assert_eq!(pod_names(namespace), pods);
    patient.signal("INT");
    let output = patient.wait().exits(2).says("It first waits for what is in flight: the upgrade of release shop");
    output.says("The revoked key works until then").says("the revocation is recorded");

    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| job.run("exec -n busy -- kubectl -n busy get pods -o name"));
        let hasty = tillerguard("revoke -n busy --user busy-leaver --now --timeout 30s").run().ok();
        hasty.says("stays PENDING_UPGRADE").says("helm rollback shop 1 --tiller-namespace busy");
        assert_eq!(list("-n busy pods")[0]["status"]["phase"], "Running");
        assert!(!waiting.join().unwrap().ok().stdout.contains(pods[0].as_str().unwrap()));
    });
    kubectl("-n busy delete secrets -l OWNER=TILLER").run().ok();
}
