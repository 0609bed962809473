//! `check` beside conftest on a folder with one Pod to a file, and beside `opa eval`, which takes one input, on a `List`.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::measure::{Goal, interleave, milliseconds, row};
use crate::peers::{opa, policy, tiller_review};
use crate::support::{Run, program, tillerguard};

const COUNT: usize = 10_000;
/// One Pod in so many is an unsafe Tiller.
const TILLER_EVERY: usize = 100;
const FOR_OPA: &str = r#"count([1 | some pod in input.items; count(data.system.problems) > 0 with input as {"request": {"object": pod}}])"#;
const FOR_CONFTEST: &str = r#"package main
deny contains problem if {
    pod := input
    some problem in data.system.problems with input as {"request": {"object": pod}}
}"#;

pub fn run() {
    let work = tempfile::tempdir().unwrap();
    let mut tiller = tiller_review()["request"]["object"].take();
    json_patch::merge(
        &mut tiller,
        &json!({"metadata": {"managedFields": null}, "spec": {"serviceAccountName": "default"}}),
    );
    let ordinary: Value = tiller.to_string().replace("tiller", "webapp").parse().unwrap();
    let pods: Vec<&Value> =
        (0..COUNT).map(|index| if index % TILLER_EVERY == 0 { &tiller } else { &ordinary }).collect();
    let rule = work.path().join("deny.rego");
    fs::write(&rule, FOR_CONFTEST).unwrap();

    for format in ["JSON", "YAML"] {
        let write = |path: &Path, value: &Value| {
            let path = path.with_extension(format.to_lowercase());
            let text = if format == "JSON" { value.to_string() } else { serde_saphyr::to_string(value).unwrap() };
            fs::write(&path, text).unwrap();
            path
        };
        let folder = work.path().join(format);
        fs::create_dir(&folder).unwrap();
        for (index, pod) in pods.iter().enumerate() {
            write(&folder.join(index.to_string()), pod);
        }
        let [list, tenth] = [COUNT, COUNT / 10]
            .map(|count| write(&work.path().join(count.to_string()), &json!({"kind": "List", "items": pods[..count]})));

        let [in_files, conftest, in_list, opa, tenth] = interleave(3, |index| {
            milliseconds(|| {
                let refused = match index {
                    0 => check(&folder),
                    1 => conftest(&rule, &folder),
                    2 => check(&list),
                    3 => opa_eval(&list),
                    _ => check(&tenth) * 10,
                };
                assert_eq!(refused, COUNT / TILLER_EVERY);
            })
        })
        .map(|samples| samples.median());
        row(&format!("`check` on 10,000 {format} files"), "ms", in_files, ("conftest", conftest), Goal::AtMost(0.07));
        row(&format!("`check` on a {format} List of 10,000"), "ms", in_list, ("`opa eval`", opa), Goal::AtMost(0.2));
        row("the same", "ms", in_list, ("a tenth of them", tenth), Goal::AtMost(12.0));
    }
}

fn check(path: &Path) -> usize {
    tillerguard("check").arg(path).run().exits(1).stdout.matches(": rejected").count()
}

fn conftest(rule: &Path, folder: &Path) -> usize {
    let mut command = program(&std::env::var("CONFTEST").unwrap(), "test --no-color -p");
    command.arg(policy("tiller.rego")).arg("-p").arg(rule).arg(folder);
    command.run().exits(1).stdout.matches("ServiceAccount of its own").count()
}

fn opa_eval(list: &Path) -> usize {
    let mut command = opa("eval -f raw -d");
    command.arg(policy("tiller.rego")).arg("-i").arg(list).arg(FOR_OPA);
    command.run().ok().stdout.trim().parse().unwrap()
}
