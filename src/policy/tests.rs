use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::json::{field_mut, lean};
use crate::testing::{IMAGE, seeded};

const TLS_FLAGS: &str = "--tls-verify --tls-key=/etc/tillerguard-tls/tls.key --tls-cert=/etc/tillerguard-tls/tls.crt \
                         --tls-ca-cert=/etc/tillerguard-tls/ca.crt";

/// An admissible Tiller, with `container` and `spec` merged into it.
pub fn pod(container: &Value, spec: &Value) -> Value {
    let mut tiller = json!({"name": "tiller", "image": IMAGE, "command": ["/tiller", "--storage=secret"]});
    json_patch::merge(&mut tiller, container);
    let mut pod = json!({"spec": {"serviceAccountName": "tiller", "containers": [tiller]}});
    json_patch::merge(&mut pod["spec"], spec);
    pod
}

fn with(container: &Value) -> Value {
    pod(container, &json!({}))
}

pub fn context(mode: Mode) -> Context<'static> {
    Context::new("team", mode.into())
}

/// Every test also shows that `fields` leaves out nothing that the rules read.
pub fn judge(pod: &Value, context: &Context<'_>) -> Result<Option<Verdict>, Malformed> {
    let whole = super::judge(&pod.into(), context);
    let lean = super::judge(&lean::parse(pod, &fields::OBJECT, usize::MAX).unwrap(), context);
    assert_eq!(format!("{lean:?}"), format!("{whole:?}"));
    whole
}

pub fn set_up(pod: &Value) -> Value {
    let (mut patched, pod) = (pod.clone(), pod.into());
    json_patch::patch(&mut patched, &account_and_storage(&pod, &tiller::find(&pod).unwrap())).unwrap();
    patched
}

pub fn hardened(pod: &Value, context: &Context<'_>) -> Value {
    let mut patched = pod.clone();
    json_patch::patch(&mut patched, &judge(pod, context).unwrap().unwrap().patch).unwrap();
    patched
}

fn rules(pod: &Value, context: &Context<'_>, action: Action) -> Vec<String> {
    let findings = judge(pod, context).unwrap().unwrap().findings;
    findings.iter().filter(|finding| finding.action == action).map(|finding| finding.rule.to_string()).collect()
}

fn rejected(pod: &Value) -> Vec<String> {
    rules(pod, &context(Mode::Enforce), Action::Reject)
}

fn command_line(pod: &Value) -> String {
    let container = &pod["spec"]["containers"][0];
    let words =
        |list: &str| crate::json::items(&container[list]).iter().map(crate::json::text).collect::<Vec<_>>().join(" ");
    format!("{} | {}", words("command"), words("args"))
}

#[test]
fn rejects_the_default_account_however_it_is_spelt() {
    for account in [json!(null), json!(""), json!("default")] {
        assert_eq!(rejected(&pod(&json!({}), &json!({"serviceAccountName": account}))), ["default-service-account"]);
    }
    assert_eq!(rejected(&pod(&json!({}), &json!({"serviceAccountName": "default", "serviceAccount": "a"}))).len(), 1);
    assert!(rejected(&pod(&json!({}), &json!({"serviceAccountName": null, "serviceAccount": "a"}))).is_empty());
}

#[test]
fn rejects_each_unsafe_storage_by_name() {
    for (container, expected) in [
        (json!({"command": null}), vec!["configmap-storage"]),
        (json!({"args": ["--storage=Secret"]}), vec!["unknown-storage"]),
        (json!({"args": ["--storage="]}), vec!["unknown-storage"]),
        (json!({"args": ["--storage=sql"], "image": "tiller:v2.13.1"}), vec!["unknown-storage"]),
        (json!({"args": ["--storage=sql"]}), vec![]),
        (json!({"image": "tiller:v2.6.2"}), vec!["old-tiller"]),
        (json!({"image": "tiller:v2.7.0"}), vec![]),
        (json!({"args": ["--storage=$(S)"], "envFrom": [{}]}), vec!["unreadable-command"]),
        (json!({"args": ["--listen", "--trace"]}), vec!["unreadable-command"]),
    ] {
        assert_eq!(rejected(&with(&container)), expected, "{container}");
    }
}

