//! Whether tillerguard is installed, and the mode that it has in each namespace.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::Value;

use super::former_accounts;
use crate::cluster::inventory::labels_of;
use crate::cluster::{Cluster, Namespaces, kinds, label, name_of, parse};
use crate::json::{items, text};
use crate::names::{MODE_LABEL, MOVED_FROM_LABEL, PRODUCT, SYSTEM_NAMESPACE};
use crate::policy::{Mode, NamespaceSettings};

pub struct Namespace {
    pub uid: String,
    pub has_mode_label: bool,
    pub settings: NamespaceSettings,
    /// This and `moved_from` are empty where the namespace lacks their labels.
    pub former_account: String,
    pub moved_from: String,
}

pub async fn default_mode(cluster: &Cluster) -> Result<Mode> {
    let deployment = cluster.get(kinds::DEPLOYMENT, SYSTEM_NAMESPACE, PRODUCT).await?;
    let deployment = deployment.with_context(|| format!("there is no Deployment {SYSTEM_NAMESPACE}/{PRODUCT}"))?;
    let containers = items(&deployment["spec"]["template"]["spec"]["containers"]);
    let words =
        containers.iter().flat_map(|container| items(&container["command"]).iter().chain(items(&container["args"])));
    let mut words = words.flat_map(|word| text(word).splitn(2, '=')).skip_while(|word| *word != "--default-mode");
    Ok(words.nth(1).and_then(|mode| Mode::from_str(mode, false).ok()).unwrap_or_default())
}

/// The namespaces in which the webhook hardens or refuses each new Tiller pod.
pub async fn guarded_namespaces(cluster: &Cluster, scope: Namespaces<'_>) -> Result<BTreeSet<String>> {
    if cluster.get(kinds::VALIDATING_WEBHOOKS, "", PRODUCT).await?.is_none() {
        return Ok(BTreeSet::new());
    }
    let mut all = namespaces(cluster, scope, default_mode(cluster).await?).await?;
    all.retain(|_, found| matches!(found.settings.mode, Mode::Enforce | Mode::Repair));
    Ok(all.into_keys().collect())
}

pub async fn namespaces(
    cluster: &Cluster,
    scope: Namespaces<'_>,
    default_mode: Mode,
) -> Result<BTreeMap<String, Namespace>> {
    let entry = |object: &Value| {
        let namespace = Namespace {
            uid: text(&object["metadata"]["uid"]).to_owned(),
            has_mode_label: !object["metadata"]["labels"][MODE_LABEL].is_null(),
            settings: NamespaceSettings::from_labels(&labels_of(object), default_mode),
            former_account: former_accounts::noted(object).to_owned(),
            moved_from: label(object, MOVED_FROM_LABEL).to_owned(),
        };
        (name_of(object).to_owned(), namespace)
    };
    if let Namespaces::One(scope) = scope {
        let namespace = cluster.get(kinds::NAMESPACE, "", scope).await?;
        return Ok([entry(&namespace.with_context(|| format!("namespace {scope} does not exist"))?)].into());
    }
    let mut all = BTreeMap::new();
    cluster
        .for_each(kinds::NAMESPACE.all_in(Namespaces::All).metadata(), |json| {
            parse(json).map(|object| all.extend([entry(&object)]))
        })
        .await?;
    Ok(all)
}
