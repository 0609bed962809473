//! Snapshots for reports and for waiting, which keep only some of the records.

use std::collections::BTreeMap;

use anyhow::Result;

use super::snapshot::SELECTORS;
use super::{History, StoreSnapshot, read};
use crate::cluster::{Cluster, Namespaces};
use crate::release::record::{Header, Medium, TILLERS_OWN};

/// A snapshot of each namespace that holds anything, with only the newest and the deployed record of each release, so
/// that a report's memory does not grow with the revisions.
pub struct Outlines {
    pub by_namespace: BTreeMap<String, StoreSnapshot>,
    /// One error for each list that failed.
    pub errors: Vec<anyhow::Error>,
}

impl Outlines {
    pub async fn read(cluster: &Cluster, namespaces: impl Into<Namespaces<'_>>) -> Self {
        let namespaces = namespaces.into();
        let (mut by_namespace, mut errors) = (BTreeMap::<String, StoreSnapshot>::new(), Vec::new());
        for (medium, selector) in SELECTORS {
            let add = |header: Header| {
                let snapshot = by_namespace.entry(header.namespace.clone());
                snapshot.or_insert_with_key(|name| StoreSnapshot::empty(name)).add(header).map(History::trim);
            };
            errors.extend(read::for_each_header(cluster, medium, namespaces, selector, add).await.err());
        }
        errors.dedup_by_key(|error| error.root_cause().to_string());
        for (namespace, snapshot) in &mut by_namespace {
            // With records on both sides, the state depends on each one.
            if snapshot.histories().any(|history| !history.live.is_empty() && !history.migrated.is_empty()) {
                errors.extend(StoreSnapshot::read_headers(cluster, namespace).await.map(|all| *snapshot = all).err());
            }
        }
        Self { by_namespace, errors }
    }

    /// The snapshots, if nothing can have been missed.
    pub fn complete(self) -> Result<Vec<StoreSnapshot>> {
        self.errors.into_iter().next().map_or_else(|| Ok(self.by_namespace.into_values().collect()), Err)
    }
}

/// The releases of one storage that have a revision which Tiller is installing, upgrading, rolling back or deleting.
/// Each has only those revisions and its deployed ones, so this is cheap enough to poll.
pub async fn changing_releases(cluster: &Cluster, medium: Medium, namespace: &str) -> Result<Vec<History>> {
    let changing = "STATUS in (PENDING_INSTALL,PENDING_UPGRADE,PENDING_ROLLBACK,DELETING)";
    let mut snapshot = StoreSnapshot::empty(namespace);
    read::for_each_header(cluster, medium, namespace, &format!("{TILLERS_OWN},{changing}"), |header| {
        _ = snapshot.add(header)
    })
    .await?;
    for name in snapshot.histories().map(|history| history.name.clone()).collect::<Vec<_>>() {
        let selector = format!("{TILLERS_OWN},STATUS=DEPLOYED,NAME={name}");
        read::for_each_header(cluster, medium, namespace, &selector, |header| _ = snapshot.add(header)).await?;
    }
    Ok(snapshot.histories().cloned().collect())
}