#[test]
fn only_warns_of_memory_host_network_and_no_token() {
    let pod = pod(
        &json!({"args": ["--storage=memory"]}),
        &json!({"hostNetwork": true, "automountServiceAccountToken": false}),
    );
    assert_eq!(rules(&pod, &context(Mode::Enforce), Action::Warn), ["host-network", "no-token", "memory-storage"]);
    assert!(rejected(&pod).is_empty());
}

#[test]
fn warns_of_a_neighbour_that_mutual_tls_will_shut_out() {
    for (listen, is_labelled, args, is_shut_out) in [
        (":44134", true, json!(["--host=localhost:44134"]), true),
        (":9", true, json!(["--host", ":9"]), true),
        ("localhost:44134", false, json!([]), true),
        ("localhost:44134", true, json!([]), false),
        (":44134", false, json!(["--host=other:44134"]), false),
        ("localhost:44134", false, json!(["--host=localhost:44134", "--tls"]), false),
    ] {
        let mut pod = with(&json!({"args": ["--listen", listen]}));
        pod["metadata"]["labels"] = if is_labelled { json!({"app": "helm", "name": "tiller"}) } else { json!({}) };
        pod["spec"]["containers"].as_array_mut().unwrap().push(json!({"name": "operator", "image": "a", "args": args}));
        let warned = rules(&pod, &context(Mode::Enforce), Action::Warn);
        assert_eq!(warned == ["plaintext-neighbour"], is_shut_out, "{pod}");
    }
}

#[test]
fn adds_flags_where_tiller_reads_them_last() {
    let added = format!("{TLS_FLAGS} --listen=127.0.0.1:44134");
    for (container, expected) in [
        (json!({}), format!("/tiller --storage=secret {added} | ")),
        (json!({"args": ["-v=2", "--", "x"]}), format!("/tiller --storage=secret | -v=2 {added} -- x")),
        (json!({"command": ["/usr/bin/tiller", "x"], "args": ["y"]}), format!("/usr/bin/tiller {added} x | y")),
        (json!({"command": null, "args": ["-v=2"]}), format!(" | -v=2 {added}")),
        (json!({"command": null, "args": ["-v=2"], "image": "tiller:v2.9.1"}), format!("/tiller | -v=2 {added}")),
        (json!({"command": null, "args": ["/tiller"], "image": "tiller:v2.9.1"}), format!(" | /tiller {added}")),
        (
            json!({"command": ["sh", "-c", "exec /tiller -v 2 x # y\n"]}),
            format!("sh -c exec /tiller -v 2 {added} x # y\n | "),
        ),
        (
            json!({"args": ["-listen=:9", "-trace"]}),
            format!("/tiller --storage=secret | -listen=:9 -trace {TLS_FLAGS} --listen=127.0.0.1:9 --trace=false"),
        ),
        (json!({"args": ["-listen=[::1]:9"]}), format!("/tiller --storage=secret | -listen=[::1]:9 {TLS_FLAGS}")),
        (
            json!({"args": ["-listen=$(A)"], "envFrom": [{}]}),
            format!("/tiller --storage=secret | -listen=$(A) {added}"),
        ),
    ] {
        assert_eq!(command_line(&hardened(&with(&container), &context(Mode::Enforce))), expected);
    }
}

#[test]
fn mounts_the_secret_read_only_and_labels_the_pod() {
    let patched = hardened(&with(&json!({})), &context(Mode::Enforce));
    assert_eq!(patched["metadata"]["labels"], json!({"tillerguard.dev/hardened": "true"}));
    assert_eq!(
        patched["spec"]["volumes"],
        json!([{"name": "tillerguard-tls", "secret": {"secretName": "tillerguard-tls"}}])
    );
    let mounts = json!([{"name": "tillerguard-tls", "mountPath": "/etc/tillerguard-tls", "readOnly": true}]);
    assert_eq!(patched["spec"]["containers"][0]["volumeMounts"], mounts);
}

