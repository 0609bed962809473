//! The steps of a move that make and start the new workload.

use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde_json::json;

use super::shape::annotate;
use crate::cluster::inventory::TillerWorkload;
use crate::cluster::{Cluster, Right, annotation, kinds, refusal_code, unless_untestable};
use crate::names::{ARRIVING_ANNOTATION, ARRIVING_FROM_ANNOTATION, REPLICAS_ANNOTATION};
use crate::plan::objects::stale_on_conflict;
use crate::plan::{Run, Step};
use crate::steps::workload::{
    await_admission, await_ready, describe_start, is_yet_to_change, trial_pod, write_workload,
};

pub const UNDER_WAY: &str = "no Tiller runs, since it would see only some of its releases, and none is lost; run this \
                             again to go on, or setup --undo to go back";

/// Makes the new workload with no replica, and sends its pod through admission, while the old Tiller still runs.
pub struct CreateWorkload {
    pub tiller: TillerWorkload,
    /// Whether an earlier run has made it.
    pub is_made: bool,
}

impl CreateWorkload {
    async fn admission(&self, cluster: &Cluster) -> Result<()> {
        let tiller = &self.tiller;
        unless_untestable(cluster.try_out(kinds::POD, &trial_pod(tiller, tiller.template())).await)?;
        if self.is_made { Ok(()) } else { unless_untestable(cluster.try_out(tiller.kind, &tiller.object).await) }
    }

    fn refused(&self) -> String {
        format!("{} or its pod would be refused", self.tiller.describe())
    }
}

#[async_trait(?Send)]
impl Step for CreateWorkload {
    fn describe(&self) -> Vec<String> {
        let making = if self.is_made { "keep" } else { "create" };
        vec![format!("{making} {} with no replica, and try out its pod", self.tiller.describe())]
    }

    fn rights(&self) -> Vec<Right> {
        [kinds::POD, self.tiller.kind].map(|kind| Right::new("create", kind, self.tiller.namespace(), "")).into()
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        match self.admission(cluster).await {
            // 404: its namespace comes from an earlier step.
            Err(error) if refusal_code(&error) != Some(404) && !is_yet_to_change(&error) => {
                Err(error.context(self.refused()))
            }
            _ => Ok(()),
        }
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        await_admission(async || self.admission(&run.cluster).await).await.with_context(|| self.refused())?;
        if !self.is_made {
            let TillerWorkload { kind, object, .. } = &self.tiller;
            stale_on_conflict(run.cluster.create(*kind, object).await, *kind, object)?;
        }
        Ok(())
    }

    async fn recover(&self, _: &Run<'_>) -> Option<String> {
        Some("the old Tiller was not stopped; run this again to go on, or setup --undo to go back".into())
    }
}

/// Gives the new workload its replicas.
pub struct StartMovedWorkload {
    pub tiller: TillerWorkload,
    pub timeout: Duration,
}

#[async_trait(?Send)]
impl Step for StartMovedWorkload {
    fn describe(&self) -> Vec<String> {
        vec![describe_start(&self.tiller, self.tiller.template())]
    }

    fn rights(&self) -> Vec<Right> {
        Right::each(&["get", "update"], self.tiller.kind, self.tiller.namespace(), self.tiller.name())
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let (cluster, tiller) = (&run.cluster, &self.tiller);
        run.console.note(&format!("Starting {}", tiller.describe()));
        write_workload(cluster, tiller, async |mut object| {
            object["spec"]["replicas"] = json!(annotation(&tiller.object, ARRIVING_ANNOTATION).parse().unwrap_or(1));
            for key in [ARRIVING_ANNOTATION, ARRIVING_FROM_ANNOTATION, REPLICAS_ANNOTATION] {
                annotate(&mut object, key, None);
            }
            cluster.replace(tiller.kind, &object).await.map(drop)
        })
        .await?;
        await_ready(cluster, tiller, self.timeout).await
    }

    async fn recover(&self, _: &Run<'_>) -> Option<String> {
        Some(format!("every record is in {}, and none is lost; run this again to finish", self.tiller.namespace()))
    }
}
