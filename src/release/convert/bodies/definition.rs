//! `CustomResourceDefinition`, to `apiextensions.k8s.io/v1`.

use serde_json::{Value, json};

use super::fields::{each, is_empty, keep_default, rename, shift, take};
use super::schema;
use crate::json::{field_mut, items, text};

pub fn convert(definition: &mut Value, live: &Value) {
    let group = format!(".{}", text(&definition["spec"]["group"]));
    if group.ends_with(".k8s.io") || group.ends_with(".kubernetes.io") {
        // v1 refuses Kubernetes' own groups without it.
        let approval = ["metadata", "annotations", "api-approved.kubernetes.io"];
        keep_default(definition, live, &approval, "unapproved, converted from v1beta1");
    }
    let Some(spec) = definition.get_mut("spec").filter(|spec| spec.is_object()) else { return };
    keep_default(spec, &Value::Null, &["scope"], "Namespaced");
    spread_over_versions(spec);
    let kept_unknown_fields = take(spec, "preserveUnknownFields").is_none_or(|value| value != false);
    for version in each(spec, "/versions").filter(|version| version.is_object()) {
        each(version, "/additionalPrinterColumns").for_each(|column| rename(column, "JSONPath", "jsonPath"));
        convert_schema(version, &live["spec"], kept_unknown_fields);
    }
    if let Some(conversion) = spec.get_mut("conversion") {
        convert_conversion(conversion);
    }
}

fn spread_over_versions(spec: &mut Value) {
    if let Some(name) = take(spec, "version").filter(|_| is_empty(&spec["versions"])) {
        spec["versions"] = json!([{"name": name, "served": true, "storage": true}]);
    }
    let columns = "additionalPrinterColumns";
    for (old, new) in [("validation", "schema"), ("subresources", "subresources"), (columns, columns)] {
        let Some(shared) = take(spec, old) else { continue };
        each(spec, "/versions").for_each(|version| keep_default(version, &Value::Null, &[new], shared.clone()));
    }
}

/// The stored custom resources fit the live schema, so no other may replace it.
fn convert_schema(version: &mut Value, live_spec: &Value, kept_unknown_fields: bool) {
    let live_version = items(&live_spec["versions"]).iter().find(|live| live["name"] == version["name"]);
    let live_schema = live_version.map(|live| &live["schema"]["openAPIV3Schema"]).filter(|live| live.is_object());
    let live_keeps_unknown_fields = live_spec["preserveUnknownFields"] == true;
    let own = field_mut(version, &["schema", "openAPIV3Schema"]);
    if let Some(live_schema) = live_schema {
        own.clone_from(live_schema);
    }
    // A schema that prunes is structural already.
    if live_keeps_unknown_fields || (live_schema.is_none() && (kept_unknown_fields || own.is_null())) {
        schema::make_structural(own);
    }
}

fn convert_conversion(conversion: &mut Value) {
    if conversion["strategy"] == "Webhook" {
        keep_default(conversion, &Value::Null, &["conversionReviewVersions"], json!(["v1beta1"]));
    }
    shift(conversion, "webhookClientConfig", &["webhook", "clientConfig"]);
    shift(conversion, "conversionReviewVersions", &["webhook", "conversionReviewVersions"]);
}