#[test]
fn never_takes_a_volume_or_folder_that_is_in_use() {
    let mounts = json!({"volumeMounts": [{"name": "tillerguard-tls", "mountPath": "/etc/tillerguard-tls/ca.crt"}]});
    let patched = hardened(
        &pod(&mounts, &json!({"volumes": [{"name": "tillerguard-tls", "emptyDir": {}}]})),
        &context(Mode::Enforce),
    );
    let ours = json!({"name": "tillerguard-tls-2", "mountPath": "/etc/tillerguard-tls-2", "readOnly": true});
    assert_eq!(patched["spec"]["containers"][0]["volumeMounts"][1], ours);
    assert!(uses_our_certificates(&patched, &tiller::find(&(&patched).into()).unwrap()));
}

#[test]
fn a_tiller_with_its_own_certificates_on_loopback_passes_untouched() {
    let container = json!({
        "args": ["--tls-key=/etc/certs/tls.pem", "--listen=localhost:44134"],
        "env": [{"name": "TILLER_TLS_VERIFY", "value": "1"}],
        "volumeMounts": [{"name": "token", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}],
    });
    let verdict = judge(&pod(&container, &json!({"automountServiceAccountToken": false})), &context(Mode::Enforce));
    let verdict = verdict.unwrap().unwrap();
    assert!(verdict.findings.is_empty() && verdict.patch.is_empty());
}

#[test]
fn verifying_against_no_file_is_no_client_check() {
    let pod = with(&json!({"args": ["--tls-verify", "--tls-ca-cert=", "--listen=localhost:1"]}));
    assert_eq!(rules(&pod, &context(Mode::Enforce), Action::Patch), ["no-client-auth"]);
}

#[test]
fn hardens_every_tiller_of_a_pod_with_one_volume() {
    let tiller = |name: &str| json!([{"name": name, "image": IMAGE, "args": ["--storage=secret"]}]);
    let patched = hardened(
        &pod(&json!({}), &json!({"initContainers": tiller("a"), "ephemeralContainers": tiller("b")})),
        &context(Mode::Enforce),
    );
    assert_eq!(tiller::find(&(&patched).into()).unwrap().len(), 3);
    assert!(judge(&patched, &context(Mode::Enforce)).unwrap().unwrap().findings.is_empty());
    assert_eq!(patched["spec"]["volumes"].as_array().unwrap().len(), 1);
}

#[test]
fn moves_probes_off_the_grpc_port() {
    let mut container = json!({
        "args": ["--probe-listen=:8080"],
        "ports": [{"name": "grpc", "containerPort": 44134}],
        "livenessProbe": {"tcpSocket": {"port": "grpc"}, "periodSeconds": 3},
        "readinessProbe": {"grpc": {"port": 44134}},
        "startupProbe": {"tcpSocket": {"port": 9}},
    });
    let patched = &hardened(&with(&container), &context(Mode::Enforce))["spec"]["containers"][0];
    assert_eq!(patched["livenessProbe"], json!({"tcpSocket": {"port": 8080}, "periodSeconds": 3}));
    assert_eq!(patched["readinessProbe"], json!({"tcpSocket": {"port": 8080}}));
    assert_eq!(patched["startupProbe"], container["startupProbe"]);
    container["args"] = json!(["--probe=false"]);
    assert_eq!(rejected(&with(&container)), ["unreadable-command"]);
}

/// What Istio's injector does to the first container's probes. Its sidecar goes into `list`.
fn with_istio(mut pod: Value, list: &str) -> Value {
    let mut relayed = json!({});
    for (field, name) in [("livenessProbe", "livez"), ("readinessProbe", "readyz"), ("startupProbe", "startupz")] {
        let path = format!("/app-health/tiller/{name}");
        let to_agent = json!({"httpGet": {"path": path, "port": 15020}});
        relayed[path] = std::mem::replace(&mut pod["spec"]["containers"][0][field], to_agent);
    }
    let env =
        json!([{"name": "A", "value": "tiller"}, {"name": "ISTIO_KUBE_APP_PROBERS", "value": relayed.to_string()}]);
    crate::json::list_mut(&mut pod, &["spec", list])
        .push(json!({"name": "istio-proxy", "image": "proxyv2", "env": env}));
    pod
}

