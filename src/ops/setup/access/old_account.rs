//! The rights of the account that Tiller leaves. Unasked, the releases are fitted no further than those.

use anyhow::{Context, Result};

use crate::cluster::inventory::TillerWorkload;
use crate::cluster::rbac::{Account, Rbac};
use crate::cluster::{Cluster, refusal_code};
use crate::release::rights::TillerRights;
use crate::survey::release_needs::ReleaseNeeds;
use crate::tiller::service_account;

/// `None` if there is no release, or the user may not read RBAC.
pub async fn read(cluster: &Cluster, tiller: &TillerWorkload, needs: &ReleaseNeeds) -> Result<Option<TillerRights>> {
    if needs.needs.is_empty() {
        return Ok(None);
    }
    let rbac = match Rbac::read(cluster, needs.namespaces.keys().chain(&needs.deployed_to).map(String::as_str)).await {
        Err(error) if refusal_code(&error) == Some(403) => return Ok(None),
        rbac => rbac.context("nothing was changed, because the rights of Tiller's old account can't be read")?,
    };
    let grants = rbac.grants(&Account { namespace: tiller.namespace(), name: service_account(tiller.template()) });
    let rules = grants.iter().map(|grant| (grant.scope.clone(), grant.rules.to_vec())).collect();
    Ok(Some(TillerRights { accounts: vec![rules] }))
}
