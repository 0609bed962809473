//! One release's way to Helm 3: the checks, and what it will take.

mod apply;
mod checks;

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::Value;

use super::case::{Case, open_record};
use super::claims::Ownership;
use super::context::Surroundings;
use super::marks::{self, EarlierMarks, Marking};
use super::step::for_all;
use super::successor::{Successor, stand_in};
use crate::cluster::{Cluster, kinds, unless_untestable};
use crate::ops::conversion::Converter;
use crate::release::destination::LiveObjects;
use crate::release::finding::ReleaseFinding;
use crate::release::hazards;
use crate::release::helm2::Release;
use crate::release::record::{Medium, ReleaseRecord};
use crate::release::revision::{Converted, Revision};
use crate::store::{self, History, State, placeholder};
use crate::text::shell_word;

/// With no source in its case, it only puts back the placeholders of a release that has been migrated.
pub struct Handover {
    case: Case,
    /// For each source.
    outputs: Vec<Output>,
    /// As an index of the sources.
    deployed: Option<usize>,
    markings: Vec<Marking>,
    earlier: EarlierMarks,
    /// Those that are yet to be made.
    placeholders: Vec<Medium>,
    /// What converting consults. It is as the check saw it, so the writes are what was checked.
    live: LiveObjects,
    warnings: Vec<String>,
}

struct Output {
    /// Whether Helm 3 gets this revision.
    is_kept: bool,
    /// Tiller's record and Helm 3's, while there is room to keep them.
    prepared: Option<(ReleaseRecord, Value)>,
}

impl Handover {
    /// `None` when there is nothing to do. An error is the reason why the release is refused.
    pub async fn read(
        context: &Surroundings,
        claims: &Ownership,
        history: &History,
        limit: Option<usize>,
    ) -> Result<Option<Self>> {
        let cluster = &context.cluster;
        checks::ensure_one_history(history, &context.in_use)?;
        let case = Case::open(context, history).await?;
        let mut handover = Self {
            placeholders: missing_placeholders(cluster, history).await?,
            earlier: marks::earlier(&history.migrated),
            case,
            outputs: Vec::new(),
            deployed: None,
            markings: Vec::new(),
            live: LiveObjects::default(),
            warnings: Vec::new(),
        };
        if history.state() != State::Migrated || handover.case.may_be_unfinished() {
            handover.convert_all(context, limit).await?;
        }
        if history.state() == State::Migrated && !handover.case.is_unfinished() {
            (handover.case.sources, handover.outputs, handover.warnings) = Default::default();
            return Ok((!handover.placeholders.is_empty()).then_some(handover));
        }
        checks::ensure_fit(&handover.case)?;
        claims.ensure_name_is_free(&handover.case.namespace, &history.name)?;
        handover.case.ensure_namespace_exists(cluster).await?;
        handover.warnings.extend(checks::warnings(&handover.case, handover.deployed));
        handover.plan_markings(context, claims).await?;
        handover.try_out(context).await?;
        Ok(Some(handover))
    }

    pub fn command_to_try(&self) -> String {
        format!("helm history {} --namespace {}", shell_word(&self.case.history.name), self.case.namespace)
    }

    /// Converts every revision that is kept, so that a dry run finds what would fail.
    async fn convert_all(&mut self, context: &Surroundings, limit: Option<usize>) -> Result<()> {
        let (namespace, first_kept) = (self.case.namespace.clone(), checks::first_kept(&self.case.history, limit));
        let (live, notes) = (tokio::sync::Mutex::new(LiveObjects::default()), RefCell::new(BTreeSet::new()));
        // What Helm 3 has already, such as an earlier run's stand-in, is brought up to date whatever the limit.
        let present: BTreeSet<u32> = self.case.successors.iter().map(Successor::revision).collect();
        let is_wanted = |revision: u32| revision >= first_kept || present.contains(&revision);
        let convert = async |record: ReleaseRecord, release: Release| {
            // Of the older ones, only the last that is deployed is kept. Which that is shows once all have been read.
            if !is_wanted(record.header.revision()) && !checks::is_deployed(release.status()) {
                return Ok(None);
            }
            let revision = revision_in(&namespace, release);
            let mut live = live.lock().await;
            context.converter.look_up(&revision, &mut live).await?;
            let Converted { secret, notes: more } = revision.convert(context.converter.served(), &live)?;
            notes.borrow_mut().extend(more);
            let size = record.payload().map_or(0, <[u8]>::len) + secret["data"]["release"].as_str().map_or(0, str::len);
            Ok(context.has_room_to_keep(size).then_some((record, secret)))
        };
        let prepared = self.case.read_revisions(&context.cluster, convert).await?;
        self.deployed = checks::deployed(&self.case.sources);
        let outputs = self.case.sources.iter().zip(prepared).enumerate().map(|(index, (source, prepared))| Output {
            is_kept: is_wanted(source.header.revision()) || Some(index) == self.deployed,
            prepared,
        });
        self.outputs = outputs.collect();
        self.live = live.into_inner();
        self.warnings.extend(notes.into_inner().iter().map(ReleaseFinding::to_string));
        Ok(())
    }