#[test]
fn probes_end_up_the_same_whether_istio_injects_before_or_after_us() {
    let mut container = json!({
        "livenessProbe": {"tcpSocket": {"port": 44134}, "timeoutSeconds": 3},
        "readinessProbe": {"grpc": {"port": 44134}},
        "startupProbe": {"tcpSocket": {"port": 9}},
    });
    let context = context(Mode::Enforce);
    for list in ["containers", "initContainers"] {
        let istio_first = hardened(&with_istio(with(&container), list), &context);
        let istio_last = with_istio(hardened(&with(&container), &context), list);
        assert_eq!(istio_first, istio_last);
        assert!(istio_first.to_string().contains("44135"));
        assert!(judge(&istio_last, &context).unwrap().unwrap().patch.is_empty());
    }
    container["args"] = json!(["--probe=false"]);
    assert_eq!(rejected(&with_istio(with(&container), "containers")), ["unreadable-command"]);
}

#[test]
fn the_network_label_keeps_the_address_but_not_the_open_door() {
    let settings = NamespaceSettings { listens_on_network: true, ..Mode::Enforce.into() };
    let patched = hardened(&with(&json!({})), &Context::new("team", settings));
    assert_eq!(command_line(&patched), format!("/tiller --storage=secret {TLS_FLAGS} | "));
}

#[test]
fn a_final_pod_is_rejected_for_what_should_have_been_patched() {
    let last = Context { stage: Stage::Final, ..context(Mode::Enforce) };
    assert_eq!(rules(&with(&json!({})), &last, Action::Reject), ["no-client-auth", "network-listen"]);
}

#[test]
fn warn_changes_and_rejects_nothing_and_off_says_nothing() {
    let unsafe_pod = pod(&json!({"command": null}), &json!({"serviceAccountName": null}));
    let warned = judge(&unsafe_pod, &context(Mode::Warn)).unwrap().unwrap();
    assert!(warned.is_allowed() && warned.patch.is_empty() && warned.findings.len() == 4);
    let off = judge(&unsafe_pod, &context(Mode::Off)).unwrap().unwrap();
    assert!(off.findings.is_empty() && off.patch.is_empty());
}

#[test]
fn a_retired_namespace_takes_no_tiller_unless_its_mode_is_lax() {
    let retired = |mode: Mode| {
        let labels = [("tillerguard.dev/retired".into(), "true".into())].into();
        Context::new("team", NamespaceSettings::from_labels(&labels, mode))
    };
    let safe = with(&json!({}));
    for (mode, action) in [(Mode::Enforce, Action::Reject), (Mode::Repair, Action::Reject), (Mode::Warn, Action::Warn)]
    {
        assert_eq!(rules(&safe, &retired(mode), action)[0], "retired");
    }
    assert!(judge(&safe, &retired(Mode::Off)).unwrap().unwrap().findings.is_empty());
    let verdict = judge(&with(&json!({"command": null})), &retired(Mode::Enforce)).unwrap().unwrap();
    let words = refusal("Pod a", "team", &verdict.findings);
    assert!(words.contains("Helm 3") && !words.contains("setup"), "{words}");
}

#[test]
fn an_unknown_mode_counts_as_enforce() {
    let mode = |value: &str| {
        NamespaceSettings::from_labels(&[("tillerguard.dev/mode".into(), value.into())].into(), Mode::Warn).mode
    };
    assert_eq!([mode("off"), mode("Off"), mode("")], [Mode::Off, Mode::Enforce, Mode::Enforce]);
    assert_eq!(NamespaceSettings::from_labels(&[].into(), Mode::Warn).mode, Mode::Warn);
}

