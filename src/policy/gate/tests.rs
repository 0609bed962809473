use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::finding::Rule;
use crate::policy::tests::{context, hardened, judge, pod};
use crate::policy::{Action, Context, Mode, NamespaceSettings, Stage, uses_our_certificates};
use crate::testing::seeded;

const IMAGE: &str = "registry.example.com/tillerguard:0.1.0";

fn gated(listens_on_network: bool) -> Context<'static> {
    let settings = NamespaceSettings { is_gated: true, listens_on_network, ..Mode::Enforce.into() };
    Context { gate_image: Some(IMAGE), ..Context::new("team", settings) }
}

fn plain() -> Value {
    pod(&json!({}), &json!({}))
}

fn rejected(pod: &Value, context: &Context<'_>) -> Vec<Rule> {
    let findings = judge(pod, context).unwrap().unwrap().findings.into_iter();
    findings.filter(|finding| finding.action == Action::Reject).map(|finding| finding.rule).collect()
}

fn listen(pod: &Value) -> Option<&str> {
    address(pod, &tiller::find(&pod.into()).unwrap())
}

#[test]
fn only_the_label_brings_the_gate_and_only_an_enforcing_mode() {
    let with_image = Context { gate_image: Some(IMAGE), ..context(Mode::Enforce) };
    assert_eq!(hardened(&plain(), &with_image), hardened(&plain(), &context(Mode::Enforce)));
    let warned = Context { settings: NamespaceSettings { mode: Mode::Warn, ..gated(false).settings }, ..gated(false) };
    assert_eq!(hardened(&plain(), &warned), plain());
}

#[test]
fn the_gate_takes_tillers_port_and_follows_the_listen_label() {
    assert_eq!(listen(&hardened(&plain(), &gated(false))), Some("127.0.0.1:44134"));
    let open = hardened(&pod(&json!({"args": ["--listen=:5000"]}), &json!({})), &gated(true));
    assert_eq!(listen(&open), Some(":5000"));
    assert_eq!(rejected(&open, &gated(false)), [Rule::NetworkListen]);
}

#[test]
fn a_pod_with_a_way_round_its_gate_is_refused() {
    let (whole, last) = (hardened(&plain(), &gated(false)), Context { stage: Stage::Final, ..gated(false) });
    assert_eq!(rejected(&hardened(&plain(), &context(Mode::Enforce)), &last), [Rule::NoGate]);
    let tiller = "/spec/containers/0";
    for change in [
        json!({"op": "add", "path": format!("{tiller}/command/-"), "value": "--tls-verify=false"}),
        json!({"op": "add", "path": format!("{tiller}/command/-"), "value": "--tls-ca-cert=/etc/tillerguard-tls/ca.crt"}),
        json!({"op": "add", "path": format!("{tiller}/command/-"), "value": "--listen=127.0.0.1:1"}),
        json!({"op": "add", "path": format!("{tiller}/volumeMounts/-"), "value": {"name": "a", "mountPath": KEY_FILE}}),
        json!({"op": "replace", "path": "/spec/volumes/1", "value": {"name": NAME, "secret": {"secretName": "a"}}}),
        json!({"op": "replace", "path": "/spec/containers/1/command", "value": ["socat"]}),
        json!({"op": "add", "path": "/spec/containers/-", "value": whole["spec"]["containers"][0]}),
        json!({"op": "remove", "path": "/spec/containers/1"}),
    ] {
        let mut changed = whole.clone();
        json_patch::patch(&mut changed, &serde_json::from_value::<Patch>(json!([change])).unwrap()).unwrap();
        assert!(!is_in(&changed) && rejected(&changed, &last).contains(&Rule::NoGate), "{change}");
        assert!(rejected(&changed, &gated(false)).contains(&Rule::NoGate), "the patch can't mend {change}");
    }
}

#[test]
fn a_tiller_with_its_own_certificates_is_refused_and_not_patched() {
    let own = pod(&json!({"args": ["--tls-verify", "--tls-ca-cert=/own/ca.crt"]}), &json!({}));
    assert_eq!(rejected(&own, &gated(false)), [Rule::NoGate]);
    assert!(container(&hardened(&own, &gated(false))).is_none());
}

#[test]
fn it_runs_as_a_user_and_under_a_profile_that_the_pod_allows() {
    let security = |container: Value, spec: Value, is_under_a_policy: bool| {
        let mut pod = pod(&container, &spec);
        pod["metadata"] = json!({"annotations": {SECURITY_POLICY_ANNOTATION: is_under_a_policy.then_some("strict")}});
        let context = super::container(&hardened(&pod, &gated(false))).unwrap()["securityContext"].clone();
        (context["runAsUser"].as_u64(), context["seccompProfile"].is_object())
    };
    let user = |id: u32| json!({"securityContext": {"runAsUser": id}});
    assert_eq!(security(json!({}), json!({}), false), (None, true));
    assert_eq!(security(json!({}), user(0), false), (Some(65532), true));
    assert_eq!(security(user(0), json!({}), false), (None, true));
    assert_eq!(security(user(1000), json!({}), true), (Some(1000), false));
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_gated_pod_is_admitted_anywhere_and_a_second_patch_adds_nothing(
        flags in prop::collection::vec(prop::sample::select(vec![
            "--listen=:44134", "--listen=localhost:9", "--trace", "--tls", "--tls-verify=false", "--history-max=3", "word",
        ]), 0..4),
        form in 0..3,
        (was_hardened, listens_on_network, has_neighbours) in any::<(bool, bool, bool)>(),
    ) {
        let mut original = pod(&match form {
            0 => json!({"args": flags}),
            1 => json!({"command": null, "args": ([vec!["--storage=secret"], flags].concat())}),
            _ => json!({"command": ["sh", "-c", format!("exec /tiller --storage=secret {}", flags.join(" "))]}),
        }, &json!({}));
        if has_neighbours {
            original["spec"]["initContainers"] = json!([{"name": "first", "image": "busybox"}]);
            original["spec"]["containers"].as_array_mut().unwrap().insert(0, json!({"name": "logs", "image": "busybox"}));
        }
        let with_gate = gated(listens_on_network);
        let without = Context { settings: NamespaceSettings { is_gated: false, ..with_gate.settings }, ..with_gate };
        let patched = hardened(&if was_hardened { hardened(&original, &without) } else { original }, &with_gate);
        let tillers = tiller::find(&(&patched).into()).unwrap();
        prop_assert!(is_in(&patched) && tillers.len() == 1 && uses_our_certificates(&patched, &tillers), "{patched}");
        for context in [with_gate, without] {
            prop_assert_eq!(&hardened(&patched, &context), &patched);
            prop_assert_eq!(rejected(&patched, &Context { stage: Stage::Final, ..context }), []);
        }
    }
}
