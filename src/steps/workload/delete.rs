//! Deleting a workload that an earlier step has stopped.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;

use super::{Stop, TemplateChange, write_workload};
use crate::cluster::inventory::TillerWorkload;
use crate::cluster::{Cluster, Right, unless_untestable};
use crate::plan::{Run, Stale, Step};

pub struct DeleteWorkload {
    pub workload: TillerWorkload,
    /// Where things stand if the plan fails once the workload is gone.
    pub advice: &'static str,
}

#[async_trait(?Send)]
impl Step for DeleteWorkload {
    fn describe(&self) -> Vec<String> {
        vec![format!("delete {}", self.workload.describe())]
    }

    fn rights(&self) -> Vec<Right> {
        Right::each(&["get", "delete"], self.workload.kind, self.workload.namespace(), self.workload.name())
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        let delete = async |object| cluster.dry().delete(self.workload.kind, &object).await;
        unless_untestable(write_workload(cluster, &self.workload, delete).await)
            .with_context(|| format!("the deletion of {} would be refused", self.workload.describe()))
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let (cluster, workload) = (&run.cluster, &self.workload);
        if cluster.get(workload.kind, workload.namespace(), workload.name()).await?.is_none() {
            return Ok(());
        }
        write_workload(cluster, workload, async |object| {
            ensure!(object["spec"]["template"] == *workload.template(), Stale(workload.describe()));
            Stop::confirm_stopped(&[TemplateChange::none(workload)], cluster).await?;
            cluster.delete(workload.kind, &object).await
        })
        .await
    }

    async fn recover(&self, run: &Run<'_>) -> Option<String> {
        let found = run.cluster.get(self.workload.kind, self.workload.namespace(), self.workload.name()).await;
        (!matches!(found, Ok(Some(_)))).then(|| self.advice.to_owned())
    }
}
