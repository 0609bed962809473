//! Reading the releases' footprint from their records.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::Value;

use crate::cluster::Cluster;
use crate::names::is_dns_label;
use crate::ops::records::{self, History};
use crate::release::footprint::Footprint;
use crate::release::helm2::Release;
use crate::release::manifest::objects;
use crate::text::explain;

pub async fn read(cluster: &Cluster, histories: &[History]) -> Result<Footprint> {
    let mut footprint = Footprint::default();
    let mut served: HashMap<String, Value> = HashMap::new();
    // For each release its newest revision, and the deployed one if that is another.
    let current = histories.iter().flat_map(|history| {
        [Some(history.newest()), history.deployed().filter(|deployed| *deployed != history.newest())]
    });
    for record in current.flatten() {
        let Some(stored) = records::find(cluster, record.medium, &record.namespace, &record.name).await? else {
            continue;
        };
        let read = Release::unpack(stored.payload().unwrap_or_default()).and_then(|release| {
            footprint.deploys_to(&release.namespace, &release.name);
            Ok((objects(&release)?, release))
        });
        let report = |error: anyhow::Error| footprint.unreadable.push(format!("{}: {}", record.name, explain(&error)));
        let Ok((objects, release)) = read.map_err(report) else { continue };
        for object in objects {
            if !served.contains_key(&object.api_version) {
                served.insert(object.api_version.clone(), discover(cluster, &object.api_version).await);
            }
            footprint.add(&object, &served[&object.api_version], &release.name);
        }
    }
    Ok(footprint)
}

/// Null for a version that the server does not serve.
async fn discover(cluster: &Cluster, api_version: &str) -> Value {
    let path = match api_version.split_once('/') {
        None if api_version == "v1" => "/api/v1".to_owned(),
        Some((group, version)) if group.split('.').chain([version]).all(is_dns_label) => format!("/apis/{api_version}"),
        _ => return Value::Null,
    };
    cluster.get_path(&path).await.unwrap_or_default()
}
