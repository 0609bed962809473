//! Asking the API server which kinds it serves.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::timeout;

use super::kinds::api_path;
use super::{Cluster, if_found, name_of};
use crate::concurrent;
use crate::json::{items, text};
use crate::release::served::{ObjectAddress, Served};

/// An aggregated server that is down can keep the API server waiting for much longer.
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn discover(cluster: &Cluster) -> Result<Served> {
    const FAILED: &str = "could not ask the API server which kinds it serves";
    let mut served = Served::default();
    let (core, groups) = tokio::join!(cluster.get_path("/api/v1"), cluster.api_groups());
    served.add("v1", &core.context(FAILED)?);
    let groups = groups.context(FAILED)?;
    let versions = items(&groups["groups"]).iter().flat_map(|group| items(&group["versions"]));
    let mut to_ask: Vec<String> = versions.map(|version| text(&version["groupVersion"]).to_owned()).collect();
    for group in items(&groups["items"]) {
        for version in items(&group["versions"]) {
            let api_version = format!("{}/{}", name_of(group), text(&version["version"]));
            if version["freshness"] == "Current" {
                served.add_aggregated(&api_version, version);
            } else {
                to_ask.push(api_version);
            }
        }
    }
    let ask = async |version: String| {
        Ok((timeout(PATIENCE, cluster.get_path(&format!("/apis/{version}"))).await.map(if_found), version))
    };
    for (answer, version) in concurrent::all(to_ask, ask).await? {
        match answer {
            Ok(Ok(list)) => served.add(&version, &list.unwrap_or_default()),
            _ => served.add_silent(&version),
        }
    }
    Ok(served)
}

pub fn path_of(ObjectAddress { api_version, plural, namespace, name, .. }: &ObjectAddress) -> String {
    api_path(api_version, plural, namespace, name)
}
