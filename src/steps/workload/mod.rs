//! Stopping, starting and deleting a Tiller's workload. What a later run must know is kept on the workload itself, in the
//! same write as the change that it describes.

mod delete;
mod start;
mod stop;
mod trial;
mod undo;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

pub use self::delete::DeleteWorkload;
pub use self::start::{Start, await_ready, describe_start};
pub use self::stop::Stop;
pub use self::trial::{await_admission, await_gateless_pod, await_next_pod, is_yet_to_change, trial_pod};
use crate::cluster::inventory::TillerWorkload;
use crate::cluster::{Cluster, Right, annotation, refusal_code, wait_for};
use crate::names::REPLICAS_ANNOTATION;
use crate::plan::Stale;
use crate::release::record::RUN_ANNOTATION;

/// The JSON Patch that takes our change out of the template again.
pub const UNDO_ANNOTATION: &str = "tillerguard.dev/undo";
/// A new account, its token and a new mode each take a moment to reach admission.
const SETTLE: Duration = Duration::from_secs(10);

/// A Tiller's workload, and how it is to run from now on.
#[derive(Clone)]
pub struct TemplateChange {
    pub workload: TillerWorkload,
    pub template: Value,
    /// The patch that takes the change back, to be kept in `UNDO_ANNOTATION`.
    pub undo: Option<String>,
}

impl TemplateChange {
    pub fn none(workload: &TillerWorkload) -> Self {
        let undo = Some(annotation(&workload.object, UNDO_ANNOTATION).to_owned()).filter(|undo| !undo.is_empty());
        Self { workload: workload.clone(), template: workload.template().clone(), undo }
    }

    /// The workload as it will be.
    pub fn changed(&self) -> TillerWorkload {
        let mut workload = self.workload.clone();
        if workload.template() != &self.template {
            workload.object["spec"]["template"] = self.template.clone();
        }
        workload
    }

    /// Whether the template changes, or an earlier run has left it stopped.
    pub fn needs_restart(&self) -> bool {
        self.template != *self.workload.template() || !annotation(&self.workload.object, REPLICAS_ANNOTATION).is_empty()
    }

    /// The workload with its new template and its old replica count.
    fn started(&self, mut object: Value) -> Value {
        if let Ok(replicas) = annotation(&object, REPLICAS_ANNOTATION).parse::<u32>()
            && object["spec"]["replicas"] == 0
        {
            object["spec"]["replicas"] = json!(replicas);
        }
        object["spec"]["template"] = self.template.clone();
        let annotations = json!({REPLICAS_ANNOTATION: null, RUN_ANNOTATION: null, UNDO_ANNOTATION: self.undo});
        json_patch::merge(&mut object, &json!({"metadata": {"annotations": annotations}}));
        object
    }

    fn started_by_another(&self) -> String {
        format!("something has started {} again; pause your GitOps tool or autoscaler", self.workload.describe())
    }

    fn rights(&self) -> Vec<Right> {
        Right::each(&["get", "update"], self.workload.kind, self.workload.namespace(), self.workload.name())
    }

    /// Fails with `Stale` if someone else has changed the template.
    async fn update(&self, cluster: &Cluster, change: impl Fn(Value) -> Result<Value>) -> Result<()> {
        write_workload(cluster, &self.workload, async |object| {
            if ![self.workload.template(), &self.template].contains(&&object["spec"]["template"]) {
                bail!(Stale(self.workload.describe()));
            }
            cluster.replace(self.workload.kind, &change(object)?).await.map(drop)
        })
        .await
    }
}

/// Hands `write` the workload as it is now. Its controller writes its status all the time, so a conflict is tried again.
pub async fn write_workload(
    cluster: &Cluster,
    workload: &TillerWorkload,
    write: impl AsyncFn(Value) -> Result<()>,
) -> Result<()> {
    wait_for("a quiet moment to change the workload", SETTLE, async || {
        match write(read(cluster, workload).await?).await {
            Err(error) if refusal_code(&error) == Some(409) => Ok(false),
            written => written.map(|()| true),
        }
    })
    .await
}

async fn read(cluster: &Cluster, workload: &TillerWorkload) -> Result<Value> {
    let object = cluster.get(workload.kind, workload.namespace(), workload.name()).await?;
    // A workload that the same plan makes has no UID yet.
    let uid = &workload.object["metadata"]["uid"];
    let object = object.filter(|object| uid.is_null() || object["metadata"]["uid"] == *uid);
    object.with_context(|| format!("{} has been deleted", workload.describe()))
}

fn is_observed(workload: &Value) -> bool {
    count(&workload["status"]["observedGeneration"]) >= count(&workload["metadata"]["generation"])
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}