#[test]
fn repair_replaces_the_account_its_old_token_and_the_storage() {
    let mount = json!({"name": "t", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"});
    let spec = json!({
        "serviceAccountName": "default", "serviceAccount": "default",
        "volumes": [{"name": "t", "secret": {"secretName": "default-token-abcde"}}],
        "initContainers": [{"name": "init", "volumeMounts": [mount]}],
    });
    let patched = hardened(&pod(&json!({"command": null, "volumeMounts": [mount]}), &spec), &context(Mode::Repair));
    assert!(judge(&patched, &context(Mode::Enforce)).unwrap().unwrap().findings.is_empty());
    assert_eq!([&patched["spec"]["serviceAccountName"], &patched["spec"]["serviceAccount"]], ["tiller", "tiller"]);
    assert!(!patched.to_string().contains("default-token") && !patched.to_string().contains("/var/run/secrets"));
}

#[test]
fn setup_puts_the_only_storage_flag_into_command() {
    for (container, expected) in [
        (json!({"command": null}), "/tiller --storage=secret | "),
        (json!({"command": null, "args": ["-storage", "configmap", "-v=2"]}), "/tiller --storage=secret | -v=2"),
        (
            json!({"command": ["/bin/tiller", "-v=2", "-storage"], "args": ["configmap", "x"]}),
            "/bin/tiller --storage=secret -v=2 | x",
        ),
        (
            json!({"command": null, "args": ["/tiller", "-v=2"], "image": "tiller:v2.9.1"}),
            "/tiller --storage=secret | -v=2",
        ),
        (json!({"args": ["--storage=sql"]}), "/tiller --storage=secret | --storage=sql"),
    ] {
        let pod = with(&container);
        assert_eq!(command_line(&set_up(&pod)), expected);
    }
}

#[test]
fn a_switch_of_storage_by_hand_is_warned_of_while_releases_are_in_config_maps() {
    for (storage, has_unmoved, is_warned) in
        [("secret", true, true), ("sql", true, true), ("secret", false, false), ("configmap", true, false)]
    {
        let context = Context { has_unmoved_releases: &move |_| has_unmoved, ..context(Mode::Enforce) };
        let pod = with(&json!({"command": ["/tiller", format!("--storage={storage}")]}));
        assert_eq!(rules(&pod, &context, Action::Warn) == ["stranded-releases"], is_warned, "{storage}");
    }
}

#[test]
fn repair_never_hides_releases() {
    let rejects = |holder: &'static str, env: Value| {
        let has_unmoved = move |namespace: Option<&str>| namespace.is_none_or(|name| name == holder);
        let context = Context { has_unmoved_releases: &has_unmoved, ..context(Mode::Repair) };
        rules(&with(&json!({"command": null, "env": env})), &context, Action::Reject) == ["configmap-storage"]
    };
    assert!(rejects("team", json!([])));
    assert!(!rejects("other", json!([])));
    assert!(rejects("other", json!([{"name": "TILLER_NAMESPACE", "value": "other"}])));
    assert!(rejects("other", json!([{"name": "TILLER_NAMESPACE", "valueFrom": {"configMapKeyRef": {}}}])));
    assert!(!rejects(
        "other",
        json!([{"name": "TILLER_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}])
    ));
}

#[test]
fn never_repeats_the_sql_password() {
    for word in [
        "--storage=sql --sql-connection-string=postgres://u:hunter2@db",
        "--sql-connection-string postgres://u:hunter2@db",
        "--sql-connection-string:postgres://u:hunter2@db",
        "--listen=:1 --sql-connection-string=postgres://u:hunter2@db",
    ] {
        let verdict = judge(&with(&json!({"args": [word]})), &context(Mode::Enforce)).unwrap().unwrap();
        assert!(!verdict.is_allowed() && !format!("{:?}", verdict.findings).contains("hunter2"), "{word}");
    }
}

#[test]
fn a_mending_command_holds_nothing_but_a_valid_namespace() {
    let verdict =
        judge(&with(&json!({"command": null})), &Context::new("a; reboot", Mode::Enforce.into())).unwrap().unwrap();
    assert!(!refusal("Pod a", "a; reboot", &verdict.findings).contains("reboot"));
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        Just(json!(44134)),
        "[-a$(é/ ]{0,4}".prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        let key =
            prop::sample::select(vec!["name", "value", "port", "tcpSocket", "grpc", "secret", "mountPath", "labels"]);
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((key, inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn junk_in_any_field_is_refused_or_patched_once_and_for_all(
        field in prop::sample::select(vec!["command", "args", "env", "envFrom", "ports", "volumeMounts", "livenessProbe", "volumes", "metadata"]),
        junk in any_json(),
    ) {
        let mut pod = with(&json!({}));
        match field {
            "metadata" => pod[field] = junk,
            "volumes" => *field_mut(&mut pod, &["spec", field]) = junk,
            _ => pod["spec"]["containers"][0][field] = junk,
        }
        let context = context(Mode::Repair);
        if matches!(judge(&pod, &context), Ok(Some(_))) {
            let once = hardened(&pod, &context);
            prop_assert_eq!(hardened(&once, &context), once);
        }
    }
}
