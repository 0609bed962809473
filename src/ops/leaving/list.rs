//! `releases`: every Helm 2 release, and what stands between it and Helm 3.

use anyhow::{Result, bail};
use serde::Serialize;

use super::migrate::outlives_its_records;
use crate::cluster::{Cluster, Namespaces, kinds};
use crate::concurrent;
use crate::names::is_dns_label;
use crate::ops::conversion::Converter;
use crate::release::destination::LiveObjects;
use crate::release::finding::ReleaseFinding;
use crate::release::hazards;
use crate::release::helm2::{Release, Status};
use crate::release::record::Header;
use crate::release::revision::Revision;
use crate::store::{self, History, Outlines, ReleaseInBothHelms, State, StoreSnapshot, UnfinishedMoves, helm3};
use crate::text::{explain, shell_word};

const AT_ONCE: usize = 4;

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
    pub findings: Vec<ReleaseFinding>,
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

impl Listed {
    /// Whether nothing was found for which `migrate` refuses a release.
    pub fn is_ready(&self) -> bool {
        let is_refused = |finding: &ReleaseFinding| {
            ["unreadable", "pending", "missing-namespace", "unfinished"].contains(&finding.rule)
        };
        self.state == ListedState::Helm2 && !self.findings.iter().any(is_refused)
    }
}

pub async fn run(cluster: &Cluster, namespaces: Namespaces<'_>) -> Result<Vec<Listed>> {
    let mut stores = Outlines::read(cluster, namespaces).await.complete()?;
    let moves = UnfinishedMoves::read(cluster, namespaces).await?;
    for records in &mut stores {
        records.note_move(&moves);
    }
    let histories: Vec<(&StoreSnapshot, &History)> =
        stores.iter().flat_map(|records| records.releases().map(move |history| (records, history))).collect();
    if let (Namespaces::One(namespace), []) = (namespaces, histories.as_slice()) {
        if let Some(unfinished) = moves.found.first() {
            bail!("{unfinished}. To finish it: {}", unfinished.command());
        }
        store::explain_absence(cluster, namespace, None).await?;
    }
    let converter = Converter::new(cluster).await?;
    concurrent::each(AT_ONCE, histories, async |(records, history)| {
        let mut listed = inspect(cluster, &converter, history).await?;
        listed.findings.extend(records.unfinished_move.iter().map(|unfinished| {
            ReleaseFinding::new("unfinished", format!("Namespace {}", records.namespace), unfinished.to_string())
                .with_fix(unfinished.command())
        }));
        Ok(listed)
    })
    .await
}

async fn inspect(cluster: &Cluster, converter: &Converter, history: &History) -> Result<Listed> {
    let newest = history.newest();
    let mut listed = Listed {
        name: history.name.clone(),
        namespace: String::new(),
        tiller_namespace: history.tiller_namespace.clone(),
        chart: String::new(),
        revision: newest.revision(),
        status: newest.status().name(),
        state: match history.state() {
            State::Diverged => ListedState::Diverged,
            _ if history.live.is_empty() => ListedState::Migrated,
            _ => ListedState::Helm2,
        },
        findings: Vec::new(),
    };
    let Some(mut release) = read(cluster, newest, &mut listed.findings).await? else { return Ok(listed) };
    (listed.namespace, listed.chart) = (release.namespace.clone(), release.chart_label());
    match listed.state {
        ListedState::Migrated => {
            listed.findings.extend(after_migration(cluster, converter, history, &release.namespace).await);
            return Ok(listed);
        }
        ListedState::Diverged => {
            listed.findings.push(diverged(history));
            return Ok(listed);
        }
        ListedState::Helm2 => {
            listed.findings.extend(unfinished(history, history.state()).into_iter().chain(pending(newest, &release)))
        }
    }
    if matches!(cluster.get(kinds::NAMESPACE, "", &release.namespace).await, Ok(None)) {
        let finding =
            ReleaseFinding::new("missing-namespace", format!("Namespace {}", release.namespace), NO_NAMESPACE);
        listed.findings.push(finding.with_fix(format!("kubectl create namespace {}", shell_word(&release.namespace))));
    }
    if release.status() == Status::Deleted {
        return Ok(listed);
    }
    let current = history.deployed().unwrap_or(newest);
    if current != newest {
        let Some(deployed) = read(cluster, current, &mut listed.findings).await? else { return Ok(listed) };
        release = deployed;
    }
    listed.findings.extend(examine(converter, &Revision::read(release), current).await);
    Ok(listed)
}

