//! Release records, and Tillers as they are found before tillerguard.

use std::collections::BTreeMap;
use std::io::Write;

use serde_json::{Value, json};

use crate::conversion::stored::{DELETED, DEPLOYED, FAILED, SUPERSEDED, Stored};
use crate::lab::*;
use crate::proxy::Proxy;
use crate::support::*;

/// By name: Tiller's labels, and the text that it stored.
pub type Records = BTreeMap<String, (Value, String)>;

pub fn path(namespace: &str, plural: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/{plural}")
}

pub fn records(proxy: &Proxy, namespace: &str, plural: &str) -> Records {
    let record = |mut object: Value| {
        object["metadata"]["labels"].as_object_mut().unwrap().remove("tillerguard.dev/moved");
        let release = &object["data"]["release"];
        let text = if plural == "secrets" { decode(release) } else { release.as_str().unwrap().to_owned() };
        (object["metadata"]["name"].as_str().unwrap().to_owned(), (object["metadata"]["labels"].take(), text))
    };
    proxy
        .list(&(path(namespace, plural) + "?labelSelector=OWNER%3DTILLER,!tillerguard.dev/tombstone"))
        .into_iter()
        .map(record)
        .collect()
}

/// Seven records of three releases: one whose upgrade failed, one that was deleted, and one with a longer history.
pub fn old_records() -> Vec<Value> {
    let histories: [(&str, &[(i32, &str)]); 3] = [
        ("broken", &[DEPLOYED, FAILED]),
        ("old.site", &[DELETED]),
        ("shop", &[SUPERSEDED, SUPERSEDED, SUPERSEDED, DEPLOYED]),
    ];
    let mut records = Vec::new();
    for (name, statuses) in histories {
        for (revision, status) in (1..).zip(statuses) {
            let manifest = format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}-{revision}}}}}");
            let stored = Stored { name, namespace: "default", manifest: &manifest, ..Stored::default() };
            let mut record = stored.config_map(revision, *status);
            record["metadata"]["labels"]["MODIFIED_AT"] = json!((1_500_000_000 + revision).to_string());
            records.push(record);
        }
    }
    records
}

/// A ConfigMap as Tiller writes it: base64 of a gzipped protobuf.
pub fn record(release: &str, revision: usize, status: &str, namespace: &str, manifest: &str) -> Value {
    record_with(Vec::new(), release, revision, status, namespace, manifest)
}

/// A revision that Tiller began in this second, and that failed.
pub fn failed_record(began: i64, release: &str, revision: usize, namespace: &str, manifest: &str) -> Value {
    let (mut time, mut info, mut message) = (Vec::new(), Vec::new(), Vec::new());
    prost::encoding::int64::encode(1, &began, &mut time);
    prost::encoding::bytes::encode(3, &time, &mut info);
    prost::encoding::bytes::encode(2, &info, &mut message);
    record_with(message, release, revision, "FAILED", namespace, manifest)
}

/// A deployed revision with no object, whose hooks need never have run.
pub fn record_of_hooks(release: &str, namespace: &str, hooks: &[Value]) -> Value {
    let mut message = Vec::new();
    for object in hooks {
        let mut hook = Vec::new();
        prost::encoding::string::encode(4, &object.to_string(), &mut hook);
        prost::encoding::bytes::encode(6, &hook, &mut message);
    }
    record_with(message, release, 1, "DEPLOYED", namespace, "")
}

/// `message` has further fields of the release.
fn record_with(
    mut message: Vec<u8>,
    release: &str,
    revision: usize,
    status: &str,
    namespace: &str,
    manifest: &str,
) -> Value {
    for (tag, field) in [(1, release), (5, manifest), (8, namespace)] {
        prost::encoding::string::encode(tag, &field.to_owned(), &mut message);
    }
    let statuses =
        ["UNKNOWN", "DEPLOYED", "DELETED", "SUPERSEDED", "FAILED", "DELETING", "PENDING_INSTALL", "PENDING_UPGRADE"];
    let code = statuses.iter().position(|known| *known == status).unwrap();
    // Info, with nothing but the code of its Status.
    prost::encoding::bytes::encode(2, &vec![0x0a, 2, 0x08, u8::try_from(code).unwrap()], &mut message);
    prost::encoding::uint64::encode(7, &(revision as u64), &mut message);
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(&message).unwrap();
    let labels = json!({"OWNER": "TILLER", "NAME": release, "STATUS": status, "VERSION": revision.to_string()});
    json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("{release}.v{revision}"), "labels": labels},
        "data": {"release": encode(packed.finish().unwrap())},
    })
}

pub fn as_secret(mut record: Value) -> Value {
    record["kind"] = json!("Secret");
    record["data"]["release"] = json!(encode(record["data"]["release"].as_str().unwrap()));
    record
}

/// In how many of its two storages a Tiller would find a tombstone when it asks for the history of a release.
pub fn tombstones(namespace: &str, release: &str) -> usize {
    let found =
        list(&format!("-n {namespace} configmaps,secrets -l OWNER=TILLER,NAME={release},VERSION=0,STATUS=SUPERSEDED"));
    found.iter().filter(|object| object["metadata"]["name"] == format!("{release}.tombstone")).count()
}

/// A namespace in `mode` with a plain `helm init` and these records. No webhook may be enforcing there.
pub fn old_install(proxy: &Proxy, namespace: &str, mode: &str, replicas: usize, records: &[Value]) {
    proxy.create(
        "/api/v1/namespaces",
        &json!({"metadata": {"name": namespace, "labels": {"tillerguard.dev/mode": mode}}}),
    );
    wait_for_account(namespace, "default");
    let mut deployment = workload("Deployment", &unsafe_pod());
    deployment["spec"]["replicas"] = json!(replicas);
    proxy.create(&format!("/apis/apps/v1/namespaces/{namespace}/deployments"), &deployment);
    for record in records {
        proxy.create(&path(namespace, "configmaps"), record);
    }
    eventually("Tiller has its pods", || proxy.list(&path(namespace, "pods")).len() == replicas);
}

/// The rule names that `audit` reports, sorted, each once.
pub fn audited(namespace: &str) -> Vec<String> {
    let output = tillerguard(&format!("audit -n {namespace} -o json")).run();
    let report = output.json();
    let lists = report["tillers"].as_array().unwrap().iter().chain([&report]);
    let findings: Vec<&Value> = lists.flat_map(|holder| holder["findings"].as_array().unwrap()).collect();
    let mut rules: Vec<String> = findings.iter().map(|finding| finding["rule"].as_str().unwrap().to_owned()).collect();
    rules.sort();
    rules.dedup();
    output.exits(i32::from(findings.iter().any(|finding| finding["level"] != "note")));
    rules
}
