//! The records of each release, wherever they are kept.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::read::every_header;
use crate::cluster::Cluster;
use crate::release::record::Header;
use crate::release::record::aside::Reason;

/// One release of one Tiller. `live` and `migrated` are in the order of their revisions, and not both empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    pub tiller_namespace: String,
    pub name: String,
    /// What Tiller goes by.
    pub live: Vec<Header>,
    /// The copies that `setup` left in the other storage.
    pub twins: Vec<Header>,
    /// Set aside by `migrate`.
    pub migrated: Vec<Header>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Helm2,
    Migrated,
    /// Helm 2 has written to it since it was migrated.
    Diverged,
}

/// An empty namespace means all.
pub async fn histories(cluster: &Cluster, namespace: &str) -> Result<Vec<History>> {
    Ok(History::group(every_header(cluster, namespace).await?))
}

impl History {
    pub fn group(mut headers: Vec<Header>) -> Vec<Self> {
        headers.retain(|header| header.is_tillers() || header.aside_reason() == Some(Reason::Migrated));
        headers.sort_by_key(Header::revision);
        let mut histories: BTreeMap<(String, String), Self> = BTreeMap::new();
        for header in headers {
            let name = release_name(&header).to_owned();
            let tiller_namespace = header.namespace.clone();
            let history = histories.entry((tiller_namespace.clone(), name.clone()));
            let history = history.or_insert(Self { tiller_namespace, name, ..Self::default() });
            match (header.is_tillers(), header.is_moved()) {
                (true, false) => history.live.push(header),
                (true, true) => history.twins.push(header),
                (false, _) => history.migrated.push(header),
            }
        }
        histories.into_values().filter(|history| !history.revisions().is_empty()).collect()
    }

    pub fn state(&self) -> State {
        match (self.live.is_empty(), self.migrated.is_empty()) {
            (_, true) => State::Helm2,
            (true, false) => State::Migrated,
            (false, false) if self.is_changing_hands() => State::Helm2,
            (false, false) => State::Diverged,
        }
    }

    /// Whether Tiller's records are still the ones that `migrate` has begun to set aside, or to give back.
    fn is_changing_hands(&self) -> bool {
        let is_same = |aside: &Header| {
            let index = self.live.binary_search_by_key(&aside.revision(), Header::revision).ok()?;
            Some(aside.was_set_aside_from(&self.live[index]))
        };
        let in_both: Vec<bool> = self.migrated.iter().filter_map(is_same).collect();
        let has_newest = self.live.last().map(Header::revision) >= self.migrated.last().map(Header::revision);
        has_newest && !in_both.is_empty() && !in_both.contains(&false)
    }

    pub fn newest(&self) -> &Header {
        self.revisions().last().expect("a history has a revision")
    }

    pub fn deployed(&self) -> Option<&Header> {
        self.revisions().iter().rfind(|header| header.status() == "DEPLOYED")
    }

    fn revisions(&self) -> &[Header] {
        if self.live.is_empty() { &self.migrated } else { &self.live }
    }
}

/// An object with no such label is no record, and is named so that it can be reported.
pub(super) fn release_name(header: &Header) -> &str {
    Some(header.release()).filter(|name| !name.is_empty()).unwrap_or(&header.name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::release::helm2::Status::{self, Deployed, Failed, Superseded};
    use crate::release::record::Medium;
    use crate::testing::{record, release};

    #[test]
    fn any_record_that_migrate_did_not_see_means_diverged() {
        let written =
            |&(version, status): &(i32, Status)| record(Medium::ConfigMap, &release("shop", version, status, ""));
        let aside = [(1, Superseded), (2, Deployed)]
            .map(|revision| written(&revision).set_aside(Reason::Migrated).unwrap().header);
        for (live, expected) in [
            (&[][..], State::Migrated),
            (&[(1, Superseded), (2, Deployed)], State::Helm2),
            (&[(2, Deployed)], State::Helm2),
            (&[(1, Failed)], State::Diverged),
            (&[(2, Failed)], State::Diverged),
            (&[(3, Deployed)], State::Diverged),
        ] {
            let headers = live.iter().map(|revision| written(revision).header).chain(aside.clone());
            assert_eq!(History::group(headers.collect())[0].state(), expected, "{live:?}");
        }
    }
}
