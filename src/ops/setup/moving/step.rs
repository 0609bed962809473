//! The step that moves the records while no Tiller runs.

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};

use super::decide::{Transfer, transfers};
use crate::cluster::kinds::kind_of;
use crate::cluster::{Cluster, Right, unless_untestable};
use crate::names::MOVED_LABEL;
use crate::plan::objects::stale_on_conflict;
use crate::plan::{Run, Stale, Step};
use crate::release::record::aside::Reason;
use crate::release::record::{DIGEST_ANNOTATION, Header, Medium, ORIGINAL_ANNOTATION, ReleaseRecord};
use crate::steps::workload::{Stop, TemplateChange};
use crate::store::{self, StorageInUse, StoreSnapshot, Summary};
use crate::text::some_of;

pub struct Move {
    pub to: Medium,
    pub transfers: Vec<Transfer>,
    /// The Tillers that an earlier step stops.
    pub stopped: Vec<TemplateChange>,
    records: StoreSnapshot,
    in_use: StorageInUse,
    ignores_pending: bool,
}

impl Move {
    pub fn decide(records: &StoreSnapshot, to: Medium, in_use: &StorageInUse, ignores_pending: bool) -> Result<Self> {
        in_use.ensure_no_doubt(&records.namespace, records.tillers_records())?;
        let transfers = transfers(records, to)?;
        Ok(Self {
            to,
            transfers,
            stopped: Vec::new(),
            records: records.clone(),
            in_use: in_use.clone(),
            ignores_pending,
        })
    }

    /// Fails while Tiller is in the middle of changing a release.
    pub fn ensure_quiet(records: &StoreSnapshot, ignores_pending: bool) -> Result<()> {
        let pending =
            records.releases().filter_map(|history| history.live.last()).filter(|newest| newest.status().is_pending());
        let pending: Vec<&String> = pending.map(|newest| &newest.name).collect();
        ensure!(
            pending.is_empty() || ignores_pending,
            "Tiller is still working on {}, which is PENDING. Wait for it to finish; if it is stuck, add --ignore-pending",
            some_of(pending)
        );
        Ok(())
    }

    /// How many more objects of this kind there will be, at the most.
    pub fn new_objects(&self, medium: Medium) -> usize {
        let copies = self.transfers.iter().filter(|transfer| matches!(transfer, Transfer::Copy { over: None, .. }));
        let aside = if medium == Medium::Secret { self.set_aside().count() } else { 0 };
        aside + if medium == self.to { copies.count() } else { 0 }
    }

    fn set_aside(&self) -> impl Iterator<Item = &Summary> {
        self.transfers.iter().filter_map(Transfer::set_aside)
    }

    fn moved(&self) -> usize {
        self.transfers.iter().filter(|transfer| !matches!(transfer, Transfer::SetAsideStale { .. })).count()
    }

    async fn carry_out(&self, run: &Run<'_>) -> Result<()> {
        let cluster = &run.cluster;
        let copies =
            run.each("Copying", &self.transfers, async |transfer| self.prepare(cluster, transfer).await).await?;
        Stop::confirm_stopped(&self.stopped, cluster).await?;
        let hand_over = async |(source, copy): (&Summary, Option<Header>)| {
            if let Some(copy) = copy {
                let mut labels = json!(source.header.labels);
                labels[MOVED_LABEL] = Value::Null;
                mark(cluster, &copy, labels, &source.digest, Some(&source.header.uid)).await?;
            }
            mark(cluster, &source.header, json!({MOVED_LABEL: "true"}), &source.digest, None).await
        };
        run.each("Marking", copies.into_iter().flatten(), hand_over).await?;
        if let count @ 1.. = self.moved() {
            run.console
                .note(&format!("Moved {count} records to {}s, each read back and equal in every byte.", self.to));
        }
        Ok(())
    }

    /// Returns the source that is to be marked, and the verified copy that is to take its place.
    async fn prepare<'a>(
        &self,
        cluster: &Cluster,
        transfer: &'a Transfer,
    ) -> Result<Option<(&'a Summary, Option<Header>)>> {
        if let Some(stale) = transfer.set_aside() {
            store::set_aside(cluster, &store::fetch(cluster, &stale.header).await?, Reason::Stale).await?;
        }
        Ok(match transfer {
            Transfer::SetAsideStale { target } => store::delete(cluster, &target.header).await.map(|()| None)?,
            Transfer::KeepTarget { source } => Some((source, None)),
            Transfer::Adopt { source, target } => Some((source, Some(target.header.clone()))),
            Transfer::Copy { source, over, .. } => {
                let copy = self.copy_of(cluster, source).await?;
                let written = match over {
                    Some(over) => store::replace_verified(cluster, &copy, &over.header).await?,
                    None => store::create_verified(cluster, &copy).await?,
                };
                Some((source, Some(written.header)))
            }
        })
    }

    async fn copy_of(&self, cluster: &Cluster, source: &Summary) -> Result<ReleaseRecord> {
        let mut copy = store::fetch(cluster, &source.header).await?.placed_in(self.to, &self.records.namespace);
        copy.header.labels.insert(MOVED_LABEL.into(), "true".into());
        copy.header.annotations.insert(DIGEST_ANNOTATION.into(), source.digest.clone());
        Ok(copy)
    }
}

