//! The records of one namespace, each beside its namesake in the other storage.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

use super::history::History;
use super::read;
use crate::cluster::Cluster;
use crate::release::record::{DIGEST_ANNOTATION, Header, Medium, ORIGINAL_ANNOTATION, ReleaseRecord, TILLERS_OWN};

#[derive(Clone, Default)]
pub struct Stock {
    pub namespace: String,
    pub pairs: BTreeMap<String, Pair>,
    /// They have Tiller's label, and no release in them.
    pub impostors: Vec<Header>,
    /// The names of the objects that are not Tiller's.
    pub taken: BTreeSet<(Medium, String)>,
}

#[derive(Clone, Default)]
pub struct Pair {
    pub config_map: Option<Summary>,
    pub secret: Option<Summary>,
    /// Whether both are there and hold the same revision, if perhaps with another status.
    pub are_alike: bool,
}

/// A record without its content.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub header: Header,
    pub digest: String,
    pub is_immutable: bool,
}

impl Stock {
    pub async fn read(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let mut stock = Self { namespace: namespace.to_owned(), ..Self::default() };
        for medium in Medium::BOTH {
            let add = |record: ReleaseRecord| {
                stock.add(&record);
                Ok(())
            };
            read::for_each(cluster, medium, namespace, TILLERS_OWN, add)
                .await
                .context("can't list the release records")?;
            let names = read::names_in_use(cluster, medium, namespace).await?;
            stock.taken.extend(names.into_iter().map(|name| (medium, name)));
        }
        for pair in stock.pairs.values_mut() {
            if let Pair { config_map: Some(one), secret: Some(other), are_alike: false } = pair {
                let one = read::fetch(cluster, &one.header).await?;
                pair.are_alike = one.stands_in_for(&read::fetch(cluster, &other.header).await?);
            }
        }
        Ok(stock)
    }

    pub fn add(&mut self, record: &ReleaseRecord) {
        let Header { medium, name, .. } = &record.header;
        if record.payload().is_none() {
            self.taken.insert((*medium, name.clone()));
            return self.impostors.push(record.header.clone());
        }
        let pair = self.pairs.entry(name.clone()).or_default();
        let summary = Summary::of(record);
        pair.are_alike = pair.get(medium.other()).is_some_and(|other| other.digest == summary.digest);
        *if *medium == Medium::Secret { &mut pair.secret } else { &mut pair.config_map } = Some(summary);
    }

    pub fn records(&self) -> impl Iterator<Item = &Header> {
        self.pairs.values().flat_map(|pair| [&pair.config_map, &pair.secret]).flatten().map(|summary| &summary.header)
    }

    /// Fails with `Stale` if a record has come, changed or gone.
    pub async fn confirm_unchanged(&self, cluster: &Cluster) -> Result<()> {
        read::confirm_unchanged(cluster, &self.namespace, self.records().chain(&self.impostors)).await
    }

    pub fn histories(&self) -> Vec<History> {
        History::group(self.records().cloned().collect())
    }
}

impl Pair {
    pub fn get(&self, medium: Medium) -> Option<&Summary> {
        if medium == Medium::Secret { &self.secret } else { &self.config_map }.as_ref()
    }
}

impl Summary {
    pub fn of(record: &ReleaseRecord) -> Self {
        Self { header: record.header.clone(), digest: record.digest(), is_immutable: record.is_immutable }
    }

    /// Whether it still holds what `setup` found in it, or wrote.
    pub fn is_intact(&self) -> bool {
        self.header.annotation(DIGEST_ANNOTATION) == self.digest
    }

    /// Whether it was copied from `other` and has not changed, so that any difference is news in `other`.
    pub fn is_behind(&self, other: &Self) -> bool {
        self.is_intact() && (self.header.is_moved() || self.header.annotation(ORIGINAL_ANNOTATION) == other.header.uid)
    }
}
