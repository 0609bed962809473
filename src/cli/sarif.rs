//! SARIF 2.1.0, for code scanning services.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

pub use crate::policy::Level;

const ESCAPED_IN_URI: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub struct Entry<'a> {
    pub rule: &'static str,
    pub level: Level,
    pub message: &'a str,
    pub fix: &'a str,
    pub object: String,
    /// The path and line, for an object that is in a file.
    pub file: Option<(&'a str, u64)>,
}

/// `gaps` says what could not be looked at.
pub fn log<'a>(entries: impl Iterator<Item = Entry<'a>>, is_complete: bool, gaps: &[String]) -> Value {
    let mut rules = BTreeSet::new();
    let mut results = Vec::new();
    for entry in entries {
        let mut location = json!({"logicalLocations": [{"fullyQualifiedName": entry.object, "kind": "resource"}]});
        if let Some((path, line)) = entry.file {
            let uri = utf8_percent_encode(path.trim_start_matches("./"), ESCAPED_IN_URI).to_string();
            location["physicalLocation"] =
                json!({"artifactLocation": {"uri": uri}, "region": {"startLine": line.max(1)}});
        }
        let text = format!("{}. To mend it: {}", entry.message, entry.fix);
        results.push(
            json!({"ruleId": entry.rule, "level": entry.level, "message": {"text": text}, "locations": [location]}),
        );
        rules.insert(entry.rule);
    }
    let rules: Vec<Value> = rules.into_iter().map(|rule| json!({"id": rule})).collect();
    let gaps: Vec<Value> = gaps.iter().map(|gap| json!({"level": "error", "message": {"text": gap}})).collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "tillerguard", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "invocations": [{"executionSuccessful": is_complete, "toolExecutionNotifications": gaps}],
            "results": results,
        }],
    })
}
