//! Namespaces and their labels, for a command that asks about many.

use std::collections::BTreeMap;

use anyhow::Result;

use super::inventory::labels_of;
use super::{Cluster, Namespaces, kinds, name_of, parse};
use crate::concurrent::Memo;

type Labels = BTreeMap<String, String>;

/// Past this many, one list of all is quicker than a call for each.
const MAX_SINGLE_CALLS: usize = 20;

/// A cache, so that the server is asked about each namespace once.
#[derive(Default)]
pub struct NamespaceLabels {
    /// Every namespace, if they were listed.
    listed: Option<BTreeMap<String, Labels>>,
    asked: Memo<Option<Labels>>,
}

impl NamespaceLabels {
    /// Lists all namespaces once if `count` lookups would cost more.
    pub async fn for_up_to(cluster: &Cluster, count: usize) -> Self {
        let mut known = BTreeMap::new();
        let add = |json: &str| parse(json).map(|found| _ = known.insert(name_of(&found).into(), labels_of(&found)));
        let all = kinds::NAMESPACE.all_in(Namespaces::All).metadata();
        // Someone who may not list them may still get some.
        let is_complete = count > MAX_SINGLE_CALLS && cluster.for_each(all, add).await.is_ok();
        Self { listed: is_complete.then_some(known), asked: Memo::default() }
    }

    /// `None` if it does not exist.
    pub async fn of(&self, cluster: &Cluster, name: &str) -> Result<Option<Labels>> {
        if let Some(listed) = &self.listed {
            return Ok(listed.get(name).cloned());
        }
        self.asked.get(name, async { Ok(cluster.get(kinds::NAMESPACE, "", name).await?.as_ref().map(labels_of)) }).await
    }
}
