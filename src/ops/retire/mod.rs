//! `retire`: removing a Tiller whose releases have left, and keeping new ones out.

mod decide;
mod leftovers;
mod records;
mod snapshot;
mod steps;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};

use self::snapshot::RetireSnapshot;
use crate::cluster::Cluster;
use crate::cluster::inventory::TillerWorkload;
use crate::names::SYSTEM_NAMESPACE;
use crate::plan::{Consent, Console};

pub struct Retirement {
    /// The namespace that Tiller runs in.
    pub namespace: String,
    pub backup: PathBuf,
    /// The releases that need not have been migrated.
    pub abandoned: Vec<String>,
    pub timeout: Duration,
}

impl Retirement {
    /// Returns false if a release stands in the way.
    pub async fn run(&self, cluster: &Cluster, console: &dyn Console, consent: Consent) -> Result<bool> {
        let namespace = &self.namespace;
        ensure!(namespace != SYSTEM_NAMESPACE, "{SYSTEM_NAMESPACE} holds every CA, and is no Tiller's namespace");
        let snapshot = RetireSnapshot::read(cluster, self).await?;
        let obstacles = decide::obstacles(self, &snapshot);
        if !obstacles.is_empty() {
            for obstacle in &obstacles {
                console.line(&format!("refused: {obstacle}"));
            }
            console.line("Nothing was changed. With --abandon RELEASE, its objects stay and no Helm manages them.");
            return Ok(false);
        }
        let leftovers = leftovers::find(cluster, &snapshot).await;
        let addons: Vec<String> = snapshot.tillers.iter().filter_map(TillerWorkload::addon_returns).collect();
        if decide::plan(self, snapshot)?.carry_out(cluster, console, consent).await? {
            console.line(&format!("The Tiller of {namespace} is retired."));
            for addon in &addons {
                console.line(&format!("But {addon}."));
            }
            if self.backup.exists() {
                console.line(&format!("Keep {} safe: it holds the releases' passwords.", self.backup.display()));
            }
        }
        if !leftovers.is_empty() {
            console.line("tillerguard did not make these, and leaves them. Remove each if nothing else needs it:");
            console.steps(leftovers);
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests;
