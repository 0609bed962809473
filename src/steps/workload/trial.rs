//! Sending a changed workload and its pod through admission, storing neither.

use std::cell::RefCell;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{SETTLE, TemplateChange, read};
use crate::cluster::inventory::TillerWorkload;
use crate::cluster::{Cluster, kinds, refusal_code, unless_untestable, wait_for};
use crate::json::{items, list_mut};
use crate::policy::gate;
use crate::tiller::service_account;

impl TemplateChange {
    /// Tries the new pod just before Tiller is stopped, when all that it needs has been made.
    pub(super) async fn try_out(&self, cluster: &Cluster) -> Result<()> {
        await_admission(async || self.admission(cluster, &trial_pod(&self.workload, &self.template)).await)
            .await
            .with_context(|| self.refused())
    }

    /// Tries the new pod before the plan has made the account and set the mode, and excuses what depends on those.
    pub(super) async fn try_out_early(&self, cluster: &Cluster) -> Result<()> {
        let (mut pod, namespace) = (trial_pod(&self.workload, &self.template), self.workload.namespace());
        if cluster.get(kinds::SERVICE_ACCOUNT, namespace, service_account(&pod)).await?.is_none() {
            for field in ["serviceAccountName", "serviceAccount"] {
                pod["spec"][field] = json!(service_account(self.workload.template()));
            }
        }
        match self.admission(cluster, &pod).await {
            Err(error) if !is_yet_to_change(&error) => Err(error.context(self.refused())),
            _ => Ok(()),
        }
    }

    async fn admission(&self, cluster: &Cluster, pod: &Value) -> Result<()> {
        unless_untestable(
            cluster.try_out(self.workload.kind, &self.started(read(cluster, &self.workload).await?)).await,
        )?;
        match unless_untestable(cluster.try_out(kinds::POD, pod).await) {
            // The running pod's share of a quota is freed before the new one needs it.
            Err(error) if error.to_string().contains("exceeded quota") => Ok(()),
            tried => tried,
        }
    }

    fn refused(&self) -> String {
        format!("the new pod of {} would be refused", self.workload.describe())
    }
}

/// A pod as the workload's controller would make it from `template`.
pub fn trial_pod(workload: &TillerWorkload, template: &Value) -> Value {
    let mut pod = kinds::POD.object(workload.namespace(), "", json!({"spec": template["spec"]}));
    pod["metadata"]["generateName"] = json!("tillerguard-trial-");
    for map in ["labels", "annotations"] {
        pod["metadata"][map] = template["metadata"][map].clone();
    }
    for claim in items(&workload.object["spec"]["volumeClaimTemplates"]) {
        list_mut(&mut pod, &["spec", "volumes"]).push(json!({"name": claim["metadata"]["name"], "emptyDir": {}}));
    }
    pod
}

/// Waits until the webhook has seen the namespace's new labels, and returns Tiller's next pod as admission would leave
/// it. `None` where a dry run can't show that.
pub async fn await_next_pod(
    cluster: &Cluster,
    tiller: &TillerWorkload,
    is_as_labelled: impl Fn(&Value) -> bool,
) -> Result<Option<Value>> {
    let (pod, admitted) = (trial_pod(tiller, tiller.template()), RefCell::new(None));
    let try_out = async || match cluster.try_out(kinds::POD, &pod).await {
        Err(error) if error.to_string().contains("exceeded quota") => Ok(()),
        Err(error) => unless_untestable::<()>(Err(error)),
        Ok(tried) => {
            ensure!(is_as_labelled(&tried), "it is not patched as its namespace's labels ask");
            admitted.replace(Some(tried));
            Ok(())
        }
    };
    await_admission(try_out)
        .await
        .with_context(|| format!("the new pod of {} would be refused or unfit", tiller.describe()))?;
    Ok(admitted.into_inner())
}

pub async fn await_gateless_pod(cluster: &Cluster, tiller: &TillerWorkload) -> Result<()> {
    ensure!(!gate::is_in(tiller.template()), "{} has the gate in its template: take that out", tiller.describe());
    await_next_pod(cluster, tiller, |pod| !gate::is_in(pod)).await.map(drop)
}

/// Repeats a dry run until it passes. Fails with the last refusal.
pub async fn await_admission(try_out: impl AsyncFn() -> Result<()>) -> Result<()> {
    let mut last = Ok(());
    let settled = wait_for("admission", SETTLE, async || {
        last = try_out().await;
        Ok(last.is_ok())
    });
    settled.await.or(last)
}

/// Whether a refusal may be for want of an account, a right or a mode that the plan has yet to bring.
pub fn is_yet_to_change(error: &anyhow::Error) -> bool {
    let message = error.to_string().to_lowercase();
    ["tillerguard.dev", "service account", "serviceaccount", "security policy"]
        .iter()
        .any(|cause| message.contains(cause))
        || refusal_code(error) == Some(409)
}
