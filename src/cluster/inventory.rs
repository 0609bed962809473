//! Every Tiller in a cluster or a namespace: each workload once, with its running pods.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::{Value, json};

use super::kinds::{self, Kind};
use super::objects::selects;
use super::{Cluster, Namespaces, annotation, controller_of, if_found, label, name_of, namespace_of, parse};
use crate::finding::{Command, Fix, ObjectRef};
use crate::json::{items, text};
use crate::names::{ARRIVING_ANNOTATION, MIRROR_ANNOTATION};
use crate::policy::workload::pod_pointer;
use crate::tiller::{self, GRPC_PORT, ReleaseNamespace, Storage, Tiller};

/// A workload, or a pod that none of the listed kinds owns.
#[derive(Clone)]
pub struct TillerWorkload {
    pub kind: Kind,
    pub object: Value,
    /// The pods that have not ended. A bare pod is its own.
    pub pods: Vec<Value>,
}

#[derive(Default)]
pub struct Inventory {
    pub tillers: Vec<TillerWorkload>,
    /// One error for each kind that could not be listed.
    pub errors: Vec<anyhow::Error>,
}

impl Inventory {
    pub async fn take(cluster: &Cluster, namespaces: impl Into<Namespaces<'_>>) -> Result<Self> {
        let cron_job = kinds::cron_job(cluster.minor_version().await?);
        let mut listed = vec![kinds::DEPLOYMENT, kinds::STATEFUL_SET, kinds::DAEMON_SET, cron_job];
        // Asking for a kind that is not served would get a 403 from RBAC, not a 404.
        let openshift = format!("/apis/{}", kinds::DEPLOYMENT_CONFIG.api_version);
        listed.extend(if_found(cluster.get_path(&openshift).await)?.map(|_| kinds::DEPLOYMENT_CONFIG));
        // Owners come before what they own.
        listed.extend([kinds::REPLICA_SET, kinds::REPLICATION_CONTROLLER, kinds::JOB, kinds::POD]);
        Ok(Self::of_kinds(cluster, namespaces.into(), &listed).await)
    }

    pub async fn of_kinds(cluster: &Cluster, namespaces: Namespaces<'_>, listed: &[Kind]) -> Self {
        let mut inventory = Self::default();
        let mut roots: HashMap<String, usize> = HashMap::new();
        for (found, error) in join_all(listed.iter().map(|kind| tillers_of_kind(cluster, *kind, namespaces))).await {
            for workload in found {
                inventory.add(workload, &mut roots);
            }
            inventory.errors.extend(error);
        }
        inventory.tillers.sort_by_cached_key(TillerWorkload::describe);
        inventory
    }

    /// The Tillers, if none can have been missed.
    pub fn complete(self, namespace: &str) -> Result<Vec<TillerWorkload>> {
        match self.errors.into_iter().next() {
            Some(error) => Err(error.context(format!("can't tell which Tillers run in {namespace}"))),
            None => Ok(self.tillers),
        }
    }

    /// `roots` leads from the UID of each object so far to its topmost owner.
    fn add(&mut self, found: TillerWorkload, roots: &mut HashMap<String, usize>) {
        let (kind, uid) = (found.kind, text(&found.object["metadata"]["uid"]).to_owned());
        let owner = controller_of(&found.object);
        let pod = (kind == kinds::POD).then(|| found.object.clone());
        let root = match owner.map(|owner| roots.get(text(&owner["uid"]))) {
            Some(Some(root)) => *root,
            // An old revision of a workload that no longer holds a Tiller.
            Some(None)
                if [kinds::REPLICA_SET, kinds::REPLICATION_CONTROLLER].contains(&kind)
                    && found.object["spec"]["replicas"] == 0 =>
            {
                return;
            }
            _ => {
                self.tillers.push(found);
                self.tillers.len() - 1
            }
        };
        roots.insert(uid, root);
        self.tillers[root].pods.extend(pod);
    }
}

/// Returns the Tillers that were listed, and the error if the list failed.
async fn tillers_of_kind(
    cluster: &Cluster,
    kind: Kind,
    namespaces: Namespaces<'_>,
) -> (Vec<TillerWorkload>, Option<anyhow::Error>) {
    let mut all = Vec::new();
    let visit = |json: &str| {
        // Every Tiller has this word somewhere, and most objects need not be parsed at all.
        if json.contains("tiller") {
            let found = TillerWorkload { kind, object: parse(json)?, pods: Vec::new() };
            all.extend((!found.tillers().is_empty() && !has_ended(&found.object)).then_some(found));
        }
        Ok(())
    };
    let error = cluster.for_each(kind.all_in(namespaces), visit).await.err();
    (all, error)
}

