//! What is kept in our namespace: a Secret for each namespace's CAs, and a ConfigMap for each certificate.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use axum::http::StatusCode;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::namespace::{KIND_LABEL, NamespaceId};
use super::record::Record;
use crate::cluster::kinds::{self, Kind};
use crate::cluster::{Cluster, Query, Right, refusal_code};
use crate::finding::Command;
use crate::names::{SYSTEM_NAMESPACE, TLS_SECRET};
use crate::pki::{Lineage, Profile};
use crate::server::{Refusal, secret};
use crate::text::explain;

/// A namespace's CAs as they were read. Saving fails if someone else has saved since.
pub struct StoredLineage {
    pub lineage: Lineage,
    pub secret: Secret,
}

#[derive(Default)]
pub struct Listing {
    /// The records that could be read, oldest first.
    pub records: Vec<Record>,
    pub unreadable: Vec<UnreadableRecord>,
}

/// A certificate record that is damaged, or in a newer format.
#[derive(Serialize, Deserialize)]
pub struct UnreadableRecord {
    /// The name of the record's ConfigMap.
    pub name: String,
    /// Why the record can't be read, in words that name its ConfigMap.
    pub fault: String,
    pub labels: BTreeMap<String, String>,
    pub data: BTreeMap<String, String>,
}

impl UnreadableRecord {
    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }
}

/// Reads and writes through a `Cluster`, so that its dry run and its lock hold for the CAs and records too.
#[derive(Clone)]
pub struct LedgerClient {
    pub(super) cluster: Cluster,
}

