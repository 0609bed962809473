//! The gate, between a real API server and stand-ins that speak gRPC: who gets through it.

mod bad_input;
mod journal;
pub mod pod;
mod switching;
mod viewers;

use std::fs;
use std::net::TcpStream;

use serde_json::json;

use self::pod::*;
use crate::ca::Workshop;
use crate::lab::*;
use crate::support::*;

/// A Helm folder with these files. An empty certificate is left out.
fn home_with(ca: &str, certificate: &str, key: &str) -> tempfile::TempDir {
    let home = tempfile::tempdir().unwrap();
    for (name, text) in [("ca.pem", ca), ("cert.pem", certificate), ("key.pem", key)] {
        if !text.is_empty() {
            fs::write(home.path().join(name), text).unwrap();
        }
    }
    home
}

#[test]
#[ignore = "needs a cluster"]
fn there_is_no_way_round_it() {
    let _guard = Guard::start();
    let tiller = GatedTiller::start("gate-round");
    let person = Person::logged_in("gate-rounder", tiller.namespace);
    person.helm("version").ok().says("v2.17.0");
    person.helm_with("-tls12", "version").ok();

    let own = fs::read_to_string(tiller.folder.path().join("pod.pem")).unwrap();
    let direct = home_with(&own, &person.file("cert.pem"), &person.file("key.pem"));
    stand_in("caller", &format!("-tls12 -home {} {TILLER} version", direct.path().display()))
        .run()
        .exits(1)
        .says("bad certificate");
    let end = x509_parser::pem::parse_x509_pem(own.as_bytes()).unwrap().1.parse_x509().unwrap().validity().not_after;
    assert!(end.to_datetime().year() > 3000);
    tillerguard("gate --make-key --key-file").arg(tiller.folder.path().join("pod.pem")).run().ok();
    assert_eq!(fs::read_to_string(tiller.folder.path().join("pod.pem")).unwrap(), own);

    let bare = home_with(&person.file("ca.pem"), "", "");
    helm(bare.path(), "", "list")
        .run()
        .exits(1)
        .says("needs a client certificate: run tillerguard login -n gate-round");
    stand_in("caller", &format!("{GATE} list")).run().exits(1).says("needs a client certificate");
    stand_in("caller", &format!("{GATE} ping")).run().ok().says("SERVING");
    assert_eq!(tiller.calls(), ["GetVersion ", "GetVersion "]);

    let mut admitted = try_out(tiller.namespace, &safe_pod()).ok().json();
    assert!(has_gate(&admitted) && !has_gate(&try_out(new_namespace("gate-none"), &safe_pod()).ok().json()));
    admitted["metadata"] = safe_pod()["metadata"].take();
    assert_eq!(try_out(tiller.namespace, &admitted).ok().json()["spec"], admitted["spec"]);
    tillerguard("check -").feed(admitted.to_string()).ok();
    kubectl("delete mutatingwebhookconfiguration tillerguard").run().ok();
    let hardened = tillerguard("harden -o json -").feed(safe_pod().to_string()).ok().json();
    eventually("the validator refuses a pod with no gate", || {
        try_out(tiller.namespace, &hardened).stderr.contains("no-gate")
    });
}

