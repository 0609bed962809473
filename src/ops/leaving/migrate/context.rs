//! What the releases of one run share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::Result;

use crate::cluster::Cluster;
use crate::cluster::inventory::Inventory;
use crate::ops::conversion::Converter;
use crate::release::record::{Header, Medium};
use crate::store::{self, StorageInUse};

/// How much of what the check has read and converted is kept for the writes. The rest is read and converted again.
const KEPT_BYTES: usize = 48 << 20;

pub struct Surroundings {
    pub cluster: Cluster,
    pub converter: Converter,
    /// Tiller's.
    pub namespace: String,
    pub minor_version: u32,
    pub in_use: StorageInUse,
    helm3: RefCell<BTreeMap<String, Rc<Vec<Header>>>>,
    kept: Cell<usize>,
}

impl Surroundings {
    pub async fn read(cluster: &Cluster, namespace: &str) -> Result<Self> {
        Ok(Self {
            cluster: cluster.clone(),
            converter: Converter::new(cluster).await?,
            namespace: namespace.to_owned(),
            minor_version: cluster.minor_version().await?,
            in_use: StorageInUse::of(&Inventory::take(cluster, namespace).await?.tillers),
            helm3: RefCell::default(),
            kept: Cell::default(),
        })
    }

    /// Helm 3's records of one release. Each namespace is listed once.
    pub async fn helm3_records(&self, namespace: &str, release: &str) -> Result<Vec<Header>> {
        let known = self.helm3.borrow().get(namespace).cloned();
        let all = match known {
            Some(all) => all,
            None => Rc::new(store::headers(&self.cluster, Medium::Secret, namespace, "owner=helm").await?),
        };
        self.helm3.borrow_mut().insert(namespace.to_owned(), all.clone());
        Ok(all.iter().filter(|header| header.label("name") == release).cloned().collect())
    }

    pub fn has_room_to_keep(&self, bytes: usize) -> bool {
        self.kept.set(self.kept.get().saturating_add(bytes));
        self.kept.get() <= KEPT_BYTES
    }
}
