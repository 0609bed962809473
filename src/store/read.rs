//! Reading records, with memory that does not grow with their content.

use anyhow::{Context, Result, ensure};

use crate::cluster::kinds::kind_of;
use crate::cluster::{Cluster, Namespaces, Query, Right, parse};
use crate::plan::Stale;
use crate::release::helm2::Release;
use crate::release::record::{Header, Medium, ReleaseRecord};

/// A record may take 1 MiB.
pub const PAGE_OF_RECORDS: usize = 25;

pub fn rights_on(medium: Medium, namespace: &str, verbs: &[&str]) -> Vec<Right> {
    Right::each(verbs, kind_of(medium), namespace, "")
}

pub(super) async fn for_each_header(
    cluster: &Cluster,
    medium: Medium,
    namespaces: impl Into<Namespaces<'_>>,
    selector: &str,
    visit: impl FnMut(Header),
) -> Result<()> {
    let namespaces: Namespaces<'_> = namespaces.into();
    for_each_header_of(cluster, medium, kind_of(medium).all_in(namespaces).labelled(selector), visit).await
}

pub(super) async fn for_each_header_of(
    cluster: &Cluster,
    medium: Medium,
    query: Query<'_>,
    mut visit: impl FnMut(Header),
) -> Result<()> {
    let mut pages = cluster.pages(query.metadata())?.growing();
    let mut visit = |json: &str| parse(json).map(|object| visit(Header::of(medium, &object)));
    while pages.visit_next(&mut visit).await.context("can't list the release records")? {}
    Ok(())
}

pub(super) async fn for_each(
    cluster: &Cluster,
    medium: Medium,
    namespace: &str,
    selector: &str,
    mut visit: impl FnMut(ReleaseRecord) -> Result<()>,
) -> Result<()> {
    let query = Query { page_size: PAGE_OF_RECORDS, ..kind_of(medium).all_in(namespace).labelled(selector) };
    cluster.for_each(query, |json| visit(ReleaseRecord::of(medium, &parse(json)?)?)).await
}

pub async fn find(cluster: &Cluster, medium: Medium, namespace: &str, name: &str) -> Result<Option<ReleaseRecord>> {
    cluster.get(kind_of(medium), namespace, name).await?.map(|object| ReleaseRecord::of(medium, &object)).transpose()
}

/// The record as it was listed. Fails with `Stale` if it has changed or gone since.
pub async fn fetch(cluster: &Cluster, header: &Header) -> Result<ReleaseRecord> {
    let found = find(cluster, header.medium, &header.namespace, &header.name).await?;
    Ok(found.filter(|record| record.header == *header).ok_or_else(|| Stale(header.to_string()))?)
}

/// The record as Tiller wrote it, also if it has been set aside since, and the revision that it holds.
pub async fn fetch_revision(cluster: &Cluster, header: &Header) -> Result<(ReleaseRecord, Release)> {
    let stored = fetch(cluster, header).await?;
    let release = stored.release()?;
    let record = if header.is_tillers() { stored } else { stored.taken_back()? };
    let Release { name, version, .. } = &release;
    let own = format!("{name}.v{version}");
    ensure!(
        own == record.header.name && own == format!("{}.v{}", header.release(), header.revision()),
        "{header} is not what its name and labels say: it holds revision {version} of {name:?}"
    );
    Ok((record, release))
}
