//! Finding the releases that a user names, or the reason why they are not there.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::{History, Outlines, StoreSnapshot, fetch};
use crate::cluster::inventory::{Inventory, storage_of};
use crate::cluster::{Cluster, Namespaces};
use crate::concurrent;
use crate::finding::{Command, Fix};
use crate::release::record::Header;
use crate::text::shell_word;
use crate::tiller::Storage;

impl StoreSnapshot {
    /// Fails unless it has each of these releases. With no name, it fails if it has none and there is a cause.
    pub async fn ensure_has(&self, cluster: &Cluster, names: &[String]) -> Result<()> {
        let is_held = |name: &str| self.releases().any(|history| history.name == name);
        let Some(missing) = names.iter().find(|name| !is_held(name)) else {
            return if self.releases().next().is_some() {
                Ok(())
            } else {
                explain_absence(cluster, &self.namespace, None).await
            };
        };
        let quoted = shell_word(missing);
        if let Some(departure) = self.history(missing).and_then(History::departure) {
            bail!("{quoted} {}, and {} holds only its tombstone", departure.describe(), self.namespace);
        }
        if let Some((release, number)) = missing.rsplit_once(".v")
            && number.parse::<u32>().is_ok()
            && is_held(release)
        {
            bail!("{quoted} names the record of one revision. Give the release's name: {}", shell_word(release));
        }
        explain_absence(cluster, &self.namespace, Some(missing)).await?;
        bail!("the Tiller of {} has no release {quoted}; see {}", self.namespace, Command::ours("releases -A"))
    }

    /// The releases whose newest record names this namespace. Fails if there is none.
    pub async fn names_deployed_in(&self, cluster: &Cluster, namespace: &str) -> Result<Vec<String>> {
        let name_if_there = async |history: &History| {
            let release = fetch(cluster, history.newest()).await?.release();
            Ok(release.is_ok_and(|release| release.namespace == namespace).then(|| history.name.clone()))
        };
        let names: Vec<String> =
            concurrent::each(8, self.releases(), name_if_there).await?.into_iter().flatten().collect();
        if names.is_empty() {
            let list = Command::ours_in(&self.namespace, "releases");
            bail!("none of these releases is deployed in {namespace}. To see where they are: {list}");
        }
        Ok(names)
    }
}

/// Fails if it finds out why a namespace lacks this release, or any. It looks only as far as the user's rights reach.
pub async fn explain_absence(cluster: &Cluster, namespace: &str, name: Option<&str>) -> Result<()> {
    for records in Outlines::read(cluster, namespace).await.by_namespace.values() {
        let mut meant = records.histories().filter(|history| name.is_none_or(|name| history.name == name));
        meant.try_for_each(|history| history.ensure_finished(history.state()))?;
    }
    for workload in Inventory::take(cluster, namespace).await?.tillers {
        let tiller = workload.describe();
        if let Some(storage @ (Storage::Sql | Storage::Memory)) = storage_of(workload.template()) {
            bail!("{tiller} has {storage} storage, and only releases in ConfigMaps or Secrets can be read");
        }
        match workload.release_namespace() {
            Some(store) if store != namespace => bail!("{tiller} keeps its releases in {store}: give -n {store}"),
            _ if name.is_none() => return Ok(()),
            _ => {}
        }
    }
    let mut tillers = BTreeSet::new();
    for history in
        Outlines::read(cluster, Namespaces::All).await.by_namespace.values().flat_map(StoreSnapshot::releases)
    {
        let deploys_here = async || {
            let release = fetch(cluster, history.newest()).await.and_then(|record| record.release());
            release.is_ok_and(|release| release.namespace == namespace)
        };
        let is_meant = match name {
            Some(name) => history.name == name,
            None => !tillers.contains(&history.tiller_namespace) && deploys_here().await,
        };
        tillers.extend(is_meant.then(|| history.tiller_namespace.clone()));
    }
    if !tillers.is_empty() {
        let what = name.map_or("the releases that deploy there".into(), |name| format!("release {}", shell_word(name)));
        let tillers = Vec::from_iter(tillers).join(" or -n ");
        bail!("-n takes Tiller's namespace, and {namespace} does not hold the records of {what}: give -n {tillers}");
    }
    cluster.ensure_namespace(namespace).await
}

/// Advice for records that only their owner can judge to be worthless.
pub fn back_up_and_delete(lead: &str, headers: &[Header]) -> Fix {
    let Some(Header { namespace, name, .. }) = headers.first() else { return lead.into() };
    let export = Command::ours_in(namespace, "releases export").words("--file").arg(format!("before-{name}.jsonl"));
    let names = headers.iter().map(|header| format!("{}/{}", header.medium.to_string().to_lowercase(), header.name));
    Fix::after(format!("{lead} run"), Fix::run([export, Command::kubectl("delete -n").arg(namespace).args(names)]))
}

impl Header {
    /// A kubectl command on this record.
    pub fn kubectl(&self, verb: &'static str) -> Command {
        Command::kubectl_in(&self.namespace, verb).args([&self.medium.to_string().to_lowercase(), &self.name])
    }
}
