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

#[test]
#[ignore = "needs a cluster"]
fn only_the_gate_writes_it_and_only_what_happened() {
    let _guard = Guard::start();
    let tiller = GatedTiller::start("gate-true");
    let ann = Person::logged_in("true-ann", tiller.namespace);
    let folder = tiller.folder.path().display();
    let as_tiller =
        |words: &str| kubectl(&format!("--kubeconfig {folder}/kubeconfig --cache-dir {folder}/cache {words}"));
    let review = |mut spec: Value| {
        spec["version"] = json!(1);
        json!({"apiVersion": "tillerguard.dev/v1", "kind": "GateReview", "metadata": {"name": "a"}, "spec": spec})
            .to_string()
    };
    let ask = |spec: Value| {
        as_tiller("create --raw /apis/tillerguard.dev/v1/namespaces/gate-true/gatereviews -f -").feed(review(spec))
    };
    let mut made_up = json!({
        "id": "0123456789abcdef", "time": "2099-01-01T00:00:00Z", "user": "bob", "serial": "1", "action": "delete",
        "release": "blog", "revision": 7, "chart": "blog-2", "outcome": "done",
    });

    // kubectl finds a kind as Tiller does for the objects of a chart.
    let end = json!({"stage": "end", "entry": made_up});
    as_tiller("create --validate=false -f -").feed(review(end.clone())).exits(1).says("no matches for kind");
    ask(end).exits(1).says("no change with this id");

    // These are the questions of the first released gate, but for what the end claims.
    let der = pem::parse(ann.file("cert.pem")).unwrap().into_contents();
    let caller = json!({"certificate": k8s_openapi::ByteString(der), "method": "UpdateRelease"});
    let request = json!({"id": made_up["id"], "release": "shop", "chart": "shop-1.0.0", "dryRun": false});
    ask(json!({"stage": "begin", "caller": caller, "request": request})).ok().says("allowed");
    let began = tiller.history("")[0]["time"].take();
    for _ in 0..2 {
        ask(json!({"stage": "end", "entry": made_up})).ok().says("recorded");
    }
    made_up["outcome"] = json!("failed");
    ask(json!({"stage": "end", "entry": made_up})).exits(1).says("no change with this id");
    assert_eq!(tiller.history("")[0]["time"], began);

    ann.helm_with("-values fail", "install").exits(1);
    ann.helm("install shop").ok();
    ann.helm_with("-force -dry-run", "upgrade shop").ok();
    ann.helm_with("-force -dry-run -values as-2.9", "upgrade shop").ok();
    assert_eq!(
        tiller.history("").iter().map(brief).collect::<Vec<_>>(),
        [
            "true-ann upgrade shop 7 shop-1.0.0 done",
            "true-ann install chosen-by-tiller null shop-1.0.0 failed",
            "true-ann install shop 1 shop-1.0.0 done",
            "true-ann upgrade shop null shop-1.0.0 done",
            "true-ann upgrade shop 2 shop-1.0.0 done",
        ]
    );
    assert_eq!(tiller.run("history").ok().stdout.matches("done (dry-run)").count(), 1);
    assert!(tiller.run("history -o json").ok().json()["wholeSince"].is_null());

    // The segment that a flood of calls would leave.
    let mut segment = list(&crate::certificates::stored("journal", tiller.namespace)).remove(0);
    let now = jiff::Timestamp::now();
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    for id in 0..2000 {
        json_patch::merge(&mut made_up, &json!({"id": id.to_string(), "time": now}));
        serde_json::to_writer(&mut packer, &made_up).unwrap();
    }
    segment["binaryData"]["calls.jsonl.gz"] = json!(k8s_openapi::ByteString(packer.finish().unwrap()));
    json_patch::merge(&mut segment, &json!({"metadata": {"name": "journal.flood", "resourceVersion": null}}));
    create(SYSTEM, &segment).ok();
    tiller.run("history shop").ok().says(&format!("whole only since {now:.0}"));
    assert_eq!(tiller.run("history -o json").ok().json()["wholeSince"], format!("{now:.0}"));
}

#[test]
#[ignore = "needs a cluster"]
fn migrate_suggests_for_each_person_only_what_they_have_used() {
    let _guard = Guard::start();
    let tiller = GatedTiller::start("gate-used");
    let [ann, bob, leaver, _idle] =
        ["ann", "bob", "leaver", "idle"].map(|name| Person::logged_in(&format!("used-{name}"), tiller.namespace));
    for (person, release) in [(&ann, "shop"), (&bob, "blog")] {
        let home = format!("used-{release}");
        person.helm(&format!("install {release}")).ok();
        create(tiller.namespace, &as_secret(record(release, 1, "DEPLOYED", new_namespace(&home), ""))).ok();
        kubectl(&format!("-n {home} create role tiller --verb=* --resource=secrets,services")).run().ok();
        kubectl(&format!("-n {home} create rolebinding tiller --role=tiller --serviceaccount=gate-used:tiller"))
            .run()
            .ok();
    }
    leaver.helm("upgrade shop").ok();
    tiller.run("revoke --user used-leaver").ok();

    let plan = tiller.run("migrate --dry-run").ok().stdout;
    for command in plan.lines().filter_map(|line| line.split_once("run: kubectl ")) {
        program("sh", "-c").arg(format!("kubectl {}", command.1)).run().ok();
    }
    let may = |name: &str, words: &str| can_i(&format!("{words} --as used-{name}"));
    eventually("each has their own", || {
        may("ann", "create services -n used-shop") && may("bob", "list secrets -n used-blog")
    });
    assert!(!may("ann", "list secrets -n used-blog") && !may("ann", "create pods -n used-shop"));
    assert!(["bob", "leaver", "idle"].iter().all(|name| !may(name, "list secrets -n used-shop")));
}
