//! Real manifests from public repositories, held against the corpus's model-labelled index.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{Run, tillerguard};

fn corpus(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/corpus").join(path)
}

fn rules(tiller: &Value) -> Vec<&str> {
    tiller["findings"].as_array().unwrap().iter().map(|finding| finding["rule"].as_str().unwrap()).collect()
}

fn documents(file: &str, mode: &str) -> Vec<Value> {
    tillerguard(&format!("harden -o json --mode {mode}")).arg(corpus(file)).run().ok().documents()
}

/// Gives the Tiller an account and Secret storage as a person would, with none of our code.
fn mend(value: &mut Value, container: &Value) {
    if let Some(tiller) =
        value.get_mut("containers").and_then(|all| all.as_array_mut()?.iter_mut().find(|one| one["name"] == *container))
    {
        let mut args = tiller["args"].as_array().cloned().unwrap_or_default();
        args.push(json!("--storage=secret"));
        tiller["args"] = json!(args);
        value["serviceAccountName"] = json!("mended");
    } else if let Value::Object(fields) = value {
        fields.values_mut().for_each(|field| mend(field, container));
    } else if let Value::Array(items) = value {
        for item in items {
            mend(item, container);
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn every_indexed_file_gets_the_right_verdict_and_patch() {
    let index = fs::read_to_string(corpus("index.tsv")).unwrap();
    assert!(index.lines().count() > 40);
    for row in index.lines().skip(1) {
        let [file, _, is_tiller, account, storage, tls, listen, _] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let output = tillerguard("check -o json").arg(corpus(file)).run();
        let report = output.json();
        let original = documents(file, "off");
        if is_tiller == "no" {
            assert_eq!((output.code, &report), (0, &json!({"tillers": []})), "{file}");
            assert_eq!(documents(file, "repair"), original, "{file}");
            continue;
        }
        let [tiller] = report["tillers"].as_array().unwrap().as_slice() else { panic!("{file}: {report}") };
        let has = |numbers: &[&str]| numbers.contains(&&file[7..9]);
        let is_old = has(&["04", "13", "14", "27"]);
        let expected = [
            ("default-service-account", account == "default"),
            ("host-network", has(&["13", "14"])),
            ("old-tiller", is_old),
            ("configmap-storage", storage == "configmap"),
            ("no-client-auth", tls != "verify"),
            ("network-listen", listen.starts_with(':')),
            ("plaintext-neighbour", has(&["02", "17", "30", "31"])),
        ];
        assert_eq!(
            rules(tiller),
            expected.iter().filter(|rule| rule.1).map(|rule| rule.0).collect::<Vec<_>>(),
            "{file}"
        );
        assert_eq!(output.code, 1, "{file}");

        let mut mended = json!({"kind": "List", "items": original});
        mend(&mut mended, &tiller["findings"][0]["container"]);
        let hardened = tillerguard("harden -o json -").feed(mended.to_string()).exits(i32::from(is_old)).json();
        let is_addition = |operation: &json_patch::PatchOperation| match operation {
            json_patch::PatchOperation::Replace(replace) => mended.pointer(replace.path.as_str()).unwrap().is_null(),
            other => matches!(other, json_patch::PatchOperation::Add(_)),
        };
        assert!(json_patch::diff(&mended, &hardened).iter().all(is_addition), "{file}");
        if !is_old {
            let after = tillerguard("check -o json -").feed(hardened.to_string()).ok().json();
            assert_eq!(after["tillers"][0]["findings"], json!([]), "{file}");
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn every_form_of_helm_init_gets_the_right_verdict() {
    let open = ["no-client-auth", "network-listen"];
    for (file, code, first, rest) in [
        ("plain", 1, vec!["default-service-account", "configmap-storage"], &open[..]),
        ("service-account", 1, vec!["configmap-storage"], &open),
        ("secret-storage", 0, vec![], &open),
        ("own-tls-no-verify", 0, vec![], &open),
        ("own-tls-verify", 0, vec![], &open[1..]),
        ("net-host", 0, vec!["host-network"], &open),
        ("no-token", 0, vec!["no-token"], &open),
    ] {
        let file = corpus(&format!("helm-init/{file}.yaml"));
        let report = tillerguard("check -o json").arg(&file).run().exits(code).json();
        assert_eq!(rules(&report["tillers"][0]), [first.as_slice(), rest].concat(), "{file:?}");
        let renamed = fs::read_to_string(&file).unwrap().replace("ghcr.io/helm/tiller:", "example.com/tiller-prod:");
        assert!(renamed.contains("tiller-prod"));
        let again = tillerguard("check -o json -").feed(renamed).exits(code).json();
        assert_eq!(again["tillers"][0]["findings"], report["tillers"][0]["findings"], "{file:?}");
        let hardened = tillerguard("harden --mode repair").arg(&file).run().ok().stdout;
        let after = tillerguard("check -o json -").feed(hardened).ok().json();
        assert!(after["tillers"][0]["findings"].as_array().unwrap().iter().all(|finding| finding["action"] == "warn"));
    }
}
