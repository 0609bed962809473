//! The step that protects several releases whose records stay as they are.

use anyhow::Result;
use async_trait::async_trait;

use super::{Protection, StoreSnapshot};
use crate::cluster::Cluster;
use crate::plan::{Run, Step};
use crate::text::some_of;

pub struct ProtectReleases {
    protections: Vec<Protection>,
    records: StoreSnapshot,
    /// Where a Tiller is kept from them, as in "in ConfigMaps".
    place: String,
}

impl ProtectReleases {
    /// `None` when nothing is lacking.
    pub fn decide(records: &StoreSnapshot, protections: Vec<Protection>, place: String) -> Option<Self> {
        (!protections.is_empty()).then(|| Self { protections, records: records.clone(), place })
    }

    /// For the releases whose records have left the namespace.
    pub fn departed(records: &StoreSnapshot) -> Option<Self> {
        Self::decide(records, Protection::of_departed(records), format!("and placeholders in {}", records.namespace))
    }
}

#[async_trait(?Send)]
impl Step for ProtectReleases {
    fn describe(&self) -> Vec<String> {
        let (place, releases) = (&self.place, some_of(self.protections.iter().map(Protection::release)));
        vec![format!("leave tombstones {place}, so that Helm 2 can't install these there again: {releases}")]
    }

    fn parts(&self) -> Vec<&dyn Step> {
        self.protections.iter().map(|protection| protection as &dyn Step).collect()
    }

    fn locks(&self) -> Vec<String> {
        vec![self.records.namespace.clone()]
    }

    async fn confirm_basis(&self, cluster: &Cluster) -> Result<()> {
        self.records.confirm_unchanged(cluster).await
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        run.each("Protecting", &self.protections, async |protection| protection.apply(run).await).await.map(drop)
    }
}
