//! Each thing that the report for auditors can call passed is broken, and the claim must go.

use serde_json::json;

use super::line;
use crate::certificates::stored;
use crate::lab::*;
use crate::proxy::{Kubelet, Proxy};
use crate::releases::*;
use crate::setup::setup;
use crate::support::*;

const ASKS: &str = "It asks every client";
const GATE: &str = "The gate checks each call";
const WEBHOOK: &str = "The webhook refused";
const CERTIFICATES: &str = "Its certificates are in order";
const ACCOUNT: &str = "It runs as a ServiceAccount of its own";
const STORAGE: &str = "Its releases are kept safely";
const LISTENS: &str = "It listens only inside";
const RIGHTS: &str = "Its rights do not amount";
const DEFAULT: &str = "The default account beside it";
const MANAGES: &str = "It can manage each";
const ALL: [&str; 10] = [ASKS, GATE, WEBHOOK, CERTIFICATES, ACCOUNT, STORAGE, LISTENS, RIGHTS, DEFAULT, MANAGES];
const REMOVED_API: &str = "{apiVersion: extensions/v1beta1, kind: Deployment, metadata: {name: a}}";

/// Waits until the report makes all of `claims` but those in `lost`, and no other.
#[track_caller]
fn lacks_only(namespace: &str, claims: &[&str], lost: &[&str]) {
    let expected: Vec<&&str> = claims.iter().filter(|claim| !lost.contains(claim)).collect();
    eventually(&format!("only {lost:?} are lost"), || {
        let page = tillerguard(&format!("status -n {namespace} -o html")).run().stdout;
        let passed = page.split_once("class=\"passed\">").unwrap().1.split_once("</ul>").unwrap().0;
        passed.matches("<li>").count() == expected.len() && expected.iter().all(|claim| passed.contains(**claim))
    });
}

#[test]
#[ignore = "needs a cluster"]
fn each_claim_about_a_tiller_goes_when_it_is_untrue() {
    let (_guard, proxy, namespace) = (Guard::start(), Proxy::start(), "claimed");
    let _kubelet = Kubelet::start(&proxy);
    let run = |words: &str| kubectl(&format!("-n {namespace} {words}")).run().ok();
    let loses = |lost: &[&str]| lacks_only(namespace, &ALL, lost);
    old_install(&proxy, namespace, "warn", 1, &[]);
    loses(&[ASKS, GATE, WEBHOOK, CERTIFICATES, ACCOUNT, STORAGE, LISTENS, MANAGES]);
    setup(namespace, "--gate").ok();
    loses(&[]);

    for (making, object, lost) in [
        (
            "create clusterrolebinding claimed --clusterrole cluster-admin --serviceaccount claimed:tiller",
            "clusterrolebinding/claimed",
            RIGHTS,
        ),
        (
            "create rolebinding claimed --clusterrole edit --serviceaccount claimed:default",
            "rolebinding/claimed",
            DEFAULT,
        ),
        ("expose deployment tiller-deploy --port 44134 --type NodePort", "service/tiller-deploy", LISTENS),
    ] {
        run(making);
        loses(&[lost]);
        run(&format!("delete {object}"));
    }
    let deployed = |manifest| record("shop", 1, "DEPLOYED", namespace, manifest);
    let mut damaged = as_secret(deployed(""));
    damaged["data"]["release"] = json!(encode("AAAAAAAA"));
    let beyond_rights = deployed("{apiVersion: v1, kind: PersistentVolume, metadata: {name: a}}");
    for (record, lost) in [
        (deployed(""), &[STORAGE, MANAGES][..]),
        (damaged, &[MANAGES]),
        (as_secret(deployed(REMOVED_API)), &[MANAGES]),
        (as_secret(beyond_rights), &[MANAGES]),
    ] {
        create(namespace, &record).ok();
        loses(lost);
        run("delete configmaps,secrets -l OWNER=TILLER");
    }
    run("delete serviceaccount tiller");
    loses(&[ACCOUNT, MANAGES]);
    setup(namespace, "").ok();
    loses(&[]);

    let authority = list(&stored("ca", namespace)).remove(0)["metadata"]["name"].take();
    let damage = json!({"stringData": {"generations.json": "{"}}).to_string();
    kubectl(&format!("-n {SYSTEM} patch secret {} -p", authority.as_str().unwrap())).arg(damage).run().ok();
    loses(&[CERTIFICATES]);
    let table = tillerguard("audit -n claimed").run().exits(1).says("ca-gone").stdout;
    assert_eq!(
        (table.lines().nth(1).unwrap().split(' ').next_back(), &line(namespace)["findings"]),
        (Some("1"), &json!(1))
    );
    tillerguard("ca rotate -n claimed --yes").run().ok();
    label(namespace, "listen=network");
    loses(&[LISTENS]);
    label(namespace, "mode=warn");
    loses(&[LISTENS, WEBHOOK]);
}

