//! The deployed records of many releases, in a few lists instead of a call for each.

use anyhow::{Context, Result};

use super::read::PAGE_OF_RECORDS;
use super::{Class, StoreSnapshot};
use crate::cluster::kinds::kind_of;
use crate::cluster::{Cluster, Namespaces, Pages, Query, parse};
use crate::names::MOVED_LABEL;
use crate::release::record::{Medium, ReleaseRecord, TILLERS_OWN};

/// The live records that are labelled as deployed. It lists them and never gets one, so an auditor needs no further right.
pub struct DeployedRecords<'a>(Vec<(Medium, Pages<'a>)>);

impl<'a> DeployedRecords<'a> {
    /// `stores` are what is known of `namespaces`, so that a storage with no live record is not listed.
    pub fn of<'s>(
        cluster: &'a Cluster,
        namespaces: Namespaces<'_>,
        stores: impl IntoIterator<Item = &'s StoreSnapshot>,
    ) -> Result<Self> {
        let selector = format!("{TILLERS_OWN},!{MOVED_LABEL},STATUS=DEPLOYED");
        let stores = Vec::from_iter(stores);
        let is_used = |medium: &Medium| stores.iter().any(|store| store.count(Class::Live, *medium) > 0);
        let pages = |medium: Medium| {
            let query = Query { page_size: PAGE_OF_RECORDS, ..kind_of(medium).all_in(namespaces).labelled(&selector) };
            Ok((medium, cluster.pages(query)?.growing()))
        };
        Medium::BOTH.into_iter().filter(is_used).map(pages).collect::<Result<_>>().map(Self)
    }

    pub async fn next_page(&mut self) -> Result<Option<Vec<ReleaseRecord>>> {
        while let Some((medium, pages)) = self.0.last_mut() {
            let mut records = Vec::new();
            let add = |json: &str| ReleaseRecord::of(*medium, &parse(json)?).map(|record| records.push(record));
            if pages.visit_next(add).await.context("can't list the release records")? {
                return Ok(Some(records));
            }
            self.0.pop();
        }
        Ok(None)
    }
}
