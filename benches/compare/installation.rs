//! Releases with their records and objects, and the quickest way to write them.

use std::ops::Range;
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::api::admin_connection;
use crate::stored::{DEPLOYED, SUPERSEDED, Stored, StoredChart};

pub const RELEASES: usize = 250;
pub const REVISIONS: i32 = 20;
const CONNECTIONS: usize = 16;

/// A method, a path and a body.
pub type Call = (&'static str, String, String);

/// Each record has about the mean sizes of those of helm/charts: 60 KB that pack to 15, with a manifest of 8.
pub fn installation(namespace: &str, releases: Range<usize>) -> Vec<Call> {
    let mut random = fastrand::Rng::with_seed(44134);
    let words: Vec<String> = (0..64).map(|_| (0..6).map(|_| random.lowercase()).collect()).collect();
    let mut text =
        |count: usize| (0..count).map(|_| &*words[random.usize(..words.len())]).collect::<Vec<_>>().join(" ");
    let mut calls = Vec::new();
    for index in releases {
        let name = format!("shop-{index}");
        let env: Vec<Value> = (0..40).map(|number| json!({"name": format!("V{number}"), "value": text(4)})).collect();
        let containers = json!([{"name": "app", "image": "app", "env": env}]);
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": containers}});
        let object = |api_version, kind, field: &str, content| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, field: content});
        let mut deployment =
            object("extensions/v1beta1", "Deployment", "spec", json!({"replicas": 0, "template": template}));
        let service = object("v1", "Service", "spec", json!({"clusterIP": "None", "selector": {"app": name}}));
        let settings = object("v1", "ConfigMap", "data", json!({"settings": text(600)}));
        let manifest =
            [&deployment, &service, &settings].map(|object| serde_saphyr::to_string(object).unwrap()).join("---\n");
        deployment["apiVersion"] = json!("apps/v1");
        deployment["spec"]["selector"] = json!({"matchLabels": {"app": name}});
        calls.extend([deployment, service, settings].map(|object| post(namespace, &object)));

        let values =
            (0..70).map(|number| format!("# {}\nkey{number}: {}", text(4), text(2))).collect::<Vec<_>>().join("\n");
        let files: Vec<_> = (0..10).map(|number| (format!("templates/{number}.yaml"), text(680))).collect();
        let files = files.iter().map(|(name, text)| (name.as_str(), text.as_bytes())).collect();
        let chart = StoredChart { values: &values, files, ..StoredChart::default() };
        for revision in 1..=REVISIONS {
            let (values, manifest) =
                (format!("tag: {revision}"), manifest.replace("image: app", &format!("image: app:{revision}")));
            let stored = Stored {
                name: &name,
                namespace,
                manifest: &manifest,
                values: &values,
                chart: chart.clone(),
                hooks: Vec::new(),
            };
            calls.push(post(
                namespace,
                &stored.config_map(revision, if revision == REVISIONS { DEPLOYED } else { SUPERSEDED }),
            ));
        }
    }
    calls
}

pub fn post(namespace: &str, object: &Value) -> Call {
    ("POST", path(namespace, object["kind"].as_str().unwrap()), object.to_string())
}

pub fn path(namespace: &str, kind: &str) -> String {
    let root = if kind == "Deployment" { "apis/apps" } else { "api" };
    format!("/{root}/v1/namespaces/{namespace}/{}s", kind.to_lowercase())
}

/// Straight to the API server, over connections that stay open.
pub fn send_all(calls: Vec<Call>) {
    let calls = Mutex::new(calls.into_iter());
    let next = || calls.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..CONNECTIONS {
            scope.spawn(|| {
                let mut connection = admin_connection();
                while let Some((method, path, body)) = next() {
                    let reply = connection.send(method, &path, "", body.as_bytes()).unwrap();
                    assert!(reply.code < 300, "{method} {path}: {}", reply.body);
                }
            });
        }
    });
}
