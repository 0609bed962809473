//! Starting Tiller with its new template.

use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use serde_json::Value;

use super::{TemplateChange, count, is_observed, read};
use crate::cluster::inventory::{TillerWorkload, storage_of, verifies_clients};
use crate::cluster::{Cluster, Right, wait_for};
use crate::finding::Command;
use crate::plan::{Run, Step};
use crate::text::explain;
use crate::tiller::{self, service_account};

pub struct Start {
    pub tillers: Vec<TemplateChange>,
    pub timeout: Duration,
}

impl Start {
    async fn launch(&self, run: &Run<'_>) -> Result<()> {
        for tiller in &self.tillers {
            let start = |object: Value| {
                // A Tiller that ran on its old storage in the meantime may have written what has not been moved.
                let is_untouched = object["spec"]["replicas"] == 0 || object["spec"]["template"] == tiller.template;
                ensure!(is_untouched, tiller.started_by_another());
                Ok(tiller.started(object))
            };
            tiller.update(&run.cluster, start).await?;
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Step for Start {
    fn describe(&self) -> Vec<String> {
        self.tillers.iter().map(|tiller| describe_start(&tiller.workload, &tiller.template)).collect()
    }

    fn rights(&self) -> Vec<Right> {
        self.tillers.iter().flat_map(TemplateChange::rights).collect()
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        for tiller in &self.tillers {
            run.console.note(&format!("Starting {}", tiller.workload.describe()));
        }
        self.launch(run).await?;
        for tiller in &self.tillers {
            await_ready(&run.cluster, &tiller.workload, self.timeout).await?;
        }
        Ok(())
    }

    /// The records are in place by now, so the way out is forward.
    async fn recover(&self, run: &Run<'_>) -> Option<String> {
        Some(match self.launch(run).await {
            Ok(()) => "Tiller has been started as planned, and no release is lost; run this again to finish".into(),
            Err(error) => {
                format!("Tiller could not be started ({}). No release is lost; run this again", explain(&error))
            }
        })
    }
}

pub fn describe_start(workload: &TillerWorkload, template: &Value) -> String {
    let storage = storage_of(template).map_or("its own".into(), |storage| storage.to_string());
    let (tiller, account) = (workload.describe(), service_account(template));
    let has_tls = tiller::find(&template.into()).unwrap_or_default().iter().any(verifies_clients);
    let tls = if has_tls { ", mutual TLS" } else { "" };
    format!("start {tiller} with account {account}{tls} and {storage} storage, and wait until it is ready")
}

pub async fn await_ready(cluster: &Cluster, workload: &TillerWorkload, timeout: Duration) -> Result<()> {
    let what =
        format!("{} to be ready; see why with {}", workload.describe(), Command::show_pods(workload.namespace()));
    wait_for(&what, timeout, async || {
        let object = read(cluster, workload).await?;
        Ok(is_observed(&object) && count(&object["status"]["readyReplicas"]) >= count(&object["spec"]["replicas"]))
    })
    .await
}