#[test]
#[ignore = "needs a cluster"]
fn each_call_is_decided_afresh_and_tiller_never_restarts_for_it() {
    let _guard = Guard::start();
    let tiller = GatedTiller::start("gate-afresh");
    let [stayer, revoked, unbound, leaver] = ["stayer", "revoked", "unbound", "leaver"]
        .map(|name| Person::logged_in(&format!("gate-{name}"), tiller.namespace));
    let pod = tiller.pod()["metadata"]["uid"].take();
    for person in [&stayer, &revoked, &unbound, &leaver] {
        person.helm("list").ok();
    }

    let output = tiller.run("revoke --user gate-revoked --no-wait").ok().says("The gate no longer accepts it");
    assert!(!output.stderr.contains("will restart"));
    revoked.helm("list").exits(1).says("has been revoked");
    let kept = home_with(&leaver.file("ca.pem"), &leaver.file("cert.pem"), &leaver.file("key.pem"));
    leaver.run("logout -n gate-afresh").ok();
    helm(kept.path(), "", "list").run().exits(1).says("logged out");
    let bindings = list("-n gate-afresh rolebindings").into_iter();
    let binding = { bindings }.find(|binding| binding["subjects"][0]["name"] == "gate-unbound").unwrap();
    kubectl(&format!("-n gate-afresh delete rolebinding {}", binding["metadata"]["name"])).run().ok();
    eventually("the binding counts no more", || {
        unbound.helm("list").stderr.contains("tillerguard grant -n gate-afresh")
    });
    assert!(!tiller.run("audit").stdout.contains("certificate-without-right"));

    let brief = Person::logged_in("gate-brief", tiller.namespace);
    brief.run("login -n gate-afresh --renew --lifetime 1s").ok();
    eventually("it ends", || brief.helm("list").stderr.contains("has ended: run tillerguard login -n gate-afresh"));
    brief.run("login -n gate-afresh").ok();
    brief.helm("list").ok();

    tiller.run("ca rotate --yes").ok();
    stayer.helm("list").ok();
    let served = tiller_file(tiller.namespace, "tls.crt");
    tiller.run("ca rotate --revoke-all --yes").ok();
    stayer.helm("list").exits(1).says("has been revoked");
    eventually("the Secret is written", || tiller_file(tiller.namespace, "tls.crt") != served);
    sync_secret(tiller.namespace, tiller.folder.path());
    stayer.run("login -n gate-afresh --yes").ok();
    eventually("the gate has reloaded its certificate", || stayer.helm("list").code == 0);
    eventually("no restart is pending", || {
        get("-n gate-afresh secret tillerguard-tls")["metadata"]["annotations"]["tillerguard.dev/restart"].is_null()
    });
    assert!(tiller.pod()["metadata"]["uid"] == pod && event_messages(tiller.namespace, "Restarted").is_empty());
}

#[test]
#[ignore = "needs a cluster"]
fn with_no_answer_it_refuses_and_stays_ready() {
    let guard = Guard::start();
    let tiller = GatedTiller::start("gate-alone");
    let person = Person::logged_in("gate-loner", tiller.namespace);
    let account = "system:serviceaccount:gate-alone:tiller";
    assert!(may_ask_the_signer(account, "gate-alone") && !may_ask_the_signer(account, "default"));
    let newer =
        json!({"apiVersion": "tillerguard.dev/v1", "kind": "GateReview", "spec": {"version": 2, "stage": "admit"}});
    let path = "/apis/tillerguard.dev/v1/namespaces/gate-alone/gatereviews";
    kubectl(&format!("create --raw {path} -f -")).feed(newer.to_string()).exits(1).says("only spec.version 1");

    kubectl("-n gate-alone delete rolebinding tillerguard-gate").run().ok();
    eventually("it has no right", || person.helm("list").stderr.contains("run tillerguard setup -n gate-alone --gate"));
    let pod = tiller.pod();
    tiller.run("setup --gate --yes").ok();
    eventually("the advice has mended it", || person.helm("list").code == 0);
    assert_eq!(tiller.pod()["metadata"]["uid"], pod["metadata"]["uid"]);

    person.helm("install blog").ok();
    let reached = tiller.calls().len();
    drop(guard);
    // This is the call that Helm makes after an install.
    person.helm("status blog").exits(1).says("your install of blog (revision 1) went through").says("does not answer");
    person.helm("install shop").exits(1).says("signer does not answer");
    kubectl("delete apiservice v1.tillerguard.dev").run().ok();
    eventually("it is uninstalled", || person.helm("install shop").stderr.contains("not installed"));
    tiller.run("setup --gate --yes").exits(2).says("APIService");
    assert!(tiller.calls().len() == reached && TcpStream::connect(PROBE).is_ok());
}

