//! The time to create a Pod through the API server, as a dry run.

use serde_json::json;

use crate::api::admin_connection;
use crate::lab::{Guard, WEBHOOK_PORT, apply, get, kubectl, label, new_namespace};
use crate::measure::{Goal, interleave, milliseconds, row};
use crate::peers::{CANNED_PORT, OPA_PORT, policy};
use crate::support::{Run, eventually, safe_pod};

const ROUNDS: usize = 1500;

pub fn run(guard: &Guard) {
    new_namespace("ours");
    for (name, port, has_conditions) in [
        ("canned", CANNED_PORT, true),
        ("opa", OPA_PORT, true),
        ("ours-old", WEBHOOK_PORT, false),
        ("canned-old", CANNED_PORT, false),
    ] {
        register(name, port, has_conditions);
    }
    label(new_namespace("cel"), "mode=off");
    kubectl("label namespace cel peer=cel").run().ok();
    kubectl("apply -f").arg(policy("tiller-cel.yaml")).run().ok();

    let mut api = admin_connection();
    let mut create = |namespace: &str, pod: &str| {
        api.send("POST", &format!("/api/v1/namespaces/{namespace}/pods?dryRun=All"), "", pod.as_bytes()).unwrap()
    };
    let (tiller, namespaces) = (safe_pod().to_string(), ["ours", "canned", "cel", "opa"]);
    eventually("each patches a Tiller", || {
        namespaces.iter().all(|namespace| create(namespace, &tiller).body.contains("--tls-verify"))
    });
    let [ours, canned, cel, opa] = interleave(ROUNDS, |index| {
        milliseconds(|| assert!(create(namespaces[index], &tiller).body.contains("--tls-verify")))
    });
    for (name, percent) in [("median", 50), ("99th percentile", 99)] {
        let ours = ours.percentile(percent);
        row(&format!("creating a Tiller Pod, {name}"), "ms", ours, ("CEL", cel.percentile(percent)), Goal::None);
        row("the same", "ms", ours, ("canned", canned.percentile(percent)), Goal::AtMost(1.05));
        row("the same", "ms", ours, ("OPA", opa.percentile(percent)), Goal::None);
    }

    let ordinary = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": [{"name": "a", "image": "nginx"}]}}).to_string();
    let calls = || guard.webhook.metric(&["admission_duration_seconds_count"]);
    let before = calls();
    (0..200).for_each(|_| assert_eq!(create("ours", &ordinary).code, 201));
    println!("| calls to us for 200 ordinary pods | {} | | | 0 |", calls() - before);
    let [ours, canned] = interleave(ROUNDS, |index| {
        milliseconds(|| assert_eq!(create(["ours-old", "canned-old"][index], &ordinary).code, 201))
    });
    assert!(calls() - before >= 2 * i64::try_from(ROUNDS).unwrap());
    row(
        "creating an ordinary pod with no match conditions, median",
        "ms",
        ours.median(),
        ("canned", canned.median()),
        Goal::AtMost(1.05),
    );
    kubectl("delete mutatingwebhookconfigurations,validatingwebhookconfigurations -l benchmark").run().ok();
}

/// Our own webhook configurations, for one namespace and another port. They fail closed, so no call goes missing.
fn register(name: &str, port: u16, has_conditions: bool) {
    label(new_namespace(name), "mode=off");
    for kind in ["mutating", "validating"] {
        let mut configuration = get(&format!("{kind}webhookconfiguration tillerguard"));
        configuration["metadata"] = json!({"name": name, "labels": {"benchmark": "yes"}});
        let webhooks = configuration["webhooks"].as_array_mut().unwrap();
        webhooks.retain(|webhook| webhook["name"] != "helm-labels-warn.tillerguard.dev");
        for webhook in webhooks {
            webhook["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
            webhook["failurePolicy"] = json!("Fail");
            let service = &mut webhook["clientConfig"]["service"];
            service["port"] = json!(port);
            if port == OPA_PORT {
                service["path"] = json!(if kind == "mutating" { "/" } else { "/v0/data/system/validate" });
            }
            if !has_conditions {
                webhook["matchConditions"].take();
            }
        }
        apply(&configuration);
    }
}
