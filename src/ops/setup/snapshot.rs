//! A Tiller's namespace, as it stands.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::tls_secret::TlsSecret;
use crate::cluster::inventory::{self, Inventory, TillerWorkload, labels_of};
use crate::cluster::quota::Quotas;
use crate::cluster::{Cluster, annotation, kinds, label, refusal_code};
use crate::finding::Command;
use crate::names::{FORMAT_ANNOTATION, GATE_LABEL, MODE_LABEL, RETIRED_LABEL};
use crate::plan::objects::LabelNamespace;
use crate::policy::{Mode, NamespaceSettings};
use crate::steps::workload::UNDO_ANNOTATION;
use crate::store::StoreSnapshot;
use crate::survey::installation::{SignerState, is_seen_by_webhook};
use crate::survey::made::{SETUP_LABEL, object_name};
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
    /// Whether the webhook will be asked about its pods, once it is in repair mode.
    pub is_seen_by_webhook: bool,
    /// The binding to the release Secrets, if an earlier run has made it.
    pub storage_binding: Option<Value>,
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
        let tls_secret = TlsSecret::read(cluster, namespace).await?;
        let mut labels = object.as_ref().map(labels_of).unwrap_or_default();
        labels.entry("kubernetes.io/metadata.name".into()).or_insert_with(|| namespace.to_owned());
        labels.insert(MODE_LABEL.into(), Mode::Repair.to_string());
        let is_seen_by_webhook =
            tls_secret.signer != SignerState::Absent && is_seen_by_webhook(cluster, &labels).await?;
        let storage_binding = match cluster.get(kinds::ROLE_BINDING, &store, &object_name(namespace, "releases")).await
        {
            Err(error) if refusal_code(&error) == Some(403) => None,
            found => found?.filter(|binding| label(binding, SETUP_LABEL) == namespace),
        };
        Ok(Self {
            namespace: namespace.to_owned(),
            object,
            tillers,
            store,
            records,
            release_needs,
            quotas,
            tls_secret,
            is_seen_by_webhook,
            storage_binding,
            outside_writers,
        })
    }

    pub fn set_label(&self, key: &'static str, value: &str) -> Option<LabelNamespace> {
        LabelNamespace::decide(&self.namespace, self.object.as_ref(), key, value)
    }

    pub fn label(&self, key: &str) -> &str {
        self.object.as_ref().map_or("", |namespace| label(namespace, key))
    }

    pub fn is_in(&self, mode: Mode) -> bool {
        self.label(MODE_LABEL) == mode.to_string()
    }

    pub fn is_gated(&self) -> bool {
        self.label(GATE_LABEL) == "true"
    }

    pub fn settings(&self, default_mode: Mode) -> NamespaceSettings {
        NamespaceSettings::from_labels(&self.object.as_ref().map(labels_of).unwrap_or_default(), default_mode)
    }

    /// How the webhook hardens its pods after `setup`, the gate aside.
    pub fn hardening(&self) -> Option<NamespaceSettings> {
        let settings = NamespaceSettings { mode: Mode::Repair, is_gated: false, ..self.settings(Mode::Repair) };
        self.is_seen_by_webhook.then_some(settings)
    }

    /// Whether it has marks of format 1, from before the gate was the default.
    pub fn has_older_setup(&self) -> bool {
        match &self.storage_binding {
            Some(binding) => annotation(binding, FORMAT_ANNOTATION).is_empty(),
            None => self.tillers.iter().any(|tiller| !annotation(&tiller.object, UNDO_ANNOTATION).is_empty()),
        }
    }

    pub fn ensure_not_retired(&self) -> Result<()> {
        let namespace = &self.namespace;
        ensure!(
            self.label(RETIRED_LABEL) != "true",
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
