//! Which storage a namespace's Tillers read, and the records that are in doubt once one has been put back by hand.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};

use crate::cluster::inventory::{Inventory, TillerWorkload, storage_of};
use crate::cluster::kinds::{self, kind_of};
use crate::cluster::{Cluster, label};
use crate::finding::Command;
use crate::names::{MODE_LABEL, MOVED_LABEL};
use crate::policy::Mode;
use crate::release::record::{Header, Medium, ORIGINAL_ANNOTATION};

/// Which storage the Tillers read.
#[derive(Clone, Default)]
pub struct StorageInUse {
    /// What their pods read.
    pub running: BTreeSet<Medium>,
    /// What their pods read or, with no pod, what their templates say.
    pub latest: BTreeSet<Medium>,
}

impl StorageInUse {
    pub fn of(tillers: &[TillerWorkload]) -> Self {
        let medium = |pod| storage_of(pod).and_then(Medium::of);
        let pods = tillers.iter().flat_map(TillerWorkload::running);
        let running: BTreeSet<Medium> = pods.filter_map(medium).collect();
        let templates = tillers.iter().map(TillerWorkload::template).filter_map(medium);
        Self { latest: if running.is_empty() { templates.collect() } else { running.clone() }, running }
    }

    /// Fails on a record whose other copy is gone, when that may or may not have been a purge.
    pub fn ensure_no_doubt<'a>(&self, namespace: &str, records: impl Iterator<Item = &'a Header>) -> Result<()> {
        let records: BTreeMap<(Medium, &str), &Header> =
            records.map(|header| ((header.medium, header.name.as_str()), header)).collect();
        for medium in Medium::BOTH {
            let other = medium.other();
            let alone = |is_wanted: fn(&Header) -> bool| {
                let alone =
                    records.iter().filter(|((own, name), _)| *own == medium && !records.contains_key(&(other, *name)));
                alone.filter(|(_, header)| is_wanted(header)).map(|((_, name), _)| *name).collect::<Vec<_>>()
            };
            let choice = |names: &[&str], verb, mark: &str| {
                let kubectl = |verb| Command::kubectl_in(namespace, verb).arg(kind_of(medium).plural).args(names);
                let keep = kubectl(verb).arg(format!("{mark}-"));
                format!("so nothing was changed. To keep them: {keep}; if they were purged: {}", kubectl("delete"))
            };
            let shown = alone(Header::is_moved);
            ensure!(
                shown.is_empty() || !self.running.contains(&medium),
                "Tiller is running on {medium}s that are marked as moved, and whose copies are gone, {}",
                choice(&shown, "label", MOVED_LABEL)
            );
            let hidden = alone(|header| !header.is_moved() && header.has_original());
            ensure!(
                hidden.is_empty() || self.latest != [other].into(),
                "Tiller is back on {other}s, and some have been deleted whose copies remain, {}",
                choice(&hidden, "annotate", ORIGINAL_ANNOTATION)
            );
        }
        Ok(())
    }
}

/// What the Tillers of `namespace` read, or what its mode would make the next one read. `None` if nothing says.
pub async fn medium_in_use(cluster: &Cluster, namespace: &str) -> Result<Option<Medium>> {
    let object = cluster.get(kinds::NAMESPACE, "", namespace).await?;
    let object = object.with_context(|| format!("namespace {namespace} does not exist: create it first"))?;
    let is_repaired = label(&object, MODE_LABEL) == Mode::Repair.to_string();
    let mut read = BTreeSet::new();
    for tiller in Inventory::take(cluster, namespace).await?.complete(namespace)? {
        let medium = storage_of(tiller.pods.first().unwrap_or(tiller.template())).and_then(Medium::of);
        let medium = medium.with_context(|| format!("{} reads neither ConfigMaps nor Secrets", tiller.describe()))?;
        read.insert(if tiller.pods.is_empty() && is_repaired { Medium::Secret } else { medium });
    }
    ensure!(
        read.len() <= 1,
        "one Tiller in {namespace} reads ConfigMaps and another Secrets: delete one of them first"
    );
    Ok(read.pop_first().or(is_repaired.then_some(Medium::Secret)))
}
