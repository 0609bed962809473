//! The PodSecurityPolicies that Tiller's new account must be able to use.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::snapshot::SetupSnapshot;
use crate::cluster::rbac::Account;
use crate::cluster::{Cluster, Namespaces, annotation, if_found, kinds, name_of};

/// The policy that admitted Tiller's pod or, with no such pod, those that `default` may use by name.
///
/// An account that may use every policy passes on only the one in use: the rest would let Tiller run privileged pods.
pub async fn policies(cluster: &Cluster, snapshot: &SetupSnapshot) -> Result<BTreeSet<String>> {
    let pods = snapshot.tillers.iter().flat_map(|tiller| &tiller.pods);
    let in_use: BTreeSet<String> =
        pods.map(|pod| annotation(pod, "kubernetes.io/psp").to_owned()).filter(|name| !name.is_empty()).collect();
    if !in_use.is_empty() {
        return Ok(in_use);
    }
    let account = Account { namespace: &snapshot.namespace, name: "default" };
    let (user, groups) = (account.username(), account.groups());
    let may_use = async |name: &str| {
        cluster.may_other(&user, &groups, "use", kinds::POD_SECURITY_POLICY, &snapshot.namespace, name).await
    };
    let mut usable = BTreeSet::new();
    if snapshot.object.is_none() || cluster.minor_version().await? >= 25 {
        return Ok(usable);
    }
    let policies = if_found(cluster.list(kinds::POD_SECURITY_POLICY.all_in(Namespaces::All).metadata()).await)?
        .unwrap_or_default();
    if may_use("").await? {
        let has_pods = snapshot.tillers.iter().any(|tiller| !tiller.pods.is_empty());
        ensure!(
            has_pods || policies.is_empty(),
            "default may use all of them and no pod shows which; bind one to tiller yourself"
        );
        return Ok(usable);
    }
    for policy in policies {
        if may_use(name_of(&policy)).await? {
            usable.insert(name_of(&policy).to_owned());
        }
    }
    Ok(usable)
}
