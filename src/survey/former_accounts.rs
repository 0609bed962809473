//! The accounts that a Tiller has left behind. Their bindings outlive it, and serve any pod that takes the account.

use serde_json::Value;

use crate::cluster::inventory::TillerWorkload;
use crate::cluster::rbac::{Rbac, RbacGrant};
use crate::cluster::{label, name_of};
use crate::names::{FORMER_ACCOUNT_LABEL, PRODUCT};
use crate::plan::objects::LabelNamespace;
use crate::tiller::service_account;

/// The longest value of a label.
const MAX_LABEL: usize = 63;

pub fn is_named_for_tiller(account: &str) -> bool {
    account == "helm" || (account.contains("tiller") && !account.contains(PRODUCT))
}

/// The step that notes the account of a Tiller that is about to leave `namespace`, where nothing else would show it.
pub fn note(namespace: &Value, tillers: &[TillerWorkload]) -> Option<LabelNamespace> {
    let mut accounts = tillers.iter().map(|tiller| service_account(tiller.template()));
    let account = accounts.find(|name| *name != "default" && !is_named_for_tiller(name) && name.len() <= MAX_LABEL)?;
    LabelNamespace::decide(name_of(namespace), Some(namespace), FORMER_ACCOUNT_LABEL, account)
}

pub fn noted(namespace: &Value) -> &str {
    label(namespace, FORMER_ACCOUNT_LABEL)
}

/// What RBAC gives to the former accounts of a namespace that Tiller has left. `default` serves other pods too, so for
/// it only a grant that amounts to cluster-admin counts.
pub fn grants<'a>(rbac: &'a Rbac, namespace: &str, noted: &str) -> Vec<RbacGrant<'a>> {
    let is_former = |grant: &RbacGrant<'_>| match grant.account() {
        Some((own, _)) if own != namespace => false,
        Some((_, "default")) => grant.as_cluster_admin(true).is_some(),
        Some((_, name)) => name == noted || is_named_for_tiller(name),
        None => false,
    };
    rbac.all_grants().into_iter().filter(is_former).collect()
}
