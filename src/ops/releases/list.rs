//! `releases`: every Helm 2 release, and what stands between it and Helm 3.

use std::collections::BTreeMap;
use std::slice::from_ref;

use anyhow::{Result, bail};
use prost::Message;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::cluster::inventory::Inventory;
use crate::cluster::{Cluster, NamespaceLabels, Namespaces};
use crate::concurrent::{self, Room};
use crate::finding::{Command, Finding, ObjectRef, Rule};
use crate::names::is_dns_label;
use crate::release::chart_edits::post_rendered;
use crate::release::convert::destination::LiveObjects;
use crate::release::convert::hazards;
use crate::release::convert::revision::Revision;
use crate::release::helm2::{Release, Status};
use crate::release::helm3::Helm3Record;
use crate::release::record::{Header, ReleaseRecord};
use crate::steps::migration::outlives_its_records;
use crate::store::helm3::{Helm3Lists, Helm3Revision};
use crate::store::{
    self, DeployedRecords, History, Outlines, ReleaseInBothHelms, ReleaseState, StoreSnapshot, UnfinishedMoves,
    back_up_and_delete,
};
use crate::survey::conversion::Converter;
use crate::survey::escalation::RightsByStore;
use crate::survey::stored_escalations::StoredEscalations;
use crate::survey::{first_upgrade, unreadable_values};
use crate::text::explain;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub name: String,
    /// Empty, like the chart, if the record can't be read.
    pub namespace: String,
    pub tiller_namespace: String,
    pub chart: String,
    pub revision: u32,
    pub status: &'static str,
    pub state: ListedState,
    #[serde(serialize_with = "without_levels")]
    pub findings: Vec<Finding>,
    /// Whether `migrate` must be told what to do about what escalates.
    #[serde(skip)]
    needs_choice: bool,
}

/// Which Helm has a release, in the words of the report.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ListedState {
    Helm2,
    Migrated,
    Diverged,
}

/// The released form has no level, and no empty fix.
fn without_levels<S: Serializer>(findings: &[Finding], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(findings.iter().map(|Finding { rule, object, message, fix, .. }| {
        let mut finding = json!({"rule": rule, "object": object, "message": message});
        json_patch::merge(&mut finding, &json!({"fix": Some(fix).filter(|fix| !fix.is_empty())}));
        finding
    }))
}

impl Listed {
    /// Whether nothing was found for which `migrate` refuses a release.
    pub fn is_ready(&self) -> bool {
        let is_refused = |finding: &Finding| {
            [Rule::Unreadable, Rule::Pending, Rule::MissingNamespace, Rule::Unfinished, Rule::PurgedElsewhere]
                .contains(&finding.rule)
        };
        self.state == ListedState::Helm2 && !self.needs_choice && !self.findings.iter().any(is_refused)
    }
}