/// What the user may not read of Helm 3's side is unknown, and gives no finding.
async fn after_migration(
    cluster: &Cluster,
    converter: &Converter,
    history: &History,
    namespace: &str,
) -> Vec<ReleaseFinding> {
    let (object, mut findings) = (format!("release {}", history.name), Vec::new());
    let migrate = format!("tillerguard migrate -n {} {}", history.tiller_namespace, shell_word(&history.name));
    if history.state() == State::Migrated && !history.has_both_tombstones() {
        let message =
            "it has left Helm 2 and has no tombstone, so a forgotten Helm 2 pipeline could delete its objects";
        findings.push(ReleaseFinding::new("unprotected", &object, message).with_fix(&migrate));
    }
    if !is_dns_label(namespace) {
        return findings;
    }
    let Ok(helm3) = helm3::revisions(cluster, namespace, &history.name).await else { return findings };
    if helm3.is_empty() && has_marked_objects(cluster, converter, history, namespace).await.unwrap_or_default() {
        let message =
            format!("its objects are live and marked as Helm 3's, but Helm 3 has no record of it in {namespace}");
        findings.push(ReleaseFinding::new("helm3-records-gone", &object, message).with_fix(&migrate));
    }
    let release = ReleaseInBothHelms::new(history, namespace, helm3).with_state(cluster).await;
    findings.extend(release.ok().and_then(|release| unfinished(history, release.state())));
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

fn unfinished(history: &History, state: State) -> Option<ReleaseFinding> {
    let (message, fix) = history.unfinished(state)?;
    Some(ReleaseFinding::new("unfinished", format!("release {}", history.name), message).with_fix(fix))
}

async fn read(cluster: &Cluster, header: &Header, findings: &mut Vec<ReleaseFinding>) -> Result<Option<Release>> {
    // It only reads, so a record that Tiller has rewritten since the list will do.
    let record = store::find(cluster, header.medium, &header.namespace, &header.name).await?;
    Ok(record.and_then(|record| record.release().map_err(|error| findings.push(unreadable(header, &error))).ok()))
}

async fn examine(converter: &Converter, revision: &Revision, header: &Header) -> Vec<ReleaseFinding> {
    let served = converter.served();
    let mut live = LiveObjects::default();
    let needed = revision.manifest.objects().filter(|object| hazards::needs_live_object(object));
    // For someone who may read only the records, the manifest stands in for the live objects.
    let _ = converter.fetch(converter.places(needed, &revision.release.namespace), &mut live).await;

    let migrate = format!("tillerguard migrate -n {} {}", header.namespace, shell_word(header.release()));
    let removed = hazards::removed_apis(revision, served).into_iter().map(|finding| finding.with_fix(&migrate));
    let fault = revision.manifest.check().and_then(|()| revision.convert(served, &live)).err();
    let fault = fault.map(|error| unreadable(header, &error));
    fault.into_iter().chain(removed).chain(hazards::of(revision, served, &live)).collect()
}

fn unreadable(header: &Header, error: &anyhow::Error) -> ReleaseFinding {
    let message = explain(error).trim_start_matches(&format!("{header} can't be read: ")).to_owned();
    let fix = format!("restore it from a backup, or {}", back_up_and_delete(header));
    ReleaseFinding::new("unreadable", header.to_string(), message).with_fix(fix)
}

fn pending(header: &Header, release: &Release) -> Option<ReleaseFinding> {
    release.status().is_pending().then(|| {
        let message = format!("it is {}: Tiller is at work on it, or was stopped midway", release.status().name());
        let fix = format!("wait; if Tiller has given up, {}", back_up_and_delete(header));
        ReleaseFinding::new("pending", header.to_string(), message).with_fix(fix)
    })
}

fn diverged(history: &History) -> ReleaseFinding {
    let message = "Helm 2 has written to this release since it left; never purge it there, which would delete \
                   the workload";
    let fix = format!(
        "stop what still runs Helm 2, then {}",
        store::back_up_and_delete(&history.tiller_namespace, &history.live)
    );
    ReleaseFinding::new("diverged", history.newest().to_string(), message).with_fix(fix)
}

fn back_up_and_delete(header: &Header) -> String {
    store::back_up_and_delete(&header.namespace, std::slice::from_ref(header))
}

const NO_NAMESPACE: &str = "it does not exist, and Helm 3 keeps a release's records in the release's namespace";