async fn mark(cluster: &Cluster, record: &Header, labels: Value, digest: &str, original: Option<&str>) -> Result<()> {
    let (kind, reference) = (kind_of(record.medium), record.reference());
    let annotations = json!({DIGEST_ANNOTATION: digest, ORIGINAL_ANNOTATION: original});
    let marked = cluster.change(kind, &reference, json!({"metadata": {"labels": labels, "annotations": annotations}}));
    stale_on_conflict(marked.await, kind, &reference).map(drop)
}

#[async_trait(?Send)]
impl Step for Move {
    fn describe(&self) -> Vec<String> {
        let (from, to, namespace) = (self.to.other(), self.to, &self.records.namespace);
        let aside: Vec<&String> = self.set_aside().map(|stale| &stale.header.name).collect();
        let lines = [
            (
                aside.len(),
                format!("set aside {} {to}s whose records were purged or replaced: {}", aside.len(), some_of(aside)),
            ),
            (
                self.moved(),
                format!(
                    "copy {} release records in {namespace} from {from}s to {to}s, verify them, and mark the {from}s as moved",
                    self.moved()
                ),
            ),
        ];
        lines.into_iter().filter(|(count, _)| *count > 0).map(|(_, line)| line).collect()
    }

    fn rights(&self) -> Vec<Right> {
        let on = |medium: Medium, verbs: &[&str]| store::rights_on(medium, &self.records.namespace, verbs);
        let rights = self.transfers.iter().flat_map(|transfer| {
            let own = match transfer {
                Transfer::Copy { over: None, .. } => on(self.to, &["get", "create", "patch"]),
                Transfer::Copy { .. } => on(self.to, &["get", "update", "patch"]),
                Transfer::Adopt { .. } | Transfer::KeepTarget { .. } => on(self.to, &["patch"]),
                Transfer::SetAsideStale { .. } => on(self.to, &["get", "delete"]),
            };
            own.into_iter().chain(transfer.set_aside().into_iter().flat_map(|_| on(Medium::Secret, &["get", "create"])))
        });
        rights.chain(on(self.to.other(), if self.moved() > 0 { &["get", "patch"] } else { &[] })).collect()
    }

    fn locks(&self) -> Vec<String> {
        vec![self.records.namespace.clone()]
    }

    /// One write of each kind shows whether admission allows such writes at all.
    async fn check(&self, cluster: &Cluster) -> Result<()> {
        let evicted = self.transfers.iter().filter(|transfer| matches!(transfer, Transfer::SetAsideStale { .. }));
        store::try_delete(cluster, evicted.filter_map(Transfer::set_aside).map(|stale| &stale.header)).await?;
        if let Some(stale) = self.set_aside().next() {
            store::try_create(cluster, &store::fetch(cluster, &stale.header).await?.set_aside(Reason::Stale)?).await?;
        }
        let first = self.transfers.iter().find_map(|transfer| match transfer {
            Transfer::Copy { source, over: None, .. } => Some(source),
            _ => None,
        });
        let Some(source) = first else { return Ok(()) };
        let copy = self.copy_of(cluster, source).await?;
        let tried = unless_untestable(cluster.try_out(kind_of(self.to), &copy.to_object()).await);
        stale_on_conflict(tried, kind_of(self.to), &copy.header.reference()).context("the copies would be refused")?;
        unless_untestable(
            mark(&cluster.dry(), &source.header, json!({MOVED_LABEL: "true"}), &source.digest, None).await,
        )
    }

    async fn confirm_basis(&self, cluster: &Cluster) -> Result<()> {
        self.records.confirm_unchanged(cluster).await
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        if self.records.confirm_unchanged(&run.cluster).await.is_ok() {
            return self.carry_out(run).await;
        }
        // Tiller wrote up to its last moment. That is copied too, but nothing is set aside that the user was not told of.
        let records = StoreSnapshot::read_with_digests(&run.cluster, &self.records.namespace).await?;
        Self::ensure_quiet(&records, self.ignores_pending)?;
        let latest = Self::decide(&records, self.to, &self.in_use, self.ignores_pending)?;
        if let Some(unplanned) = latest.set_aside().find(|stale| self.set_aside().all(|planned| planned != *stale)) {
            bail!(Stale(format!("the original of {}", unplanned.header)));
        }
        Self { stopped: self.stopped.clone(), ..latest }.carry_out(run).await
    }
}