pub async fn run(cluster: &Cluster, namespaces: Namespaces<'_>) -> Result<Vec<Listed>> {
    let rights = async { RightsByStore::read(cluster, Inventory::take(cluster, namespaces).await?).await };
    let (outlines, moves, converter, rights) = tokio::join!(
        Box::pin(Outlines::read(cluster, namespaces)),
        Box::pin(UnfinishedMoves::read(cluster, namespaces)),
        Box::pin(Converter::new(cluster)),
        Box::pin(rights),
    );
    let (mut stores, moves) = (outlines.complete()?, moves?);
    let note = async |records: &mut StoreSnapshot| {
        records.note_move(&moves);
        records.note_retirement(cluster).await
    };
    concurrent::all(&mut stores, note).await?;
    let histories: Vec<(&StoreSnapshot, &History)> =
        stores.iter().flat_map(|records| records.releases().map(move |history| (records, history))).collect();
    if let (Namespaces::One(namespace), []) = (namespaces, histories.as_slice()) {
        if let Some(unfinished) = moves.found.first() {
            bail!("{unfinished}. To finish it: {}", unfinished.command());
        }
        store::explain_absence(cluster, namespace, None).await?;
    }
    let (converter, rights, helm3_lists, room) = (converter?, rights?, Helm3Lists::default(), Room::default());
    let homes = NamespaceLabels::for_up_to(cluster, histories.len()).await;
    let mut unseen: BTreeMap<&str, usize> =
        histories.iter().enumerate().map(|(index, (_, history))| (history.newest().uid.as_str(), index)).collect();
    let list = async |(index, newest): (usize, Option<ReleaseRecord>)| {
        let (records, history): (&StoreSnapshot, _) = histories[index];
        let mut findings = Vec::new();
        let release = newest.and_then(|record| decode(&record, &mut findings));
        room.note(release.as_ref().map_or(0, Message::encoded_len));
        let mut listed = inspect(cluster, &converter, &homes, &helm3_lists, &rights, history, release).await?;
        listed.findings.extend(findings);
        listed.findings.extend(records.unfinished_move.iter().map(|unfinished| {
            Finding::warning(
                Rule::Unfinished,
                ObjectRef::namespace(&records.namespace),
                unfinished.to_string(),
                unfinished.command(),
            )
        }));
        listed.findings.iter_mut().for_each(|finding| finding.advise_prepare(&history.tiller_namespace, &history.name));
        Ok((index, listed))
    };
    // Most releases' newest record is the deployed one.
    let (mut deployed, mut all) = (DeployedRecords::of(cluster, namespaces, &stores)?, BTreeMap::new());
    while let Some(page) = deployed.next_page().await? {
        let newest =
            page.into_iter().filter_map(|record| Some((unseen.remove(record.header.uid.as_str())?, Some(record))));
        all.extend(room.each(newest, &list).await?);
    }
    for page in unseen.into_values().collect::<Vec<_>>().chunks(store::PAGE_OF_RECORDS) {
        let fetch = async |index: &usize| Ok((*index, find(cluster, histories[*index].1.newest()).await?));
        all.extend(room.each(concurrent::all(page, fetch).await?, &list).await?);
    }
    Ok(all.into_values().collect())
}

/// `release` is the newest revision, if that can be read.
async fn inspect(
    cluster: &Cluster,
    converter: &Converter,
    namespaces: &NamespaceLabels,
    helm3_lists: &Helm3Lists,
    rights: &RightsByStore,
    history: &History,
    release: Option<Release>,
) -> Result<Listed> {
    let newest = history.newest();
    let mut listed = Listed {
        name: history.name.clone(),
        namespace: String::new(),
        tiller_namespace: history.tiller_namespace.clone(),
        chart: String::new(),
        revision: newest.revision(),
        status: newest.status().name(),
        state: match history.state() {
            ReleaseState::Diverged => ListedState::Diverged,
            _ if history.live.is_empty() => ListedState::Migrated,
            _ => ListedState::Helm2,
        },
        findings: Vec::new(),
        needs_choice: false,
    };
    let Some(release) = release else { return Ok(listed) };
    (listed.namespace, listed.chart) = (release.namespace.clone(), release.chart_label());
    // Helm 3's stand-in shows that Tiller has only gone on after a migration was stopped.
    let mut state = history.state();
    if state == ReleaseState::Diverged
        && let Some(helm3) = helm3_revisions(cluster, helm3_lists, history, &release.namespace).await
        && let Ok(both) = ReleaseInBothHelms::new(history, &release.namespace, helm3).with_state(cluster).await
        && both.state() == ReleaseState::Migrating
    {
        (state, listed.state) = (ReleaseState::Migrating, ListedState::Helm2);
    }
    match listed.state {
        ListedState::Migrated => {
            let helm3 = helm3_revisions(cluster, helm3_lists, history, &release.namespace).await;
            let is_upgrade_ahead = match &helm3 {
                Some(helm3) => first_upgrade::is_ahead(cluster, history, helm3).await.unwrap_or(true),
                None => true,
            };
            if let Some(helm3) = helm3.as_ref().filter(|_| !is_upgrade_ahead) {
                let still_frozen = frozen_labels(cluster, converter, &release.namespace, helm3).await;
                listed.findings.extend(still_frozen.unwrap_or_default());
            }
            listed.findings.extend(after_migration(cluster, converter, history, &release.namespace, helm3).await);
            if is_upgrade_ahead
                && let Some(revision) = current_revision(cluster, history, release, &mut listed.findings).await?
            {
                let live = converter.look_up_for_hazards(&revision).await;
                listed.findings.extend(hazards::of(&revision, converter.served(), &live));
                add_escalations(cluster, converter, rights, history, &revision, &mut listed).await?;
            }
            return Ok(listed);
        }
        ListedState::Diverged => {
            listed.findings.push(diverged(history));
            return Ok(listed);
        }
        ListedState::Helm2 => {
            listed.findings.extend(history.unfinished(state).into_iter().chain(pending(newest, &release)));
            listed.findings.extend(history.purged_elsewhere());
        }
    }
    if matches!(namespaces.of(cluster, &release.namespace).await, Ok(None)) {
        let (object, create) = (ObjectRef::namespace(&release.namespace), Command::kubectl("create namespace"));
        listed.findings.push(Finding::warning(
            Rule::MissingNamespace,
            object,
            NO_NAMESPACE,
            create.operand(&release.namespace),
        ));
    }
    if let Some(revision) = current_revision(cluster, history, release, &mut listed.findings).await? {
        listed.findings.extend(examine(converter, history, &revision).await);
        add_escalations(cluster, converter, rights, history, &revision, &mut listed).await?;
    }
    Ok(listed)
}

