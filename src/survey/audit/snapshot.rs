//! The facts that several of the audit's checks share.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde_json::Value;

use super::report::AuditReport;
use crate::cluster::discovery::discover;
use crate::cluster::inventory::{Inventory, TillerWorkload};
use crate::cluster::{Cluster, Namespaces, kinds, parse};
use crate::names::PRODUCT;
use crate::policy::Mode;
use crate::release::record::Medium;
use crate::release::served::Served;
use crate::store::{Class, Outlines, StoreSnapshot};
use crate::survey::installation::{Namespace, default_mode, namespaces};
use crate::text::explain;

pub struct AuditSnapshot {
    pub cluster: Cluster,
    /// The one namespace that is audited, or `None` for the whole cluster.
    only: Option<String>,
    pub minor_version: u32,
    pub tillers: Vec<TillerWorkload>,
    /// Whether no Tiller can have been missed.
    pub has_every_tiller: bool,
    /// The Services that lead to a Tiller.
    pub services: Vec<Value>,
    /// `None` when there is no release to judge by it, or it could not be read.
    pub served: Option<Served>,
    /// `None` when tillerguard is not installed, or that is unknown.
    pub default_mode: Option<Mode>,
    pub namespaces: Option<BTreeMap<String, Namespace>>,
    /// Whether no release record can have been missed.
    pub has_every_record: bool,
    /// An outline of each namespace that holds anything of a release.
    pub records: BTreeMap<String, StoreSnapshot>,
}

impl AuditSnapshot {
    pub async fn take(cluster: Cluster, only: Option<String>, report: &mut AuditReport) -> Result<Self> {
        let scope = Namespaces::one_or_all(only.as_deref());
        let minor_version = cluster.minor_version().await?;
        let (inventory, webhooks) = tokio::join!(
            Box::pin(Inventory::take(&cluster, scope)),
            cluster.get(kinds::VALIDATING_WEBHOOKS, "", PRODUCT)
        );
        let Inventory { tillers, errors } = inventory?;
        let has_every_tiller = errors.is_empty();
        report.unknown.extend(errors.iter().map(|error| format!("Tillers: {}", explain(error))));

        report.installed = report.known("whether tillerguard is installed", webhooks).map(|found| found.is_some());
        let default_mode = match report.installed {
            Some(true) => report.known("the default mode", default_mode(&cluster).await),
            _ => None,
        };
        let namespaces =
            report.known("namespace modes", namespaces(&cluster, scope, default_mode.unwrap_or_default()).await);

        let mut stores = BTreeSet::from_iter(only.clone());
        for found in &tillers {
            let store = found
                .release_namespace()
                .context("TILLER_NAMESPACE may come from a source that can't be seen; write it into env");
            stores.extend(
                report.known(&format!("the releases of {}", found.describe()), store).filter(|_| only.is_some()),
            );
        }
        let (mut records, mut has_every_record) = (BTreeMap::new(), true);
        for store in stores.iter().map(Namespaces::from).chain(only.is_none().then_some(scope)) {
            let Outlines { by_namespace, errors } = Outlines::read(&cluster, store).await;
            report.unknown.extend(errors.iter().map(|error| format!("release records: {}", explain(error))));
            has_every_record &= errors.is_empty();
            records.extend(by_namespace);
        }
        let served = async { if records.is_empty() { None } else { Some(discover(&cluster).await) } };
        let (services, served) = tokio::join!(Box::pin(services(&cluster, scope, &tillers)), Box::pin(served));
        let services = report.known("Services", services).unwrap_or_default();
        let served = served.and_then(|served| report.known("the APIs", served));
        Ok(Self {
            cluster,
            only,
            minor_version,
            tillers,
            has_every_tiller,
            services,
            served,
            default_mode,
            namespaces,
            has_every_record,
            records,
        })
    }

    pub fn scope(&self) -> Namespaces<'_> {
        Namespaces::one_or_all(self.only.as_deref())
    }

    pub fn namespace(&self, name: &str) -> Option<&Namespace> {
        self.namespaces.as_ref()?.get(name)
    }

    /// The mode in force. `None` when there is no webhook, or the mode is unknown.
    pub fn mode(&self, namespace: &str) -> Option<Mode> {
        self.default_mode.and(self.namespace(namespace)).map(|namespace| namespace.settings.mode)
    }

    /// The namespace of the first Tiller that keeps its records in `store`.
    pub fn tiller_of(&self, store: &str) -> Option<&str> {
        self.tillers.iter().find(|tiller| tiller.store() == store).map(TillerWorkload::namespace)
    }

    /// How many release records in a namespace a switch to Secrets would hide.
    pub fn unmoved_config_maps(&self, namespace: &str) -> usize {
        self.records.get(namespace).map_or(0, |records| records.count(Class::Live, Medium::ConfigMap))
    }
}

async fn services(cluster: &Cluster, scope: Namespaces<'_>, tillers: &[TillerWorkload]) -> Result<Vec<Value>> {
    let homes: BTreeSet<&str> = tillers.iter().map(TillerWorkload::namespace).collect();
    let mut services = Vec::new();
    let mut visit = |json: &str| {
        let service = parse(json)?;
        if tillers.iter().any(|tiller| tiller.is_selected_by(&service)) {
            services.push(service);
        }
        Ok(())
    };
    cluster.for_each_in(kinds::SERVICE.all_in(scope), &homes, &mut visit).await?;
    Ok(services)
}
