//! SARIF 2.1.0, with all that GitHub's code scanning requires beyond the schema.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::finding::ObjectRef;
use crate::finding::{Fix, Level, Rule};
use crate::pki::fingerprint;

const ESCAPED_IN_URI: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub struct Entry<'a> {
    pub rule: Rule,
    pub level: Level,
    pub message: &'a str,
    pub fix: &'a Fix,
    pub object: String,
    /// The file and the line.
    pub place: (String, u64),
}

/// `gaps` says what could not be looked at.
pub fn log<'a>(entries: impl Iterator<Item = Entry<'a>>, is_complete: bool, gaps: &[String]) -> Value {
    let (mut rules, mut results) = (BTreeSet::new(), Vec::new());
    let mut occurrences: HashMap<String, u32> = HashMap::new();
    for entry in entries {
        let (uri, line) = (uri(&entry.place.0), entry.place.1.max(1));
        let region = json!({"startLine": line, "startColumn": 1, "endLine": line, "endColumn": 1});
        let location = json!({
            "logicalLocations": [{"fullyQualifiedName": entry.object, "kind": "resource"}],
            "physicalLocation": {"artifactLocation": {"uri": uri}, "region": region},
        });
        // Without the line, so that an alert stays the same one when its file is edited.
        let identity = hex::encode(&fingerprint(format!("{} {uri} {}", entry.rule, entry.object).as_bytes())[..8]);
        let occurrence = occurrences.entry(identity.clone()).and_modify(|count| *count += 1).or_insert(1);
        results.push(json!({
            "ruleId": entry.rule, "level": entry.level, "locations": [location],
            "message": message(&format!("{}. To mend it: {}", entry.message, entry.fix)),
            "partialFingerprints": {"primaryLocationLineHash": format!("{identity}:{occurrence}")},
        }));
        rules.insert(<&str>::from(entry.rule));
    }
    let rules: Vec<Value> = rules.into_iter().map(rule).collect();
    let gaps: Vec<Value> = gaps.iter().map(|gap| json!({"level": "error", "message": message(gap)})).collect();
    let driver = json!({"name": "tillerguard", "version": env!("CARGO_PKG_VERSION"), "rules": rules});
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": driver},
            "invocations": [{"executionSuccessful": is_complete, "toolExecutionNotifications": gaps}],
            "results": results,
        }],
    })
}

/// Each result needs a file, so an object in a cluster gets a path such as `cluster/Deployment/team/tiller-deploy`.
pub fn place_in_cluster(ObjectRef { kind, namespace, name }: &ObjectRef) -> (String, u64) {
    let parts = ["cluster", kind, namespace, name].into_iter().filter(|part| !part.is_empty());
    (parts.collect::<Vec<_>>().join("/"), 1)
}

fn uri(path: &str) -> String {
    // A relative path is taken from the root of the repository, which is where a CI job runs.
    let here = std::env::current_dir().unwrap_or_default();
    let path = Path::new(path).strip_prefix(here).unwrap_or(Path::new(path));
    let uri = utf8_percent_encode(path.to_string_lossy().trim_start_matches("./"), ESCAPED_IN_URI).to_string();
    if path.is_absolute() { format!("file://{uri}") } else { uri }
}

fn rule(id: &str) -> Value {
    json!({
        "id": id,
        "shortDescription": {"text": format!("Tiller: {}", id.replace('-', " "))},
        "fullDescription": {"text": format!("A Tiller, or something that it depends on, breaks tillerguard's rule {id}.")},
        "help": {"text": "The alert ends with the command or the change that mends it. tillerguard's manual lists each rule."},
        "properties": {"tags": ["security", "kubernetes"]},
    })
}

/// In a message, `[a](b)` is a link.
fn message(text: &str) -> Value {
    json!({"text": text.replace("](", "] (")})
}
