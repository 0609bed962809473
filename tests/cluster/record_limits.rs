//! Records that are small when stored and huge when read.

use serde_json::json;

use crate::lab::*;
use crate::proxy::Proxy;
use crate::releases::{old_install, path, record};
use crate::support::*;

const MAX_MEGABYTES: u64 = 256;

#[allow(clippy::print_stdout, reason = "the manual quotes these figures")]
fn measured(words: &str) -> Output {
    let (output, megabytes) = measure_memory(words);
    println!("peak memory of {words}: {megabytes} MB");
    assert!(megabytes < MAX_MEGABYTES, "{words} took {megabytes} MB");
    output
}

#[test]
#[ignore = "needs a cluster"]
fn a_record_past_a_limit_takes_little_memory_and_stops_only_its_own_release() {
    let (proxy, ours, theirs) = (Proxy::start(), "limits-huge", "limits-healthy");
    let filled = |piece: &str| piece.repeat((30 << 20) / piece.len());
    let words: Vec<String> = (0..30).map(|index| format!("w{index}")).collect();
    let role = |index| {
        let rules = json!([{"apiGroups": words, "resources": words, "verbs": words}]);
        let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": format!("r{index}")}, "rules": rules});
        format!("---\n{role}\n")
    };
    let healthy = |namespace| {
        let settings = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}});
        proxy.create(&path(namespace, "configmaps"), &settings);
        proxy.create(
            &path(namespace, "configmaps"),
            &record("healthy", 1, "DEPLOYED", namespace, &settings.to_string()),
        );
    };
    let huge = [
        ("empty", filled("---\n"), "more than 20000 YAML documents"),
        ("keys", filled("---\na: b\n"), "more than 20000 YAML documents"),
        ("nodes", format!("[{}]", "{a: b},".repeat(300_000)), "past the limit of 64 MiB"),
    ];
    let mut records: Vec<_> =
        huge.iter().map(|(name, manifest, _)| record(name, 1, "DEPLOYED", ours, manifest)).collect();
    records.push(record("roles", 1, "DEPLOYED", ours, &(0..1000).map(role).collect::<String>()));
    old_install(&proxy, ours, "warn", 1, &records);
    old_install(&proxy, theirs, "warn", 1, &[]);
    healthy(ours);
    healthy(theirs);

    measured(&format!("audit -n {ours}")).exits(1);
    let listed = measured(&format!("releases -n {ours} -o json")).json();
    let findings = |name: &str| {
        let release = listed["releases"].as_array().unwrap().iter().find(|release| release["name"] == name);
        release.unwrap()["findings"].clone()
    };
    for (name, _, refusal) in &huge {
        assert_eq!(findings(name)[0]["rule"], "unreadable");
        assert!(findings(name)[0]["message"].as_str().unwrap().contains(refusal), "{}", findings(name));
    }
    assert_eq!(findings("healthy"), json!([]));

    measured(&format!("migrate -n {theirs} --yes")).ok();
    let refused = measured(&format!("migrate -n {ours} --yes empty keys nodes healthy"));
    assert_ne!(refused.code, 0);
    refused.says("more than 20000 YAML documents").says("past the limit of 64 MiB");
    for namespace in [ours, theirs] {
        assert!(exists(&format!("-n {namespace} secret sh.helm.release.v1.healthy.v1")));
        // Every later `migrate` and `audit` would read these records too.
        kubectl(&format!("-n {namespace} delete configmaps,deployments --all")).run().ok();
    }
}
