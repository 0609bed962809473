//! `HorizontalPodAutoscaler`: the fields of `extensions`, the metrics of `autoscaling/v2beta1`, and a target in a removed API.

use serde_json::Value;

use super::fields::{each, keep_default, rename, shift, take};
use crate::json::field_mut;
use crate::release::manifest::{Edited, api_version_of, kind_of};
use crate::release::removed::{self, EXTENSIONS};
use crate::release::served::Served;

pub fn convert(autoscaler: &mut Value) {
    // Charts that were made from `kubectl get` carry one, in the old shape. The server ignores it.
    take(autoscaler, "status");
    for metric in each(autoscaler, "/spec/metrics").filter_map(Value::as_object_mut) {
        metric.values_mut().filter(|source| source.is_object()).for_each(convert_source);
    }
}

fn convert_source(source: &mut Value) {
    if source["target"]["kind"].is_string() {
        rename(source, "target", "describedObject");
    }
    shift(source, "metricName", &["metric", "name"]);
    shift(source, "selector", &["metric", "selector"]);
    shift(source, "metricSelector", &["metric", "selector"]);
    // An Object metric had to give a `targetValue` even beside an `averageValue`, which then decided.
    for (old, new, target_type) in [
        ("targetAverageValue", "averageValue", "AverageValue"),
        ("targetValue", "value", "Value"),
        ("averageValue", "averageValue", "AverageValue"),
        ("targetAverageUtilization", "averageUtilization", "Utilization"),
    ] {
        if let Some(value) = take(source, old) {
            *field_mut(source, &["target", "type"]) = target_type.into();
            *field_mut(source, &["target", new]) = value;
        }
    }
}

/// To `autoscaling/v1`, which has the same default of 80 percent.
pub fn convert_extensions(autoscaler: &mut Value, served: &Served) {
    take(autoscaler, "status");
    let Some(spec) = autoscaler.get_mut("spec") else { return };
    if let Some(percentage) = take(spec, "cpuUtilization").and_then(|mut cpu| take(&mut cpu, "targetPercentage")) {
        spec["targetCPUUtilizationPercentage"] = percentage;
    }
    rename(spec, "scaleRef", "scaleTargetRef");
    if let Some(target) = spec.get_mut("scaleTargetRef") {
        take(target, "subresource");
        // The old controller found its target by the kind alone.
        let api_version = if kind_of(target) == "ReplicationController" { "v1" } else { EXTENSIONS };
        keep_default(target, &Value::Null, &["apiVersion"], api_version);
    }
    retarget(autoscaler, served);
}

pub fn new_target_version(object: &Value, served: &Served) -> Option<&'static str> {
    let target = (kind_of(object) == "HorizontalPodAutoscaler").then(|| &object["spec"]["scaleTargetRef"])?;
    removed::successor(api_version_of(target), kind_of(target), served)
}

pub fn retarget(object: &mut Value, served: &Served) -> Edited {
    let Some(version) = new_target_version(object, served) else { return Edited::No };
    *field_mut(object, &["spec", "scaleTargetRef", "apiVersion"]) = version.into();
    Edited::Yes
}
