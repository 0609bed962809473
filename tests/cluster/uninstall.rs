//! `uninstall`, with tillerguard up and with it down.

use std::fs;

use serde_json::{Value, json};

use crate::gate::pod::{GatedTiller, has_gate, only_pod};
use crate::lab::*;
use crate::proxy::{Kubelet, Proxy};
use crate::releases::*;
use crate::setup::{setup, tiller};
use crate::support::*;

fn run(flags: &str) -> Output {
    tillerguard(&format!("uninstall --yes --timeout 60s {flags}")).run()
}

/// It acts on the whole cluster, in which earlier tests have left every kind of Tiller.
fn clear_the_cluster() {
    let others = format!("-A --field-selector metadata.namespace!={SYSTEM}");
    let workloads = "cronjobs,jobs,deployments,statefulsets,daemonsets,replicationcontrollers,replicasets";
    kubectl(&format!("delete {workloads} {others} --wait=false")).run().ok();
    eventually("no pod is left", || {
        kubectl(&format!("delete pods {others} --force --grace-period 0 --wait=false")).run();
        !exists(&format!("pods {others}"))
    });
    kubectl("label namespaces -l tillerguard.dev/gate tillerguard.dev/gate-").run().ok();
}

fn is_installed() -> bool {
    let objects = render(kustomization());
    let left = kubectl("get --ignore-not-found -o name -f -").feed(objects.to_string()).ok().stdout;
    left.lines().any(|line| !line.starts_with("namespace/"))
}

fn own_words(namespace: &str) -> String {
    tiller(namespace)["spec"]["template"]["spec"]["containers"][0].to_string()
}

fn uid(namespace: &str) -> Value {
    only_pod(namespace)["metadata"]["uid"].take()
}

#[test]
#[ignore = "needs a cluster"]
fn killed_again_and_again_it_leaves_each_tiller_shut_and_an_undo_still_works() {
    clear_the_cluster();
    let (guard, proxy) = (Guard::start(), Proxy::start());
    let _kubelet = Kubelet::start(&proxy);
    old_install(&proxy, "left-gated", "warn", 1, &old_records());
    old_install(&proxy, "left-open", "warn", 1, &[]);
    let (original, open) = (tiller("left-gated")["spec"]["template"].take(), uid("left-open"));
    setup("left-gated", "").ok();
    let person = Person::logged_in("left-stayer", "left-gated");
    label(new_namespace("left-network"), "listen=network");
    setup("left-network", "--no-gate").ok();
    let plain = fs::read_to_string("tests/fixtures/open-tiller.yaml").unwrap().replace("kube-system", "left-network");
    eventually("repair mode admits it", || kubectl("apply -f -").feed(&plain).code == 0);
    tiller_file("left-network", "ca.crt");

    let end = pem::parse(person.file("cert.pem")).unwrap();
    let end = x509_parser::parse_x509_certificate(end.contents()).unwrap().1.validity().not_after.timestamp();
    let date = jiff::Timestamp::from_second(end).unwrap().strftime("%F");
    run("--dry-run").ok().says(&format!("left-gated will be locked out on {date}")).says("stays open");
    assert!(has_gate(&only_pod("left-gated")));
    run("--destroy-cas").exits(2).says("--backup-dir");

    // A run takes up to two locks anew, and each gets one write more than the last.
    let mut kills = 0;
    while is_installed() && proxy.kill_after_write(3 + kills, "uninstall --yes") {
        kills += 1;
        for pod in ["left-gated", "left-network"].iter().flat_map(|namespace| list(&format!("-n {namespace} pods"))) {
            assert!(pod.to_string().contains("--tls-verify"), "after {kills} kills");
        }
    }
    assert!(kills > 3);
    run("").ok();
    drop(guard);
    assert!(!is_installed() && exists(&format!("-n {SYSTEM} secrets -l tillerguard.dev/namespace=left-gated")));
    assert!(!has_gate(&only_pod("left-gated")) && own_words("left-gated").contains("--listen=127.0.0.1"));
    assert!(person.is_trusted_in("left-gated") && uid("left-open") == open);
    let words = own_words("left-network");
    assert!(words.contains("--tls-verify") && words.contains("--storage=secret") && !words.contains("127.0.0.1"));
    run("").ok().says("Nothing to do");

    setup("left-gated", "--undo").ok();
    assert_eq!(tiller("left-gated")["spec"]["template"], original);
    assert_eq!(records(&proxy, "left-gated", "configmaps").len(), 7);
}

#[test]
#[ignore = "needs a cluster"]
fn while_tillerguard_is_down_it_writes_the_revocations_and_destroys_only_what_it_has_saved() {
    clear_the_cluster();
    let guard = Guard::start();
    let gated = GatedTiller::start("left-down");
    let [stayer, leaver] = ["down-stayer", "down-leaver"].map(|name| Person::logged_in(name, gated.namespace));
    stayer.helm("install shop").ok();
    tillerguard(&format!("ca rotate --yes -n {}", with_tiller("left-rotated"))).run().ok();
    leaver.helm("install blog").ok();
    let calls = tillerguard("history -A --user down-leaver -o json").run().ok().json()["calls"].take();
    assert_eq!(json!([calls[0]["namespace"], calls[0]["release"], calls[1]]), json!(["left-down", "blog", null]));
    drop(guard);
    eventually("the API is down", || kubectl("get --raw /apis/tillerguard.dev/v1").run().code != 0);
    gated.run("revoke --user down-leaver --no-wait").ok();
    assert!(leaver.is_trusted_in(gated.namespace));

    run("").ok().says("write every revocation").says("These stay").says("--destroy-cas");
    assert!(!is_installed() && !has_gate(&gated.pod()));
    assert_eq!([&stayer, &leaver].map(|person| person.is_trusted_in(gated.namespace)), [true, false]);
    assert_eq!(gated.history("").len(), 2);

    let checkout = tempfile::tempdir().unwrap();
    let (git, folder) = (|words| program("git", words).current_dir(&checkout).run().ok(), checkout.path().join("cas"));
    git("init --quiet");
    run("--destroy-cas --backup-dir /proc/absent").exits(2).says("nothing was changed");
    run(&format!("--destroy-cas --backup-dir {}", folder.display())).ok();
    assert!(!exists(&format!("namespace {SYSTEM}")) && git("status --porcelain").stdout.is_empty());
    let saved = |end: &str| {
        let paths = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path().display().to_string());
        paths.filter(|path| path.contains("/left-down-")).find(|path| path.ends_with(end)).unwrap()
    };
    assert!(fs::read_to_string(saved("-history.json")).unwrap().contains("down-leaver"));
    assert!(
        fs::read_dir(&folder).unwrap().any(|entry| entry.unwrap().path().to_string_lossy().contains("replaced-ca"))
    );
    gated.run("history").exits(2).says("--backup-dir");

    let _guard = Guard::start();
    gated.run("history").ok().says("uninstall destroyed the history");
    gated.run(&format!("ca import --yes --backup {}", saved("-ca.json"))).ok();
    stayer.run("login -n left-down").ok();
    assert_eq!([&stayer, &leaver].map(|person| person.is_trusted_in(gated.namespace)), [true, false]);
}
