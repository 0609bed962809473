//! `access`: who can command each Tiller.

use anyhow::Result;
use serde::Serialize;

use crate::cluster::inventory::{Inventory, TillerWorkload};
use crate::cluster::{Cluster, Namespaces, forbidden};
use crate::ledger::resource::ClientCertificate;
use crate::ledger::route;
use crate::plan::Console;
use crate::survey::exposure::TillerExposure;
use crate::survey::grants::every_namespace;
use crate::survey::holders::{Holder, of_tillers};
use crate::survey::installation::guarded_namespaces;
use crate::text::explain;

#[derive(Serialize)]
pub struct AccessReport {
    pub subjects: Vec<Holder>,
    pub tillers: Vec<TillerExposure>,
    /// Why a Tiller may be missing.
    pub unknown: Vec<String>,
}

/// With no namespace, it looks at every one with a Tiller.
pub async fn list(cluster: &Cluster, namespace: Option<&str>, console: &dyn Console) -> Result<AccessReport> {
    let scope = Namespaces::one_or_all(namespace);
    let named = async {
        match namespace {
            Some(namespace) => Ok([namespace.into()].into()),
            None => every_namespace(cluster, &[]).await,
        }
    };
    let (certificates, mut namespaces, Inventory { tillers, errors }) = tokio::try_join!(
        route::certificates(cluster, namespace, |fault| console.warn(fault)),
        named,
        Inventory::take(cluster, scope)
    )?;
    let homes =
        tillers.iter().map(TillerWorkload::namespace).chain(certificates.iter().map(ClientCertificate::namespace));
    namespaces.extend(homes.map(str::to_owned));
    let is_one_stopped = tillers.iter().any(|tiller| tiller.running().next().is_none());
    let guarded = if is_one_stopped { guarded_namespaces(cluster, scope).await.ok() } else { None };
    let is_guarded = |namespace: &String| guarded.as_ref().is_some_and(|all| all.contains(namespace));
    let exposures: Vec<TillerExposure> =
        namespaces.iter().map(|namespace| TillerExposure::of(namespace, &tillers, is_guarded(namespace))).collect();
    let subjects = of_tillers(cluster, &exposures, &certificates).await?;
    let unknown: Vec<String> = errors.iter().map(explain).collect();
    Ok(AccessReport { subjects, tillers: exposures, unknown: forbidden::joined(&unknown) })
}
