//! `exec` and `logout`, as CI jobs use them.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::{certs, pod_names};
use crate::certificates::stored;
use crate::lab::*;
use crate::running::Running;
use crate::support::*;

/// The live certificates of a namespace that take a place.
fn places(namespace: &str) -> usize {
    let listed = tillerguard(&format!("certs -n {namespace} -o json")).run().ok().json();
    let rows = listed["certificates"].as_array().unwrap();
    rows.iter().filter(|row| row["loggedOut"] == false && row["revoked"] == false).count()
}

#[test]
#[ignore = "needs a cluster"]
fn exec_lends_a_command_a_certificate_and_logs_out_however_it_ends() {
    let _guard = Guard::start();
    let namespace = with_tiller("exec");
    let person = Person::logged_in("job", namespace);
    let own_key = person.file("key.pem");
    let shell = |script: &str| person.command("exec -n exec -- sh -c").arg(script).feed("input");

    let report = r#"dirname "$HELM_TLS_KEY"; stat -c %a "${HELM_TLS_KEY%/*}" "$HELM_TLS_KEY"
                    echo $TILLER_NAMESPACE $HELM_TLS_VERIFY $(cat) $HELM_HOME; cat "$HELM_TLS_CERT"; exit 7"#;
    let output = shell(report).exits(7).stdout;
    let lines: Vec<&str> = output.splitn(5, '\n').collect();
    assert_eq!(lines[1..4], ["700", "600", &format!("exec true input {}", person.home.path().display())]);
    assert!(!Path::new(lines[0]).exists() && is_trusted(namespace, lines[4]) && subject(lines[4]) == "CN=job");
    program("openssl", "x509 -noout -checkend 3700").feed(lines[4]).exits(1).says("will expire");

    assert_eq!(shell("kill -KILL $$").code, 137);
    person.run("exec -n exec -- no-such-program").exits(127).says("could not run no-such-program");
    for (signal, trap, code) in [("TERM", "trap 'exit 9' TERM;", 9), ("INT", "", 130), ("HUP", "", 129)] {
        let started = person.home.path().join(signal);
        let script = format!("{trap} touch {}; while sleep 0.1; do :; done", started.display());
        let mut running = Running::start(&format!("exec -n exec -- sh -c {}", shlex::try_quote(&script).unwrap()));
        eventually("it has started", || started.exists());
        running.signal(signal);
        assert_eq!(running.wait().code, code, "{signal}");
    }
    assert_eq!((places(namespace), person.file("key.pem")), (1, own_key));

    let mut config: serde_json::Value = kubectl("config view --raw -o json").run().ok().json();
    config["contexts"][0]["name"] = json!("chosen");
    let file = person.home.path().join("kubeconfig");
    fs::write(&file, config.to_string()).unwrap();
    let words =
        format!("exec -n exec --kubeconfig {} --context chosen -- kubectl config current-context", file.display());
    assert_eq!(person.run(&words).ok().stdout, "chosen\n");
}

#[test]
#[ignore = "needs a cluster"]
fn a_logout_restarts_nothing_and_a_key_that_was_kept_can_still_be_revoked() {
    let _guard = Guard::start();
    let namespace = with_tiller("logout");
    let [first, second, third] = ["out-1", "out-2", "out-3"].map(|name| Person::logged_in(name, namespace));
    let kept = [&first, &second].map(|person| person.file("cert.pem"));

    third.command("logout -n logout --home").arg(first.home.path()).run().exits(2).says("Only they can log out");
    first.run(&format!("logout -n {}", new_namespace("logout-other"))).exits(2).says("left alone");
    let mut forged = client_certificate("");
    forged["spec"] = json!({"logout": first.run("login -n logout -o json").ok().json()["serial"]});
    create(namespace, &forged).exits(1).says("only its holder can log out");
    assert_eq!(places(namespace), 3);

    let offline = first.command("logout -n logout --server https://127.0.0.1:1").run();
    offline.exits(2).says("the key is destroyed").says("can't reach");
    assert!(!first.home.path().join("key.pem").exists());

    // The first is under a CA that Tiller trusts. After its revocation, the second stands in ca.crt by itself.
    for (index, (person, name)) in [(&first, "out-1"), (&second, "out-2")].into_iter().enumerate() {
        let before = (pod_names(namespace), tiller_file(namespace, "ca.crt"));
        person.run("logout -n logout").ok().says("Logged out");
        person.run("logout -n logout").ok().says("holds no login");
        assert_eq!((fs::read_dir(&person.home).unwrap().count(), places(namespace)), (0, 2 - index));
        tillerguard("access -n logout").run().ok().says("0, and logged out until");

        // The signer puts this back, which shows that it has looked at the Secret.
        kubectl("-n logout annotate secret tillerguard-tls tillerguard.dev/checksum-").run().ok();
        eventually("the signer has looked", || {
            get("-n logout secret tillerguard-tls").to_string().contains("checksum\":")
        });
        assert_eq!((pod_names(namespace), tiller_file(namespace, "ca.crt")), before);
        assert!(is_trusted(namespace, &kept[index]));

        tillerguard(&format!("revoke -n logout --user {name}")).run().ok().says("no longer accepts");
        assert!(!is_trusted(namespace, &kept[index]) && third.is_trusted_in(namespace));
        assert_ne!(pod_names(namespace), before.0);
    }
    assert_eq!(certs(namespace), [json!(["out-1", true]), json!(["out-2", true]), json!(["out-3", false])]);
}

#[test]
#[ignore = "needs a cluster"]
fn one_account_runs_more_jobs_than_it_has_places() {
    let (_guard, namespace) = (Guard::start(), "fleet");
    let job = Person::logged_in("fleet", with_tiller(namespace));
    let before = (pod_names(namespace), tiller_file(namespace, "ca.crt"));
    std::thread::scope(|scope| {
        for _ in 0..50 {
            scope.spawn(|| {
                for _ in 0..3 {
                    assert_eq!(job.run("exec -n fleet -- true").ok().stderr, "");
                }
            });
        }
    });
    // One for the account's own login, and one for each week in which a certificate ends.
    let records = list(&stored("certificate", namespace)).len();
    assert!(records <= 3, "{records} records");
    assert_eq!((pod_names(namespace), tiller_file(namespace, "ca.crt")), before);
}
