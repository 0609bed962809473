//! The step that takes the records across, while no Tiller runs on either side.

use anyhow::{Result, ensure};
use async_trait::async_trait;

use super::workloads::UNDER_WAY;
use crate::cluster::inventory::Inventory;
use crate::cluster::kinds::kind_of;
use crate::cluster::{Cluster, Right};
use crate::plan::{Run, Step};
use crate::release::record::{Header, Medium};
use crate::store::{self, StoreSnapshot};

pub struct TransferRecords {
    pub from: String,
    pub to: String,
    pub medium: Medium,
    /// When the plan was made. Tiller may write more before it stops.
    pub count: usize,
}

impl TransferRecords {
    /// A record that is set aside goes along, and stays a Secret.
    async fn transfer(&self, cluster: &Cluster, header: &Header) -> Result<bool> {
        let record = store::fetch(cluster, header).await?;
        if record.payload().is_none() {
            return Ok(false);
        }
        let medium = if header.is_tillers() { self.medium } else { header.medium };
        store::create_verified(cluster, &record.placed_in(medium, &self.to)).await?;
        store::delete(cluster, header).await.map(|()| true)
    }
}

#[async_trait(?Send)]
impl Step for TransferRecords {
    fn describe(&self) -> Vec<String> {
        let Self { from, to, medium, count } = self;
        vec![format!(
            "move {count} release records from {from} to {medium}s in {to}, each once its copy has been read back"
        )]
    }

    fn rights(&self) -> Vec<Right> {
        let taking = Medium::BOTH.map(|medium| Right::each(&["get", "delete"], kind_of(medium), &self.from, ""));
        [taking.concat(), Right::each(&["get", "create"], kind_of(self.medium), &self.to, "")].concat()
    }

    fn locks(&self) -> Vec<String> {
        vec![self.from.clone(), self.to.clone()]
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let cluster = &run.cluster;
        for namespace in [&self.from, &self.to] {
            let tillers = Inventory::take(cluster, namespace).await?.complete(namespace)?;
            ensure!(
                tillers.iter().all(|tiller| tiller.pods.is_empty()),
                "something has started a Tiller in {namespace}; stop it, and pause your GitOps tool"
            );
        }
        let records = StoreSnapshot::read(cluster, &self.from).await?;
        let headers = records.records().filter(|header| !header.is_moved());
        let moved = run.each("Moving", headers, async |header| self.transfer(cluster, header).await).await?;
        let count = moved.into_iter().filter(|moved| *moved).count();
        run.console.note(&format!("Moved {count} records to {}, each read back and equal in every byte.", self.to));
        Ok(())
    }

    async fn recover(&self, _: &Run<'_>) -> Option<String> {
        Some(UNDER_WAY.into())
    }
}