/// The labels that Helm 3's deployed revision has kept only through `post-render`, so that a plain upgrade meets them.
async fn frozen_labels(
    cluster: &Cluster,
    converter: &Converter,
    namespace: &str,
    helm3: &[Helm3Revision],
) -> Result<Vec<Finding>> {
    let Some(deployed) = helm3.iter().rfind(|revision| revision.status == Status::Deployed) else {
        return Ok(Vec::new());
    };
    let record = Helm3Record::of_secret(&store::fetch(cluster, &deployed.header).await?.to_object())?;
    let revision =
        Revision::read(Release { namespace: namespace.into(), manifest: post_rendered(&record), ..<_>::default() });
    let mut findings = hazards::of(&revision, converter.served(), &converter.look_up_for_hazards(&revision).await);
    findings.retain(|finding| finding.rule == Rule::FrozenLabel);
    Ok(findings)
}

async fn add_escalations(
    cluster: &Cluster,
    converter: &Converter,
    rights: &RightsByStore,
    history: &History,
    revision: &Revision,
    listed: &mut Listed,
) -> Result<()> {
    let found = StoredEscalations::read(cluster, converter.served(), rights, history, revision).await?;
    listed.needs_choice = found.needs_choice;
    listed.findings.extend(found.findings);
    Ok(())
}

/// The deployed revision, or else the newest. `None` if the release is deleted, or that record can't be read.
async fn current_revision(
    cluster: &Cluster,
    history: &History,
    newest: Release,
    findings: &mut Vec<Finding>,
) -> Result<Option<Revision>> {
    let release = match history.deployed() {
        _ if newest.status() == Status::Deleted => None,
        Some(deployed) if deployed != history.newest() => read(cluster, deployed, findings).await?,
        _ => Some(newest),
    };
    Ok(release.map(Revision::read))
}

/// `None` if they can't be read.
async fn helm3_revisions(
    cluster: &Cluster,
    lists: &Helm3Lists,
    history: &History,
    namespace: &str,
) -> Option<Vec<Helm3Revision>> {
    if is_dns_label(namespace) { lists.of(cluster, namespace, &history.name).await.ok() } else { None }
}

