//! What a Tiller's pod refers to in its namespace, and the Services that lead to it.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::shape;
use crate::cluster::inventory::{TillerWorkload, is_tillers_service};
use crate::cluster::kinds::{self, Kind};
use crate::cluster::objects::{describe, selects};
use crate::cluster::{Cluster, name_of};
use crate::json::{items, text};
use crate::names::TLS_SECRET;
use crate::ops::setup::snapshot::SetupSnapshot;
use crate::plan::objects::Make;
use crate::tiller::service_account;

#[derive(Default)]
pub struct ReferencedObjects {
    /// The objects that the new namespace lacks, as they are to be made there.
    pub copies: Vec<(Kind, Value)>,
    /// Tiller's own Services in the old namespace, which move with it.
    pub services: Vec<Value>,
    /// The names of the Services that select its pod for some other port, which stay.
    pub other_services: Vec<String>,
    /// The pull secrets of Tiller's account.
    pub pull_secrets: Vec<Value>,
    /// The names of the token Secrets that it mounts by hand.
    pub tokens: Vec<String>,
}

impl ReferencedObjects {
    pub fn copying(&self) -> impl Iterator<Item = Make> {
        self.copies.iter().map(|(kind, object)| Make::new(*kind, object.clone(), None))
    }

    pub async fn read(cluster: &Cluster, from: &SetupSnapshot, to: &SetupSnapshot) -> Result<Self> {
        let mut referenced = Self::default();
        let Some(pod) = from.tillers.first().map(TillerWorkload::template) else { return Ok(referenced) };
        let account = cluster.get(kinds::SERVICE_ACCOUNT, &from.namespace, service_account(pod)).await?;
        referenced.pull_secrets = items(&account.unwrap_or_default()["imagePullSecrets"]).to_vec();

        let mut names = BTreeSet::new();
        references(&pod["spec"], &mut names);
        let own = items(&pod["spec"]["imagePullSecrets"]);
        let pulling = if own.is_empty() { referenced.pull_secrets.clone() } else { own.to_vec() };
        names.extend(pulling.iter().map(|secret| (kinds::SECRET.name, text(&secret["name"]))));
        // The signer writes that one from the new namespace's own CA.
        for (kind, name) in names.into_iter().filter(|(_, name)| !["", TLS_SECRET].contains(name)) {
            let kind = if kind == kinds::SECRET.name { kinds::SECRET } else { kinds::CONFIG_MAP };
            match cluster.get(kind, &from.namespace, name).await? {
                Some(secret) if secret["type"] == "kubernetes.io/service-account-token" => {
                    referenced.tokens.push(name.into())
                }
                Some(object) => referenced.copy(cluster, kind, shape::object_in(&to.namespace, &object), to).await?,
                None => {}
            }
        }

        for mut service in cluster.list(kinds::SERVICE.all_in(&from.namespace)).await? {
            if !selects(&service, pod) {
                continue;
            }
            if !is_tillers_service(&service, &from.tillers) {
                referenced.other_services.push(name_of(&service).to_owned());
                continue;
            }
            service = kinds::SERVICE.object("", "", service);
            referenced.copy(cluster, kinds::SERVICE, shape::service_in(&to.namespace, &service), to).await?;
            referenced.services.push(service);
        }
        Ok(referenced)
    }

    async fn copy(&mut self, cluster: &Cluster, kind: Kind, copy: Value, to: &SetupSnapshot) -> Result<()> {
        let Some(stored) = cluster.get(kind, &to.namespace, name_of(&copy)).await? else {
            self.copies.push((kind, copy));
            return Ok(());
        };
        ensure!(
            ["/data", "/binaryData", "/spec/selector"].iter().all(|part| stored.pointer(part) == copy.pointer(part)),
            "Tiller needs {}, which exists with other content: rename or delete it",
            describe(kind, &copy)
        );
        Ok(())
    }
}

/// The kind and name of each Secret and ConfigMap in a pod's volumes and variables.
fn references<'a>(part: &'a Value, names: &mut BTreeSet<(&'static str, &'a str)>) {
    for item in items(part) {
        references(item, names);
    }
    for (key, field) in part.as_object().into_iter().flatten() {
        let name = field["name"].as_str().unwrap_or(text(&field["secretName"]));
        match key.as_str() {
            "secret" | "secretRef" | "secretKeyRef" => _ = names.insert((kinds::SECRET.name, name)),
            "configMap" | "configMapRef" | "configMapKeyRef" => _ = names.insert((kinds::CONFIG_MAP.name, name)),
            _ => references(field, names),
        }
    }
}
