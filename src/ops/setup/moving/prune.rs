//! Deleting the records that have been moved, each only once its copy has been read.

use std::collections::BTreeSet;

use anyhow::Result;
use async_trait::async_trait;
use serde_json::json;

use crate::cluster::kinds::kind_of;
use crate::cluster::{Cluster, Right, refusal_code};
use crate::plan::{Run, Step};
use crate::release::helm2::Status;
use crate::release::record::{Header, Medium, ORIGINAL_ANNOTATION};
use crate::store::{self, ProtectReleases, RecordPair, StoreSnapshot, Summary};

pub struct Prune {
    pub names: Vec<String>,
    from: Medium,
    records: StoreSnapshot,
    tombstones: Option<ProtectReleases>,
}

impl Prune {
    /// `None` when nothing can go. It warns of each record that must stay.
    pub fn decide(records: &StoreSnapshot, from: Medium, warnings: &mut Vec<String>) -> Option<Self> {
        let mut names = Vec::new();
        for (name, pair) in &records.pairs() {
            let Some(source) = pair.get(from) else { continue };
            // One that is not marked yet is moved first.
            match pair.reason_to_keep(from).filter(|_| source.header.is_moved()) {
                Some(reason) => warnings.push(kept(source, reason)),
                None => names.push(name.clone()),
            }
        }
        (!names.is_empty()).then(|| Self { names, from, records: records.clone(), tombstones: None })
    }

    pub fn leaving(self, tombstones: Option<ProtectReleases>) -> Self {
        Self { tombstones, ..self }
    }

    /// The records that go before the tombstones are written, and so make room for them in a full quota, and then the
    /// newest and the deployed ones, which keep a Tiller from installing anew.
    pub fn rounds(&self) -> [Vec<&String>; 2] {
        let mut last = BTreeSet::new();
        for history in self.records.histories() {
            let own = || history.live.iter().chain(&history.moved).filter(|header| header.medium == self.from);
            let deployed = own().filter(|header| header.status() == Status::Deployed);
            last.extend(
                deployed.chain(own().max_by_key(|header| header.revision())).map(|header: &Header| &header.name),
            );
        }
        <[_; 2]>::from(self.names.iter().partition(|name| !last.contains(name)))
    }

    /// Returns a warning if the record is kept.
    async fn prune(&self, cluster: &Cluster, name: &str) -> Result<Option<String>> {
        let find = async |medium: Medium| store::find(cluster, medium, &self.records.namespace, name).await;
        let Some(source) = find(self.from).await? else { return Ok(None) };
        let copy = find(self.from.other()).await?.filter(|copy| copy.header.is_tillers() && copy.payload().is_some());
        let mut pair = RecordPair::default();
        [&source].into_iter().chain(&copy).for_each(|record| pair.put(Summary::of(record)));
        pair.are_alike = copy.as_ref().is_some_and(|copy| copy.stands_in_for(&source));
        if let Some(reason) = pair.reason_to_keep(self.from) {
            return Ok(Some(kept(&Summary::of(&source), reason)));
        }
        store::delete(cluster, &source.header).await?;

        let Some(copy) = copy.map(|copy| copy.header).filter(|copy| !copy.annotation(ORIGINAL_ANNOTATION).is_empty())
        else {
            return Ok(None);
        };
        let change = json!({"metadata": {"annotations": {ORIGINAL_ANNOTATION: null}}});
        match cluster.change(kind_of(copy.medium), &copy.reference(), change).await {
            // Tiller has rewritten or purged it, and the annotation went with that.
            Err(error) if !matches!(refusal_code(&error), Some(404 | 409)) => Err(error),
            _ => Ok(None),
        }
    }
}

fn kept(record: &Summary, reason: &str) -> String {
    format!("{} {reason}, so it is kept. To be rid of it: {}", record.header, record.header.kubectl("delete"))
}

#[async_trait(?Send)]
impl Step for Prune {
    fn describe(&self) -> Vec<String> {
        let deleting =
            format!("delete {} moved {}s, each once its copy has been read back", self.names.len(), self.from);
        self.tombstones.iter().flat_map(Step::describe).chain([deleting]).collect()
    }

    fn parts(&self) -> Vec<&dyn Step> {
        self.tombstones.iter().map(|tombstones| tombstones as &dyn Step).collect()
    }

    fn rights(&self) -> Vec<Right> {
        let on = |medium: Medium, verbs: &[&str]| store::rights_on(medium, &self.records.namespace, verbs);
        [on(self.from, &["get", "delete"]), on(self.from.other(), &["get", "patch"])].concat()
    }

    fn locks(&self) -> Vec<String> {
        vec![self.records.namespace.clone()]
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        let names: BTreeSet<&String> = self.names.iter().collect();
        let doomed =
            self.records.tillers_records().filter(|header| header.medium == self.from && names.contains(&header.name));
        store::try_delete(cluster, doomed).await
    }

    async fn confirm_basis(&self, cluster: &Cluster) -> Result<()> {
        self.records.confirm_unchanged(cluster).await
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let ([older, last], prune) = (self.rounds(), async |name: &String| self.prune(&run.cluster, name).await);
        let mut kept = run.each("Deleting", older, &prune).await?;
        if let Some(tombstones) = &self.tombstones {
            tombstones.apply(run).await?;
        }
        kept.extend(run.each("Deleting", last, &prune).await?);
        kept.into_iter().flatten().for_each(|warning| run.console.note(&format!("warning: {warning}")));
        Ok(())
    }
}
