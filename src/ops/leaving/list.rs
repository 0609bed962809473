//! `releases`: every Helm 2 release, and what stands between it and Helm 3.

use anyhow::Result;
use serde::Serialize;

use crate::cluster::{Cluster, kinds};
use crate::concurrent;
use crate::ops::conversion::Converter;
use crate::release::destination::LiveObjects;
use crate::release::finding::ReleaseFinding;
use crate::release::hazards;
use crate::release::helm2::{Release, Status};
use crate::release::record::Header;
use crate::release::revision::Revision;
use crate::store::{self, History, Outlines, State, StoreSnapshot};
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
        let is_refused =
            |finding: &ReleaseFinding| ["unreadable", "pending", "missing-namespace"].contains(&finding.rule);
        self.state == ListedState::Helm2 && !self.findings.iter().any(is_refused)
    }
}

/// An empty namespace means all.
pub async fn run(cluster: &Cluster, namespace: &str) -> Result<Vec<Listed>> {
    let stores = Outlines::read(cluster, namespace).await.complete()?;
    let histories: Vec<&History> = stores.iter().flat_map(StoreSnapshot::releases).collect();
    if !namespace.is_empty() && histories.is_empty() {
        store::explain_absence(cluster, namespace, None).await?;
    }
    let converter = Converter::new(cluster).await?;
    concurrent::each(AT_ONCE, histories, async |history| inspect(cluster, &converter, history).await).await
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
        ListedState::Migrated => return Ok(listed),
        ListedState::Diverged => {
            listed.findings.push(diverged(history));
            return Ok(listed);
        }
        ListedState::Helm2 => listed.findings.extend(pending(newest, &release)),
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
    let message = "Helm 2 has written to this release since it was migrated; never purge it there, which would delete \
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
