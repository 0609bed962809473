use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::testing::{IMAGE, seeded};

fn find(pod: &Value) -> Result<Vec<Tiller>, Malformed> {
    super::find(&pod.into())
}

fn pod(container: &Value) -> Value {
    json!({"spec": {"containers": [container]}})
}

/// `None` for a container that is no Tiller.
fn reading(container: &Value) -> Option<Result<Settings, String>> {
    let pod = pod(container);
    let tiller = find(&pod).unwrap().pop()?;
    Some(tiller.command_line.map(|line| line.settings().clone()).map_err(|unreadable| unreadable.0))
}

fn storage(container: &Value) -> String {
    match reading(container) {
        None => "no tiller".into(),
        Some(Err(_)) => "unreadable".into(),
        Some(Ok(settings)) => settings.storage_flag.replace('\0', "<hidden>"),
    }
}

#[test]
fn finds_tiller_by_image() {
    for image in [
        "tiller",
        "gcr.io/kubernetes-helm/tiller:v2.16.1",
        "registry.example:5000/tiller",
        "registry.example:5000/helm_tiller_v2.13.1:latest",
        "ghcr.io/helm/tiller@sha256:0123",
        "mirror/kubernetes-helm.tiller:v2.14.0@sha256:0123",
        "example/tiller-arm64v8:2.14.0",
        "example/tiller-linux-ppc64le",
        "example/mirror:tiller-v2.16.1",
    ] {
        assert_eq!(storage(&json!({"image": image})), "configmap", "{image}");
    }
}

#[test]
fn leaves_lookalikes_alone() {
    for image in [
        "example/tiller-proxy:1",
        "example/distiller",
        "example/artillery",
        "localhost/tillerguard:0.1.0",
        "tiller.example/nginx",
        "tiller:5000/nginx",
        "example/tiller/exporter",
        "example/helm:tiller",
        "example/wait-for-tiller",
    ] {
        assert_eq!(storage(&json!({"image": image, "args": ["--tiller-namespace", "tiller"]})), "no tiller", "{image}");
    }
}

#[test]
fn reads_the_version_from_the_tag_alone() {
    let version = |container: Value| find(&pod(&container)).unwrap()[0].version.map(|version| version.to_string());
    for (image, expected) in [
        ("tiller:v2.6.2", Some("v2.6")),
        ("tiller:2.14.0", Some("v2.14")),
        ("tiller:v2.13.0-rc.2", Some("v2.13")),
        ("mirror:tiller-v2.9.1", Some("v2.9")),
        ("host:2/tiller", None),
        ("tiller:canary", None),
        ("tiller:1.0.0", None),
        ("toolbox:2.1.0", None),
    ] {
        assert_eq!(version(json!({"image": image, "command": ["/tiller"]})).as_deref(), expected, "{image}");
    }
}

#[test]
fn reads_flags_as_go_does() {
    for (args, expected) in [
        (json!(["-storage", "secret"]), "secret"),
        (json!(["--storage=secret", "--storage=configmap"]), "configmap"),
        (json!(["--storage=secret --listen=localhost:44134"]), "secret --listen=localhost:44134"),
        (json!(["--storage secret"]), "unreadable"),
        (json!(["/tiller", "--storage=secret"]), "configmap"),
        (json!(["--", "--storage=secret"]), "configmap"),
        (json!(["-", "--storage=secret"]), "configmap"),
        (json!(["--tls", "false", "--storage=secret"]), "configmap"),
        (json!(["--listen", "--storage=secret"]), "configmap"),
        (json!(["--history-max", 10, "--storage=secret"]), "secret"),
        (json!(["--add_dir_header", "--storage=secret"]), "secret"),
        (json!(["--storage"]), "unreadable"),
        (json!(["--tls=maybe"]), "unreadable"),
        (json!(["---storage=secret"]), "unreadable"),
    ] {
        assert_eq!(storage(&json!({"image": IMAGE, "args": args})), expected, "{args}");
    }
}

