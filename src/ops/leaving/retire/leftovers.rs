//! What else of Tiller's stays, since we did not make it and something else may need it.

use std::collections::BTreeSet;

use super::decide::{is_tillers, selects};
use super::estate::Estate;
use crate::cluster::rbac::{Account, Rbac};
use crate::cluster::{Cluster, kinds, name_of, namespace_of};
use crate::json::{items, text};
use crate::names::TLS_SECRET;
use crate::text::{explain, shell_word};
use crate::tiller::service_account;

/// Each as the command that removes it.
pub async fn find(cluster: &Cluster, estate: &Estate) -> Vec<String> {
    if estate.tillers.is_empty() {
        return Vec::new();
    }
    let namespace = name_of(&estate.object);
    let is_ours = |kind: &str, home: &str, name: &str| {
        estate.ours.iter().any(|(own, object)| (own.name, namespace_of(object), name_of(object)) == (kind, home, name))
    };
    let pods = || estate.tillers.iter().flat_map(|tiller| tiller.pods.iter().chain([tiller.template()]));
    // Before `setup`, Tiller most likely ran as `default`.
    let accounts: BTreeSet<&str> = pods().map(service_account).chain(["default"]).collect();

    let mut commands = Vec::new();
    match Rbac::read(cluster, [""]).await {
        Ok(rbac) => {
            let grants = accounts.iter().flat_map(|name| rbac.grants(&Account { namespace, name }));
            let mut grants: Vec<_> = grants.filter(|grant| grant.subject()["kind"] != "Group").collect();
            grants.retain(|grant| {
                let home = namespace_of(grant.binding());
                let kind = if home.is_empty() { kinds::CLUSTER_ROLE_BINDING } else { kinds::ROLE_BINDING };
                !is_ours(kind.name, home, name_of(grant.binding()))
            });
            commands.extend(grants.iter().map(|grant| format!("{}   # {}", grant.unbind_command(), grant.describe())));
        }
        Err(error) => commands.push(format!("# its bindings could not be listed: {}", explain(&error))),
    }
    let own_accounts = accounts.iter().filter(|name| **name != "default" && !is_ours(kinds::SERVICE_ACCOUNT.name, namespace, name));
    commands.extend(own_accounts.map(|name| format!("kubectl -n {namespace} delete serviceaccount {name}")));

    let volumes = estate.tillers.iter().flat_map(|tiller| items(&tiller.template()["spec"]["volumes"]));
    let secrets: BTreeSet<&str> = volumes.map(|volume| text(&volume["secret"]["secretName"])).collect();
    let secrets = secrets.into_iter().filter(|name| !["", TLS_SECRET].contains(name));
    commands.extend(secrets.map(|name| format!("kubectl -n {namespace} delete secret {}   # Tiller mounted it", shell_word(name))));

    let services = estate.services.iter().filter(|service| selects(service, &estate.tillers) && !is_tillers(service, &estate.tillers));
    commands.extend(services.map(|service| format!("kubectl -n {namespace} delete service {}   # it selected Tiller's pods", name_of(service))));
    commands
}
