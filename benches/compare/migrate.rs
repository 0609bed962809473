//! `migrate` of 5,000 revisions, beside a client that makes the same writes and does nothing else.

use serde_json::{Value, json};

use crate::installation::{Call, RELEASES, REVISIONS, installation, path, post, send_all};
use crate::lab::{measure_memory, new_namespace};
use crate::measure::{Goal, milliseconds, row};
use crate::proxy::Proxy;

pub fn run() {
    let proxy = Proxy::start();
    for namespace in ["migrated", "replayed"] {
        send_all(installation(new_namespace(namespace), 0..RELEASES));
    }
    let mut megabytes = 0;
    let ours = milliseconds(|| {
        let output;
        (output, megabytes) = measure_memory("migrate -n migrated --yes");
        output.ok().says(&format!("Migrated {RELEASES} of {RELEASES}"));
    });
    let writes = same_writes(&proxy, "migrated", "replayed");
    let alone = milliseconds(|| writes.into_iter().for_each(send_all));
    row("`migrate` of 5,000 revisions", "s", ours / 1000.0, ("its writes alone", alone / 1000.0), Goal::AtMost(1.5));
    row("its peak memory", "MB", megabytes as f64, ("limit", 150.0), Goal::AtMost(1.0));
}

/// What `migrate` has left in `done`, as writes to `namespace`: tombstones and Secrets, deletions, then placeholders and marks.
fn same_writes(proxy: &Proxy, done: &str, namespace: &str) -> [Vec<Call>; 3] {
    let made = |kind: &str, selector: &str| -> Vec<Value> {
        let copy = |mut object: Value| {
            let metadata = object["metadata"].take();
            object["metadata"] =
                ["name", "labels", "annotations"].map(|key| (key, metadata[key].clone())).into_iter().collect();
            (object["apiVersion"], object["kind"]) =
                (json!(if kind == "Deployment" { "apps/v1" } else { "v1" }), json!(kind));
            object
        };
        proxy.list(&format!("{}?labelSelector={selector}", path(done, kind))).into_iter().map(copy).collect()
    };
    let put = |object: &Value| {
        let (_, path, body) = post(namespace, object);
        ("PUT", format!("{path}/{}", object["metadata"]["name"].as_str().unwrap()), body)
    };
    let secrets = made("Secret", "!tillerguard.dev/placeholder,!tillerguard.dev/tombstone");
    assert_eq!(secrets.len(), 2 * 5000, "a Helm 3 record and a set-aside copy of each revision");
    let names =
        (0..RELEASES).flat_map(|index| (1..=REVISIONS).map(move |revision| format!("shop-{index}.v{revision}")));
    let deletions = names.map(|name| ("DELETE", format!("{}/{name}", path(namespace, "ConfigMap")), String::new()));
    let placeholders = ["ConfigMap", "Secret"].map(|kind| made(kind, "tillerguard.dev/placeholder")).concat();
    let tombstones = ["ConfigMap", "Secret"].map(|kind| made(kind, "tillerguard.dev/tombstone")).concat();
    let marked = ["Deployment", "Service", "ConfigMap"].map(|kind| made(kind, "app.kubernetes.io/managed-by")).concat();
    let newest = made("Secret", "owner%3Dhelm,status%3Ddeployed");
    [
        tombstones.iter().chain(&secrets).map(|object| post(namespace, object)).collect(),
        deletions.collect(),
        placeholders
            .iter()
            .map(|object| post(namespace, object))
            .chain(marked.iter().chain(&newest).map(put))
            .collect(),
    ]
}