#[test]
#[ignore = "needs a cluster"]
fn records_in_another_namespace_or_out_of_sight_count_against_their_tiller() {
    let (_guard, proxy, namespace) = (Guard::start(), Proxy::start(), new_namespace("claimed-far"));
    let (_kubelet, store) = (Kubelet::start(&proxy), new_namespace("claimed-store"));
    let mut pod = safe_pod();
    pod["spec"]["containers"][0]["env"] = json!([{"name": "TILLER_NAMESPACE", "value": store}]);
    create(namespace, &workload("Deployment", &pod)).ok();
    create(store, &record("shop", 1, "DEPLOYED", namespace, "")).ok();
    setup(namespace, "--no-gate").ok();
    lacks_only(namespace, &ALL, &[GATE, STORAGE]);
    assert_eq!(line(namespace)["next"], "tillerguard setup -n claimed-far --prune");
    setup(namespace, "--prune").ok();
    lacks_only(namespace, &ALL, &[GATE]);
    assert!(line(namespace)["next"].as_str().unwrap().ends_with("migrate -n claimed-store"));
    create(store, &as_secret(record("shop", 2, "DEPLOYED", namespace, REMOVED_API))).ok();
    lacks_only(namespace, &ALL, &[GATE, MANAGES]);

    kubectl("-n claimed-store delete secrets -l OWNER=TILLER").run().ok();
    lacks_only(namespace, &ALL, &[GATE]);
    let mut deployment = get("-n claimed-far deployment tiller-deploy");
    deployment["spec"]["template"]["spec"]["containers"][0]["command"][1] = json!("--storage=sql");
    kubectl("replace -f -").feed(deployment.to_string()).ok();
    lacks_only(namespace, &ALL, &[GATE, MANAGES]);
}

#[test]
#[ignore = "needs a cluster"]
fn each_claim_about_a_retired_namespace_goes_when_it_is_untrue() {
    let (_guard, namespace) = (Guard::start(), new_namespace("claimed-retired"));
    let claims @ [_, refuses, rights, records] =
        ["No Tiller runs here", "The namespace is set to refuse", "Its former account", "No release record is left"];
    label(namespace, "retired=true");
    lacks_only(namespace, &claims, &[]);
    kubectl("-n claimed-retired create rolebinding left --clusterrole edit --serviceaccount claimed-retired:tiller")
        .run()
        .ok();
    lacks_only(namespace, &claims, &[rights]);
    create(namespace, &record("shop", 1, "DEPLOYED", namespace, "")).ok();
    lacks_only(namespace, &claims, &[rights, records]);
    label(namespace, "mode=warn");
    lacks_only(namespace, &claims, &[rights, records, refuses]);
    eventually("warn mode", || create(namespace, &unsafe_pod()).code == 0);
    assert!(!tillerguard("status -n claimed-retired -o html").run().stdout.contains(claims[0]));
}
