//! Reading records, with memory that does not grow with their content.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};

use crate::cluster::kinds::{self, Kind};
use crate::cluster::{Cluster, Query, name_of, parse};
use crate::plan::Stale;
use crate::release::record::{Header, Medium, ReleaseRecord, TILLERS_OWN};

/// The selectors of what a backup holds: Tiller's records, and those that are set aside.
pub const EVERY_RECORD: [(Medium, &str); 3] = [
    (Medium::ConfigMap, TILLERS_OWN),
    (Medium::Secret, TILLERS_OWN),
    (Medium::Secret, "tillerguard.dev/set-aside,OWNER!=TILLER"),
];
/// A record may take 1 MiB.
const PAGE_OF_RECORDS: usize = 25;

pub fn kind_of(medium: Medium) -> Kind {
    match medium {
        Medium::ConfigMap => kinds::CONFIG_MAP,
        Medium::Secret => kinds::SECRET,
    }
}

/// An empty namespace means all.
pub async fn headers(cluster: &Cluster, medium: Medium, namespace: &str, selector: &str) -> Result<Vec<Header>> {
    let mut headers = Vec::new();
    for_each_header(cluster, medium, namespace, selector, |header| headers.push(header)).await?;
    Ok(headers)
}

pub async fn for_each_header(
    cluster: &Cluster,
    medium: Medium,
    namespace: &str,
    selector: &str,
    mut visit: impl FnMut(Header),
) -> Result<()> {
    let query = kind_of(medium).all_in(namespace).labelled(selector).metadata();
    let listed = cluster.for_each(query, |json| parse(json).map(|object| visit(Header::of(medium, &object))));
    listed.await.context("can't list the release records")
}

pub async fn every_header(cluster: &Cluster, namespace: &str) -> Result<Vec<Header>> {
    let mut all = Vec::new();
    for (medium, selector) in EVERY_RECORD {
        all.extend(headers(cluster, medium, namespace, selector).await?);
    }
    Ok(all)
}

pub async fn for_each(
    cluster: &Cluster,
    medium: Medium,
    namespace: &str,
    selector: &str,
    mut visit: impl FnMut(ReleaseRecord) -> Result<()>,
) -> Result<()> {
    let query = Query { page_size: PAGE_OF_RECORDS, ..kind_of(medium).all_in(namespace).labelled(selector) };
    cluster.for_each(query, |json| visit(ReleaseRecord::of(medium, &parse(json)?)?)).await
}

/// The names that objects which are not Tiller's have taken.
pub async fn names_in_use(cluster: &Cluster, medium: Medium, namespace: &str) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    let query = kind_of(medium).all_in(namespace).labelled("OWNER!=TILLER").metadata();
    cluster.for_each(query, |json| parse(json).map(|object| names.extend([name_of(&object).to_owned()]))).await?;
    Ok(names)
}

pub async fn find(cluster: &Cluster, medium: Medium, namespace: &str, name: &str) -> Result<Option<ReleaseRecord>> {
    cluster.get(kind_of(medium), namespace, name).await?.map(|object| ReleaseRecord::of(medium, &object)).transpose()
}

/// The record as it was listed. Fails with `Stale` if it has changed or gone since.
pub async fn fetch(cluster: &Cluster, header: &Header) -> Result<ReleaseRecord> {
    let found = find(cluster, header.medium, &header.namespace, &header.name).await?;
    Ok(found.filter(|record| record.header == *header).ok_or_else(|| Stale(header.to_string()))?)
}

/// Fails with `Stale` unless Tiller's records in the namespace are exactly these.
pub async fn confirm_unchanged<'a>(
    cluster: &Cluster,
    namespace: &str,
    seen: impl IntoIterator<Item = &'a Header>,
) -> Result<()> {
    let version = |header: &Header| (header.to_string(), header.uid.clone(), header.resource_version.clone());
    let mut now = BTreeSet::new();
    for medium in Medium::BOTH {
        now.extend(headers(cluster, medium, namespace, TILLERS_OWN).await?.iter().map(version));
    }
    match now.symmetric_difference(&seen.into_iter().map(version).collect()).next() {
        Some((record, ..)) => bail!(Stale(record.clone())),
        None => Ok(()),
    }
}
