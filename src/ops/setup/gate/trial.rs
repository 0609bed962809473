//! Finding out whether a pod with the gate can start, while Tiller still runs without one.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use axum::http::Method;
use serde_json::{Value, json};

use crate::cluster::inventory::TillerWorkload;
use crate::cluster::{Cluster, Right, if_found, kinds, label, unless_untestable, wait_for};
use crate::finding::Command;
use crate::json::{items, text};
use crate::names::{GATE_TRIAL_POD as POD, MANAGED_BY, PRODUCT};
use crate::plan::{Run, Step};
use crate::policy::gate;
use crate::steps::workload::{await_next_pod, trial_pod};

/// The fields of Tiller's pod that decide where it runs, as whom, and which images it can pull.
const CARRIED_OVER: [&str; 8] = [
    "serviceAccountName",
    "imagePullSecrets",
    "securityContext",
    "nodeName",
    "nodeSelector",
    "tolerations",
    "runtimeClassName",
    "priorityClassName",
];
/// Reasons for a container's wait that more waiting does not mend.
const LASTING_WAITS: [&str; 6] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
];

/// Admission can't tell whether an image can be pulled, so this runs the gate's container once, in a pod of its own.
pub struct TryGate {
    pub tiller: TillerWorkload,
    pub timeout: Duration,
}

#[async_trait(?Send)]
impl Step for TryGate {
    fn describe(&self) -> Vec<String> {
        vec![format!("try the gate's image in pod {}/{POD}, and delete that", self.tiller.namespace())]
    }

    fn rights(&self) -> Vec<Right> {
        Right::each(&["get", "create", "delete"], kinds::POD, self.tiller.namespace(), "")
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let (cluster, namespace) = (&run.cluster, self.tiller.namespace());
        self.clear(cluster).await?;
        run.console.note("Trying the gate's image");
        let tried = async {
            let Some(admitted) = await_next_pod(cluster, &self.tiller, gate::is_in).await? else {
                // A quota that has no room for this pod has none for the trial either.
                return unless_untestable(
                    cluster.try_out(kinds::POD, &trial_pod(&self.tiller, self.tiller.template())).await,
                );
            };
            cluster.create(kinds::POD, &pod_for(&admitted, namespace)).await?;
            let what = format!("pod {POD} to run; see why with {}", Command::kubectl_in(namespace, "get events"));
            wait_for(&what, self.timeout, async || {
                has_run(&cluster.get(kinds::POD, namespace, POD).await?.context("its pod was deleted")?)
            })
            .await
        };
        let tried =
            tried.await.with_context(|| format!("the gate can't start in {namespace}, and --no-gate does without it"));
        tried.and(self.clear(cluster).await)
    }

    async fn recover(&self, run: &Run<'_>) -> Option<String> {
        let _ = self.clear(&run.cluster).await;
        Some("Tiller runs as it did; mend that, and run this again".into())
    }
}

impl TryGate {
    /// Waits for the pod to go, since it takes a share of any quota.
    async fn clear(&self, cluster: &Cluster) -> Result<()> {
        let namespace = self.tiller.namespace();
        wait_for(&format!("pod {POD} to go"), self.timeout, async || {
            let Some(pod) = cluster.get(kinds::POD, namespace, POD).await? else { return Ok(true) };
            ensure!(label(&pod, MANAGED_BY) == PRODUCT, "pod {namespace}/{POD} is not tillerguard's: rename it");
            let options = json!({"preconditions": {"uid": pod["metadata"]["uid"]}, "gracePeriodSeconds": 0});
            if_found(cluster.call(Method::DELETE, &kinds::POD.path(namespace, POD), &options).await)?;
            Ok(false)
        })
        .await
    }
}

fn pod_for(admitted: &Value, namespace: &str) -> Value {
    let mut container = gate::container(admitted).cloned().unwrap_or_default();
    json_patch::merge(&mut container, &json!({"args": ["--version"], "volumeMounts": null, "readinessProbe": null}));
    let mut spec = json!({"containers": [container], "restartPolicy": "Never", "automountServiceAccountToken": false});
    for field in CARRIED_OVER {
        spec[field] = admitted["spec"][field].clone();
    }
    spec["affinity"] = json!({"nodeAffinity": admitted["spec"]["affinity"]["nodeAffinity"]});
    let mut pod = kinds::POD.object(namespace, POD, json!({"spec": spec}));
    pod["metadata"]["labels"] = json!({MANAGED_BY: PRODUCT});
    pod
}

/// Fails once the pod shows that it will not run. A sidecar that a mesh has added may run on, so the pod need not end.
fn has_run(pod: &Value) -> Result<bool> {
    let status = &pod["status"];
    let own = items(&status["containerStatuses"]).iter().find(|container| container["name"] == gate::NAME);
    let state = own.map_or(&Value::Null, |container| &container["state"]);
    let (waiting, ended) = (&state["waiting"], &state["terminated"]);
    let words = |state: &Value| format!("{}: {}", text(&state["reason"]), text(&state["message"]));
    ensure!(!LASTING_WAITS.contains(&text(&waiting["reason"])), "{}", words(waiting));
    ensure!(ended.is_null() || ended["exitCode"] == 0, "{}", words(ended));
    ensure!(status["phase"] != "Failed", "{}", words(status));
    Ok(!ended.is_null() || status["phase"] == "Running")
}