impl LedgerClient {
    pub fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone() }
    }

    /// Looks a namespace up by its name. `None` when it is gone or being deleted.
    pub async fn namespace(&self, name: &str) -> Result<Option<NamespaceId>> {
        let found = self.cluster.get_metadata(kinds::NAMESPACE, "", name).await;
        let found = found.with_context(|| format!("could not read Namespace {name}"))?.unwrap_or_default();
        let uid = found["metadata"]["uid"].as_str().filter(|_| found["metadata"]["deletionTimestamp"].is_null());
        Ok(uid.map(|uid| NamespaceId { name: name.to_owned(), uid: uid.to_owned() }))
    }

    pub async fn lineage(&self, namespace: &NamespaceId) -> Result<Option<StoredLineage>> {
        let read =
            |secret: Secret| Ok(StoredLineage { lineage: Lineage::from_files(&secret::files(&secret))?, secret });
        self.lineage_secret(namespace).await?.map(read).transpose().map_err(|error: anyhow::Error| {
            let (name, import) = (namespace.secret_name(), Command::ours_in(&namespace.name, "ca import"));
            error.context(format!("the CA in Secret {SYSTEM_NAMESPACE}/{name} can't be used; restore it with {import}"))
        })
    }

    pub async fn lineage_secret(&self, namespace: &NamespaceId) -> Result<Option<Secret>> {
        let name = namespace.secret_name();
        self.get(kinds::SECRET, &name)
            .await
            .with_context(|| format!("could not read the CA in Secret {SYSTEM_NAMESPACE}/{name}"))
    }

    /// Makes the CA on first need. Creation is atomic, so replicas that race end up with the same one.
    pub async fn lineage_or_new(&self, namespace: &NamespaceId, profile: &Profile) -> Result<StoredLineage> {
        if let Some(stored) = self.lineage(namespace).await? {
            return Ok(stored);
        }
        let tiller_secret = self.cluster.get_metadata(kinds::SECRET, &namespace.name, TLS_SECRET).await;
        if tiller_secret.with_context(|| format!("could not read Secret {}/{TLS_SECRET}", namespace.name))?.is_none()
            && let Some(made) = self.new_lineage(namespace, profile).await?
        {
            return Ok(made);
        }
        // The other replica may have written both objects since our first look.
        self.lineage(namespace).await?.ok_or_else(|| lost(namespace).into())
    }

    /// Makes the CA of a namespace that is known to have no Secret for Tiller. `None` if it has a CA already.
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
        let (name, is_stored) = (namespace.secret_name(), over.is_some());
        let secret = json!(lineage_to_secret(namespace, lineage, over));
        let saved = if is_stored {
            self.cluster.replace(kinds::SECRET, &secret).await
        } else {
            self.cluster.create(kinds::SECRET, &secret).await
        };
        saved.and_then(typed).with_context(|| format!("could not store the CA in Secret {SYSTEM_NAMESPACE}/{name}"))
    }

    pub async fn records(&self, namespace: &NamespaceId) -> Result<Vec<Record>> {
        self.records_where(&namespace.selector()).await
    }

    pub async fn record(&self, namespace: &NamespaceId, serial: &str) -> Result<Option<Record>> {
        let stored = self.get(kinds::CONFIG_MAP, &namespace.record_name(serial)).await;
        stored.context("could not read a certificate's record")?.as_ref().map(Record::from_config_map).transpose()
    }

    /// A damaged record is reported and passed over, so that it can't hold up every other revocation.
    pub async fn records_where(&self, selector: &str) -> Result<Vec<Record>> {
        let Listing { records, unreadable } = self.listing(selector).await?;
        for record in unreadable {
            tracing::error!(error = record.fault, "passing over a record");
        }
        Ok(records)
    }

    /// Lists records from etcd and not from a cache: trust computed from a stale list could undo a revocation.
    pub async fn listing(&self, selector: &str) -> Result<Listing> {
        let selector = format!("{KIND_LABEL}=certificate,{selector}");
        let records = kinds::CONFIG_MAP.all_in(SYSTEM_NAMESPACE).labelled(selector.trim_end_matches(','));
        let mut listing = Listing::default();
        let visit = |json: &str| {
            let stored: ConfigMap = serde_json::from_str(json)?;
            match Record::from_config_map(&stored) {
                Ok(record) => listing.records.push(record),
                Err(error) => listing.unreadable.push(UnreadableRecord {
                    name: stored.name_any(),
                    fault: explain(&error),
                    labels: stored.metadata.labels.unwrap_or_default(),
                    data: stored.data.unwrap_or_default(),
                }),
            }
            Ok(())
        };
        let listed = self.cluster.for_each(Query { page_size: 500, ..records }, visit).await;
        listed.with_context(|| format!("could not list the records in {SYSTEM_NAMESPACE}"))?;
        listing.records.sort_by(|a, b| (a.issued, &a.serial).cmp(&(b.issued, &b.serial)));
        Ok(listing)
    }

    /// Returns the record that is stored, which is an earlier one if that has the same serial.
    pub async fn add_record(&self, record: Record) -> Result<Record> {
        let describe = || format!("could not record the certificate in {SYSTEM_NAMESPACE}");
        let Err(error) = self.cluster.create(kinds::CONFIG_MAP, &json!(record.to_config_map()?)).await else {
            return Ok(record);
        };
        let name = record.namespace.record_name(&record.serial);
        if is_conflict(&error)
            && let Some(earlier) = self.get(kinds::CONFIG_MAP, &name).await.with_context(describe)?
        {
            return Record::from_config_map(&earlier);
        }
        Err(error.context(describe()))
    }

    /// Marks a record as revoked. One that a logout has just deleted comes back, revoked.
    pub async fn revoke(&self, record: Record, by: &str) -> Result<Record> {
        let record = record.revoked_by(by);
        self.merge_record(&record)
            .await
            .with_context(|| format!("could not record the revocation of {}", record.serial))
    }

    /// Stores a record, or adds its news to the stored one. Whoever loses a race reads again, so it needs no lock.
    pub async fn merge_record(&self, record: &Record) -> Result<Record> {
        let name = record.namespace.record_name(&record.serial);
        loop {
            let written = if let Some(stored) = self.get(kinds::CONFIG_MAP, &name).await? {
                let mut held = Record::from_config_map(&stored)?;
                if !held.lacks_news_of(record) {
                    return Ok(held);
                }
                held.absorb(record);
                match self.cluster.replace(kinds::CONFIG_MAP, &json!(held.in_place_of(stored)?)).await {
                    Err(error) if refusal_code(&error) == Some(404) => continue,
                    replaced => replaced.map(|_| held),
                }
            } else {
                self.cluster.create(kinds::CONFIG_MAP, &json!(record.to_config_map()?)).await.map(|_| record.clone())
            };
            if !written.as_ref().is_err_and(is_conflict) {
                return written;
            }
        }
    }

    /// The rights to write that `merge_record` and `revoke` need. Either makes a record that is missing.
    pub fn rights_to_merge() -> Vec<Right> {
        Right::each(&["create", "update"], kinds::CONFIG_MAP, SYSTEM_NAMESPACE, "")
    }

    pub async fn delete_record(&self, name: &str) -> Result<()> {
        let record = kinds::CONFIG_MAP.object(SYSTEM_NAMESPACE, name, json!({}));
        self.cluster.delete(kinds::CONFIG_MAP, &record).await.with_context(|| format!("could not delete record {name}"))
    }

    /// Reads an object in tillerguard's own namespace.
    pub(super) async fn get<T: DeserializeOwned>(&self, kind: Kind, name: &str) -> Result<Option<T>> {
        self.cluster.get(kind, SYSTEM_NAMESPACE, name).await?.map(typed).transpose()
    }
}

fn typed<T: DeserializeOwned>(object: Value) -> Result<T> {
    Ok(serde_json::from_value(object)?)
}

/// The Secret that stores `lineage`, as a change to the one that was read if there is one.
pub fn lineage_to_secret(namespace: &NamespaceId, lineage: &Lineage, over: Option<Secret>) -> Secret {
    let new = || Secret { metadata: namespace.metadata("ca", &namespace.secret_name()), ..Secret::default() };
    Secret { data: Some(secret::data(lineage.to_files())), ..over.unwrap_or_else(new) }
}

/// Whether someone else wrote first.
pub fn is_conflict(error: &anyhow::Error) -> bool {
    refusal_code(error) == Some(409)
}

fn lost(namespace: &NamespaceId) -> Refusal {
    let NamespaceId { name, .. } = namespace;
    let message = format!(
        "Secret {name}/{TLS_SECRET} exists, but its CA, Secret {SYSTEM_NAMESPACE}/{}, is gone. Nothing was replaced. \
         Restore it with tillerguard ca import -n {name}, or start afresh with tillerguard ca rotate -n {name}. If \
         it was copied from another namespace, run kubectl -n {name} delete secret {TLS_SECRET}",
        namespace.secret_name()
    );
    Refusal::new(StatusCode::CONFLICT, message)
}