/// What the user may not read of Helm 3's side is unknown, and gives no finding.
async fn after_migration(
    cluster: &Cluster,
    converter: &Converter,
    history: &History,
    namespace: &str,
    helm3: Option<Vec<Helm3Revision>>,
) -> Vec<Finding> {
    let (migrate, mut findings) = (Command::migrate(&history.tiller_namespace, &history.name), Vec::new());
    if history.state() == ReleaseState::Migrated && !history.has_both_tombstones() {
        let message =
            "it has left Helm 2 and has no tombstone, so a forgotten Helm 2 pipeline could delete its objects";
        findings.push(Finding::warning(Rule::Unprotected, history, message, migrate.clone()));
    }
    let Some(helm3) = helm3 else { return findings };
    if helm3.is_empty() && has_marked_objects(cluster, converter, history, namespace).await.unwrap_or_default() {
        let message =
            format!("its objects are live and marked as Helm 3's, but Helm 3 has no record of it in {namespace}");
        findings.push(Finding::warning(Rule::Helm3RecordsGone, history, message, migrate));
    }
    let release = ReleaseInBothHelms::new(history, namespace, helm3).with_state(cluster).await;
    findings.extend(release.ok().and_then(|release| history.unfinished(release.state())));
    findings
}

async fn has_marked_objects(
    cluster: &Cluster,
    converter: &Converter,
    history: &History,
    namespace: &str,
) -> Result<bool> {
    let Some(deployed) = history.deployed() else { return Ok(false) };
    let revision = Revision::read(store::fetch(cluster, deployed).await?.release()?);
    let objects = converter.live_objects(&revision, &mut LiveObjects::default()).await?;
    Ok(objects
        .iter()
        .filter_map(|live| live.object.as_ref())
        .any(|object| outlives_its_records(object, &history.name, namespace)))
}

async fn read(cluster: &Cluster, header: &Header, findings: &mut Vec<Finding>) -> Result<Option<Release>> {
    Ok(find(cluster, header).await?.and_then(|record| decode(&record, findings)))
}

/// The command only reads, so a record that Tiller has rewritten since the list will do.
async fn find(cluster: &Cluster, header: &Header) -> Result<Option<ReleaseRecord>> {
    store::find(cluster, header.medium, &header.namespace, &header.name).await
}

fn decode(record: &ReleaseRecord, findings: &mut Vec<Finding>) -> Option<Release> {
    record.decode().map_err(|error| findings.push(unreadable(&record.header, &error))).ok()
}

async fn examine(converter: &Converter, history: &History, revision: &Revision) -> Vec<Finding> {
    let header = history.deployed().unwrap_or(history.newest());
    let (served, live) = (converter.served(), converter.look_up_for_hazards(revision).await);
    let mut findings = Vec::new();
    if let Err(error) = revision.manifest.check().and_then(|()| revision.convert(served, &live)) {
        let finding = unreadable(header, &error);
        findings.push(match unreadable_values::fix(&error, history, header.revision()) {
            Some(fix) => finding.with_fix(fix),
            None => finding,
        });
    }
    let migrate = Command::migrate(&header.namespace, header.release());
    for finding in hazards::removed_apis(revision, served) {
        findings.push(if finding.fix.is_empty() { finding.with_fix(migrate.clone()) } else { finding });
    }
    findings.extend(hazards::of(revision, served, &live));
    findings
}

fn unreadable(header: &Header, error: &anyhow::Error) -> Finding {
    let (message, fix) = (explain(error), back_up_and_delete("restore it from a backup, or", from_ref(header)));
    Finding::warning(Rule::Unreadable, header.to_string(), message, fix)
}

fn pending(header: &Header, release: &Release) -> Option<Finding> {
    release.status().is_pending().then(|| {
        let message = format!("it is {}: Tiller is at work on it, or was stopped midway", release.status().name());
        let fix = back_up_and_delete("wait; if Tiller has given up,", from_ref(header));
        Finding::warning(Rule::Pending, header.to_string(), message, fix)
    })
}

fn diverged(history: &History) -> Finding {
    let message = "Helm 2 has written to this release since it left; never purge it there, which would delete \
                   the workload";
    let fix = back_up_and_delete("stop what still runs Helm 2, then", &history.live);
    Finding::warning(Rule::Diverged, history.newest().to_string(), message, fix)
}

const NO_NAMESPACE: &str = "it does not exist, and Helm 3 keeps a release's records in the release's namespace";
