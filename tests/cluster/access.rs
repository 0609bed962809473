//! `grant`, `certs` and `revoke`.

mod auditing;
mod fleet;
mod offboarding;

use serde_json::{Value, json};

use crate::lab::*;
use crate::support::*;

fn certs(namespace: &str) -> Vec<Value> {
    let listed = tillerguard(&format!("certs -n {namespace} -o json")).run().ok().json();
    let mut rows: Vec<Value> =
        listed["certificates"].as_array().unwrap().iter().map(|row| json!([row["username"], row["revoked"]])).collect();
    rows.sort_by_key(Value::to_string);
    rows
}

/// The note by which the signer times a restart, or null.
fn restart_note(namespace: &str) -> Value {
    let secret = get(&format!("-n {namespace} secret tillerguard-tls"));
    let note = secret["metadata"]["annotations"]["tillerguard.dev/restart"].as_str();
    note.map_or(Value::Null, |note| serde_json::from_str(note).unwrap())
}

/// How long the pending restart would wait for a call in flight, to the nearest ten seconds.
pub fn seconds_of_patience(namespace: &str) -> i64 {
    let note = restart_note(namespace);
    let [since, deadline] =
        ["since", "deadline"].map(|key| note[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    (deadline.duration_since(since).as_secs() + 5) / 10 * 10
}

fn pod_names(namespace: &str) -> Vec<Value> {
    list(&format!("-n {namespace} pods")).iter().map(|pod| pod["metadata"]["name"].clone()).collect()
}

#[test]
#[ignore = "needs a cluster"]
fn a_namespaces_admin_grants_and_revokes_and_others_keep_their_files() {
    let guard = Guard::start();
    let namespace = with_tiller("access");
    let admin = Person::new("access-admin", "");
    kubectl("-n access create rolebinding admin --clusterrole admin --user access-admin").run().ok();
    eventually("the admin can grant", || {
        admin.run("grant -n access --user leaver --user stayer --service-account default/ci").code == 0
    });
    let may = |words: &str| can_i(&format!("-n access {words} --as leaver"));
    assert!(
        may("get pods --subresource portforward") && may("create pods --subresource portforward") && may("list pods")
    );
    assert!(!may("get secrets") && !may("create certificatesigningrequests") && !may("delete clientcertificates"));
    let [leaver, stayer] = ["leaver", "stayer"].map(|name| Person::logged_in(name, namespace));
    let (server, pod) = (tiller_file(namespace, "tls.crt"), list("-n access pods")[0]["metadata"]["uid"].take());
    kubectl("-n access get clientcertificates").run().ok().says("VIA").says("leaver");

    admin.run("revoke -n access --user leaver --dry-run").ok().says("would revoke");
    assert!(may("list pods"));
    let output = admin.run("revoke -n access --user leaver").ok().says("no longer accepts");
    assert!(!output.stderr.contains("warning"), "{output:?}");
    assert!(!leaver.is_trusted_in(namespace) && stayer.is_trusted_in(namespace));
    assert!(list("-n access pods").iter().all(|now| now["metadata"]["uid"] != pod));
    assert_eq!(tiller_file(namespace, "tls.crt"), server);
    leaver.run("login -n access").exits(2).says("403");
    assert_eq!(certs(namespace), [json!(["leaver", true]), json!(["stayer", false])]);
    eventually("both Events", || {
        event_messages(namespace, "Issued").len() == 2 && event_messages(namespace, "Revoked").len() == 1
    });
    assert!(guard.signer.log().contains("revoked a certificate"));
    admin.run("revoke -n access --user leaver").ok();
    admin.run("revoke -n access --serial 00").exits(2).says("no live certificate");
    admin.run("revoke -n access --user system:serviceaccount:default:ci").ok().says("deleted RoleBinding");

    kubectl("-n access delete clientcertificates --all --timeout 20s").run().ok();
    eventually("kubectl revokes too", || !stayer.is_trusted_in(namespace));
    assert_eq!(
        [
            list("-n access clientcertificates").len(),
            list("-n access clientcertificates -l tillerguard.dev/revoked=true").len()
        ],
        [0, 2]
    );
}

#[test]
#[ignore = "needs a cluster"]
fn warns_of_a_right_through_a_group_and_asks_in_kube_system() {
    let _guard = Guard::start();
    new_namespace("groups");
    tillerguard("grant -n groups --group developers").run().ok();
    let member = Person::new("member", "developers");
    eventually("the group's right works", || member.run("login -n groups").code == 0);
    tillerguard("revoke -n groups --user member --no-wait").run().ok().says("can still log in").says("developers");
    tillerguard("grant -n kube-system --user member").run().exits(2).says("amounts to cluster-admin");
    assert!(!exists("-n kube-system role/tillerguard-access"));
}

#[test]
#[ignore = "needs a cluster"]
fn certificates_issued_during_revocations_are_neither_lost_nor_wrongly_kept() {
    let _guard = Guard::start();
    let _second = Service::spawn("signer", SIGNER_PORT + 1, "");
    let namespace = with_tiller("crossing");
    let issue = || create(namespace, &certificate_request().1).ok().json()["status"].take();
    let doomed: Vec<Value> = (0..6).map(|_| issue()).collect();
    let kept: Vec<Value> = std::thread::scope(|scope| {
        let issuing = scope.spawn(|| (0..20).map(|_| issue()).collect());
        for status in &doomed {
            tillerguard(&format!("revoke -n {namespace} --no-wait --serial {}", status["serial"])).run().ok();
        }
        issuing.join().unwrap()
    });
    let trusted = |statuses: &[Value]| {
        statuses.iter().filter(|status| is_trusted(namespace, &decode(&status["certificate"]))).count()
    };
    eventually("trust follows the records", || (trusted(&doomed), trusted(&kept)) == (0, 20));
    kubectl("delete namespace crossing --timeout 90s").run().ok();
}

#[test]
#[ignore = "needs a cluster"]
fn a_cluster_administrator_revokes_without_the_apiservice() {
    let _guard = Guard::start();
    let namespace = with_tiller("no-api");
    let person = Person::logged_in("direct", namespace);
    let certificate = person.file("cert.pem");
    kubectl("delete apiservice v1.tillerguard.dev").run().ok();
    eventually("the API is gone", || person.run("login -n no-api").stderr.contains("--via csr"));
    person.run("certs -n no-api").exits(2).says("forbidden");
    person.run("logout -n no-api").ok().says("Only destroyed the key").says("no APIService");
    assert!(!person.home.path().join("key.pem").exists());
    tillerguard("revoke -n no-api --user direct").run().ok();
    assert!(!is_trusted(namespace, &certificate));
    assert_eq!(certs(namespace), [json!(["direct", true])]);
    tillerguard("certs -A").run().ok().says("NAMESPACE").says("no-api");
}

#[test]
#[ignore = "needs a cluster"]
fn a_user_holds_at_most_100_live_certificates() {
    let _guard = Guard::start();
    let (proxy, namespace) = (crate::proxy::Proxy::start(), new_namespace("hoarding"));
    let request = certificate_request().1;
    proxy.create_many("/apis/tillerguard.dev/v1/namespaces/hoarding/clientcertificates", 100, |_| request.clone());
    create(namespace, &request).exits(1).says("100 live certificates").says("tillerguard logout");

    let mut logout = client_certificate("");
    logout["spec"] = json!({"logout": list("-n hoarding clientcertificates")[0]["status"]["serial"]});
    create(namespace, &logout).ok();
    eventually("a logout frees a place", || create(namespace, &request).code == 0);
}
