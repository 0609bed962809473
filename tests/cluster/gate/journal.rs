//! Who did it.

use std::process::Stdio;

use serde_json::{Value, json};

use super::pod::*;
use crate::lab::*;
use crate::proxy::Proxy;
use crate::releases::{as_secret, path, record};
use crate::support::*;

fn brief(call: &Value) -> String {
    ["user", "action", "release", "revision", "chart", "outcome"]
        .map(|field| call[field].to_string().replace('"', ""))
        .join(" ")
}

#[test]
#[ignore = "needs a cluster"]
fn each_change_is_on_record_and_outlasts_a_purge_a_restart_and_retire() {
    let guard = Guard::start();
    let tiller = GatedTiller::start("gate-journal");
    let [ann, bob] = ["ann", "bob"].map(|name| Person::logged_in(&format!("journal-{name}"), tiller.namespace));
    ann.helm_with("-values hunter2", "install shop").ok();
    ann.helm("install").ok();
    bob.helm_with("-version 1.3.0", "upgrade shop").ok();
    bob.helm("test shop").ok();
    bob.helm_with("-dry-run", "upgrade shop").ok();
    bob.helm("get shop").ok();
    bob.helm_with("-values hunter2-fail -version 2.0.0", "upgrade shop").exits(1);
    bob.helm("test shop").ok().says("FAILED");
    ann.helm("rollback shop").ok();
    tiller.run("revoke --user journal-bob").ok();
    bob.helm("upgrade shop").exits(1);
    bob.helm_with("-size 3000000", "upgrade shop").exits(1).says("revoked");
    ann.helm("delete shop").ok();
    let expected = [
        "journal-ann install shop 1 shop-1.0.0 done",
        "journal-ann install chosen-by-tiller 1 shop-1.0.0 done",
        "journal-bob upgrade shop 2 shop-1.3.0 done",
        "journal-bob test shop null null done",
        "journal-bob upgrade shop null shop-2.0.0 failed",
        "journal-bob test shop null null failed",
        "journal-ann rollback shop 4 shop-1.0.0 done",
        "journal-bob upgrade shop null shop-1.0.0 refused",
        "journal-bob upgrade  null null refused",
        "journal-ann delete shop 4 shop-1.0.0 done",
    ];
    let recorded = || tiller.history("").iter().map(brief).collect::<Vec<_>>();
    assert_eq!(recorded(), expected);
    assert_eq!((tiller.history("chosen-by-tiller").len(), tiller.history("--since 1h").len()), (1, 10));
    eventually("--since leaves them out", || tiller.history("--since 1s").is_empty());
    tiller.run("history").ok().says("refused (revoked)");
    let log = guard.signer.log();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let ended = lines.iter().filter(|line| line["outcome"].is_string() && line["outcome"] != "unknown");
    assert_eq!(ended.map(brief).collect::<Vec<_>>(), expected);
    assert!(lines.iter().any(|line| line["method"] == "GetReleaseContent"
        && line["user"] == "journal-bob"
        && line["release"] == "shop"));
    assert!(!log.contains("hunter2"));
    assert!(lines.iter().all(|line| line["target"].as_str().unwrap().starts_with("tillerguard")), "no library logs");

    Proxy::start()
        .create(&path(tiller.namespace, "secrets"), &as_secret(record("shop", 1, "DEPLOYED", tiller.namespace, "")));
    tiller.run("migrate --yes").ok().says("journal-ann changed shop through Helm 2").says("journal-bob changed shop");
    tiller.run(&format!("retire --yes --backup {}/backup", tiller.folder.path().display())).ok();
    assert!(
        !exists("-n gate-journal role tillerguard-gate")
            && get("namespace gate-journal")["metadata"]["labels"]["tillerguard.dev/gate"].is_null()
    );
    drop(guard);
    eventually("a cluster administrator reads it with no signer", || tiller.run("history").code == 0);
    assert_eq!(recorded(), expected);
    let _guard = Guard::start();
    assert_eq!(recorded(), expected);
}

#[test]
#[ignore = "needs a cluster"]
fn tiller_hears_of_no_change_that_is_not_on_record() {
    let guard = Guard::start();
    let mut tiller = GatedTiller::start("gate-first");
    let person = Person::logged_in("journal-first", tiller.namespace);
    let in_background = |words: &str, sleep: &str| {
        Process(
            helm(person.home.path(), &format!("-values sleep={sleep}"), words).stderr(Stdio::null()).spawn().unwrap(),
        )
    };
    let outcomes = |tiller: &GatedTiller, release: &str| {
        tiller.history(release).iter().map(|call| call["outcome"].clone()).collect::<Vec<_>>()
    };

    let rights = get(&format!("-n {SYSTEM} role tillerguard"))["rules"].take();
    let set_rights = |rules: &Value| {
        kubectl(&format!("-n {SYSTEM} patch role tillerguard --type merge -p"))
            .arg(json!({"rules": rules}).to_string())
            .run()
            .ok()
    };
    let mut reading = rights.clone();
    reading[1]["verbs"] = json!(["get"]);
    set_rights(&reading);
    eventually("the signer can't write", || {
        !can_i(&format!("-n {SYSTEM} create configmaps --as system:serviceaccount:{SYSTEM}:tillerguard"))
    });
    person.helm("install unrecorded").exits(1).says("signer does not answer");
    person.helm("list").ok();
    assert_eq!(tiller.calls(), ["ListReleases "]);
    set_rights(&rights);

    // Its client goes away, and then the signer does, while Tiller works.
    let client = in_background("install abandoned", "2s");
    eventually("it has begun", || tiller.calls().len() == 2);
    assert_eq!(outcomes(&tiller, "abandoned"), ["unknown"]);
    drop((client, guard));
    std::thread::sleep(std::time::Duration::from_secs(3));
    let _guard = Guard::start();
    eventually("its end is recorded", || outcomes(&tiller, "abandoned") == ["done"]);

    let long = "\u{1b}[2J".repeat(5000);
    helm(person.home.path(), "", "delete").arg(&long).run().exits(1).says("not found");
    assert_eq!(tiller.history("")[1]["release"], long[..64]);
    assert!(!tiller.run("history").ok().stdout.contains('\u{1b}'));

    let mut client = in_background("install cut", "60s");
    eventually("it has begun", || tiller.calls().len() == 4);
    tiller.tiller.0.kill().unwrap();
    assert!(!client.0.wait().unwrap().success());
    person.helm("install unheard").exits(1).says("can't reach Tiller");
    assert_eq!((outcomes(&tiller, "cut"), outcomes(&tiller, "unheard").len()), (vec![json!("unknown")], 0));
}
