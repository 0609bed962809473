//! The step that hands one release to Helm 3, in the order that leaves it whole wherever the writes stop.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};

use super::batch::WRITES_AT_ONCE;
use super::converted::ConvertedHistory;
use super::marks::{self, EARLIER_ANNOTATION, EarlierMarks, Marking};
use crate::cluster::quota::NewObjects;
use crate::cluster::{Cluster, Right, kinds, refusal_code, unless_untestable};
use crate::concurrent::each;
use crate::plan::{Run, Step};
use crate::release::record::aside::Reason;
use crate::release::record::{Header, Medium, ReleaseRecord};
use crate::store::{self, Helm2Revision, Protection, ReleaseInBothHelms, helm3, rights_on};

pub struct Handover {
    pub release: ReleaseInBothHelms,
    pub converted: ConvertedHistory,
    pub markings: Vec<Marking>,
    pub earlier: EarlierMarks,
    pub protection: Protection,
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
        let mut rights = rights_on(Medium::Secret, namespace, &["create", "update"]);
        rights.extend(rights_on(Medium::Secret, &history.tiller_namespace, &["create"]));
        for header in history.live.iter().chain(&history.moved) {
            rights.extend(rights_on(header.medium, &header.namespace, &["delete"]));
        }
        rights.into_iter().chain(self.markings.iter().map(Marking::right)).collect()
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        let (newest, _) = self.converted.records(cluster, self.last()).await?;
        if self.release.helm3_record(&newest.header).is_none() {
            let tried = cluster.dry().create(kinds::SECRET, &self.converted.stand_in(&newest)?).await;
            unless_untestable(tried).context("its Helm 3 records would be refused")?;
        }
        marks::try_out(cluster, &self.markings).await
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let (cluster, last) = (&run.cluster, self.last());
        let (newest, converted) = self.converted.records(cluster, last).await?;
        let stand_in = self.write_helm3(cluster, &newest, self.converted.stand_in(&newest)?).await?;
        let mut aside = each(WRITES_AT_ONCE, 0..last, async |index| {
            let (record, converted) = self.converted.records(cluster, index).await?;
            if let Some(converted) = converted {
                self.write_helm3(cluster, &record, converted).await?;
            }
            self.set_aside(cluster, index, &record).await
        })
        .await?;
        aside.push(self.set_aside(cluster, last, &newest).await?);
        marks::apply(cluster, &self.markings).await?;
        self.take_from_tiller(cluster, &aside).await?;
        helm3::put(cluster, converted.context("the newest revision is always kept")?, Some(&stand_in)).await.map(drop)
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

    /// Returns the name of the copy.
    async fn set_aside(&self, cluster: &Cluster, index: usize, record: &ReleaseRecord) -> Result<String> {
        let header = &self.release.helm2[index].header;
        if !header.is_tillers() {
            return Ok(header.name.clone());
        }
        let mut aside = record.set_aside(Reason::Migrated)?;
        if Some(index) == self.release.deployed() {
            aside.header.annotations.insert(EARLIER_ANNOTATION.into(), json!(self.earlier).to_string());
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
            store::delete(cluster, header).await
        };
        let live: Vec<&Helm2Revision> = helm2.iter().filter(|revision| revision.header.is_tillers()).collect();
        let (first, later) = live.split_at(live.partition_point(|revision| revision.header.revision() <= 1));
        let (newest, between) = later.split_last().unzip();
        each(1, first.iter().copied(), &remove).await?;
        self.protection.write_placeholders(cluster).await?;
        each(WRITES_AT_ONCE, between.unwrap_or_default().iter().copied(), &remove).await?;
        each(1, newest.copied(), &remove).await?;

        // An upgrade that began before the newest record went has left the next one by now.
        let next = format!("{}.v{}", history.name, u64::from(self.release.newest().header.revision()) + 1);
        if let Some(medium) = live.first().map(|revision| revision.header.medium) {
            let written = store::find(cluster, medium, &history.tiller_namespace, &next).await?;
            ensure!(written.is_none(), "Tiller has begun revision {next} in the meantime");
        }
        Ok(())
    }
}
