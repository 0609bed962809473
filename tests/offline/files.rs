//! `check` and `harden`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Run, safe_pod, tillerguard, unsafe_pod, validate_sarif, workload};

const UNSAFE: &str = include_str!("../../examples/unsafe-tiller.yaml");
const SAFE: &str = include_str!("../../examples/safe-tiller.yaml");

fn tillers(input: impl AsRef<[u8]>) -> Vec<Value> {
    let output = tillerguard("check -o json -").feed(input);
    assert_ne!(output.code, 2, "{output:?}");
    output.json()["tillers"].as_array().unwrap().clone()
}

#[test]
fn check_exits_by_verdict_and_reports_in_json() {
    tillerguard("check examples/safe-tiller.yaml").run().ok().says("allowed");
    tillerguard("check --mode warn examples/unsafe-tiller.yaml").run().ok();
    let mut entry = tillerguard("check -o json examples/unsafe-tiller.yaml").run().exits(1).json()["tillers"][0].take();
    let finding = entry["findings"].take()[1].take();
    assert_eq!(
        [&finding["rule"], &finding["action"], &finding["container"]],
        ["configmap-storage", "reject", "tiller"]
    );
    let expected = json!({
        "source": "examples/unsafe-tiller.yaml", "kind": "Deployment", "namespace": "team", "name": "tiller-deploy",
        "allowed": false, "findings": null,
    });
    assert_eq!(entry, expected);
}

#[test]
fn check_points_sarif_at_the_line() {
    let log = tillerguard("check -o sarif ./examples/unsafe-tiller.yaml").run().exits(1).json();
    let result = &log["runs"][0]["results"][0];
    assert_eq!([&log["version"], &result["ruleId"], &result["level"]], ["2.1.0", "default-service-account", "error"]);
    let region = json!({"startLine": 2, "startColumn": 1, "endLine": 2, "endColumn": 1});
    let place = json!({"artifactLocation": {"uri": "examples/unsafe-tiller.yaml"}, "region": region});
    assert_eq!(result["locations"][0]["physicalLocation"], place);
    let absolute = std::path::absolute("examples/unsafe-tiller.yaml").unwrap();
    assert_eq!(tillerguard("check -o sarif").arg(absolute).run().exits(1).json(), log);
}

#[test]
#[ignore = "needs npm"]
fn checks_sarif_is_what_github_takes() {
    let folder = tempfile::tempdir().unwrap();
    let odd = folder.path().join("a b#c%.yaml");
    std::fs::write(&odd, UNSAFE).unwrap();
    validate_sarif(&tillerguard("check -o sarif examples/unsafe-tiller.yaml -").arg(odd).feed(UNSAFE).exits(1));
    validate_sarif(&tillerguard("check -o sarif examples/review-safe.json").run());
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let utf16: Vec<u8> = format!("\u{feff}{UNSAFE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let padded = format!("---\n---\n# only a comment\n---\n{UNSAFE}...\n---\n");
    for input in [
        UNSAFE.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{UNSAFE}").into_bytes(),
        padded.into_bytes(),
        utf16,
    ] {
        assert_eq!(tillers(input), tillers(UNSAFE));
    }
}

#[test]
fn looks_inside_lists_templates_and_json_streams() {
    let deployment = workload("Deployment", &unsafe_pod());
    let mut old = deployment.clone();
    old["apiVersion"] = json!("extensions/v1beta1");
    let mut unnamed = deployment.clone();
    unnamed["kind"].take();
    let config = workload("DeploymentConfig", &unsafe_pod());
    let input = [
        json!({"kind": "List", "items": [old, {"kind": "List", "items": [unsafe_pod()]}]}),
        json!({"kind": "DeploymentList", "items": [unnamed]}),
        json!({"kind": "Template", "objects": [config]}),
    ];
    for separator in ["", "\n---\n"] {
        let found = tillers(input.each_ref().map(Value::to_string).join(separator));
        assert_eq!(
            found.iter().map(|tiller| &tiller["kind"]).collect::<Vec<_>>(),
            ["Deployment", "Pod", "Deployment", "DeploymentConfig"]
        );
    }
}

#[test]
fn a_list_keeps_its_faults_and_positions_whatever_its_other_items_hold() {
    let ordinary = json!({"kind": "Pod", "spec": {"containers": [{"image": "nginx"}]}});
    let list = |last: &Value| json!({"items": [ordinary, ordinary, last], "kind": "List"}).to_string();
    tillerguard("check -").feed(list(&json!({"spec": {}}))).exits(2).says("/items/2 is not a Kubernetes object");
    let malformed = json!({"kind": "Pod", "spec": {"containers": [{"image": "nginx", "args": "-v"}]}});
    tillerguard("check -").feed(list(&malformed)).exits(2).says("containers[0].args must be a list");
    assert_eq!(tillers(list(&unsafe_pod())).len(), 1);
}

#[test]
fn an_unrendered_chart_is_a_fault_even_in_a_field_that_no_rule_reads() {
    for field in ["status: {{ .Values.x }}", "status: {a: [{{ .Values.x }}]}", "status: {~: 1}"] {
        for command in ["check -", "harden -"] {
            tillerguard(command).feed(format!("kind: Deployment\n{field}\n")).exits(2).says("line 2");
        }
    }
}

#[test]
fn a_large_folder_is_reported_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let names: Vec<String> = (0..1100).map(|index| format!("./{index:04}.yaml")).collect();
    // As deep as YAML may go, since a worker's stack is smaller than the main thread's.
    let deep = format!("{SAFE}---\nkind: A\nspec: {}{}\n", "[".repeat(100), "]".repeat(100));
    for (index, name) in names.iter().enumerate() {
        fs::write(folder.path().join(name), if index % 100 == 0 { &deep } else { SAFE }).unwrap();
    }
    let report = tillerguard("check -o json .").current_dir(&folder).run().ok().json();
    let sources: Vec<&str> =
        report["tillers"].as_array().unwrap().iter().map(|found| found["source"].as_str().unwrap()).collect();
    assert_eq!(sources, names);
}

