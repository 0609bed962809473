//! The marks by which every other command sees that an import has begun, and not finished.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;

use super::ImportSnapshot;
use crate::cluster::quota::NewObjects;
use crate::cluster::{Cluster, Right};
use crate::finding::Finding;
use crate::plan::{Run, Step};
use crate::release::record::{Header, ReleaseRecord};
use crate::store::import_mark::ImportMark;
use crate::store::{self, History, rights_on};

/// Applying it writes the marks. `lift` deletes them, and those of an earlier run.
pub struct ImportMarks {
    /// The marks to write, each with the earlier one that it replaces.
    new: Vec<(ReleaseRecord, Option<Header>)>,
    earlier: Vec<Header>,
}

impl ImportMarks {
    /// `changed` are the releases that the import writes to. Fails if it lacks revisions that an earlier one began on.
    pub fn decide(snapshot: &ImportSnapshot, changed: &BTreeSet<&str>) -> Result<Self> {
        let (namespace, absent) = (&snapshot.records.namespace, History::default());
        let file = std::path::absolute(&snapshot.file.path)?.display().to_string();
        let mut marks = Self { new: Vec::new(), earlier: Vec::new() };
        for saved in snapshot.saved.histories() {
            let held = snapshot.records.history(&saved.name).unwrap_or(&absent);
            let revisions: BTreeSet<u32> = saved.records().map(Header::revision).collect();
            let in_reach = revisions.iter().copied().chain(held.records().map(Header::revision)).collect();
            if held.import_marks.iter().any(|mark| !ImportMark::of(mark).revisions.is_subset(&in_reach))
                && let Some(Finding { message, fix, .. }) = held.unfinished(held.state())
            {
                bail!(
                    "{message}. This file lacks some of the others, so nothing was changed. First: {fix}{}",
                    held.give_up_import()
                );
            }
            marks.earlier.extend(held.import_marks.iter().cloned());
            let earlier = held.import_marks.first();
            if changed.contains(&*saved.name) && earlier.is_none_or(|mark| ImportMark::of(mark).revisions != revisions)
            {
                let mark = ImportMark { file: file.clone(), named: snapshot.named.clone(), revisions };
                let medium = earlier.map_or(snapshot.to, |mark| mark.medium);
                marks.new.push((mark.record(medium, namespace, &saved.name), earlier.cloned()));
            }
        }
        Ok(marks)
    }

    pub fn is_empty(&self) -> bool {
        self.new.is_empty() && self.earlier.is_empty()
    }

    pub fn new_objects(&self) -> impl Iterator<Item = NewObjects> {
        self.created().map(|mark| NewObjects::new(&mark.header.namespace, mark.header.medium, 1))
    }

    pub async fn lift(&self, run: &Run<'_>) -> Result<()> {
        let lift = async |Header { medium, namespace, name, .. }: &Header| {
            let Some(mark) = store::find(&run.cluster, *medium, namespace, name).await? else { return Ok(()) };
            ensure!(
                mark.content.is_empty(),
                "{} has been edited, and holds more than a mark: save and delete it",
                mark.header
            );
            store::delete(&run.cluster, &mark.header).await
        };
        run.each("Finishing", self.created().map(|mark| &mark.header).chain(&self.earlier), lift).await.map(drop)
    }

    fn created(&self) -> impl Iterator<Item = &ReleaseRecord> {
        self.new.iter().filter(|(_, over)| over.is_none()).map(|(mark, _)| mark)
    }
}

#[async_trait(?Send)]
impl Step for ImportMarks {
    fn describe(&self) -> Vec<String> {
        let count = self.earlier.len();
        Vec::from_iter((count > 0).then(|| format!("mark the stopped import of {count} releases as finished")))
    }

    fn rights(&self) -> Vec<Right> {
        let writing =
            self.new.iter().map(|(mark, over)| (&mark.header, if over.is_some() { "update" } else { "create" }));
        let marks = writing.chain(self.earlier.iter().map(|mark| (mark, "get")));
        marks.flat_map(|(mark, verb)| rights_on(mark.medium, &mark.namespace, &["get", verb, "delete"])).collect()
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        if let Some(mark) = self.created().next() {
            store::try_create(cluster, mark).await?;
        }
        store::try_delete(cluster, &self.earlier).await
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let write = async |(mark, over): &(ReleaseRecord, Option<Header>)| match over {
            Some(over) => store::replace_verified(&run.cluster, mark, over).await,
            None => store::create_verified(&run.cluster, mark).await,
        };
        run.each("Marking", &self.new, write).await.map(drop)
    }
}
