//! The releases to rehearse, and each as Helm 3 sees it once it is migrated.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::cluster::{Cluster, kinds};
use crate::names::is_dns_label;
use crate::ops::conversion::Converter;
use crate::release::destination::LiveObjects;
use crate::release::helm2::{Release, Status};
use crate::release::helm3::Helm3Record;
use crate::release::record::{Header, Medium};
use crate::release::revision::Revision;
use crate::store::{self, History, State};
use crate::text::shell_word;

pub enum Candidate {
    OfTiller(History),
    /// Only Helm 3 has records of it.
    Retired {
        name: String,
        namespace: String,
    },
}

pub enum Source {
    Upgrade(Box<Upgrade>),
    Skipped(&'static str),
}

pub struct Upgrade {
    pub namespace: String,
    /// Helm 2's revision, for its chart and values.
    pub stored: Option<Release>,
    /// The Secret of the Helm 3 record that the upgrade starts from.
    pub current: Value,
    /// `None` once the release is migrated.
    pub overlay: Option<Overlay>,
}

/// What `migrate` would write.
pub struct Overlay {
    /// Helm 3's Secrets. An upgrade reads only the newest and the deployed one.
    pub records: Vec<Value>,
    /// The API path of each live object, and the merge patch that marks it as Helm 3's.
    pub marks: Vec<(String, Value)>,
}

/// With no name, all of Tiller's releases.
pub async fn find(cluster: &Cluster, namespace: &str, names: &[String], has_chart: bool) -> Result<Vec<Candidate>> {
    let histories = store::histories(cluster, namespace).await?;
    if let [name] = names
        && !histories.iter().any(|history| history.name == *name)
        && let Some(namespace) = helm3_namespace(cluster, namespace, name).await?
    {
        ensure!(has_chart, "only Helm 3 has records of {name}, and they don't hold the whole chart: give --chart");
        return Ok(vec![Candidate::Retired { name: name.clone(), namespace }]);
    }
    let named = store::named(cluster, namespace, &histories, names).await?;
    Ok(named.into_iter().cloned().map(Candidate::OfTiller).collect())
}

impl Candidate {
    pub fn name(&self) -> &str {
        match self {
            Self::OfTiller(History { name, .. }) | Self::Retired { name, .. } => name,
        }
    }

    pub async fn read(&self, cluster: &Cluster, converter: &Converter, has_chart: bool) -> Result<Source> {
        let history = match self {
            Self::OfTiller(history) => history,
            Self::Retired { name, namespace } => return migrated(cluster, namespace, name, None).await,
        };
        let newest = store::fetch(cluster, history.newest()).await?.release()?;
        let namespace = newest.namespace.clone();
        ensure!(is_dns_label(&namespace), "{} names no valid namespace", history.newest());
        let deployed = match history.deployed().filter(|deployed| *deployed != history.newest()) {
            Some(header) => Some(store::fetch(cluster, header).await?.release()?),
            None => None,
        };
        match history.state() {
            State::Migrated => {
                let stored = (!has_chart).then(|| deployed.unwrap_or(newest));
                migrated(cluster, &namespace, &history.name, stored).await
            }
            _ if matches!(newest.status(), Status::Deleted | Status::Deleting) => Ok(Source::Skipped("it is deleted")),
            state => {
                let is_namespace_gone = matches!(cluster.get(kinds::NAMESPACE, "", &namespace).await, Ok(None));
                let obstacle = match state {
                    State::Diverged => "Helm 2 has written to it since it was migrated",
                    _ if newest.status().is_pending() => "Tiller is at work on it, or was stopped midway",
                    _ if is_namespace_gone => "its namespace does not exist",
                    _ if !helm3_records(cluster, &namespace, &history.name).await?.is_empty() => {
                        "both Helms have records of this name"
                    }
                    _ => return as_if_migrated(converter, newest, deployed).await,
                };
                let (tiller, name) = (&history.tiller_namespace, shell_word(&history.name));
                bail!("{obstacle}. For what to do, run: tillerguard migrate -n {tiller} {name} --dry-run")
            }
        }
    }
}

async fn as_if_migrated(converter: &Converter, newest: Release, older_deployed: Option<Release>) -> Result<Source> {
    let (name, namespace) = (newest.name.clone(), newest.namespace.clone());
    let (mut records, mut live) = (Vec::new(), LiveObjects::default());
    let mut convert = async |release: Release| {
        let revision = Revision::read(Release { namespace: namespace.clone(), ..release });
        converter.look_up(&revision, &mut live).await?;
        let secret = revision.convert(converter.served(), &live)?.secret;
        records.push(secret.clone());
        anyhow::Ok((revision, secret))
    };
    let (mut revision, mut current) = convert(newest).await?;
    if let Some(deployed) = older_deployed {
        (revision, current) = convert(deployed).await?;
    }
    let mut marks = Vec::new();
    if revision.release.status() == Status::Deployed {
        let mark = json!({"metadata": {
            "labels": {"app.kubernetes.io/managed-by": "Helm"},
            "annotations": {"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": namespace},
        }});
        for found in converter.live_objects(&revision, &mut live).await? {
            marks.extend(found.object.map(|_| (found.path, mark.clone())));
        }
    }
    let (stored, overlay) = (Some(revision.release), Some(Overlay { records, marks }));
    Ok(Source::Upgrade(Box::new(Upgrade { namespace, stored, current, overlay })))
}

/// `stored` is Helm 2's current revision, if the upgrade is to its chart.
async fn migrated(cluster: &Cluster, namespace: &str, name: &str, stored: Option<Release>) -> Result<Source> {
    let records = helm3_records(cluster, namespace, name).await?;
    let Some(newest) = records.last().filter(|newest| newest.label("status") != "uninstalled") else {
        return Ok(Source::Skipped("it is uninstalled"));
    };
    let current = records.iter().rfind(|record| record.label("status") == "deployed").unwrap_or(newest);
    let current = store::fetch(cluster, current).await?.to_object();
    if let Some(stored) = &stored
        && !Helm3Record::of_secret(&current)?.is_revision(stored)
    {
        return Ok(Source::Skipped("Helm 3 has upgraded it already; give --chart to rehearse its next upgrade"));
    }
    Ok(Source::Upgrade(Box::new(Upgrade { namespace: namespace.to_owned(), stored, current, overlay: None })))
}

/// Oldest first. An empty namespace means all.
async fn helm3_records(cluster: &Cluster, namespace: &str, name: &str) -> Result<Vec<Header>> {
    if !name.split('.').all(is_dns_label) {
        return Ok(Vec::new());
    }
    let records = store::headers(cluster, Medium::Secret, namespace, &format!("owner=helm,name={name}")).await;
    let mut records = records.context("Helm 3's records are Secrets in the release's namespace")?;
    records.sort_by_key(|record| record.label("version").parse::<u32>().unwrap_or_default());
    Ok(records)
}

/// `given` if the release is there, or else the only namespace that has it, as far as the user's rights reach.
async fn helm3_namespace(cluster: &Cluster, given: &str, name: &str) -> Result<Option<String>> {
    for scope in [given, ""] {
        let records = helm3_records(cluster, scope, name).await.unwrap_or_default();
        let found = Vec::from_iter(records.into_iter().map(|record| record.namespace).collect::<BTreeSet<_>>());
        match found.as_slice() {
            [] => {}
            [only] => return Ok(Some(only.clone())),
            _ => bail!("Helm 3 has several releases named {name}: give -n {}", found.join(" or -n ")),
        }
    }
    Ok(None)
}
