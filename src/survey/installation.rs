//! Whether tillerguard is installed, and the mode that it has in each namespace.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use clap::ValueEnum;
use jiff::Timestamp;
use kube::core::SelectorExt;
use serde_json::Value;

use super::former_accounts;
use crate::cluster::inventory::{label_selector, labels_of};
use crate::cluster::{Cluster, Namespaces, kinds, label, name_of, parse, refusal_code};
use crate::json::{items, text};
use crate::ledger::resource::API_VERSION;
use crate::names::{HISTORY_DESTROYED_LABEL, MODE_LABEL, MOVED_FROM_LABEL, PRODUCT, SYSTEM_NAMESPACE};
use crate::policy::{Mode, NamespaceSettings};

pub struct Namespace {
    pub uid: String,
    pub has_mode_label: bool,
    pub settings: NamespaceSettings,
    /// This and `moved_from` are empty where the namespace lacks their labels.
    pub former_account: String,
    pub moved_from: String,
    pub history_destroyed: Option<Timestamp>,
}

pub fn history_destroyed(namespace: &Value) -> Option<Timestamp> {
    Timestamp::from_second(label(namespace, HISTORY_DESTROYED_LABEL).parse().ok()?).ok()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SignerState {
    #[default]
    Absent,
    Down,
    /// Nothing shows whether it is down.
    WithoutApi,
    Installed,
}

impl SignerState {
    pub async fn read(cluster: &Cluster) -> Result<Self> {
        let has_webhook = match cluster.get_metadata(kinds::VALIDATING_WEBHOOKS, "", PRODUCT).await {
            Ok(None) => return Ok(Self::Absent),
            // A namespace's admin may not see it, and goes by the signer's API alone.
            Err(error) if refusal_code(&error) == Some(403) => false,
            found => found.map(|_| true)?,
        };
        match cluster.get_path(&format!("/apis/{API_VERSION}")).await.map_err(|error| (refusal_code(&error), error)) {
            Ok(_) => Ok(Self::Installed),
            Err((Some(404), _)) => Ok(if has_webhook { Self::WithoutApi } else { Self::Absent }),
            Err((Some(503), _)) => Ok(Self::Down),
            Err((_, error)) => Err(error),
        }
    }
}

/// Whether the API server sends the pods of a namespace with these labels to our mutating webhook. A platform may have
/// narrowed its selector. Where the user may not look, it is taken to be as installed.
pub async fn is_seen_by_webhook(cluster: &Cluster, labels: &BTreeMap<String, String>) -> Result<bool> {
    let configuration = match cluster.get(kinds::MUTATING_WEBHOOKS, "", PRODUCT).await {
        Err(error) if refusal_code(&error) == Some(403) => return Ok(true),
        found => found?.unwrap_or_default(),
    };
    let selects = |webhook: &Value| label_selector(&webhook["namespaceSelector"]).is_none_or(|own| own.matches(labels));
    Ok(items(&configuration["webhooks"]).iter().any(selects))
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
            history_destroyed: history_destroyed(object),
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
