//! Namespaces and their labels, for a command that asks about many.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::Result;

use super::inventory::labels_of;
use super::{Cluster, Namespaces, kinds, name_of, parse};

type Labels = BTreeMap<String, String>;

/// Past this many, one list of all is quicker than a call for each.
const MAX_SINGLE_CALLS: usize = 20;

/// A cache, so that the server is asked about each namespace once.
#[derive(Default)]
pub struct NamespaceLabels {
    /// `None` for a namespace that does not exist.
    known: RefCell<BTreeMap<String, Option<Labels>>>,
    is_complete: bool,
}

impl NamespaceLabels {
    /// Lists all namespaces once if `count` lookups would cost more.
    pub async fn for_up_to(cluster: &Cluster, count: usize) -> Self {
        let mut known = BTreeMap::new();
        let add =
            |json: &str| parse(json).map(|found| _ = known.insert(name_of(&found).into(), Some(labels_of(&found))));
        let all = kinds::NAMESPACE.all_in(Namespaces::All).metadata();
        // Someone who may not list them may still get some.
        let is_complete = count > MAX_SINGLE_CALLS && cluster.for_each(all, add).await.is_ok();
        Self { known: known.into(), is_complete }
    }

    /// `None` if it does not exist.
    pub async fn of(&self, cluster: &Cluster, name: &str) -> Result<Option<Labels>> {
        let known = self.known.borrow().get(name).cloned();
        if known.is_some() || self.is_complete {
            return Ok(known.flatten());
        }
        let labels = cluster.get(kinds::NAMESPACE, "", name).await?.as_ref().map(labels_of);
        self.known.borrow_mut().insert(name.to_owned(), labels.clone());
        Ok(labels)
    }
}
