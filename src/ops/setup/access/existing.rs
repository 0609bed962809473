//! What is there already of the objects that a Tiller needs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::Value;

use super::{FittedRbac, accounts, candidate_namespaces, leaves_default, object_name, old_account};
use crate::cluster::inventory::TillerWorkload;
use crate::cluster::kinds::{self, Kind};
use crate::cluster::{Cluster, name_of, namespace_of, refusal_code};
use crate::ops::setup::snapshot::SetupSnapshot;
use crate::ops::setup::{Options, pod_security};
use crate::release::rights::TillerRights;
use crate::text::explain;
use crate::tiller::service_account;

pub struct ExistingAccess {
    pub fitted: FittedRbac,
    /// The stored objects, by their API path.
    pub objects: BTreeMap<String, Value>,
    /// The PodSecurityPolicies to carry over, or why they are unknown.
    pub policies: Result<BTreeSet<String>, String>,
    /// Before Kubernetes 1.24 each new account brings a token Secret.
    pub accounts_get_secrets: bool,
    /// The rights of the account that Tiller leaves, where the releases are fitted unasked.
    pub old_rights: Option<TillerRights>,
}

impl ExistingAccess {
    /// `moving` is a Tiller that comes from another namespace, as it is there.
    pub async fn read(
        cluster: &Cluster,
        options: &Options,
        snapshot: &SetupSnapshot,
        moving: Option<&TillerWorkload>,
    ) -> Result<Self> {
        let SetupSnapshot { namespace, store, .. } = snapshot;
        let policies =
            if leaves_default(snapshot) { pod_security::policies(cluster, snapshot).await } else { Ok([].into()) };
        let policies = policies.map_err(|error| explain(&error));

        let candidates = candidate_namespaces(options, snapshot);
        let mut roles: Vec<(&String, &str)> = candidates.iter().map(|target| (target, "resources")).collect();
        roles.extend([(store, "releases"), (namespace, "pod-security")]);
        let mut wanted: Vec<(Kind, &str, String)> = Vec::new();
        for (target, purpose) in roles {
            wanted.push((kinds::NAMESPACE, "", target.clone()));
            wanted.extend(
                [kinds::ROLE, kinds::ROLE_BINDING].map(|kind| (kind, target.as_str(), object_name(namespace, purpose))),
            );
        }
        let accounts = accounts(snapshot).into_iter().chain(["default"]);
        wanted.extend(accounts.map(|account| (kinds::SERVICE_ACCOUNT, namespace.as_str(), account.to_owned())));
        wanted.extend(
            options.cluster_admin.then(|| (kinds::CLUSTER_ROLE_BINDING, "", object_name(namespace, "cluster-admin"))),
        );

        let mut objects = BTreeMap::new();
        for (kind, namespace, name) in wanted {
            objects
                .extend(cluster.get(kind, namespace, &name).await?.map(|object| (kind.path(namespace, &name), object)));
        }
        // An earlier run may have given the ordinary roles in namespaces that this one does not name.
        let name = object_name(namespace, "resources");
        for target in snapshot.release_needs.namespaces.keys().filter(|target| !candidates.contains(*target)) {
            for kind in [kinds::ROLE, kinds::ROLE_BINDING] {
                match cluster.get(kind, target, &name).await {
                    Err(error) if refusal_code(&error) == Some(403) => {}
                    found => objects.extend(found?.map(|object| (kind.path(target, &name), object))),
                }
            }
        }
        let fitted = match FittedRbac::read(cluster, namespace).await {
            Err(error) if refusal_code(&error) == Some(403) && !options.fit_releases => None,
            fitted => Some(fitted?),
        };
        let on_default = snapshot.tillers.iter().find(|tiller| service_account(tiller.template()) == "default");
        let leaving = if options.from.is_some() { moving } else { on_default };
        let old_rights = match leaving.filter(|_| fitted.is_some() && !options.fit_releases && !options.cluster_admin) {
            Some(tiller) => old_account::read(cluster, tiller, &snapshot.release_needs).await?,
            None => None,
        };
        let accounts_get_secrets = cluster.minor_version().await? < 24;
        Ok(Self { fitted: fitted.unwrap_or_default(), objects, policies, accounts_get_secrets, old_rights })
    }

    #[cfg(test)]
    pub fn none() -> Self {
        let (fitted, objects, policies) = (FittedRbac::default(), [].into(), Ok([].into()));
        Self { fitted, objects, policies, accounts_get_secrets: false, old_rights: None }
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Value> {
        self.objects.get(&kind.path(namespace, name))
    }

    /// The stored object that has the kind, namespace and name of `object`.
    pub fn stored(&self, kind: Kind, object: &Value) -> Option<&Value> {
        self.get(kind, namespace_of(object), name_of(object))
    }
}
