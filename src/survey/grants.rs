//! The bindings that `grant` has made, and the namespaces that have any.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::cluster::inventory::{Inventory, TillerWorkload};
use crate::cluster::kinds::Kind;
use crate::cluster::rbac::Account;
use crate::cluster::refusal_code;
use crate::cluster::{Cluster, Namespaces, kinds, namespace_of};
use crate::ledger::resource::{Access, ClientCertificate};
use crate::names::{GRANT_LABEL, VIEW_ROLE};
use crate::pki::fingerprint;

/// Every namespace with a Tiller's pod, a grant or one of `certificates`.
pub async fn every_namespace(cluster: &Cluster, certificates: &[ClientCertificate]) -> Result<BTreeSet<String>> {
    const ADVICE: &str = "could not find every Tiller; name one with -n";
    let Inventory { tillers, errors } = Inventory::of_kinds(cluster, Namespaces::All, &[kinds::POD]).await;
    errors.into_iter().next().map_or(Ok(()), Err).context(ADVICE)?;
    let grants = cluster
        .list(kinds::ROLE_BINDING.all_in(Namespaces::All).labelled(GRANT_LABEL).metadata())
        .await
        .context(ADVICE)?;
    let homes = tillers.iter().map(TillerWorkload::namespace).chain(grants.iter().map(namespace_of));
    Ok(homes.chain(certificates.iter().map(ClientCertificate::namespace)).map(str::to_owned).collect())
}

/// The bindings that `grant` has made for one subject, with one of these kinds of access.
pub async fn bindings(
    cluster: &Cluster,
    namespace: &str,
    sort: &str,
    name: &str,
    access: impl IntoIterator<Item = Access>,
) -> Result<Vec<(Kind, Value)>> {
    let mut bindings = Vec::new();
    for access in access {
        let for_csrs = (access == Access::Full).then_some((kinds::CLUSTER_ROLE_BINDING, ""));
        for (kind, scope) in [(kinds::ROLE_BINDING, namespace)].into_iter().chain(for_csrs) {
            match cluster.get(kind, scope, &binding_name(namespace, sort, name, access)).await {
                // A namespace's admin can't see the right to make CSRs, which alone gets no certificate.
                Err(error) if scope.is_empty() && refusal_code(&error) == Some(403) => {}
                found => bindings.extend(found?.map(|binding| (kind, binding))),
            }
        }
    }
    Ok(bindings)
}

pub fn role_name(access: Access) -> &'static str {
    if access == Access::View { VIEW_ROLE } else { "tillerguard-access" }
}

/// The account that `[NS/]NAME` refers to, or `NS:NAME` as kubectl writes it.
pub fn account<'a>(reference: &'a str, default_namespace: &'a str) -> Account<'a> {
    let (namespace, name) = reference.split_once(['/', ':']).unwrap_or((default_namespace, reference));
    Account { namespace, name }
}

/// The name of a subject's binding, which a hash makes unique. `sort` is `user`, `group` or `account`.
pub fn binding_name(namespace: &str, sort: &str, name: &str, access: Access) -> String {
    let readable: String =
        name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' }).take(40).collect();
    let hash = hex::encode(&fingerprint(format!("{namespace} {sort} {name}").as_bytes())[..8]);
    format!("{}-{readable}-{hash}", role_name(access))
}
