//! The steps of a retirement that concern Tiller itself.

use anyhow::{Result, bail};
use async_trait::async_trait;

use crate::cluster::inventory::TillerWorkload;
use crate::cluster::{Cluster, Right, refusal_code, wait_for};
use crate::ops::access::ledger::Ledger;
use crate::ops::workload::{SETTLE, Stop};
use crate::plan::objects::LabelNamespace;
use crate::plan::{Run, Stale, Step};
use crate::text::explain;

/// One step, because the label would keep a Tiller that is started again from getting a pod.
pub struct ShutDown {
    pub label: Option<LabelNamespace>,
    pub stop: Option<Stop>,
}

impl ShutDown {
    fn parts(&self) -> impl Iterator<Item = &dyn Step> {
        let label = self.label.iter().map(|label| label as &dyn Step);
        label.chain(self.stop.iter().map(|stop| stop as &dyn Step))
    }
}

#[async_trait(?Send)]
impl Step for ShutDown {
    fn describe(&self) -> Vec<String> {
        self.parts().flat_map(Step::describe).collect()
    }

    fn rights(&self) -> Vec<Right> {
        self.parts().flat_map(Step::rights).collect()
    }

    fn locks(&self) -> Vec<String> {
        self.parts().flat_map(Step::locks).collect()
    }

    async fn confirm_basis(&self, cluster: &Cluster) -> Result<()> {
        for part in self.parts() {
            part.confirm_basis(cluster).await?;
        }
        Ok(())
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        for part in self.parts() {
            part.apply(run).await?;
        }
        Ok(())
    }

    async fn recover(&self, run: &Run<'_>) -> Option<String> {
        let stop = self.stop.as_ref()?;
        // An earlier run set the label, and may have begun to delete.
        let Some(label) = &self.label else {
            return Some("Tiller is stopped, and no release is lost; run this again".into());
        };
        match label.take_back(&run.cluster).await {
            Ok(()) => stop.recover(run).await,
            Err(error) => {
                Some(format!("Tiller may be stopped ({}), and no release is lost; run this again", explain(&error)))
            }
        }
    }
}

pub struct RevokeAll {
    pub ledger: Ledger,
    pub namespace: String,
    pub count: usize,
}

#[async_trait(?Send)]
impl Step for RevokeAll {
    fn describe(&self) -> Vec<String> {
        vec![format!("revoke the {} live certificates of {}", self.count, self.namespace)]
    }

    fn rights(&self) -> Vec<Right> {
        self.ledger.rights_to_revoke(&self.namespace, "")
    }

    /// Listed again, since someone may have logged in until their grant went.
    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let mut live = self.ledger.list(&run.cluster, &self.namespace, |_| ()).await?;
        live.retain(|certificate| !certificate.status.revoked);
        let serials = live.into_iter().map(|certificate| certificate.status.serial);
        let revoke = async |serial: String| self.ledger.revoke(&run.cluster, &self.namespace, &serial).await;
        run.each("Revoking", serials, revoke).await.map(drop)
    }
}

/// Deletes a workload that an earlier step has stopped.
pub struct RemoveWorkload(pub TillerWorkload);

#[async_trait(?Send)]
impl Step for RemoveWorkload {
    fn describe(&self) -> Vec<String> {
        vec![format!("delete {}", self.0.describe())]
    }

    fn rights(&self) -> Vec<Right> {
        Right::each(&["delete"], self.0.kind, self.0.namespace(), self.0.name())
    }

    /// Its controller writes its status, so a conflict is tried again while its template is as we saw it.
    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let Self(workload) = self;
        wait_for("a quiet moment to delete the workload", SETTLE, async || {
            let Some(now) = run.cluster.get(workload.kind, workload.namespace(), workload.name()).await? else {
                return Ok(true);
            };
            if now["metadata"]["uid"] != workload.object["metadata"]["uid"]
                || now["spec"]["template"] != *workload.template()
            {
                bail!(Stale(workload.describe()));
            }
            match run.cluster.delete(workload.kind, &now).await {
                Err(error) if refusal_code(&error) == Some(409) => Ok(false),
                deleted => deleted.map(|()| true),
            }
        })
        .await
    }
}
