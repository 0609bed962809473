//! `history`: the calls in the Tillers' journals.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::cluster::inventory::{Inventory, TillerWorkload, labels_of};
use crate::cluster::{Cluster, Namespaces, kinds, name_of};
use crate::concurrent;
use crate::ledger::journal::Entry;
use crate::ledger::route::LedgerRoute;
use crate::names::SYSTEM_NAMESPACE;
use crate::plan::Console;
use crate::survey::history;

pub struct Request {
    /// `None` for every namespace that has a Tiller, or has had one.
    pub namespace: Option<String>,
    pub release: Option<String>,
    pub user: Option<String>,
    pub since: Option<Duration>,
}

#[derive(Default)]
pub struct Found {
    /// Each with its Tiller's namespace, oldest first.
    pub calls: Vec<(String, Entry)>,
    /// The time from which every change is on record, if earlier ones may be missing.
    pub changes_whole_since: Option<Timestamp>,
    pub refusals_whole_since: Option<Timestamp>,
}

impl Request {
    pub async fn read(&self, cluster: &Cluster, console: &dyn Console) -> Result<Found> {
        let namespaces = match &self.namespace {
            Some(namespace) => [namespace.clone()].into(),
            None => tiller_namespaces(cluster).await?,
        };
        let read = async |namespace: String| {
            let found = history::read(cluster, &namespace, self.release.as_deref(), self.since, console).await?;
            Ok((namespace, found))
        };
        let mut all = Found::default();
        for (namespace, found) in concurrent::all(namespaces, read).await? {
            let wanted =
                found.calls.into_iter().filter(|call| self.user.as_ref().is_none_or(|user| *user == call.user));
            all.calls.extend(wanted.map(|call| (namespace.clone(), call)));
            all.changes_whole_since = all.changes_whole_since.max(found.changes_whole_since);
            all.refusals_whole_since = all.refusals_whole_since.max(found.refusals_whole_since);
        }
        if all.calls.is_empty() && LedgerRoute::open(cluster).await? == LedgerRoute::Direct {
            ensure!(
                cluster.get_metadata(kinds::NAMESPACE, "", SYSTEM_NAMESPACE).await?.is_some(),
                "there is no history to look at, since namespace {SYSTEM_NAMESPACE} does not exist. If uninstall has \
                 destroyed it, the calls are in the files of its --backup-dir"
            );
        }
        all.calls.sort_by_key(|(_, call)| call.time);
        Ok(all)
    }
}

/// A namespace that a Tiller has left keeps one of our labels.
async fn tiller_namespaces(cluster: &Cluster) -> Result<BTreeSet<String>> {
    let mut labelled = cluster.list(kinds::NAMESPACE.all_in(Namespaces::All).metadata()).await?;
    labelled.retain(|namespace| labels_of(namespace).keys().any(|key| key.starts_with("tillerguard.dev/")));
    let tillers = Inventory::take(cluster, Namespaces::All).await?.complete("the cluster")?;
    let names = labelled.iter().map(name_of).chain(tillers.iter().map(TillerWorkload::namespace));
    Ok(names.filter(|name| *name != SYSTEM_NAMESPACE).map(str::to_owned).collect())
}
