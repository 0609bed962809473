//! One ConfigMap of a journal: JSON lines, gzipped. To list certificate records the API server reads every ConfigMap
//! in our namespace, so a journal must be small.

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use serde_json::{Value, json};

use super::{Entry, KIND};
use crate::cluster::{annotation, kinds, name_of};
use crate::json::text;
use crate::ledger::namespace::NamespaceId;
use crate::names::{FORMAT_ANNOTATION, SYSTEM_NAMESPACE};
use crate::pki::random_id;
use crate::release::packing;

const FORMAT: &str = "1";
const FILE: &str = "calls.jsonl.gz";
/// Before packing. Even text that gzip can't shrink then leaves the ConfigMap under 64 KiB.
const MAX_BYTES: usize = 44 * 1024;

pub struct Segment {
    /// As stored, or with no `resourceVersion` for a segment that is yet to be.
    pub metadata: Value,
    pub entries: Vec<Entry>,
}

impl Segment {
    pub fn new(namespace: &NamespaceId) -> Result<Self> {
        let name = format!("{KIND}.{}.{}", namespace.uid, random_id()?);
        Ok(Self { metadata: json!(namespace.metadata(KIND, &name)), entries: Vec::new() })
    }

    pub fn read(stored: &Value) -> Result<Self> {
        let read = || {
            let format = annotation(stored, FORMAT_ANNOTATION);
            ensure!(format == FORMAT, "it has format {format:?}, which needs a newer tillerguard");
            let lines = packing::unpack(text(&stored["binaryData"][FILE]).as_bytes())?;
            ensure!(!lines.is_empty(), "{FILE} is missing");
            let entries = serde_json::Deserializer::from_slice(&lines).into_iter().collect::<Result<_, _>>()?;
            Ok(Self { metadata: stored["metadata"].clone(), entries })
        };
        read().with_context(|| {
            format!("the part of the journal in ConfigMap {SYSTEM_NAMESPACE}/{} can't be read", name_of(stored))
        })
    }

    /// `None` if its entries don't fit.
    pub fn to_config_map(&self) -> Option<Value> {
        let lines: String = self.entries.iter().map(|entry| json!(entry).to_string() + "\n").collect();
        (lines.len() <= MAX_BYTES).then(|| {
            let packed = packing::pack(lines.as_bytes(), Compression::default());
            kinds::CONFIG_MAP.object("", "", json!({"metadata": self.metadata, "binaryData": {FILE: packed}}))
        })
    }
}
