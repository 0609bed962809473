//! One release's way back to Tiller.

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;

use super::case::{Case, SourceRevision, open_record};
use super::context::Surroundings;
use super::marks::{self, Marking};
use super::step::{Change, for_all};
use super::successor::{self, Likeness, stand_in};
use crate::cluster::{Cluster, Right, kinds, unless_untestable};
use crate::ops::conversion::Converter;
use crate::plan::Stale;
use crate::release::destination::LiveObjects;
use crate::release::helm2::{Release, Status};
use crate::release::record::aside::Reason;
use crate::release::record::{Header, Medium};
use crate::release::revision::Revision;
use crate::store::quota::NewObjects;
use crate::store::{self, History, State, kind_of, placeholder};

pub struct Handback {
    case: Case,
    to: Medium,
    markings: Vec<Marking>,
    placeholders: Vec<Header>,
}

impl Handback {
    /// `None` when Tiller has it already. `in_use` is the storage that Tiller reads, if there is a Tiller.
    pub async fn read(context: &Surroundings, history: &History, in_use: Option<Medium>) -> Result<Option<Self>> {
        let cluster = &context.cluster;
        let mut case = match Case::open(context, history).await {
            Err(_) if history.state() == State::Helm2 => return Ok(None),
            case => case?,
        };
        if history.state() == State::Helm2 && !case.may_be_unfinished() {
            return Ok(None);
        }
        let media = case.read_revisions(cluster, async |record, _| Ok(record.header.medium)).await?;
        if history.state() == State::Helm2 && !case.is_unfinished() {
            return Ok(None);
        }
        ensure_unused(&case)?;

        let to = history.live.first().map(|header| header.medium).or(in_use).unwrap_or(media[0]);
        let mut placeholders = Vec::new();
        for medium in Medium::BOTH {
            let held =
                store::find(cluster, medium, &history.tiller_namespace, &placeholder::name(&history.name)).await?;
            placeholders.extend(held.filter(placeholder::is_one).map(|held| held.header));
        }
        let markings = plan_markings(context, &case).await?;
        for_all(&markings, async |marking| unless_untestable(marking.apply(&cluster.dry()).await)).await?;
        Ok(Some(Self { case, to, markings, placeholders }))
    }

    fn set_aside(&self) -> impl DoubleEndedIterator<Item = &SourceRevision> {
        self.case.sources.iter().filter(|source| !source.header.is_tillers())
    }

    /// Returns the stand-in, once Helm 3 can no longer begin an upgrade.
    async fn shut_helm3_out(&self, cluster: &Cluster, converter: &Converter) -> Result<Header> {
        let Case { history, namespace, successors, .. } = &self.case;
        if let Some(there) = successors
            .iter()
            .filter(|successor| successor.fit == Likeness::StandIn)
            .max_by_key(|successor| successor.revision())
        {
            return Ok(there.header.clone());
        }
        let newest = &self.case.newest().header;
        let release = Release { namespace: namespace.clone(), ..open_record(cluster, newest).await?.1 };
        let (revision, mut live) = (Revision::read(stand_in(release)), LiveObjects::default());
        converter.look_up(&revision, &mut live).await?;
        let secret = revision.convert(converter.served(), &live)?.secret;
        let over = self.case.successor(newest.revision()).map(|successor| &successor.header);
        let written = successor::put(cluster, secret, over).await?;
        let now =
            store::headers(cluster, Medium::Secret, namespace, &format!("owner=helm,name={}", history.name)).await?;
        if now.len() != successors.len() + usize::from(over.is_none()) {
            bail!(Stale(format!("the Helm 3 release {namespace}/{}", history.name)));
        }
        Ok(written)
    }

    async fn restore(&self, cluster: &Cluster, source: &SourceRevision) -> Result<()> {
        let record = open_record(cluster, &source.header).await?.0;
        store::create_verified(cluster, &record.placed_in(self.to, &self.case.history.tiller_namespace)).await.map(drop)
    }

    async fn drop_set_aside(&self, cluster: &Cluster, header: &Header) -> Result<()> {
        let record = store::fetch(cluster, header).await?.taken_back()?;
        let copy = store::find(cluster, self.to, &header.namespace, &record.header.name).await?;
        if !copy.is_some_and(|copy| copy.header.is_tillers() && copy.stands_in_for(&record)) {
            store::set_aside(cluster, &record, Reason::Stale).await?;
        }
        store::delete(cluster, header).await
    }
}

