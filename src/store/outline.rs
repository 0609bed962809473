//! Histories with only the records that tell where a release stands, so that memory does not grow with its revisions.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::history::{History, histories, release_name};
use super::read::{EVERY_RECORD, for_each_header};
use crate::cluster::Cluster;
use crate::release::record::Header;
use crate::release::record::aside::Reason;

/// Each has the `state`, `newest` and `deployed` of the whole history. An empty namespace means all.
pub async fn outlines(cluster: &Cluster, namespace: &str) -> Result<Vec<History>> {
    let mut latest = Latest::default();
    for (medium, selector) in EVERY_RECORD {
        for_each_header(cluster, medium, namespace, selector, |header| latest.add(header)).await?;
    }
    let mut all = latest.group();
    // With records on both sides, the state depends on each one.
    let is_mixed = |history: &&History| !history.live.is_empty() && !history.migrated.is_empty();
    let mixed: BTreeSet<String> = all.iter().filter(is_mixed).map(|history| history.tiller_namespace.clone()).collect();
    all.retain(|history| !mixed.contains(&history.tiller_namespace));
    for namespace in &mixed {
        all.extend(histories(cluster, namespace).await?);
    }
    all.sort_by(|one, other| one.tiller_namespace.cmp(&other.tiller_namespace));
    Ok(all)
}

/// The highest revision of each sort.
#[derive(Default)]
struct Latest(BTreeMap<Sort, Header>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Sort {
    namespace: String,
    release: String,
    is_tillers: bool,
    is_moved: bool,
    aside: Option<Reason>,
    is_deployed: bool,
}

impl Latest {
    fn add(&mut self, header: Header) {
        let sort = Sort {
            namespace: header.namespace.clone(),
            release: release_name(&header).to_owned(),
            is_tillers: header.is_tillers(),
            is_moved: header.is_moved(),
            aside: header.aside_reason(),
            is_deployed: header.status() == "DEPLOYED",
        };
        if self.0.get(&sort).is_none_or(|known| known.revision() <= header.revision()) {
            self.0.insert(sort, header);
        }
    }

    fn group(self) -> Vec<History> {
        History::group(self.0.into_values().collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::release::helm2::Status;
    use crate::release::record::Medium;
    use crate::testing::seeded;
    use crate::testing::{record, release};

    proptest! {
        #![proptest_config(seeded(100))]

        #[test]
        fn two_records_of_a_release_tell_as_much_as_all(
            statuses in prop::collection::btree_map(
                (prop::sample::select(&["shop", "blog"][..]), 1..30),
                prop::sample::select(&[Status::Deployed, Status::Superseded, Status::Failed][..]),
                1..20,
            ).prop_map(Vec::from_iter).prop_shuffle(),
        ) {
            let header = |((name, revision), status)| {
                let record = record(Medium::ConfigMap, &release(name, revision, status, ""));
                if name == "blog" { record.set_aside(Reason::Migrated).unwrap().header } else { record.header }
            };
            let headers: Vec<Header> = statuses.into_iter().map(header).collect();
            let mut latest = Latest::default();
            for header in &headers {
                latest.add(header.clone());
            }
            prop_assert!(latest.0.len() <= 4);
            let standing = |history: History| (history.state(), history.newest().clone(), history.deployed().cloned());
            let standings = |all: Vec<History>| all.into_iter().map(standing).collect::<Vec<_>>();
            prop_assert_eq!(standings(latest.group()), standings(History::group(headers)));
        }
    }
}
