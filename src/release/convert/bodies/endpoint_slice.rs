//! `EndpointSlice`, to `discovery.k8s.io/v1`.

use serde_json::Value;

use super::fields::{each, is_empty, take};

pub fn convert(slice: &mut Value) {
    for endpoint in each(slice, "/endpoints") {
        let Some(mut topology) = take(endpoint, "topology") else { continue };
        for (label, field) in [("kubernetes.io/hostname", "nodeName"), ("topology.kubernetes.io/zone", "zone")] {
            if let Some(value) = take(&mut topology, label).filter(|_| endpoint[field].is_null()) {
                endpoint[field] = value;
            }
        }
        if !is_empty(&topology) {
            endpoint["deprecatedTopology"] = topology;
        }
    }
}
