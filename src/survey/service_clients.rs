//! Clients in the cluster that dial a Tiller's Service. Hardening cuts them off, and so does a move.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;

use crate::cluster::inventory::{TillerWorkload, has_ended, is_leaving};
use crate::cluster::kinds::{self, Kind};
use crate::cluster::objects::describe;
use crate::cluster::{Cluster, Namespaces, controller_of, name_of, namespace_of, parse};
use crate::finding::{Command, Finding, Fix, ObjectRef, Rule};
use crate::json::{items, text};
use crate::names::LISTEN_LABEL;
use crate::tiller::{GRPC_PORT, containers};

pub struct ServiceClient {
    /// Its kind, namespace and name.
    pub object: String,
    pub namespace: String,
    /// The namespace and the name of the Service that it dials.
    pub tiller_namespace: String,
    pub service: String,
    pub has_tls: bool,
}

/// Those that dial one of `services`, with one pod for each workload. For someone who may not list the whole cluster,
/// it looks only beside the Services.
pub async fn find(cluster: &Cluster, services: &[Value]) -> Result<Vec<ServiceClient>> {
    let mut clients = Vec::new();
    if services.is_empty() {
        return Ok(clients);
    }
    let homes: BTreeSet<&str> = services.iter().map(namespace_of).collect();
    let names: BTreeSet<&str> = services.iter().map(name_of).collect();
    let (port, mut workloads) = (GRPC_PORT.to_string(), BTreeSet::new());
    for kind in [kinds::POD, kinds::cron_job(cluster.minor_version().await?)] {
        let visit = |json: &str| {
            // Most objects need not be parsed at all.
            if json.contains(&port) || json.contains(FLUX_OPERATOR) || names.iter().any(|name| json.contains(name)) {
                let object = parse(json)?;
                let workload = text(&controller_of(&object).unwrap_or(&object["metadata"])["uid"]).to_owned();
                let found = of_object(kind, object, services);
                if !found.is_empty() && workloads.insert(workload) {
                    clients.extend(found);
                }
            }
            Ok(())
        };
        cluster.for_each_in(kind.all_in(Namespaces::All), &homes, visit).await?;
    }
    Ok(clients)
}

impl ServiceClient {
    /// Why a hardened Tiller shuts it out, and what mends that. `None` if it gets in.
    pub fn obstacle(&self, listens_on_network: bool) -> Option<Finding> {
        let Self { object, namespace, tiller_namespace: tiller, service, .. } = self;
        let (mut causes, mut commands) = (Vec::new(), Vec::new());
        if !listens_on_network {
            causes.push("listens only inside its own pod");
            commands.push(Command::label_namespace(tiller, LISTEN_LABEL, Some("network")));
        }
        if !self.has_tls {
            causes.push("asks for a certificate");
            commands.push(Command::login(tiller).words("--secret").arg(format!("{namespace}/helm-client")));
        }
        let then = if self.has_tls { "restart Tiller" } else { "restart Tiller, and turn the client's TLS on" };
        (!causes.is_empty()).then(|| {
            let causes = causes.join(" and ");
            let message = format!(
                "{object} dials Service {tiller}/{service}, and is cut off by a hardened Tiller, which {causes}"
            );
            let fix = Fix::noting(Fix::run(commands), format!("then {then}"));
            Finding::warning(Rule::ClientCutOff, ObjectRef::namespace(tiller), message, fix)
        })
    }
}

fn of_object(kind: Kind, object: Value, services: &[Value]) -> Vec<ServiceClient> {
    let workload = TillerWorkload { kind, object, pods: Vec::new() };
    // A neighbour in Tiller's own pod has a rule of the webhook's.
    if has_ended(&workload.object) || is_leaving(&workload.object) || !workload.tillers().is_empty() {
        return Vec::new();
    }
    let client = |service: &Value| {
        let mut all = containers(workload.template()).map(|(_, container)| container);
        let container = all.find(|container| dials(container, workload.namespace(), service))?;
        Some(ServiceClient {
            object: describe(kind, &workload.object),
            namespace: workload.namespace().to_owned(),
            tiller_namespace: namespace_of(service).to_owned(),
            service: name_of(service).to_owned(),
            has_tls: words(container).any(|word| word.to_lowercase().contains("tls") && !word.ends_with("=false")),
        })
    };
    services.iter().filter_map(client).collect()
}

fn dials(container: &Value, own_namespace: &str, service: &Value) -> bool {
    let (name, namespace) = (name_of(service), namespace_of(service));
    let is_its_address = |address: &str| {
        let (host, port) = address.split_once(':').map_or((address, None), |(host, port)| (host, Some(port)));
        let qualified = host.strip_prefix(&format!("{name}.{namespace}"));
        qualified.is_some_and(|rest| rest.is_empty() || rest.starts_with(".svc"))
            // With no port, the bare name more likely means the Deployment.
            || (port.is_some() && host == name && own_namespace == namespace)
            || (port.is_some() && service["spec"]["clusterIP"] == host)
    };
    let is_separator = |character: char| !character.is_ascii_alphanumeric() && !".-:".contains(character);
    let tokens = || words(container).flat_map(|word| word.split(is_separator));
    // Flux derives Tiller's address from `--tiller-namespace`.
    let flux_namespace = || tokens().skip_while(|token| *token != "--tiller-namespace").nth(1).unwrap_or("kube-system");
    tokens().any(is_its_address)
        || (text(&container["image"]).contains(FLUX_OPERATOR)
            && name == "tiller-deploy"
            && tokens().any(|token| token.starts_with("--tiller-"))
            && flux_namespace() == namespace)
}

fn words(container: &Value) -> impl Iterator<Item = &str> {
    let variables = items(&container["env"]).iter().flat_map(|variable| [&variable["name"], &variable["value"]]);
    items(&container["command"]).iter().chain(items(&container["args"])).chain(variables).map(text)
}

const FLUX_OPERATOR: &str = "helm-operator";

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn knows_each_way_to_name_the_service_and_no_other() {
        let service =
            json!({"metadata": {"name": "tiller-deploy", "namespace": "team"}, "spec": {"clusterIP": "10.0.0.9"}});
        for (image, word, namespace, is_client) in [
            ("a", "tiller-deploy.team:44134", "ci", true),
            ("a", "--host=tiller-deploy.team.svc.cluster.local:44134", "ci", true),
            ("a", "helm --host tiller-deploy.team list", "ci", true),
            ("a", "grpc://10.0.0.9:44134", "ci", true),
            ("a", "tiller-deploy:44134", "team", true),
            ("fluxcd/helm-operator:1", "--tiller-namespace=team", "flux", true),
            ("a", "tiller-deploy:44134", "ci", false),
            ("a", "tiller-deploy.team-b:44134", "ci", false),
            ("a", "kubectl rollout status deployment/tiller-deploy", "team", false),
            ("a", "--tiller-namespace=team", "ci", false),
            ("fluxcd/helm-operator:1", "--tiller-namespace=other", "flux", false),
        ] {
            for container in
                [json!({"image": image, "args": [word]}), json!({"image": image, "env": [{"value": word}]})]
            {
                assert_eq!(dials(&container, namespace, &service), is_client, "{container} in {namespace}");
            }
        }
    }
}