pub fn has_ended(object: &Value) -> bool {
    let status = &object["status"];
    let is_final =
        |condition: &Value| ["Complete", "Failed"].contains(&text(&condition["type"])) && condition["status"] == "True";
    ["Succeeded", "Failed"].contains(&text(&status["phase"])) || items(&status["conditions"]).iter().any(is_final)
}

pub fn is_leaving(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

pub fn is_ready(pod: &Value) -> bool {
    items(&pod["status"]["conditions"])
        .iter()
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// Whether Helm would connect to it, and find it there for a while.
pub fn is_serving(pod: &Value) -> bool {
    is_ready(pod) && !is_leaving(pod)
}

impl From<&TillerWorkload> for ObjectRef {
    fn from(tiller: &TillerWorkload) -> Self {
        Self::new(tiller.kind.name, tiller.namespace(), tiller.name())
    }
}

impl TillerWorkload {
    pub fn namespace(&self) -> &str {
        namespace_of(&self.object)
    }

    pub fn name(&self) -> &str {
        name_of(&self.object)
    }

    pub fn is_static(&self) -> bool {
        self.kind == kinds::POD && !annotation(&self.object, MIRROR_ANNOTATION).is_empty()
    }

    /// Whether `setup --from` or its undo has made it, and has yet to bring its records and start it.
    pub fn is_arriving(&self) -> bool {
        !annotation(&self.object, ARRIVING_ANNOTATION).is_empty()
    }

    pub fn describe(&self) -> String {
        ObjectRef::from(self).to_string()
    }

    pub fn template(&self) -> &Value {
        pod_pointer(self.kind.name).and_then(|pointer| self.object.pointer(pointer)).unwrap_or(&Value::Null)
    }

    pub fn tillers(&self) -> Vec<Tiller> {
        tiller::find(&self.template().into()).unwrap_or_default()
    }

    /// Its pods, less those that are being deleted.
    pub fn running(&self) -> impl Iterator<Item = &Value> {
        self.pods.iter().filter(|pod| !is_leaving(pod))
    }

    pub fn has_persistent_volume(&self) -> bool {
        items(&self.template()["spec"]["volumes"]).iter().any(|volume| !volume["persistentVolumeClaim"].is_null())
            || !items(&self.object["spec"]["volumeClaimTemplates"]).is_empty()
    }

    pub fn is_selected_by(&self, service: &Value) -> bool {
        namespace_of(service) == self.namespace()
            && self.pods.iter().chain([self.template()]).any(|pod| selects(service, pod))
    }

    /// Its pod selector, as a query.
    pub fn selector(&self) -> Option<String> {
        label_selector(&self.object["spec"]["selector"]).map(|selector| selector.to_string())
    }

    /// Fails on a Tiller that we can't stop and start again with nothing lost.
    pub fn ensure_restartable(&self) -> Result<()> {
        let tiller = self.describe();
        ensure!(
            self.object["spec"]["replicas"].is_number(),
            "{tiller} can't be scaled down, so nothing was changed. Save its manifest, delete it, run this again, and \
             create it anew"
        );
        ensure!(
            self.object["spec"]["paused"] != true,
            "{tiller} is paused, so nothing was changed. First: {}",
            Command::kubectl_in(self.namespace(), "rollout resume").arg(self.kind_and_name())
        );
        ensure!(
            storage_of(self.template()) != Some(Storage::Memory) || self.pods.is_empty(),
            "{tiller} keeps its releases in memory, and a restart would lose them. If you accept that, scale it to 0 \
             first"
        );
        Ok(())
    }

    /// Names the workload as kubectl does, such as `deployment/tiller-deploy`.
    pub fn kind_and_name(&self) -> String {
        format!("{}/{}", self.kind.name.to_lowercase(), self.name())
    }

    pub fn restart(&self) -> Fix {
        let kubectl = |words| Command::kubectl_in(self.namespace(), words);
        Fix::from(match self.kind {
            kinds::POD => {
                kubectl("get pod").arg(self.name()).words("-o yaml").piped_to(Command::kubectl("replace --force -f -"))
            }
            kinds::DEPLOYMENT | kinds::STATEFUL_SET | kinds::DAEMON_SET => {
                kubectl("rollout restart").arg(self.kind_and_name())
            }
            _ if self.pods.is_empty() => return "its next pod will be patched".into(),
            _ => kubectl("delete pod").args(self.pods.iter().map(name_of)),
        })
    }

    /// The namespace of its release records, or its own if that can't be seen.
    pub fn store(&self) -> String {
        self.release_namespace().unwrap_or_else(|| self.namespace().to_owned())
    }

    /// The namespace of its release records. `None` if that can't be seen.
    pub fn release_namespace(&self) -> Option<String> {
        match self.tillers().into_iter().next()?.releases_in {
            ReleaseNamespace::Own => Some(self.namespace().to_owned()),
            ReleaseNamespace::Named(name) => Some(name),
            ReleaseNamespace::Unknown => None,
        }
    }
}

/// The `--storage` of a pod's first Tiller, if it is one that Tiller knows.
pub fn storage_of(pod: &Value) -> Option<Storage> {
    tiller::find(&pod.into()).ok()?.first()?.settings()?.storage()
}

pub fn verifies_clients(tiller: &Tiller) -> bool {
    tiller.settings().is_some_and(|settings| settings.verifies_clients == Some(true))
}

/// Reads a label selector, or the bare map of labels that a Service or a `ReplicationController` has.
pub fn label_selector(value: &Value) -> Option<kube::core::Selector> {
    let value =
        if value.as_object()?.values().all(Value::is_string) { json!({"matchLabels": value}) } else { value.clone() };
    serde_json::from_value::<LabelSelector>(value).ok()?.try_into().ok()
}

pub fn labels_of(object: &Value) -> BTreeMap<String, String> {
    serde_json::from_value(object["metadata"]["labels"].clone()).unwrap_or_default()
}

/// Where the Tillers of `namespace` keep their releases.
pub fn store_of(tillers: &[TillerWorkload], namespace: &str) -> Result<String> {
    let store = |tiller: &TillerWorkload| {
        tiller.release_namespace().with_context(|| {
            format!(
                "{} takes TILLER_NAMESPACE from a source that can't be seen: write it into its env",
                tiller.describe()
            )
        })
    };
    let mut stores = Vec::from_iter(tillers.iter().map(store).collect::<Result<BTreeSet<_>>>()?);
    ensure!(
        stores.len() <= 1,
        "the Tillers in {namespace} keep releases in different namespaces ({}): give each a namespace of its own",
        stores.join(", ")
    );
    Ok(stores.pop().unwrap_or_else(|| namespace.to_owned()))
}

/// The Tiller pods outside `namespace` that keep their releases in `store`. `None` if they can't be listed.
pub async fn outside_writers(cluster: &Cluster, namespace: &str, store: &str) -> Option<Vec<TillerWorkload>> {
    let Inventory { mut tillers, errors } = Inventory::of_kinds(cluster, Namespaces::All, &[kinds::POD]).await;
    tillers.retain(|tiller| tiller.namespace() != namespace && tiller.release_namespace().as_deref() == Some(store));
    errors.is_empty().then_some(tillers)
}

/// Whether a Service leads only to the port of these Tillers, or is the one that `helm init` made.
pub fn is_tillers_service(service: &Value, tillers: &[TillerWorkload]) -> bool {
    let containers = tillers.iter().flat_map(|tiller| items(&tiller.template()["spec"]["containers"]));
    let ports = containers.flat_map(|container| items(&container["ports"]));
    let names: Vec<&Value> =
        ports.filter(|port| port["containerPort"] == GRPC_PORT).map(|port| &port["name"]).collect();
    let has_its_port = |port: &Value| {
        let target = &port["targetPort"];
        port["port"] == GRPC_PORT || *target == GRPC_PORT || (target.is_string() && names.contains(&target))
    };
    let is_helms =
        name_of(service) == "tiller-deploy" && label(service, "app") == "helm" && label(service, "name") == "tiller";
    is_helms || (selects_any(service, tillers) && items(&service["spec"]["ports"]).iter().all(has_its_port))
}

pub fn selects_any(service: &Value, tillers: &[TillerWorkload]) -> bool {
    tillers.iter().any(|tiller| selects(service, tiller.template()))
}
