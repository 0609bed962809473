//! Webhook configurations, to `admissionregistration.k8s.io/v1`.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::fields::{each, keep_default};
use crate::finding::{Finding, Rule};
use crate::json::{items, text};
use crate::release::manifest::kind_of;

pub fn convert(configuration: &mut Value, live: &Value) -> Vec<Finding> {
    let object = format!("{} {}", kind_of(configuration), text(&configuration["metadata"]["name"]));
    let mut notes = Vec::new();
    let mut seen: HashMap<String, usize> = HashMap::new();
    for webhook in each(configuration, "/webhooks").filter(|webhook| webhook.is_object()) {
        let name = text(&webhook["name"]).to_owned();
        let earlier = *seen.entry(name.clone()).and_modify(|count| *count += 1).or_default();
        let mut namesakes = items(&live["webhooks"]).iter().filter(|live| live["name"] == name);
        let live = namesakes.nth(earlier).unwrap_or(&Value::Null);
        keep_default(webhook, live, &["failurePolicy"], "Ignore");
        keep_default(webhook, live, &["matchPolicy"], "Exact");
        keep_default(webhook, live, &["timeoutSeconds"], 30);
        keep_default(webhook, live, &["admissionReviewVersions"], json!(["v1beta1"]));
        keep_default(webhook, live, &["sideEffects"], "Unknown");
        if !["None", "NoneOnDryRun"].contains(&text(&webhook["sideEffects"])) {
            webhook["sideEffects"] = "NoneOnDryRun".into();
            let message = format!("{name} gets sideEffects: NoneOnDryRun, as v1 demands, so dry runs will call it");
            let fix = "see that the webhook changes nothing when a request says dryRun";
            notes.push(Finding::warning(Rule::SideEffects, object.clone(), message, fix));
        }
        if earlier > 0 {
            // Names must be unique now.
            webhook["name"] = format!("{}.{name}", earlier + 1).into();
        }
    }
    notes
}
