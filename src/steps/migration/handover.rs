//! The step that hands one release to Helm 3, in the order that leaves it whole wherever the writes stop.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};

use super::batch::WRITES_AT_ONCE;
use super::converted::ConvertedHistory;
use super::marks::{self, EARLIER_ANNOTATION, EarlierMarks, Marking};
use crate::cluster::quota::NewObjects;
use crate::cluster::{Cluster, Right, kinds, refusal_code, unless_untestable, wait_for};
use crate::concurrent::{self, each};
use crate::plan::{Run, Step};
use crate::release::record::aside::Reason;
use crate::release::record::{Header, Medium, ReleaseRecord};
use crate::store::{self, Helm2Revision, Protection, ReleaseInBothHelms, helm3, rights_on};
use crate::survey::escalation::ESCALATION_ANNOTATION;

/// Long enough for a run that has lost a release's name to take its stand-in back.
const RIVAL_WITHDRAWS_WITHIN: Duration = Duration::from_secs(5);

pub struct Handover {
    pub release: ReleaseInBothHelms,
    pub converted: ConvertedHistory,
    pub markings: Vec<Marking>,
    /// The objects that a purge would delete.
    pub watched: Vec<Marking>,
    pub earlier: EarlierMarks,
    pub protection: Protection,
    /// Whether the step has begun, and neither it nor an earlier run has deleted any of Tiller's records.
    pub is_tillers_yet: Cell<bool>,
}

#[async_trait(?Send)]
impl Step for Handover {
    fn describe(&self) -> Vec<String> {
        let ReleaseInBothHelms { history, namespace, helm2, .. } = &self.release;
        let summary = format!(
            "migrate {} to namespace {namespace}: convert {} of {} revisions, mark {} objects as Helm's, and set \
             Tiller's records aside",
            history.name,
            self.converted.kept().count(),
            helm2.len(),
            self.markings.len()
        );
        let outside = self.markings.iter().filter(|marking| marking.address.namespace != *namespace);
        [summary]
            .into_iter()
            .chain(outside.map(|marking| format!("  outside {namespace}: {}", marking.address)))
            .collect()
    }

    fn parts(&self) -> Vec<&dyn Step> {
        vec![&self.protection]
    }

    fn rights(&self) -> Vec<Right> {
        let ReleaseInBothHelms { history, namespace, .. } = &self.release;
        // A run that can't go on deletes its stand-in and its tombstones again.
        let mut rights = rights_on(Medium::Secret, namespace, &["create", "update", "delete"]);
        rights.extend(rights_on(Medium::Secret, &history.tiller_namespace, &["create"]));
        for medium in Medium::BOTH {
            rights.extend(rights_on(medium, &history.tiller_namespace, &["delete"]));
        }
        rights.into_iter().chain(self.markings.iter().map(Marking::right)).collect()
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        let (newest, _) = self.converted.records(cluster, self.last()).await?;
        let history = &self.release.history;
        let helm3 = async {
            if self.release.helm3_record(&newest.header).is_some() {
                return Ok(());
            }
            let tried = cluster.dry().create(kinds::SECRET, &self.converted.stand_in(&newest)?).await;
            unless_untestable(tried).context("its Helm 3 records would be refused")
        };
        let aside = async {
            if history.live.is_empty() {
                return Ok(());
            }
            store::try_create(cluster, &newest.set_aside(Reason::Migrated)?).await
        };
        let deletions = store::try_delete(cluster, history.live.iter().chain(&history.moved));
        let (helm3, aside, deletions, marks) =
            tokio::join!(helm3, aside, deletions, marks::try_out(cluster, &self.markings));
        helm3.and(aside).and(deletions).and(marks)
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let (cluster, last) = (&run.cluster, self.last());
        let (newest, converted) = self.converted.records(cluster, last).await?;
        self.is_tillers_yet.set(self.release.helm2.iter().all(|revision| revision.header.is_tillers()));
        self.protection.write_tombstones(cluster).await?;
        let stand_in = self.write_helm3(cluster, &newest, self.converted.stand_in(&newest)?).await?;
        self.claim_name(cluster, &stand_in).await?;
        // With this copy, a later run knows the stand-in for ours even if Tiller has purged the release.
        let newest_aside = self.set_aside(cluster, last, &newest).await?;
        let mut aside = each(WRITES_AT_ONCE, 0..last, async |index| {
            let (record, converted) = self.converted.records(cluster, index).await?;
            if let Some(converted) = converted {
                self.write_helm3(cluster, &record, converted).await?;
            }
            self.set_aside(cluster, index, &record).await
        })
        .await?;
        aside.push(newest_aside);
        marks::apply(cluster, &self.markings).await?;
        self.confirm_tiller_is_idle(cluster).await?;
        self.is_tillers_yet.set(false);
        self.take_from_tiller(cluster, &aside).await?;
        concurrent::all(&self.watched, async |object| {
            ensure!(
                !object.is_gone(cluster).await?,
                "{} has been deleted in the meantime, as by helm delete",
                object.address
            );
            Ok(())
        })
        .await?;
        helm3::put(cluster, converted.context("the newest revision is always kept")?, Some(&stand_in)).await.map(drop)
    }

    /// Beside live records, tombstones would make Tiller fail halfway through a purge.
    async fn recover(&self, run: &Run<'_>) -> Option<String> {
        let Header { medium, namespace, name, .. } =
            self.release.history.live.last().filter(|_| self.is_tillers_yet.get())?;
        store::find(&run.cluster, *medium, namespace, name).await.ok()??;
        // If this fails they stay, and mark the migration as unfinished.
        store::lift_tombstones(&run.cluster, namespace, &self.release.history.name).await.ok()?;
        None
    }
}

