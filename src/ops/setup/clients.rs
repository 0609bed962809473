//! The clients in the cluster that `setup` will cut off.

use super::snapshot::SetupSnapshot;
use crate::cluster::inventory::selects_any;
use crate::cluster::{Cluster, kinds, label};
use crate::finding::{Command, Finding};
use crate::names::LISTEN_LABEL;
use crate::survey::service_clients::{self, ServiceClient};
use crate::text::explain;

/// `moves_to` is the namespace that the snapshot's Tiller leaves for.
pub async fn warnings(cluster: &Cluster, snapshot: &SetupSnapshot, moves_to: Option<&str>) -> Vec<String> {
    if snapshot.tillers.is_empty() {
        return Vec::new();
    }
    let clients = async {
        let mut services = cluster.list(kinds::SERVICE.all_in(&snapshot.namespace)).await?;
        services.retain(|service| selects_any(service, &snapshot.tillers));
        service_clients::find(cluster, &services).await
    };
    let listens_on_network = snapshot.object.as_ref().is_some_and(|object| label(object, LISTEN_LABEL) == "network");
    let warning = |client: ServiceClient| match moves_to {
        None => client
            .obstacle(listens_on_network)
            .map(|Finding { message, fix, .. }| format!("{message}. To keep it: {fix}")),
        Some(to) => Some(format!(
            "{} dials Service {}/{service}, and is cut off by the move. Point it at {service}.{to}, and then follow {}",
            client.object,
            client.tiller_namespace,
            Command::ours_in(to, "audit"),
            service = client.service
        )),
    };
    match clients.await {
        Ok(clients) => clients.into_iter().filter_map(warning).collect(),
        Err(error) => vec![format!("could not look for clients that dial Tiller's Service: {}", explain(&error))],
    }
}
