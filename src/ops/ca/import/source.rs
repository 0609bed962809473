//! Where an imported CA comes from.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use crate::cluster::{Cluster, kinds};
use crate::ledger::backup::Backup;
use crate::ledger::client::{LedgerClient, Listing};
use crate::ledger::namespace::{NAMESPACE_LABEL, NamespaceId, UID_LABEL};
use crate::ledger::record::Record;
use crate::names::namespaced;
use crate::pki::{INDEX_FILE, Lineage, find_authority};
use crate::server::secret;

/// `origin` names the files that `text` came from.
pub enum CaSource {
    Pem {
        origin: String,
        text: String,
    },
    Backup {
        origin: String,
        text: String,
    },
    /// A Secret in the cluster, named as `[NS/]NAME`.
    Secret(String),
}

pub struct CaToImport {
    pub lineage: Lineage,
    pub listing: Listing,
    /// The namespace that it served, if it is one of ours.
    pub served: Option<String>,
}

impl CaSource {
    pub async fn read(&self, cluster: &Cluster, namespace: &NamespaceId) -> Result<CaToImport> {
        let (origin, text) = match self {
            Self::Backup { origin, text } => {
                let backup = Backup::read(text).context(origin.clone())?;
                let lineage = backup.lineage().context(origin.clone())?;
                let listing = Listing { records: backup.records, unreadable: backup.unreadable };
                return Ok(CaToImport { lineage, listing, served: Some(backup.namespace) });
            }
            Self::Pem { origin, text } => (origin.clone(), text.clone()),
            Self::Secret(reference) => {
                let (home, name) = namespaced(reference, &namespace.name);
                ensure!(
                    !home.is_empty() && !name.is_empty(),
                    "--secret {reference:?} names no Secret: write [NS/]NAME"
                );
                let origin = format!("Secret {home}/{name}");
                let stored = cluster.get_path(&kinds::SECRET.path(home, name)).await.context(origin.clone())?;
                let stored: Secret = serde_json::from_value(stored).context(origin.clone())?;
                let files = secret::files(&stored);
                if let (true, Some(uid)) = (files.contains_key(INDEX_FILE), stored.labels().get(UID_LABEL)) {
                    return Ok(CaToImport {
                        lineage: Lineage::from_files(&files).context(origin)?,
                        listing: LedgerClient::new(cluster).listing(&format!("{UID_LABEL}={uid}")).await?,
                        served: stored.labels().get(NAMESPACE_LABEL).cloned(),
                    });
                }
                let texts: Vec<_> = files.values().filter_map(|bytes| crate::text::decode(bytes)).collect();
                (origin, texts.join("\n"))
            }
        };
        let now = Timestamp::now();
        let authority = find_authority(&text, now).with_context(|| format!("{origin}: nothing was imported"))?;
        let records = vec![Record::for_earlier_clients(namespace, &authority.certificate, now)];
        Ok(CaToImport {
            lineage: Lineage::of(authority),
            listing: Listing { records, unreadable: Vec::new() },
            served: None,
        })
    }
}
