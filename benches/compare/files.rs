//! `check` beside `opa eval`, on one `List` of Pods, since that is the form that both read.

use serde_json::{Value, json};

use crate::measure::{Goal, interleave, milliseconds, row};
use crate::peers::{baseline, opa, tiller_review};
use crate::support::{Run, tillerguard};

const REFUSED: &str = r#"count([1 | some pod in input.items; count(data.system.problems) > 0 with input as {"request": {"object": pod}}])"#;

pub fn run() {
    let folder = tempfile::tempdir().unwrap();
    let mut tiller = tiller_review()["request"]["object"].take();
    json_patch::merge(
        &mut tiller,
        &json!({"metadata": {"managedFields": null}, "spec": {"serviceAccountName": "default"}}),
    );
    let ordinary: Value = tiller.to_string().replace("tiller", "webapp").parse().unwrap();
    // One in a hundred is a Tiller.
    let write = |count: usize, format: &str| {
        let list = json!({"kind": "List", "items": (0..count).map(|index| if index % 100 == 0 { &tiller } else { &ordinary }).collect::<Vec<_>>()});
        let path = folder.path().join(format!("{count}.{format}"));
        std::fs::write(
            &path,
            if format == "json" { list.to_string() } else { serde_saphyr::to_string(&list).unwrap() },
        )
        .unwrap();
        path
    };
    for format in ["json", "yaml"] {
        let (large, small) = (write(10_000, format), write(1000, format));
        let [ours, theirs, tenth] = interleave(3, |index| {
            milliseconds(|| match index {
                0 => assert_eq!(
                    tillerguard("check").arg(&large).run().exits(1).stdout.matches(": rejected").count(),
                    100
                ),
                1 => assert_eq!(
                    opa("eval -f raw -d")
                        .arg(baseline("opa-policy.rego"))
                        .arg("-i")
                        .arg(&large)
                        .arg(REFUSED)
                        .run()
                        .ok()
                        .stdout
                        .trim(),
                    "100"
                ),
                _ => drop(tillerguard("check").arg(&small).run().exits(1)),
            })
        });
        row(
            &format!("`check` on 10,000 manifests in {}", format.to_uppercase()),
            "ms",
            ours.median(),
            ("`opa eval`", theirs.median()),
            Goal::AtMost(0.05),
        );
        row("the same", "ms", ours.median(), ("a tenth of them", tenth.median()), Goal::AtMost(12.0));
    }
}
