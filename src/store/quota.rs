//! Whether a namespace's quotas leave room for more ConfigMaps or Secrets.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::read::kind_of;
use crate::cluster::{Cluster, kinds, name_of, namespace_of, refusal_code};
use crate::json::text;
use crate::release::record::Medium;

pub struct NewObjects {
    pub namespace: String,
    pub medium: Medium,
    pub count: usize,
}

/// Shares the room in several namespaces out among those who ask, in turn.
pub struct QuotaRoom {
    quotas: BTreeMap<String, Vec<Value>>,
    taken: BTreeMap<(String, Medium), usize>,
}

impl QuotaRoom {
    /// The lock is a ConfigMap while there is room for one, and else a Secret.
    pub async fn beside_lock(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let quotas = read(cluster, namespace).await?;
        let medium =
            if ensure_room(&quotas, Medium::ConfigMap, 1).is_ok() { Medium::ConfigMap } else { Medium::Secret };
        Ok(Self {
            quotas: [(namespace.to_owned(), quotas)].into(),
            taken: [((namespace.to_owned(), medium), 1)].into(),
        })
    }

    /// All of it, or none.
    pub async fn take(&mut self, cluster: &Cluster, wanted: &[NewObjects]) -> Result<()> {
        let mut taken = self.taken.clone();
        for NewObjects { namespace, medium, count } in wanted.iter().filter(|wanted| wanted.count > 0) {
            if !self.quotas.contains_key(namespace) {
                self.quotas.insert(namespace.clone(), read(cluster, namespace).await?);
            }
            let total = taken.entry((namespace.clone(), *medium)).or_default();
            *total += count;
            ensure_room(&self.quotas[namespace], *medium, *total)?;
        }
        self.taken = taken;
        Ok(())
    }
}

/// Empty for someone who may not read them: a quota then shows itself only when it is reached.
pub async fn read(cluster: &Cluster, namespace: &str) -> Result<Vec<Value>> {
    match cluster.list(kinds::RESOURCE_QUOTA.all_in(namespace)).await {
        Err(error) if refusal_code(&error) == Some(403) => Ok(Vec::new()),
        quotas => quotas,
    }
}

pub fn ensure_room(quotas: &[Value], medium: Medium, needed: usize) -> Result<()> {
    let plural = kind_of(medium).plural;
    for (quota, key) in quotas.iter().flat_map(|quota| [(quota, plural.to_owned()), (quota, format!("count/{plural}"))])
    {
        let Some(hard) = count(&quota["spec"]["hard"][&key]).filter(|_| needed > 0) else { continue };
        let total = count(&quota["status"]["used"][&key]).unwrap_or_default().saturating_add(needed);
        let (namespace, name) = (namespace_of(quota), name_of(quota));
        ensure!(
            total <= hard,
            "ResourceQuota {namespace}/{name} allows {hard} {medium}s, and this needs {total}. \
             Run: kubectl -n {namespace} patch resourcequota {name} -p '{{\"spec\":{{\"hard\":{{\"{key}\":\"{total}\"}}}}}}'"
        );
    }
    Ok(())
}

/// The server writes a round thousand as `1k`.
fn count(quantity: &Value) -> Option<usize> {
    text(quantity).replace('k', "000").replace('M', "000000").parse().ok()
}