#[test]
fn args_replace_the_program_only_in_old_images() {
    for (tag, expected) in [
        (":v2.9.1", "secret"),
        (":v2.10.0", "configmap"),
        (":canary", "unreadable"),
        ("@sha256:01", "unreadable"),
        (":v2.9.1@sha256:01", "unreadable"),
    ] {
        assert_eq!(
            storage(&json!({"image": format!("tiller{tag}"), "args": ["/tiller", "--storage=secret"]})),
            expected,
            "{tag}"
        );
    }
    assert_eq!(storage(&json!({"image": "tiller:v2.9.1", "args": ["sleep", "9"]})), "no tiller");
    assert_eq!(storage(&json!({"image": "toolbox", "args": ["/tiller"]})), "unreadable");
    assert_eq!(storage(&json!({"image": "toolbox", "args": ["tiller", "--namespace=x"]})), "no tiller");
}

#[test]
fn a_flag_newer_than_the_image_ends_tiller() {
    for (flag, minor) in [("--version=false", 8), ("--probe-listen=:1", 14), ("--sql-dialect=a", 14), ("--probe", 15)] {
        let read = |minor: u32| storage(&json!({"image": format!("tiller:v2.{minor}.0"), "args": [flag]}));
        assert_eq!([read(minor - 1), read(minor)], ["unreadable", "configmap"], "{flag}");
    }
}

#[test]
fn goes_by_the_program_that_runs() {
    for (image, command, expected) in [
        ("toolbox", json!(["/usr/bin/tiller", "--storage=secret"]), "secret"),
        ("toolbox", json!(["/init-tiller"]), "no tiller"),
        ("toolbox", json!(["helm", "init", "--service-account", "tiller", "--history-max", "9"]), "no tiller"),
        ("toolbox", json!(["dumb-init", "--", "/tiller"]), "unreadable"),
        ("toolbox", json!(["env", "A=b", "sh", "-c", "tiller"]), "unreadable"),
        ("toolbox", json!(["timeout", "9", "kubectl", "-n", "tiller", "get", "pods"]), "no tiller"),
        (IMAGE, json!(["/helm", "list"]), "no tiller"),
        (IMAGE, json!(["cp", "/tiller", "/shared/"]), "no tiller"),
        (IMAGE, json!(["/start.sh"]), "unreadable"),
        (IMAGE, json!(["flock", "/lock", "/tiller"]), "unreadable"),
        ("toolbox", json!(["chamber", "exec", "--", "/tiller", "-v=2"]), "unreadable"),
        (IMAGE, json!(["sh", "/start.sh"]), "unreadable"),
        (IMAGE, json!(["bash", "-euo", "pipefail", "-c", "/tiller -storage secret"]), "secret"),
        (IMAGE, json!(["bash", "-lc", "/tiller"]), "unreadable"),
    ] {
        assert_eq!(storage(&json!({"image": image, "command": command})), expected, "{command}");
    }
}

#[test]
fn reads_a_script_only_if_it_is_one_plain_command() {
    for (image, script, expected) in [
        (IMAGE, "/tiller --storage=secret", "secret"),
        (IMAGE, "exec /tiller \\\n  --storage 'secret' # why\n", "secret"),
        (IMAGE, "/tiller --sql-connection-string='a?b&c' \"--storage\"=sql", "sql"),
        (IMAGE, "/tiller --storage=$STORE", "unreadable"),
        (IMAGE, "/tiller \"--storage=`cat f`\"", "unreadable"),
        (IMAGE, "/tiller --storage=secret 2>&1", "unreadable"),
        (IMAGE, "/tiller --storage=secret &", "unreadable"),
        (IMAGE, "cd /\n/tiller --storage=secret", "unreadable"),
        (IMAGE, "/tiller 'open", "unreadable"),
        (IMAGE, "$PROGRAM", "unreadable"),
        (IMAGE, "until /helm version >/dev/null 2>&1; do sleep 1; done", "no tiller"),
        ("toolbox", "if true; then tiller -listen=:1; fi", "unreadable"),
        ("toolbox", "kubectl get pods | grep -E \"helm|tiller\"", "no tiller"),
        ("toolbox", "kubectl create serviceaccount \\\n tiller", "no tiller"),
    ] {
        assert_eq!(storage(&json!({"image": image, "command": ["sh", "-c"], "args": [script]})), expected, "{script}");
    }
}

