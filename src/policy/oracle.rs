//! Holds our reading of random command lines against Go's own `flag` package, and a real `sh`.

use std::process::Command;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::Mode;
use super::tests::{context, hardened, judge, pod, set_up};
use crate::json::{items, text};
use crate::testing::seeded;
use crate::tiller::{self, Address};

/// What the stand-in reports when it is started as the container would be. `None` if it exits instead.
fn run(pod: &Value) -> Option<Value> {
    let container = &pod["spec"]["containers"][0];
    let mut words: Vec<&str> = items(&container["command"]).iter().chain(items(&container["args"])).map(text).collect();
    if container["command"].is_null() {
        words.insert(0, "tiller");
    }
    let folder = std::env::var("STAND_INS").expect("STAND_INS=$(tests/lab/build-stand-ins)");
    let output = Command::new(words[0].trim_start_matches('/'))
        .args(&words[1..])
        .envs(items(&container["env"]).iter().map(|variable| (text(&variable["name"]), text(&variable["value"]))))
        .envs([("PATH", format!("{folder}:/bin:/usr/bin").as_str()), ("REPORT_ONLY", "1")])
        .output()
        .unwrap();
    serde_json::from_slice(&output.stdout).ok()
}

fn arguments() -> impl Strategy<Value = Vec<String>> {
    let select = |words: &'static [&'static str]| prop::sample::select(words);
    let dashes = || select(&["-", "--"]);
    let valued = prop_oneof![
        (Just("storage"), select(&["secret", "secret", "configmap", "memory", "sql", "Secret", ""])),
        (
            Just("listen"),
            select(&[":44134", "localhost:1", "127.0.0.2:2", "[::1]:3", "0.0.0.0:4", "[::]:5", "", "--tls"])
        ),
        (
            select(&["tls-ca-cert", "probe-listen", "v", "log_dir", "history-max"]),
            select(&[":1", "a b", "--", "-trace", "it's"])
        ),
    ];
    let switch = select(&["tls", "tls-verify", "trace", "probe", "logtostderr"]);
    let group = prop_oneof![
        8 => (dashes(), valued, any::<bool>()).prop_map(|(dashes, (name, value), is_attached)| {
            if is_attached { vec![format!("{dashes}{name}={value}")] } else { vec![format!("{dashes}{name}"), value.to_owned()] }
        }),
        6 => (dashes(), switch, select(&["", "", "=true", "=false", "=0", "=T", "=F", "=False", "=yes"]))
            .prop_map(|(dashes, name, value)| vec![format!("{dashes}{name}{value}")]),
        2 => select(&["--", "-", "", "false", "/tiller", "--unknown", "---tls", "-=x", "--storage secret", "--listen", "-h"])
            .prop_map(|word| vec![word.to_owned()]),
    ];
    prop::collection::vec(group, 0..6).prop_map(|groups| groups.concat())
}

fn containers() -> impl Strategy<Value = Value> {
    let verify = prop::sample::select(&["", "", "", "0", "1"][..]);
    (arguments(), any::<prop::sample::Index>(), 0..4, verify).prop_map(|(words, split, form, verify)| {
        let (head, tail) = words.split_at(split.index(words.len() + 1));
        let quoted = shlex::try_join(words.iter().map(String::as_str)).unwrap();
        let mut container = match form {
            0 => json!({"command": ([&["tiller".to_owned()], head].concat()), "args": tail}),
            1 => json!({"command": null, "args": words}),
            2 => json!({"command": ["sh", "-ec"], "args": [format!("exec tiller {quoted}\n")]}),
            _ => json!({"command": ["sh", "-c", format!("TILLER_TLS_VERIFY= tiller \\\n {quoted} # comment"), "--trace"]}),
        };
        container["env"] = json!([{"name": "TILLER_TLS_VERIFY", "value": verify}, {"name": "TILLER_TLS_CERTS", "value": "/own/"}]);
        container
    })
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    #[ignore = "needs the Go stand-in; .ci/run runs it"]
    fn we_read_what_go_reads_and_the_patch_closes_every_door(container in containers()) {
        let pod = pod(&container, &json!({}));
        let tillers = tiller::find(&(&pod).into()).unwrap();
        let (ours, theirs) = (&tillers[0].command_line, run(&pod));
        prop_assert_eq!(ours.is_ok(), theirs.is_some(), "{:?}", ours);
        let (Ok(ours), Some(before)) = (ours, theirs) else { return Ok(()) };
        let ours = ours.settings();
        prop_assert_eq!(
            json!([ours.storage_flag, ours.listen, ours.verifies_clients, ours.trusted_file, ours.trace, ours.probe, ours.probe_listen]),
            Value::from_iter(["storage", "listen", "verify", "ca", "trace", "probe", "probeListen"].map(|key| before[key].clone()))
        );
        prop_assert_eq!(&before["loopback"], Address::parse(&ours.listen).is_some_and(|address| address.is_loopback));

        if before["storage"] == "configmap" {
            let mut expected = before.clone();
            expected["storage"] = json!("secret");
            prop_assert_eq!(run(&set_up(&pod)), Some(expected));
        }

        let context = context(Mode::Repair);
        if judge(&pod, &context).unwrap().unwrap().is_allowed() {
            let patched = hardened(&pod, &context);
            let after = run(&patched).unwrap();
            prop_assert_eq!(json!([after["verify"], after["loopback"], after["trace"]]), json!([true, true, false]));
            let storage = if before["storage"] == "configmap" { json!("secret") } else { before["storage"].clone() };
            prop_assert_eq!(&after["storage"], &storage);
            let trusted = if before["verify"] == true { before["ca"].clone() } else { json!("/etc/tillerguard-tls/ca.crt") };
            prop_assert_eq!(&after["ca"], &trusted);
            prop_assert_eq!(hardened(&patched, &context), patched);
        }
    }
}