#[test]
fn names_the_file_document_and_line_of_a_fault_and_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("a.yaml", "kind: A\n---\nkind: B\npassword: hunter2\n  x: y\n"),
        ("b.json", "{\"kind\": \"A\"}\n{\n\"kind\": }"),
        ("c.yml", "kind: A\n---\nkind: Pod\nspec: {containers: 3}\n"),
        ("d.yaml", "kind: Pod\nspec: {}\nspec: {}\n"),
        ("e.yaml", UNSAFE),
        ("values.yaml", "replicas: 2\n"),
        ("notes.txt", "{{{"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let output = tillerguard("check missing.yaml .").current_dir(&folder).run().exits(2);
    assert!(output.stderr.matches("error:").count() == 5 && !output.stderr.contains("hunter2"), "{}", output.stderr);
    output
        .says("missing.yaml: can't be opened")
        .says("a.yaml: document 2, line 5")
        .says("b.json: document 2, line 3")
        .says("c.yml: document 2, line 3")
        .says("d.yaml: document 1, line 3")
        .says("e.yaml:2: Deployment team/tiller-deploy: rejected");
    tillerguard("check values.yaml").current_dir(&folder).run().exits(2).says("needs a kind");
}

#[test]
fn harden_loses_no_field_and_changes_nothing_the_second_time() {
    let mut pod = safe_pod();
    let strings = [
        "yes",
        "on",
        "0400",
        "1e3",
        "1_0",
        "null",
        "",
        " a ",
        "12:30",
        "2020-01-01",
        "a\n b\n\n",
        "\u{1b}[2J",
        "<<",
        "é: #",
    ];
    pod["future"] = json!({"strings": strings, "numbers": [0, -1, 1.5, u64::MAX], "empty": [null, {}, []], "<<": "a ".repeat(99), "1": true});
    let yaml = tillerguard("harden -").feed(pod.to_string()).ok().stdout;
    assert_eq!(tillerguard("harden -").feed(&yaml).ok().stdout, yaml);
    let hardened = tillerguard("harden -o json -").feed(&yaml).ok().json();
    assert_eq!(hardened["future"], pod["future"]);
    assert_eq!(tillers(&yaml)[0]["findings"], json!([]));
    assert_eq!(tillerguard("harden -o json -").feed(SAFE).ok().documents().len(), 3);
}

#[test]
fn harden_reads_yaml_as_kubectl_does() {
    let output =
        tillerguard("harden -o json -").feed("kind: A\nmode: 0400\nbase: &b {a: yes}\ncopy: {<<: *b, c: 1}\n").ok();
    assert_eq!(output.json(), json!({"kind": "A", "mode": 256, "base": {"a": true}, "copy": {"a": true, "c": 1}}));
    let output = tillerguard("harden -o json -").feed("kind: A\nover: {a: own, <<: {a: merged}}\ntext: |\n  b").ok();
    assert_eq!(output.json(), json!({"kind": "A", "over": {"a": "merged"}, "text": "b\n"}));
}

#[test]
fn harden_renames_no_key() {
    let output = tillerguard("harden -o json -").feed("kind: A\non: 1\ny: 2\n010: 3").ok();
    assert_eq!(output.json(), json!({"kind": "A", "on": 1, "y": 2, "010": 3}));
}

#[test]
fn harden_exits_1_for_what_it_cannot_mend() {
    tillerguard("harden -").feed(UNSAFE).exits(1).says("default-service-account");
    let repaired = tillerguard("harden --mode repair -").feed(UNSAFE).ok().stdout;
    tillerguard("check -").feed(repaired).ok();
}

#[test]
fn a_manifest_cannot_drive_the_terminal() {
    let mut pod = unsafe_pod();
    pod["metadata"]["name"] = json!("a\u{1b}[2J\nb");
    let output = tillerguard("check -").feed(pod.to_string()).says("a\\u{1b}[2J\\nb");
    assert!(!output.stdout.contains('\u{1b}'));
}

#[test]
fn a_tiller_in_an_unknown_or_miscased_kind_is_judged() {
    let pod = unsafe_pod();
    for (kind, mut object) in [
        ("deployment", workload("Deployment", &pod)),
        ("Rollout", workload("Deployment", &pod)),
        ("Cronjob", workload("CronJob", &pod)),
        ("pod", pod.clone()),
        ("PodTemplate", json!({"template": pod})),
        ("list", json!({"items": [pod]})),
        ("ConfigMap", json!({"items": [pod]})),
    ] {
        object["kind"] = json!(kind);
        tillerguard("check -").feed(object.to_string()).exits(1).says("configmap-storage");
        tillerguard("harden --mode repair -").feed(object.to_string()).ok().says("--tls-verify");
    }
    let other = json!({"kind": "Widget", "spec": {"template": "tiller", "containers": 3}});
    tillerguard("check -").feed(other.to_string()).ok().says("No Tiller found");
}
