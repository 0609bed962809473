//! A Tiller's namespace, as it stands.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::tls_secret::TlsSecret;
use crate::cluster::inventory::{self, Inventory, TillerWorkload};
use crate::cluster::quota::Quotas;
use crate::cluster::{Cluster, kinds, label};
use crate::finding::Command;
use crate::names::{GATE_LABEL, MODE_LABEL, RETIRED_LABEL};
use crate::plan::objects::LabelNamespace;
use crate::policy::Mode;
use crate::store::StoreSnapshot;
use crate::survey::release_needs::ReleaseNeeds;

#[derive(Default)]
pub struct SetupSnapshot {
    pub namespace: String,
    /// The Namespace, or `None` when it is yet to be made.
    pub object: Option<Value>,
    pub tillers: Vec<TillerWorkload>,
    /// The namespace of the release records: nearly always the same.
    pub store: String,
    pub records: StoreSnapshot,
    /// Empty until the command that needs it has read it.
    pub release_needs: ReleaseNeeds,
    pub quotas: Quotas,
    pub tls_secret: TlsSecret,
    /// The pods of other namespaces that keep their releases in `store`. `None` if they can't be listed.
    pub outside_writers: Option<Vec<TillerWorkload>>,
}

impl SetupSnapshot {
    pub async fn read(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let object = cluster.get(kinds::NAMESPACE, "", namespace).await?;
        let tillers = Inventory::take(cluster, namespace).await?.complete(namespace)?;
        let store = inventory::store_of(&tillers, namespace)?;
        let records = StoreSnapshot::read_with_digests(cluster, &store).await?;
        let outside_writers = if records.tillers_records().next().is_none() {
            Some(Vec::new())
        } else {
            inventory::outside_writers(cluster, namespace, &store).await
        };
        let quotas = Quotas::read(cluster, [store.as_str()].into()).await?;
        let release_needs = ReleaseNeeds::default();
        Ok(Self {
            namespace: namespace.to_owned(),
            object,
            tillers,
            store,
            records,
            release_needs,
            quotas,
            tls_secret: TlsSecret::read(cluster, namespace).await?,
            outside_writers,
        })
    }

    pub fn set_label(&self, key: &'static str, value: &str) -> Option<LabelNamespace> {
        LabelNamespace::decide(&self.namespace, self.object.as_ref(), key, value)
    }

    pub fn is_in(&self, mode: Mode) -> bool {
        self.object.as_ref().is_some_and(|namespace| label(namespace, MODE_LABEL) == mode.to_string())
    }

    pub fn is_gated(&self) -> bool {
        self.object.as_ref().is_some_and(|namespace| label(namespace, GATE_LABEL) == "true")
    }

    pub fn ensure_not_retired(&self) -> Result<()> {
        let namespace = &self.namespace;
        ensure!(
            self.object.as_ref().is_none_or(|object| label(object, RETIRED_LABEL) != "true"),
            "{namespace} is retired, and takes no Tiller. To open it again: {}",
            Command::label_namespace(namespace, RETIRED_LABEL, None)
        );
        Ok(())
    }

    /// Where the releases deploy to, a line for each namespace.
    pub fn deployments(&self) -> Vec<String> {
        let line = |(namespace, releases): (_, &std::collections::BTreeSet<String>)| {
            format!("Releases deployed to {namespace}: {}", releases.iter().cloned().collect::<Vec<_>>().join(", "))
        };
        self.release_needs.namespaces.iter().map(line).collect()
    }
}
