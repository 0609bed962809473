//! Backing up every CA and history, and destroying them.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cluster::inventory::has_ended;
use crate::cluster::kinds::Kind;
use crate::cluster::{Cluster, Right, kinds, label, wait_for};
use crate::files;
use crate::ledger::backup::Backup;
use crate::ledger::client::LedgerClient;
use crate::ledger::journal;
use crate::ledger::namespace::{KIND_LABEL, NAMESPACE_LABEL, NamespaceId, UID_LABEL};
use crate::names::{HISTORY_DESTROYED_LABEL, KEEP_LABEL, OWN_PODS_SELECTOR, SYSTEM_NAMESPACE};
use crate::plan::objects::LabelNamespace;
use crate::plan::{Run, Step};
use crate::server::secret;

const HISTORY_FORMAT: u32 = 1;

/// The namespaces that have objects of this kind in ours, those that have been deleted since included.
async fn owners(cluster: &Cluster, kind: Kind, stored_as: &str) -> Result<BTreeSet<NamespaceId>> {
    let selector = format!("{KIND_LABEL}={stored_as}");
    let listed = cluster.list(kind.all_in(SYSTEM_NAMESPACE).labelled(&selector).metadata()).await?;
    Ok(listed.iter().map(owner).collect())
}

fn owner(stored: &Value) -> NamespaceId {
    NamespaceId { name: label(stored, NAMESPACE_LABEL).into(), uid: label(stored, UID_LABEL).into() }
}

/// The labels by which `history` will know that earlier calls are gone, even after a new install.
pub async fn notes_of_destruction(cluster: &Cluster) -> Result<Vec<LabelNamespace>> {
    let (mut steps, now) = (Vec::new(), Timestamp::now().as_second().to_string());
    for NamespaceId { name, uid } in owners(cluster, kinds::CONFIG_MAP, journal::KIND).await? {
        if let Some(object) =
            cluster.get(kinds::NAMESPACE, "", &name).await?.filter(|found| found["metadata"]["uid"] == uid)
        {
            steps.extend(LabelNamespace::decide(&name, Some(&object), HISTORY_DESTROYED_LABEL, &now));
        }
    }
    Ok(steps)
}

pub struct SaveCas {
    pub folder: PathBuf,
    pub timeout: Duration,
}

impl SaveCas {
    /// The name and content of each file. A CA is copied as it is, even a damaged one.
    async fn copies(cluster: &Cluster) -> Result<Vec<(String, Vec<u8>)>> {
        let (ledger, mut copies) = (LedgerClient::new(cluster), Vec::new());
        let stem = |NamespaceId { name, uid }: &NamespaceId| format!("{name}-{uid:.8}");
        let mut without_ca = owners(cluster, kinds::CONFIG_MAP, "certificate").await?;
        // These are the CAs in use, and the copies that were made before a key was replaced.
        for stored in cluster.list(kinds::SECRET.all_in(SYSTEM_NAMESPACE).labelled(UID_LABEL)).await? {
            let (namespace, kind) = (owner(&stored), label(&stored, KIND_LABEL));
            let files = secret::files(&serde_json::from_value(stored.clone())?);
            let backup = Backup::of(&ledger, &namespace, files).await?;
            copies.push((format!("{}-{kind}", stem(&namespace)), serde_json::to_vec_pretty(&backup)?));
            without_ca.remove(&namespace);
        }
        for namespace in without_ca {
            let backup = Backup::of(&ledger, &namespace, [].into()).await?;
            copies.push((format!("{}-records", stem(&namespace)), serde_json::to_vec_pretty(&backup)?));
        }
        for namespace in owners(cluster, kinds::CONFIG_MAP, journal::KIND).await? {
            let found = ledger.journal(&namespace).await?;
            let mut copy = json!({"format": HISTORY_FORMAT, "namespace": namespace.name, "calls": found.calls});
            if !found.unreadable.is_empty() {
                copy["segments"] = ledger.stored_segments(&namespace).await?.into();
            }
            copies.push((format!("{}-history", stem(&namespace)), serde_json::to_vec_pretty(&copy)?));
        }
        Ok(copies)
    }

    /// A file of an earlier run is kept, since it may be the only copy of something that has gone since.
    fn save(&self, stem: &str, content: &[u8]) -> Result<PathBuf> {
        let numbered = (2..u16::MAX).map(|number| format!("{stem}-{number}.json"));
        let mut paths = [format!("{stem}.json")].into_iter().chain(numbered).map(|name| self.folder.join(name));
        let holds_it = |path: &PathBuf| std::fs::read(path).is_ok_and(|held| held == content);
        let path = paths.find(|path| !path.exists() || holds_it(path)).context("the folder is full: choose another")?;
        if !path.exists() {
            files::create_backup(&path, content)?;
        }
        ensure!(holds_it(&path), "{} was not read back as it was written: choose another folder", path.display());
        Ok(path)
    }
}

#[async_trait(?Send)]
impl Step for SaveCas {
    fn describe(&self) -> Vec<String> {
        vec![format!("write each CA and history to {}, and read it back", self.folder.display())]
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        files::check_creatable(&self.folder)?;
        Self::copies(cluster).await.map(drop)
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let cluster = &run.cluster;
        // A signer that is ending can still issue a certificate or record a call.
        wait_for("tillerguard's pods to end", self.timeout, async || {
            Ok(cluster
                .list(kinds::POD.all_in(SYSTEM_NAMESPACE).labelled(OWN_PODS_SELECTOR))
                .await?
                .iter()
                .all(has_ended))
        })
        .await?;
        for (stem, content) in Self::copies(cluster).await? {
            run.console.note(&format!("Wrote {}", self.save(&stem, &content)?.display()));
        }
        Ok(())
    }

    async fn recover(&self, _: &Run<'_>) -> Option<String> {
        Some("the CAs and histories are still in the cluster; run this again to finish".into())
    }
}

pub struct DestroyCas {
    pub timeout: Duration,
}

#[async_trait(?Send)]
impl Step for DestroyCas {
    fn describe(&self) -> Vec<String> {
        vec![format!("delete namespace {SYSTEM_NAMESPACE}, and with it every CA, certificate record and history")]
    }

    fn rights(&self) -> Vec<Right> {
        Right::each(&["patch", "delete"], kinds::NAMESPACE, SYSTEM_NAMESPACE, SYSTEM_NAMESPACE)
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let cluster = &run.cluster;
        let read = async || cluster.get(kinds::NAMESPACE, "", SYSTEM_NAMESPACE).await;
        if let Some(namespace) = read().await?.filter(|found| found["metadata"]["deletionTimestamp"].is_null()) {
            let unguarded = json!({"metadata": {"labels": {KEEP_LABEL: null}}});
            cluster.delete(kinds::NAMESPACE, &cluster.change(kinds::NAMESPACE, &namespace, unguarded).await?).await?;
        }
        wait_for(&format!("namespace {SYSTEM_NAMESPACE} to go"), self.timeout, async || Ok(read().await?.is_none()))
            .await
    }

    async fn recover(&self, _: &Run<'_>) -> Option<String> {
        Some("every CA and history has been backed up; run this again to finish".into())
    }
}