/// Fails once Helm 3 has upgraded, rolled back or uninstalled the release.
fn ensure_unused(case: &Case) -> Result<()> {
    case.ensure_not_diverged()?;
    let (name, namespace) = (&case.history.name, &case.namespace);
    let is_as_written =
        |fit: Likeness| fit == Likeness::Untouched || (case.is_unfinished() && fit != Likeness::Foreign);
    ensure!(!case.successors.is_empty(), "Helm 3 has uninstalled it, so Tiller's records no longer describe anything");
    ensure!(
        case.successors.iter().all(|successor| is_as_written(successor.fit))
            && (case.is_unfinished() || case.successor(case.newest().header.revision()).is_some()),
        "Helm 3 has upgraded, rolled back or uninstalled it, so Tiller's records are out of date; see helm history {name} \
         --namespace {namespace}"
    );
    Ok(())
}

/// Only an object that still has this release's marks is changed.
async fn plan_markings(context: &Surroundings, case: &Case) -> Result<Vec<Marking>> {
    let deployed = case.sources.iter().rfind(|source| source.status == Status::Deployed);
    // Nothing is marked before the records are set aside, or after they have been given back.
    let Some(deployed) = deployed.filter(|_| !case.history.migrated.is_empty()) else { return Ok(Vec::new()) };
    let revision = Revision::read(open_record(&context.cluster, &deployed.header).await?.1);
    let objects = context.converter.live_objects(&revision, &mut LiveObjects::default()).await?;
    let (earlier, helms) = (marks::earlier(&case.history.migrated), marks::helms(&case.history.name, &case.namespace));
    let mut markings: Vec<Marking> =
        objects.into_iter().filter_map(Marking::of).filter(|marking| marking.from == helms).collect();
    for marking in &mut markings {
        marking.to = earlier.get(marking.uid()).unwrap_or(&marking.from).clone();
    }
    markings.retain(|marking| marking.from != marking.to);
    Ok(markings)
}

#[async_trait(?Send)]
impl Change for Handback {
    fn case(&self) -> &Case {
        &self.case
    }

    fn describe(&self) -> Vec<String> {
        vec![format!(
            "give {} back to Tiller: delete {} Helm 3 records in {}, unmark {} objects, and restore {} records as {}s",
            self.case.history.name,
            self.case.successors.len(),
            self.case.namespace,
            self.markings.len(),
            self.set_aside().count(),
            self.to
        )]
    }

    fn warnings(&self) -> &[String] {
        &[]
    }

    fn rights(&self) -> Vec<Right> {
        let at_tiller =
            |verb: &str, medium: Medium| Right::new(verb, kind_of(medium), &self.case.history.tiller_namespace, "");
        let mut rights = Right::each(&["update", "delete"], kinds::SECRET, &self.case.namespace, "");
        rights.extend([at_tiller("create", self.to), at_tiller("delete", Medium::Secret)]);
        rights.extend(self.placeholders.iter().map(|header| at_tiller("delete", header.medium)));
        rights.into_iter().chain(self.markings.iter().map(Marking::right)).collect()
    }

    fn new_objects(&self) -> Vec<NewObjects> {
        vec![NewObjects {
            namespace: self.case.history.tiller_namespace.clone(),
            medium: self.to,
            count: self.set_aside().count(),
        }]
    }

    async fn apply(&self, cluster: &Cluster, converter: &Converter) -> Result<()> {
        let stand_in = self.shut_helm3_out(cluster, converter).await?;
        let others = self.case.successors.iter().filter(|successor| successor.header.name != stand_in.name);
        for_all(others, async |successor| store::delete(cluster, &successor.header).await).await?;
        for_all(&self.markings, async |marking| marking.apply(cluster).await).await?;

        // The newest goes first, so Tiller never takes an old revision for current.
        let (first, mut later): (Vec<&SourceRevision>, Vec<&SourceRevision>) =
            self.set_aside().partition(|source| source.header.revision() == 1);
        for_all(later.pop(), async |source| self.restore(cluster, source).await).await?;
        for_all(later, async |source| self.restore(cluster, source).await).await?;
        for_all(&self.placeholders, async |header| store::delete(cluster, header).await).await?;
        for_all(first, async |source| self.restore(cluster, source).await).await?;

        for_all(&self.case.history.migrated, async |header| self.drop_set_aside(cluster, header).await).await?;
        store::delete(cluster, &stand_in).await
    }
}