#[test]
#[ignore = "needs a cluster"]
fn a_certificate_counts_only_for_what_it_is() {
    let _guard = Guard::start();
    let namespace = with_tiller("gate-forged");
    let workshop = Workshop::new(
        "ec own; ca own; ec twin; openssl req -x509 -new -key twin.key -subj /CN=own -out twin.crt
         sign() { openssl req -new -key $1.key -subj /CN=$2 | openssl x509 -req -CA $3.crt -CAkey $3.key -out $1.crt $4; }
         openssl genrsa -out earlier.key 2048; sign earlier gate-victim own
         ec stranger; sign stranger gate-victim twin
         echo extendedKeyUsage=serverAuth >usage; ec server; sign server server own '-extfile usage'
         ec ended; sign ended ended own '-days -1'",
    );
    workshop.ca("import -n gate-forged --cert own.crt --key own.key --yes").ok();
    eventually("Tiller trusts it", || tiller_file(namespace, "ca.crt") == workshop.read("own.crt"));
    let tiller = GatedTiller::in_front_of(namespace);
    let victim = Person::logged_in("gate-victim", namespace);
    let as_client = |name: &str, words: &str| {
        let [certificate, key] = ["crt", "key"].map(|kind| workshop.read(&format!("{name}.{kind}")));
        let home = home_with(&victim.file("ca.pem"), &certificate, &key);
        helm(home.path(), if name == "earlier" { "-tls12" } else { "" }, words).run()
    };
    as_client("earlier", "install shop").ok();
    assert_eq!(tiller.history("")[0]["user"], "cert:gate-victim");
    as_client("stranger", "delete shop").exits(1).says("another Tiller's");
    as_client("server", "list").exits(1).says("another Tiller's");
    as_client("ended", "list").exits(1).says("has ended");

    // Even the CA's own key makes nothing of a serial that is on record.
    let serial = victim.run("login -n gate-forged -o json").ok().json()["serial"].take();
    let forge = format!(
        "openssl req -new -key stranger.key -subj /CN=gate-victim |
         openssl x509 -req -CA own.crt -CAkey own.key -set_serial 0x{} -out stranger.crt",
        serial.as_str().unwrap()
    );
    program("sh", "-ec").arg(forge).current_dir(&workshop.0).run().ok();
    as_client("stranger", "delete shop").exits(1).says("another Tiller's");
    bad_input::handshake_fails_without_the_key(&victim, &workshop.read("stranger.key"));
    let neighbour = Person::logged_in("gate-neighbour", with_tiller("gate-neighbour"));
    let crossed = home_with(&victim.file("ca.pem"), &neighbour.file("cert.pem"), &neighbour.file("key.pem"));
    helm(crossed.path(), "", "delete shop").run().exits(1).says("another Tiller's");

    // After a logout it has no record, and it verifies under the imported CA as an earlier client's does.
    let kept = home_with(&victim.file("ca.pem"), &victim.file("cert.pem"), &victim.file("key.pem"));
    victim.run("logout -n gate-forged").ok();
    helm(kept.path(), "", "list").run().exits(1).says("logged out");
    victim.run("login -n gate-forged").ok();
    tiller.run("revoke --user gate-victim --yes").ok();
    as_client("earlier", "list").exits(1).says("revoked");
    assert_eq!((tiller.calls(), tiller.history("").len()), (vec!["InstallRelease shop".into()], 1));
}

#[test]
#[ignore = "needs a cluster"]
fn a_certificate_that_was_approved_by_hand_needs_no_right_from_1_19() {
    let _guard = Guard::start();
    let tiller = GatedTiller::start("gate-approved");
    let person = Person::new("gate-approved", "");
    tillerguard("grant -n default --user gate-approved --via csr").run().ok();
    eventually("they may ask", || can_i("create csr --as gate-approved"));
    std::thread::scope(|scope| {
        scope.spawn(|| person.run("login -n gate-approved --via csr").ok());
        let request = || list("csr").into_iter().find(|csr| csr["spec"]["username"] == "gate-approved");
        eventually("there is a request", || request().is_some());
        kubectl(&format!("certificate approve {}", request().unwrap()["metadata"]["name"])).run().ok();
    });
    person.helm("install shop").ok();
    tiller.run("audit").says("certificate-without-right");
    let warned = tiller.run("grant --view --user gate-approved").ok().says("keeps full access");
    let advice = warned.stderr.split_once("To end that: tillerguard ").unwrap().1.lines().next().unwrap();
    tillerguard(advice).run().ok();
    person.helm("list").exits(1).says("revoked");

    // One that had the right when it asked is reviewed, whichever door it came through.
    tiller.run("grant --user gate-approved --via csr").ok();
    person.run("login -n gate-approved --via csr --renew").ok();
    person.helm("list").ok();
    kubectl("-n gate-approved delete rolebindings -l tillerguard.dev/grant").run().ok();
    eventually("it is refused", || person.helm("list").stderr.contains("no longer have the right"));
}
