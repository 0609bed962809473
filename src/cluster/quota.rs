//! Whether a namespace's quotas leave room for more ConfigMaps or Secrets.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::kinds::{self, kind_of};
use super::{Cluster, name_of, namespace_of, refusal_code};
use crate::concurrent;
use crate::finding::Command;
use crate::release::quantity::quantity;
use crate::release::record::Medium;

pub struct NewObjects {
    pub namespace: String,
    medium: Medium,
    count: usize,
}

/// The quotas of some namespaces, and the room in them that a plan has reserved so far.
#[derive(Clone, Default)]
pub struct Quotas {
    pub objects: Vec<Value>,
    reserved: BTreeMap<(String, Medium), usize>,
}

impl Quotas {
    /// Those that the user may not read are left out: such a quota shows itself only when it is reached.
    pub async fn read(cluster: &Cluster, namespaces: BTreeSet<&str>) -> Result<Self> {
        let list = async |namespace: &str| match cluster.list(kinds::RESOURCE_QUOTA.all_in(namespace)).await {
            Err(error) if refusal_code(&error) == Some(403) => Ok(Vec::new()),
            listed => listed,
        };
        Ok(Self { objects: concurrent::all(namespaces, list).await?.concat(), ..Self::default() })
    }

    /// Returns the room that the lock leaves. The lock is a ConfigMap while one fits, and else a Secret.
    pub fn beside_lock(&self, namespace: &str) -> Self {
        let mut quotas = self.clone();
        if quotas.reserve([NewObjects::new(namespace, Medium::ConfigMap, 1)]).is_err() {
            quotas.reserved.insert((namespace.to_owned(), Medium::Secret), 1);
        }
        quotas
    }

    /// Reserves room for all of these, or fails and reserves none.
    pub fn reserve(&mut self, wanted: impl IntoIterator<Item = NewObjects>) -> Result<()> {
        let mut totals = BTreeMap::new();
        for NewObjects { namespace, medium, count } in wanted.into_iter().filter(|wanted| wanted.count > 0) {
            let key = (namespace, medium);
            *totals.entry(key).or_insert_with_key(|key| self.reserved.get(key).copied().unwrap_or_default()) += count;
        }
        for ((namespace, medium), total) in &totals {
            for quota in self.objects.iter().filter(|quota| namespace_of(quota) == namespace) {
                ensure_room(quota, *medium, *total)?;
            }
        }
        self.reserved.extend(totals);
        Ok(())
    }
}

impl NewObjects {
    pub fn new(namespace: &str, medium: Medium, count: usize) -> Self {
        Self { namespace: namespace.to_owned(), medium, count }
    }
}

fn ensure_room(quota: &Value, medium: Medium, needed: usize) -> Result<()> {
    let plural = kind_of(medium).plural;
    for key in [plural.to_owned(), format!("count/{plural}")] {
        let Some(hard) = count(&quota["spec"]["hard"][&key]) else { continue };
        let total = count(&quota["status"]["used"][&key]).unwrap_or_default().saturating_add(needed);
        let (namespace, name) = (namespace_of(quota), name_of(quota));
        ensure!(
            total <= hard,
            "ResourceQuota {namespace}/{name} allows {hard} {medium}s, and this needs {total}. Run: {}",
            Command::kubectl_in(namespace, "patch resourcequota")
                .arg(name)
                .words("-p")
                .arg(json!({"spec": {"hard": {key: total.to_string()}}}))
        );
    }
    Ok(())
}

/// Whether the quota allows no further object of this kind.
pub fn is_full(quota: &Value, medium: Medium) -> bool {
    ensure_room(quota, medium, 1).is_err()
}

/// The server writes a round thousand as `1k`.
fn count(amount: &Value) -> Option<usize> {
    format!("{:.0}", quantity(amount)?).parse().ok()
}
