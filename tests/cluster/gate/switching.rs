//! `setup --gate`, and each command that takes the gate away or along.

use serde_json::{Value, json};

use super::pod::*;
use crate::lab::*;
use crate::proxy::{Kubelet, Proxy};
use crate::setup::setup;
use crate::support::*;

fn is_labelled(namespace: &str) -> bool {
    get(&format!("namespace {namespace}"))["metadata"]["labels"]["tillerguard.dev/gate"] == "true"
}

fn uid(namespace: &str) -> Value {
    only_pod(namespace)["metadata"]["uid"].take()
}

#[test]
#[ignore = "needs a cluster"]
fn where_the_gate_cannot_start_tiller_runs_as_it_did() {
    let _guard = Guard::start();
    let (proxy, namespace) = (Proxy::start(), with_tiller("gate-refused"));
    let _kubelet = Kubelet::start_only(&proxy, |pod| !has_gate(pod));
    let before = uid(namespace);
    setup(namespace, "--gate --dry-run").ok().says("tillerguard.dev/gate=true");

    kubectl("-n gate-refused create quota small --hard pods=1").run().ok();
    eventually("the quota counts", || get("-n gate-refused quota small")["status"]["used"]["pods"] == "1");
    setup(namespace, "--gate").exits(2).says("exceeded quota").says("Tiller was not stopped");
    assert!(uid(namespace) == before && !is_labelled(namespace));
    kubectl("-n gate-refused delete quota small").run().ok();

    // The trial passes, and the gated pod never gets ready.
    tillerguard("setup -n gate-refused --yes --gate --timeout 6s")
        .run()
        .exits(2)
        .says("to be ready")
        .says("Tiller runs with no gate");
    let pod = only_pod(namespace);
    assert!(!has_gate(&pod) && pod["status"]["phase"] == "Running" && !is_labelled(namespace));

    let mut own = safe_pod();
    own["spec"]["containers"][0]["args"] = json!(["--tls-verify", "--tls-ca-cert=/own/ca.crt"]);
    create(new_namespace("gate-own"), &workload("Deployment", &own)).ok();
    setup("gate-own", "--gate").exits(2).says("certificates of its own");
}

#[test]
#[ignore = "needs a cluster"]
fn what_was_revoked_or_kept_out_stays_so_without_the_gate() {
    let _guard = Guard::start();
    let namespace = with_tiller("gate-off");
    let [stayer, revoked, unbound] =
        ["stayer", "revoked", "unbound"].map(|name| Person::logged_in(&format!("off-{name}"), namespace));
    let binding =
        list("-n gate-off rolebindings").into_iter().find(|binding| binding["subjects"][0]["name"] == "off-unbound");
    kubectl(&format!("-n gate-off delete rolebinding {}", binding.unwrap()["metadata"]["name"])).run().ok();
    eventually("the plan names them", || setup(namespace, "--gate --dry-run").ok().stdout.contains("of off-unbound"));
    assert!(!setup(namespace, "--gate --dry-run").stdout.contains("off-stayer"));

    label(namespace, "gate=true");
    let findings = tillerguard("audit -n gate-off -o json").run().exits(1).json()["tillers"][0]["findings"].take();
    let finding = findings.as_array().unwrap().iter().find(|finding| finding["rule"] == "no-gate").unwrap();
    assert_eq!(finding["fix"], "tillerguard setup -n gate-off --gate");
    let tiller = GatedTiller::in_front_of(namespace);
    assert!(has_gate(&tiller.pod()) && !tiller.run("audit").stdout.contains("no-gate"));
    setup(namespace, "--gate").ok().says("Nothing to do");
    stayer.helm("install shop").ok();

    tiller.run("revoke --user off-revoked --no-wait").ok();
    setup(namespace, "--no-gate").ok().says("of off-unbound");
    assert!(!has_gate(&tiller.pod()) && !is_labelled(namespace) && !exists("-n gate-off role tillerguard-gate"));
    assert_eq!([&stayer, &revoked, &unbound].map(|person| person.is_trusted_in(namespace)), [true, false, false]);
    assert_eq!(tiller.history("").len(), 1);
    setup(namespace, "--no-gate").ok().says("Nothing to do");
}

#[test]
#[ignore = "needs a cluster"]
fn it_goes_along_on_a_move_and_away_on_an_undo() {
    let _guard = Guard::start();
    let _kubelet = Kubelet::start(&Proxy::start());
    label(new_namespace("gate-old"), "mode=warn");
    eventually("it is admitted", || create("gate-old", &workload("Deployment", &unsafe_pod())).code == 0);
    let may_ask = |namespace: &str| may_ask_the_signer(&format!("system:serviceaccount:{namespace}:tiller"), namespace);
    setup("gate-old", "--gate").ok();
    assert!(has_gate(&only_pod("gate-old")) && may_ask("gate-old"));
    setup("gate-new", "--from gate-old").ok();
    assert!(has_gate(&only_pod("gate-new")) && may_ask("gate-new"));
    setup("gate-new", "--undo").ok();
    assert!(has_gate(&only_pod("gate-old")) && may_ask("gate-old") && !is_labelled("gate-new"));
    setup("gate-old", "--undo").ok();
    assert!(!has_gate(&only_pod("gate-old")) && !is_labelled("gate-old"));

    // A Tiller that was safe before a move is patched again when it comes back.
    setup("gate-away", &format!("--from {}", with_tiller("gate-safe"))).ok();
    setup("gate-away", "--undo").ok();
    assert!(only_pod("gate-safe")["spec"].to_string().contains("--tls-verify"));

    let namespace = with_tiller("gate-undone");
    setup(namespace, "--gate").ok();
    assert!(crate::setup::tiller(namespace)["spec"].to_string().contains("--tls-verify"));
    setup(namespace, "--undo").ok();
    assert!(!has_gate(&only_pod(namespace)) && !exists("-n gate-undone rolebinding tillerguard-gate"));
}

#[test]
#[ignore = "needs a cluster"]
fn the_gate_meets_the_restricted_level_from_1_23() {
    let _guard = Guard::start();
    let namespace = new_namespace("gate-restricted");
    kubectl("label namespace gate-restricted tillerguard.dev/gate=true pod-security.kubernetes.io/enforce=restricted")
        .run()
        .ok();
    let mut pod = safe_pod();
    eventually("the level is enforced", || try_out(namespace, &pod).stderr.contains("violates PodSecurity"));
    pod["spec"]["containers"][0]["securityContext"] = json!({
        "allowPrivilegeEscalation": false, "runAsNonRoot": true, "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    eventually("it has the gate", || has_gate(&try_out(namespace, &pod).ok().json()));
}

#[test]
#[ignore = "needs a cluster"]
fn killed_after_any_write_each_way_finishes_when_run_again() {
    let _guard = Guard::start();
    let (proxy, namespace) = (Proxy::start(), with_tiller("gate-killed"));
    let _kubelet = Kubelet::start(&proxy);
    for nth in 1.. {
        let mut was_killed = false;
        for (flag, is_on) in [("--gate", true), ("--no-gate", false)] {
            was_killed |= proxy.kill_after_write(nth, &format!("setup -n {namespace} --yes {flag}"));
            setup(namespace, flag).ok();
            eventually("Tiller has one pod", || list("-n gate-killed pods").len() == 1);
            let state = [
                has_gate(&only_pod(namespace)),
                is_labelled(namespace),
                exists("-n gate-killed rolebinding tillerguard-gate"),
            ];
            assert_eq!(state, [is_on; 3], "{flag} after write {nth}");
        }
        if !was_killed {
            return assert!(nth > 7);
        }
    }
}
