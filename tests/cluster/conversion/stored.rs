//! Whole Helm 2 records, encoded by their field numbers and not by the product's model.

use std::io::Write;

use prost::encoding::{bytes, int32, int64};
use serde_json::{Value, json};

use crate::support::encode;

pub const DEPLOYED: (i32, &str) = (1, "DEPLOYED");
pub const DELETED: (i32, &str) = (2, "DELETED");
pub const SUPERSEDED: (i32, &str) = (3, "SUPERSEDED");
pub const FAILED: (i32, &str) = (4, "FAILED");
pub const PENDING_UPGRADE: (i32, &str) = (7, "PENDING_UPGRADE");

#[derive(Clone, Default)]
pub struct Stored<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    pub manifest: &'a str,
    pub values: &'a str,
    pub chart: StoredChart<'a>,
    /// The number of the event, and the manifest.
    pub hooks: Vec<(i32, &'a str)>,
}

#[derive(Clone, Default)]
pub struct StoredChart<'a> {
    pub name: &'a str,
    pub values: &'a str,
    /// With the templates.
    pub files: Vec<(&'a str, &'a [u8])>,
    pub subcharts: Vec<StoredChart<'a>>,
}

impl Stored<'_> {
    pub fn config_map(&self, revision: i32, status: (i32, &str)) -> Value {
        self.with_values(self.values.as_bytes(), revision, status)
    }

    /// The same, with values that need not be text.
    pub fn with_values(&self, values: &[u8], revision: i32, (code, status): (i32, &str)) -> Value {
        let (mut state, mut time) = (message(&[(4, b"The notes.")]), Vec::new());
        int32::encode(1, &code, &mut state);
        int64::encode(1, &(1_500_000_000 + i64::from(revision)), &mut time);
        let mut release = message(&[
            (1, self.name.as_bytes()),
            (2, &message(&[(1, &state), (2, &time), (3, &time)])),
            (3, &self.chart.encode()),
            (4, &message(&[(1, values)])),
            (5, self.manifest.as_bytes()),
            (8, self.namespace.as_bytes()),
        ]);
        int32::encode(7, &revision, &mut release);
        for (event, manifest) in &self.hooks {
            let mut hook = message(&[(1, b"hook"), (3, b"templates/hook.yaml"), (4, manifest.as_bytes())]);
            int32::encode(5, event, &mut hook);
            bytes::encode(6, &hook, &mut release);
        }
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        packed.write_all(&release).unwrap();
        let labels = json!({"OWNER": "TILLER", "NAME": self.name, "STATUS": status, "VERSION": revision.to_string()});
        json!({
            "apiVersion": "v1", "kind": "ConfigMap", "data": {"release": encode(packed.finish().unwrap())},
            "metadata": {"name": format!("{}.v{revision}", self.name), "labels": labels},
        })
    }
}

impl StoredChart<'_> {
    fn encode(&self) -> Vec<u8> {
        let name = if self.name.is_empty() { "store" } else { self.name };
        let metadata = message(&[(1, name.as_bytes()), (4, b"1.2.0")]);
        let mut chart = message(&[(1, &metadata), (4, &message(&[(1, self.values.as_bytes())]))]);
        for (name, data) in &self.files {
            let field = if name.starts_with("templates/") { 2 } else { 5 };
            bytes::encode(field, &message(&[(1, name.as_bytes()), (2, data)]), &mut chart);
        }
        self.subcharts.iter().for_each(|subchart| bytes::encode(3, &subchart.encode(), &mut chart));
        chart
    }
}

fn message(fields: &[(u32, &[u8])]) -> Vec<u8> {
    let mut message = Vec::new();
    for (number, content) in fields {
        bytes::encode(*number, &content.to_vec(), &mut message);
    }
    message
}
