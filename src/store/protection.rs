//! The step that keeps Helm 2 from a release that has left it.

use anyhow::Result;
use async_trait::async_trait;

use super::{StoreSnapshot, placeholder, rights_on};
use crate::cluster::quota::NewObjects;
use crate::cluster::{Cluster, Right};
use crate::plan::{Run, Step};
use crate::release::record::Medium;

/// What one release lacks in one namespace.
pub struct Protection {
    namespace: String,
    release: String,
    placeholders: Vec<Medium>,
    /// The storages in which a record of the release has to go before the placeholder can take its name.
    occupied: Vec<Medium>,
}

impl Protection {
    pub fn decide(records: &StoreSnapshot, release: &str) -> Self {
        let first = records.history(release).into_iter().flat_map(|history| history.live.iter().chain(&history.moved));
        let occupied = first.filter(|header| header.revision() == 1).map(|header| header.medium).collect();
        let placeholders = placeholder::missing(records, release);
        Self { namespace: records.namespace.clone(), release: release.to_owned(), placeholders, occupied }
    }

    pub fn is_empty(&self) -> bool {
        self.placeholders.is_empty()
    }

    pub fn new_objects(&self) -> impl Iterator<Item = NewObjects> {
        let media = self.placeholders.iter().filter(|medium| !self.occupied.contains(medium));
        media.map(|medium| NewObjects::new(&self.namespace, *medium, 1))
    }

    pub async fn write_placeholders(&self, cluster: &Cluster) -> Result<()> {
        for medium in &self.placeholders {
            placeholder::create(cluster, *medium, &self.namespace, &self.release).await?;
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Step for Protection {
    fn describe(&self) -> Vec<String> {
        vec![format!("keep Tiller from writing {} again", placeholder::name(&self.release))]
    }

    fn rights(&self) -> Vec<Right> {
        self.placeholders.iter().flat_map(|medium| rights_on(*medium, &self.namespace, &["create"])).collect()
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        self.write_placeholders(&run.cluster).await
    }
}