#[test]
fn expands_variables_as_the_kubelet_does() {
    let from_secret = json!({"name": "S", "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}});
    for (word, env, env_from, expected) in [
        (
            "--storage=$(S)",
            json!([{"name": "S", "value": "memory"}, {"name": "S", "value": "secret"}]),
            json!([{}]),
            "secret",
        ),
        (
            "--storage=$(S)",
            json!([{"name": "A", "value": "sec"}, {"name": "S", "value": "$(A)ret"}]),
            json!([]),
            "secret",
        ),
        (
            "--storage=$(S)",
            json!([{"name": "S", "value": "$(A)"}, {"name": "A", "value": "secret"}]),
            json!([]),
            "$(A)",
        ),
        ("--storage=$$(S)", json!([{"name": "S", "value": "secret"}]), json!([]), "$(S)"),
        ("--storage=$(S$$", json!([]), json!([]), "$(S$"),
        ("--storage=$(S)", json!([]), json!([{"prefix": "OTHER_"}]), "$(S)"),
        ("--storage=$(S)", json!([]), json!([{}]), "<hidden>"),
        ("--storage=$(S)", json!([from_secret]), json!([]), "<hidden>"),
        ("$(S)", json!([from_secret]), json!([]), "unreadable"),
        ("--v=$(S)", json!([from_secret]), json!([]), "configmap"),
    ] {
        assert_eq!(
            storage(&json!({"image": IMAGE, "args": [word], "env": env, "envFrom": env_from})),
            expected,
            "{word} {env}"
        );
    }
}

#[test]
fn variables_that_double_are_cut_off() {
    let mut env = vec![json!({"name": "A", "value": "x"})];
    env.extend(std::iter::repeat_n(json!({"name": "A", "value": "$(A)$(A)"}), 100));
    let settings = reading(&json!({"image": IMAGE, "args": ["--storage=$(A)"], "env": env})).unwrap().unwrap();
    assert!(is_hidden(&settings.storage_flag) && settings.storage_flag.len() < 1 << 17);
}

#[test]
fn any_text_in_the_variable_turns_verification_on_until_a_flag_says_otherwise() {
    let verifies = |value: &str, args: Value| {
        let env = json!([{"name": "TILLER_TLS_VERIFY", "value": value}]);
        reading(&json!({"image": IMAGE, "args": args, "env": env})).unwrap().unwrap().verifies_clients
    };
    assert_eq!(verifies("false", json!([])), Some(true));
    assert_eq!(verifies("", json!(["--tls"])), Some(false));
    assert_eq!(verifies("1", json!(["--tls-verify=false"])), Some(false));
}

#[test]
fn helms_labels_mark_the_likeliest_container_and_spare_sidecars() {
    let found = |containers: Value| {
        let pod =
            json!({"metadata": {"labels": {"app": "helm", "name": "tiller"}}, "spec": {"containers": containers}});
        find(&pod).unwrap().iter().map(|tiller| tiller.name.clone()).collect::<Vec<_>>()
    };
    let proxy = json!({"name": "proxy", "image": "envoy"});
    assert_eq!(found(json!([{"name": "only", "image": "renamed"}])), ["only"]);
    assert_eq!(found(json!([proxy, {"name": "tiller", "image": "renamed"}])), ["tiller"]);
    assert_eq!(found(json!([proxy, {"name": "b", "image": "renamed", "ports": [{"containerPort": 44134}]}])), ["b"]);
    assert_eq!(found(json!([proxy, {"name": "b", "image": IMAGE}])), ["b"]);
    assert!(found(json!([{"name": "tiller", "image": IMAGE, "command": ["/helm"]}, proxy])).is_empty());
    assert!(found(json!([{"name": "a", "image": "tiller-proxy"}])).is_empty());
}

#[test]
fn weighs_what_helm_init_leaves_when_the_images_name_proves_nothing() {
    let stock = json!({
        "name": "tiller", "ports": [{"containerPort": 44134}, {"containerPort": 44135}],
        "env": [{"name": "TILLER_NAMESPACE", "value": "a"}, {"name": "TILLER_HISTORY_MAX", "value": "0"}],
    });
    let found = |changes: Value, is_labelled: bool, others: &[Value]| {
        let mut container = stock.clone();
        json_patch::merge(&mut container, &changes);
        let labels = if is_labelled { json!({"app": "helm", "name": "tiller"}) } else { json!({}) };
        find(&json!({"metadata": {"labels": labels}, "spec": {"containers": ([&[container], others].concat())}}))
            .unwrap()
    };
    for image in ["registry.example.com/tiller-prod:v2.17.0", "tiller-nonroot", "renamed"] {
        for is_labelled in [true, false] {
            assert_eq!(
                found(json!({"image": image}), is_labelled, &[])[0].settings().unwrap().storage_flag,
                "configmap"
            );
        }
    }
    assert!(found(json!({"image": "tiller-prod", "command": ["/start.sh"]}), false, &[])[0].command_line.is_err());
    assert_eq!(found(json!({"image": "tiller-prod", "ports": null, "env": null}), true, &[]).len(), 1);
    assert!(found(json!({"image": "tiller-prod", "ports": null, "env": null}), false, &[]).is_empty());

    let proxy =
        json!({"name": "proxy", "image": "tiller-proxy", "ports": [stock["ports"][0]], "env": [stock["env"][0]]});
    assert!(found(proxy.clone(), false, &[]).is_empty());
    for image in [IMAGE, "renamed"] {
        let tillers = found(proxy.clone(), true, &[json!({"name": "tiller", "image": image})]);
        assert_eq!(tillers.iter().map(|tiller| &tiller.name).collect::<Vec<_>>(), ["tiller"]);
    }
}

#[test]
fn tells_loopback_from_the_network() {
    for (address, expected) in [
        ("localhost:1", Some((true, Some("1")))),
        ("127.8.8.8:1", Some((true, Some("1")))),
        ("[::1]:1", Some((true, Some("1")))),
        ("localhost.example:1", Some((false, Some("1")))),
        ("[::]:1", Some((false, Some("1")))),
        ("\0:1", Some((false, Some("1")))),
        ("", Some((false, None))),
        ("44134", None),
        ("::1:44134", None),
        (":1;reboot", None),
        (":70000", None),
    ] {
        assert_eq!(Address::parse(address).map(|address| (address.is_loopback, address.port)), expected, "{address}");
    }
}

#[test]
fn names_a_field_of_the_wrong_type() {
    let error = find(&pod(&json!({"image": IMAGE, "command": "/tiller"}))).unwrap_err();
    assert_eq!(error.to_string(), "the pod's spec.containers[0].command must be a list of strings");
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_plain_script_has_the_words_that_shlex_finds(script in r#"x[a-c '"\\#\n;$é]{0,16}"#) {
        let parsed = shell::parse(&script);
        if parsed.is_plain {
            let expected = shlex::split(&script).unwrap();
            // shlex makes an empty word of a line continuation that stands alone.
            let filled = |words: &[String]| words.iter().filter(|word| !word.is_empty()).cloned().collect::<Vec<_>>();
            prop_assert_eq!(filled(&parsed.commands[0].words), filled(&expected));
        }
    }

    #[test]
    fn no_registry_or_digest_changes_what_an_image_is(registry in "([a-z.]{1,9}(:[0-9]{1,5})?/){0,3}", digest in "(@sha256:[0-9a-f]{8})?") {
        let tiller = Image::parse(&format!("{registry}tiller:v2.7.2{digest}"));
        prop_assert!(tiller.is_tiller && tiller.version == Some(Version::SECRET_STORAGE));
        let other = Image::parse(&format!("tiller/{registry}nginx{digest}"));
        prop_assert!(!other.is_tiller);
    }
}