impl Handover {
    pub fn new_objects(&self) -> Vec<NewObjects> {
        let ReleaseInBothHelms { history, namespace, .. } = &self.release;
        let converted = self.converted.kept().filter(|header| self.release.helm3_record(header).is_none()).count();
        let secrets = [(namespace, converted), (&history.tiller_namespace, history.live.len())];
        let secrets = secrets.map(|(namespace, count)| NewObjects::new(namespace, Medium::Secret, count));
        self.protection.new_objects().chain(secrets).collect()
    }

    fn last(&self) -> usize {
        self.release.helm2.len() - 1
    }

    /// A record that this replaces was found to be a conversion of the very same revision.
    async fn write_helm3(&self, cluster: &Cluster, original: &ReleaseRecord, secret: Value) -> Result<Header> {
        helm3::put(cluster, secret, self.release.helm3_record(&original.header)).await
    }

    /// Another Tiller's release of this name may be migrated at the same moment, under another lock. Each run looks
    /// for the other's records after writing its stand-in, so at least one of them sees the other and withdraws.
    async fn claim_name(&self, cluster: &Cluster, stand_in: &Header) -> Result<()> {
        let ReleaseInBothHelms { namespace, helm3: seen, .. } = &self.release;
        let is_known =
            |header: &Header| header.uid == stand_in.uid || seen.iter().any(|seen| seen.header.uid == header.uid);
        let mut rival = None;
        // Where each sees the other, the one with the higher revision waits and goes on.
        wait_for("another run to give up this name", RIVAL_WITHDRAWS_WITHIN, async || {
            let now = helm3::revisions_since(cluster, stand_in).await?;
            rival = now.into_iter().rfind(|revision| !is_known(&revision.header)).map(|revision| revision.number);
            Ok(rival.is_none_or(|rival| rival > self.release.newest().header.revision()))
        })
        .await
        .or_else(|error| if rival.is_some() { Ok(()) } else { Err(error) })?;
        if rival.is_none() {
            return Ok(());
        }
        if self.release.helm3_record(&self.release.newest().header).is_none() {
            store::delete(cluster, stand_in).await?;
        }
        bail!("another release has taken its name in {namespace} in the meantime")
    }

    /// Fails if Tiller has begun to change the release. Each of its calls rewrites the newest record or adds the next.
    async fn confirm_tiller_is_idle(&self, cluster: &Cluster) -> Result<()> {
        if let Some(newest) = self.release.history.live.last() {
            store::fetch(cluster, newest).await?;
        }
        self.confirm_no_next_revision(cluster).await
    }

    async fn confirm_no_next_revision(&self, cluster: &Cluster) -> Result<()> {
        let Some(newest) = self.release.history.live.last() else { return Ok(()) };
        let next = format!("{}.v{}", self.release.history.name, u64::from(self.release.newest().header.revision()) + 1);
        let written = store::find(cluster, newest.medium, &newest.namespace, &next).await?;
        ensure!(written.is_none(), "Tiller has begun revision {next} in the meantime");
        Ok(())
    }

    /// Returns the name of the copy.
    async fn set_aside(&self, cluster: &Cluster, index: usize, record: &ReleaseRecord) -> Result<String> {
        let header = &self.release.helm2[index].header;
        if !header.is_tillers() {
            return Ok(header.name.clone());
        }
        let mut aside = record.set_aside(Reason::Migrated)?;
        if index == self.last() {
            aside.header.annotations.insert(EARLIER_ANNOTATION.into(), json!(self.earlier).to_string());
            aside.header.annotations.insert(ESCALATION_ANNOTATION.into(), self.converted.choice.annotation().into());
        }
        match cluster.create(kinds::SECRET, &aside.to_object()).await {
            Err(error) if refusal_code(&error) != Some(409) => {
                Err(error.context(format!("could not write {}", aside.header)))
            }
            // It is read back just before its original goes.
            _ => Ok(aside.header.name),
        }
    }

    /// Deletes Tiller's records, the oldest first and the newest last, so Tiller never takes an old one for current.
    async fn take_from_tiller(&self, cluster: &Cluster, aside: &[String]) -> Result<()> {
        let ReleaseInBothHelms { history, helm2, .. } = &self.release;
        let copy_of =
            async |header: &Header| match helm2.iter().position(|own| own.header.revision() == header.revision()) {
                Some(index) => store::find(cluster, Medium::Secret, &history.tiller_namespace, &aside[index]).await,
                None => Ok(None),
            };
        // Besides `setup`'s copies: what an unfinished run set aside of a record that Tiller has rewritten since.
        let spare = history.moved.iter().chain(history.migrated.iter().filter(|header| !aside.contains(&header.name)));
        each(WRITES_AT_ONCE, spare, async |header| store::delete_spare(cluster, header, copy_of(header).await?).await)
            .await?;

        let remove = async |Helm2Revision { header, digest, .. }: &Helm2Revision| {
            let is_safe = copy_of(header).await?.is_some_and(|copy| copy.digest() == *digest);
            ensure!(is_safe, "the copy of {header} did not read back as it was written; does something change it?");
            store::delete_live(cluster, header).await
        };
        let live: Vec<&Helm2Revision> = helm2.iter().filter(|revision| revision.header.is_tillers()).collect();
        let (first, later) = live.split_at(live.partition_point(|revision| revision.header.revision() <= 1));
        let (newest, between) = later.split_last().unzip();
        each(1, first.iter().copied(), &remove).await?;
        self.protection.write_placeholders(cluster).await?;
        each(WRITES_AT_ONCE, between.unwrap_or_default().iter().copied(), &remove).await?;
        each(1, newest.copied(), &remove).await?;

        // An upgrade that began before the newest record went has left the next one by now.
        self.confirm_no_next_revision(cluster).await
    }
}
