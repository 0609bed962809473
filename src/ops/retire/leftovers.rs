//! What else of Tiller's stays, since we did not make it and something else may need it.

use std::collections::BTreeSet;

use super::snapshot::RetireSnapshot;
use crate::cluster::inventory::{is_tillers_service, selects_any};
use crate::cluster::objects::describe;
use crate::cluster::rbac::{Account, Rbac};
use crate::cluster::{Cluster, kinds, label, name_of};
use crate::finding::{Command, Fix};
use crate::json::{items, text};
use crate::names::{MOVED_FROM_LABEL, RETIRED_LABEL, TLS_SECRET, is_dns_label};
use crate::survey::former_accounts;
use crate::text::explain;
use crate::tiller::service_account;

/// For each leftover, the kubectl command that removes it.
pub async fn find(cluster: &Cluster, snapshot: &RetireSnapshot) -> Vec<Fix> {
    if snapshot.tillers.is_empty() {
        return Vec::new();
    }
    let namespace = name_of(&snapshot.object);
    let ours: BTreeSet<String> = snapshot.ours.iter().map(|(kind, object)| describe(*kind, object)).collect();
    let pods = || snapshot.tillers.iter().flat_map(|tiller| tiller.pods.iter().chain([tiller.template()]));
    // Before `setup`, Tiller most likely ran as `default`.
    let accounts: BTreeSet<&str> = pods().map(service_account).chain(["default"]).collect();

    let origin = Some(label(&snapshot.object, MOVED_FROM_LABEL)).filter(|origin| is_dns_label(origin));
    let origin = match origin {
        Some(origin) => cluster.get(kinds::NAMESPACE, "", origin).await.ok().flatten(),
        None => None,
    };
    let origin = origin.filter(|origin| label(origin, RETIRED_LABEL) == "true");

    let mut commands = Vec::new();
    match Rbac::read_all_namespaces(cluster).await {
        Ok(rbac) => {
            let grants = accounts.iter().flat_map(|name| rbac.grants(&Account { namespace, name }));
            let before_the_move =
                |origin| former_accounts::grants(&rbac, name_of(origin), former_accounts::noted(origin));
            let grants = grants.chain(origin.iter().flat_map(before_the_move));
            let grants =
                grants.filter(|grant| grant.subject().kind != "Group" && !ours.contains(&grant.binding_text()));
            commands.extend(grants.map(|grant| Fix::noting(grant.unbind_command(), grant.describe())));
        }
        Err(error) => commands.push(format!("# its bindings could not be listed: {}", explain(&error)).into()),
    }
    let delete = |kind: &str, name: &str| Command::kubectl_in(namespace, "delete").args([kind, name]);
    let own_accounts = accounts
        .iter()
        .filter(|name| **name != "default" && !ours.contains(&format!("ServiceAccount {namespace}/{name}")));
    commands.extend(own_accounts.map(|name| delete("serviceaccount", name).into()));

    let volumes = snapshot.tillers.iter().flat_map(|tiller| items(&tiller.template()["spec"]["volumes"]));
    let secrets: BTreeSet<&str> = volumes.map(|volume| text(&volume["secret"]["secretName"])).collect();
    let secrets = secrets.into_iter().filter(|name| !["", TLS_SECRET].contains(name));
    commands.extend(secrets.map(|name| Fix::noting(delete("secret", name), "Tiller mounted it")));

    let services = snapshot
        .services
        .iter()
        .filter(|service| selects_any(service, &snapshot.tillers) && !is_tillers_service(service, &snapshot.tillers));
    commands
        .extend(services.map(|service| Fix::noting(delete("service", name_of(service)), "it selected Tiller's pods")));
    commands
}
