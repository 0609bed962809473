//! The steps of a retirement that concern Tiller itself.

use anyhow::Result;
use async_trait::async_trait;

use crate::cluster::Right;
use crate::ledger::route::LedgerRoute;
use crate::plan::objects::LabelNamespace;
use crate::plan::{Run, Step};
use crate::steps::workload::Stop;
use crate::text::explain;

/// Labels the namespace as retired and stops Tiller. It is one step, because a Tiller that is started again after
/// a failure gets no pod until the label is off.
pub struct ShutDown {
    pub label: Option<LabelNamespace>,
    pub stop: Option<Stop>,
}

#[async_trait(?Send)]
impl Step for ShutDown {
    fn describe(&self) -> Vec<String> {
        self.parts().into_iter().flat_map(Step::describe).collect()
    }

    fn parts(&self) -> Vec<&dyn Step> {
        let label = self.label.iter().map(|label| label as &dyn Step);
        label.chain(self.stop.iter().map(|stop| stop as &dyn Step)).collect()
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
    pub ledger: LedgerRoute,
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
