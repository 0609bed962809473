//! What is kept in our namespace: a Secret for each namespace's CAs, and a ConfigMap for each certificate.

use anyhow::{Context, Result};
use axum::http::StatusCode;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, Client};

use super::namespace::{KIND_LABEL, NamespaceId, UID_LABEL};
use super::record::Record;
use crate::names::{SYSTEM_NAMESPACE, TLS_SECRET};
use crate::pki::{Lineage, Profile};
use crate::server::Refusal;
use crate::server::secret;
use crate::text::explain;

/// A namespace's CAs as they were read. Saving fails if someone else has saved since.
pub struct StoredLineage {
    pub lineage: Lineage,
    pub secret: Secret,
}

#[derive(Clone)]
pub struct Store(pub Client);

impl Store {
    pub async fn lineage(&self, namespace: &NamespaceId) -> Result<Option<StoredLineage>> {
        let read =
            |secret: Secret| Ok(StoredLineage { lineage: Lineage::from_files(&secret::files(&secret))?, secret });
        self.lineage_secret(namespace).await?.map(read).transpose().map_err(|error: anyhow::Error| {
            let name = namespace.secret_name();
            error.context(format!(
                "the CA in Secret {SYSTEM_NAMESPACE}/{name} can't be used; restore it with tillerguard ca import"
            ))
        })
    }

    pub async fn lineage_secret(&self, namespace: &NamespaceId) -> Result<Option<Secret>> {
        let name = namespace.secret_name();
        self.secrets()
            .get_opt(&name)
            .await
            .with_context(|| format!("could not read the CA in Secret {SYSTEM_NAMESPACE}/{name}"))
    }

    /// Makes the CA on first need. Creation is atomic, so replicas that race end up with the same one.
    pub async fn lineage_or_new(&self, namespace: &NamespaceId, profile: &Profile) -> Result<StoredLineage> {
        if let Some(stored) = self.lineage(namespace).await? {
            return Ok(stored);
        }
        let tiller_secret =
            Api::<Secret>::namespaced(self.0.clone(), &namespace.name).get_metadata_opt(TLS_SECRET).await;
        if tiller_secret.with_context(|| format!("could not read Secret {}/{TLS_SECRET}", namespace.name))?.is_none()
            && let Some(made) = self.new_lineage(namespace, profile).await?
        {
            return Ok(made);
        }
        // The other replica may have written both objects since our first look.
        self.lineage(namespace).await?.ok_or_else(|| lost(namespace).into())
    }

    /// For a namespace that is known to have no Secret for Tiller. `None` if it has a CA already.
    pub async fn new_lineage(&self, namespace: &NamespaceId, profile: &Profile) -> Result<Option<StoredLineage>> {
        let lineage = tokio::task::block_in_place(|| Lineage::generate(&namespace.name, profile, Timestamp::now()))?;
        match self.save_lineage(namespace, &lineage, None).await {
            Ok(secret) => {
                tracing::info!(namespace = namespace.name, "made a CA");
                Ok(Some(StoredLineage { lineage, secret }))
            }
            Err(error) if is_conflict(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn save_lineage(
        &self,
        namespace: &NamespaceId,
        lineage: &Lineage,
        over: Option<Secret>,
    ) -> Result<Secret> {
        let (name, data) = (namespace.secret_name(), Some(secret::data(lineage.to_files())));
        let saved = if let Some(existing) = over {
            self.secrets().replace(&name, &PostParams::default(), &Secret { data, ..existing }).await
        } else {
            let metadata = secret::stored(&name, &[[(KIND_LABEL, "ca")].as_slice(), &namespace.labels()].concat());
            self.secrets().create(&PostParams::default(), &Secret { metadata, data, ..Secret::default() }).await
        };
        saved.with_context(|| format!("could not store the CA in Secret {SYSTEM_NAMESPACE}/{name}"))
    }

    pub async fn records(&self, namespace: &NamespaceId) -> Result<Vec<Record>> {
        self.records_where(&format!("{UID_LABEL}={}", namespace.uid)).await
    }

    /// Read from etcd, never from a cache: trust computed from a stale list could undo a revocation.
    ///
    /// A damaged record is reported and passed over, so that it can't hold up every other revocation.
    pub async fn records_where(&self, selector: &str) -> Result<Vec<Record>> {
        let selector = format!("{KIND_LABEL}=certificate,{selector}");
        let mut params = ListParams::default().labels(selector.trim_end_matches(',')).limit(500);
        let mut records = Vec::new();
        loop {
            let page = self
                .config_maps()
                .list(&params)
                .await
                .with_context(|| format!("could not list the records in {SYSTEM_NAMESPACE}"))?;
            let report = |error: &anyhow::Error| tracing::error!(error = explain(error), "passing over a record");
            records.extend(
                page.items.iter().filter_map(|stored| Record::from_config_map(stored).inspect_err(report).ok()),
            );
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                records.sort_by(|a, b| (a.issued, &a.serial).cmp(&(b.issued, &b.serial)));
                return Ok(records);
            }
        }
    }

    /// Returns the record that is stored, which is an earlier one if that has the same serial.
    pub async fn add_record(&self, record: Record) -> Result<Record> {
        let describe = || format!("could not record the certificate in {SYSTEM_NAMESPACE}");
        match self.config_maps().create(&PostParams::default(), &record.to_config_map()?).await {
            Ok(_) => Ok(record),
            Err(kube::Error::Api(status)) if status.is_already_exists() => Record::from_config_map(
                &self.config_maps().get(&record.namespace.record_name(&record.serial)).await.with_context(describe)?,
            ),
            Err(error) => Err(error).with_context(describe),
        }
    }

    /// The only change that a record ever sees, so it needs no lock.
    pub async fn revoke(&self, record: Record, by: &str) -> Result<Record> {
        let record = record.revoked_by(by);
        let (name, stored) = (record.namespace.record_name(&record.serial), record.to_config_map()?);
        let saved = self.config_maps().replace(&name, &PostParams::default(), &stored).await;
        saved.with_context(|| format!("could not record the revocation of {}", record.serial))?;
        Ok(record)
    }

    pub async fn delete_record(&self, name: &str) -> Result<()> {
        self.config_maps()
            .delete_opt(name, &DeleteParams::default())
            .await
            .map(drop)
            .with_context(|| format!("could not delete record {name}"))
    }

    pub fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.0.clone(), SYSTEM_NAMESPACE)
    }

    pub fn config_maps(&self) -> Api<ConfigMap> {
        Api::namespaced(self.0.clone(), SYSTEM_NAMESPACE)
    }
}

/// Whether someone else wrote first.
pub fn is_conflict(error: &anyhow::Error) -> bool {
    crate::cluster::refusal_code(error) == Some(409)
}

fn lost(namespace: &NamespaceId) -> Refusal {
    let NamespaceId { name, .. } = namespace;
    let message = format!(
        "Secret {name}/{TLS_SECRET} exists, but its CA, Secret {SYSTEM_NAMESPACE}/{}, is gone. Nothing was replaced. \
         Restore it with tillerguard ca import -n {name}, or start afresh with tillerguard ca rotate -n {name}",
        namespace.secret_name()
    );
    Refusal::new(StatusCode::CONFLICT, message)
}
