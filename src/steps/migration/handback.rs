//! The step that gives one release back to Tiller, in the order that leaves it whole wherever the writes stop.

use anyhow::{Result, ensure};
use async_trait::async_trait;

use super::batch::WRITES_AT_ONCE;
use super::marks::{self, Marking};
use crate::cluster::quota::NewObjects;
use crate::cluster::{Cluster, Right};
use crate::concurrent::each;
use crate::plan::{Run, Stale, Step};
use crate::release::helm2::Release;
use crate::release::helm3::Helm3Record;
use crate::release::record::{Header, Medium};
use crate::store::helm3::{self, Likeness};
use crate::store::{self, ReleaseInBothHelms, placeholder, rights_on};

pub struct Handback {
    pub release: ReleaseInBothHelms,
    pub to: Medium,
    pub markings: Vec<Marking>,
}

#[async_trait(?Send)]
impl Step for Handback {
    fn describe(&self) -> Vec<String> {
        vec![format!(
            "give {} back to Tiller: delete {} Helm 3 records in {}, unmark {} objects, and restore {} records as {}s",
            self.release.history.name,
            self.release.conversions().count(),
            self.release.namespace,
            self.markings.len(),
            self.set_aside().count(),
            self.to
        )]
    }

    fn rights(&self) -> Vec<Right> {
        let ReleaseInBothHelms { history, namespace, .. } = &self.release;
        let mut rights = rights_on(Medium::Secret, namespace, &["update", "delete"]);
        rights.extend(rights_on(self.to, &history.tiller_namespace, &["create"]));
        for header in self.deleted() {
            rights.extend(rights_on(header.medium, &header.namespace, &["get", "delete"]));
        }
        rights.extend(store::rights_to_lift(&history.tombstones, self.to));
        rights.into_iter().chain(self.markings.iter().map(Marking::right)).collect()
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        if let Some(newest) = self.set_aside().last() {
            let record = store::fetch_revision(cluster, newest).await?.0;
            store::try_create(cluster, &record.placed_in(self.to, &newest.namespace)).await?;
        }
        store::try_delete(cluster, self.deleted()).await?;
        marks::try_out(cluster, &self.markings).await
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let (cluster, history) = (&run.cluster, &self.release.history);
        let stand_in = self.shut_helm3_out(cluster).await?;
        let others =
            self.release.conversions().filter(|revision| stand_in.iter().all(|own| own.name != revision.header.name));
        each(WRITES_AT_ONCE, others, async |revision| store::delete(cluster, &revision.header).await).await?;
        marks::apply(cluster, &self.markings).await?;

        // The newest goes first, so Tiller never takes an old revision for current.
        let restore = async |header: &Header| {
            let record = store::fetch_revision(cluster, header).await?.0;
            store::create_verified(cluster, &record.placed_in(self.to, &history.tiller_namespace)).await.map(drop)
        };
        let (first, mut later): (Vec<&Header>, Vec<&Header>) =
            self.set_aside().partition(|header| header.revision() == 1);
        each(1, later.pop(), &restore).await?;
        each(WRITES_AT_ONCE, later, &restore).await?;
        each(1, &history.placeholders, async |header| placeholder::delete(cluster, header).await).await?;
        each(1, first, &restore).await?;
        store::lift_tombstones(cluster, &history.tiller_namespace, &history.name).await?;

        each(WRITES_AT_ONCE, &history.migrated, async |header| {
            let name = format!("{}.v{}", history.name, header.revision());
            let restored = store::find(cluster, self.to, &header.namespace, &name).await?;
            store::delete_spare(cluster, header, restored.filter(|restored| restored.header.is_tillers())).await
        })
        .await?;
        each(1, &stand_in, async |header| store::delete(cluster, header).await).await.map(drop)
    }
}

impl Handback {
    pub fn new_objects(&self) -> Vec<NewObjects> {
        vec![NewObjects::new(&self.release.history.tiller_namespace, self.to, self.set_aside().count())]
    }

    fn deleted(&self) -> impl Iterator<Item = &Header> {
        let history = &self.release.history;
        let in_helm3 = self.release.conversions().map(|revision| &revision.header);
        [&history.migrated, &history.placeholders, &history.tombstones].into_iter().flatten().chain(in_helm3)
    }

    /// The revisions that Tiller lacks.
    fn set_aside(&self) -> impl Iterator<Item = &Header> {
        self.release.helm2.iter().map(|revision| &revision.header).filter(|header| !header.is_tillers())
    }

    /// Returns the stand-in, once Helm 3 can no longer begin an upgrade. `None` if Helm 3 has nothing of it.
    async fn shut_helm3_out(&self, cluster: &Cluster) -> Result<Option<Header>> {
        let ReleaseInBothHelms { history, namespace, helm3: seen, .. } = &self.release;
        if let Some(there) = seen.iter().rfind(|revision| revision.likeness == Likeness::StandIn) {
            return Ok(Some(there.header.clone()));
        }
        if self.release.conversions().next().is_none() {
            return Ok(None);
        }
        let newest = &self.release.newest().header;
        let release = helm3::stand_in(store::fetch_revision(cluster, newest).await?.1);
        // With no manifest and no hook, it gives Helm 3 nothing to act on.
        let record = Helm3Record::new(&Release { namespace: namespace.clone(), ..release }, String::new(), Vec::new())?;
        let over = self.release.helm3_record(newest);
        let written = helm3::put(cluster, record.into_secret(&mut Vec::new())?, over).await?;
        let now = helm3::revisions_since(cluster, &written).await?;
        ensure!(
            now.len() == seen.len() + usize::from(over.is_none()),
            Stale(format!("the Helm 3 release {namespace}/{}", history.name))
        );
        Ok(Some(written))
    }
}