    async fn plan_markings(&mut self, context: &Surroundings, claims: &Ownership) -> Result<()> {
        let Some(deployed) = self.deployed else { return Ok(()) };
        let Case { history, namespace, sources, .. } = &self.case;
        let revision = Revision::read(open_record(&context.cluster, &sources[deployed].header).await?.1);
        let mut live = self.live.clone();
        for object in context.converter.live_objects(&revision, &mut live).await? {
            claims.ensure_own(context, history, namespace, &object).await?;
            let Some(mut marking) = Marking::of(object) else { continue };
            marking.to = marks::helms(&history.name, namespace);
            self.earlier.entry(marking.uid().to_owned()).or_insert_with(|| marking.from.clone());
            self.markings.extend((marking.from != marking.to).then_some(marking));
        }
        let hazards = hazards::of(&revision, context.converter.served(), &live);
        self.warnings.extend(hazards.iter().map(ReleaseFinding::to_string));
        Ok(())
    }

    /// Rights and admission differ from one namespace to the next, and must cost only the releases that they concern.
    async fn try_out(&self, context: &Surroundings) -> Result<()> {
        let dry = context.cluster.dry();
        let (newest, last) = (self.case.newest().header.revision(), self.case.sources.len() - 1);
        if self.case.successor(newest).is_none() {
            let secret = self.stand_in(&context.cluster, &context.converter, last).await?;
            unless_untestable(dry.create(kinds::SECRET, &secret).await)
                .context("its Helm 3 records would be refused")?;
        }
        for_all(&self.markings, async |marking| unless_untestable(marking.apply(&dry).await)).await
    }

    /// Tiller's record of a revision, and Helm 3's if it is kept.
    async fn prepared(
        &self,
        cluster: &Cluster,
        converter: &Converter,
        index: usize,
    ) -> Result<(ReleaseRecord, Option<Value>)> {
        let Output { is_kept, prepared } = &self.outputs[index];
        if let Some((record, secret)) = prepared {
            return Ok((record.clone(), is_kept.then(|| secret.clone())));
        }
        let (record, release) = open_record(cluster, &self.case.sources[index].header).await?;
        let convert = || revision_in(&self.case.namespace, release).convert(converter.served(), &self.live);
        Ok((record, is_kept.then(convert).transpose()?.map(|converted| converted.secret)))
    }

    async fn stand_in(&self, cluster: &Cluster, converter: &Converter, index: usize) -> Result<Value> {
        let release = match &self.outputs[index].prepared {
            Some((record, _)) => record.release()?,
            None => open_record(cluster, &self.case.sources[index].header).await?.1,
        };
        Ok(revision_in(&self.case.namespace, stand_in(release)).convert(converter.served(), &self.live)?.secret)
    }
}

/// Helm 3 keeps all of a release's records in one namespace.
fn revision_in(namespace: &str, release: Release) -> Revision {
    Revision::read(Release { namespace: namespace.to_owned(), ..release })
}

/// Anything else under that name is one of the release's records, or someone's own and so left alone.
async fn missing_placeholders(cluster: &Cluster, history: &History) -> Result<Vec<Medium>> {
    let mut missing = Vec::new();
    for medium in Medium::BOTH {
        let held = store::find(cluster, medium, &history.tiller_namespace, &placeholder::name(&history.name)).await?;
        missing.extend(held.is_none_or(|held| held.header.is_tillers()).then_some(medium));
    }
    Ok(missing)
}
