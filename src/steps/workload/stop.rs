//! Scaling Tiller to 0, and back again if the plan fails.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use serde_json::json;

use super::{REPLICAS_ANNOTATION, TemplateChange, UNDO_ANNOTATION, count, is_observed, read};
use crate::cluster::inventory::has_ended;
use crate::cluster::{Cluster, Right, annotation, kinds, unless_untestable, wait_for};
use crate::json::{field_mut, items, text};
use crate::plan::{Run, Stale, Step};
use crate::text::explain;

#[derive(Clone)]
pub struct Stop {
    pub tillers: Vec<TemplateChange>,
    /// The namespace that holds their release records.
    pub store: String,
    pub timeout: Duration,
    /// Whether they are started again afterwards, so that their new pods must be known to be admitted.
    pub tries_new_pods: bool,
    /// Whether a Tiller that is started as it was sees all its releases, wherever the plan has stopped.
    pub may_resume: bool,
    /// How the user goes on after a failure.
    pub advice: &'static str,
}

impl Stop {
    /// Fails if something has started one of them again.
    pub async fn confirm_stopped(tillers: &[TemplateChange], cluster: &Cluster) -> Result<()> {
        for tiller in tillers {
            ensure!(tiller.is_stopped(cluster).await?, tiller.started_by_another());
        }
        Ok(())
    }

    /// Returns whether any had been stopped.
    async fn resume(&self, run: &Run<'_>) -> Result<bool> {
        let mut was_stopped = false;
        for unchanged in self.tillers.iter().map(|tiller| TemplateChange::none(&tiller.workload)) {
            if !annotation(&read(&run.cluster, &unchanged.workload).await?, REPLICAS_ANNOTATION).is_empty() {
                unchanged.try_out(&run.cluster).await?;
                run.console.note(&format!("Starting {} as it was", unchanged.workload.describe()));
                unchanged.update(&run.cluster, |object| Ok(unchanged.started(object))).await?;
                was_stopped = true;
            }
        }
        Ok(was_stopped)
    }
}

#[async_trait(?Send)]
impl Step for Stop {
    fn describe(&self) -> Vec<String> {
        self.tillers.iter().map(|tiller| format!("stop {}", tiller.workload.describe())).collect()
    }

    fn rights(&self) -> Vec<Right> {
        let on_pods = |tiller: &TemplateChange| {
            let verbs: &[&str] = if self.tries_new_pods { &["list", "create"] } else { &["list"] };
            Right::each(verbs, kinds::POD, tiller.workload.namespace(), "")
        };
        self.tillers.iter().flat_map(|tiller| [tiller.rights(), on_pods(tiller)].concat()).collect()
    }

    fn locks(&self) -> Vec<String> {
        vec![self.store.clone()]
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        for tiller in &self.tillers {
            if self.tries_new_pods {
                tiller.try_out_early(cluster).await?;
            }
            unless_untestable(tiller.scale_down(&cluster.dry()).await)
                .with_context(|| format!("{} could not be stopped", tiller.workload.describe()))?;
        }
        Ok(())
    }

    async fn confirm_basis(&self, cluster: &Cluster) -> Result<()> {
        for tiller in &self.tillers {
            let (seen, now) = (&tiller.workload.object, read(cluster, &tiller.workload).await?);
            let is_marked_alike = |key: &str| annotation(seen, key) == annotation(&now, key);
            if seen["spec"] != now["spec"] || ![REPLICAS_ANNOTATION, UNDO_ANNOTATION].into_iter().all(is_marked_alike) {
                bail!(Stale(tiller.workload.describe()));
            }
        }
        Ok(())
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let cluster = &run.cluster;
        for tiller in self.tillers.iter().filter(|_| self.tries_new_pods) {
            tiller.try_out(cluster).await?;
        }
        for tiller in &self.tillers {
            run.console.note(&format!("Stopping {}", tiller.workload.describe()));
            tiller.scale_down(cluster).await?;
        }
        for tiller in &self.tillers {
            let what = format!("the pods of {} to end", tiller.workload.describe());
            wait_for(&what, self.timeout, async || tiller.is_stopped(cluster).await).await?;
        }
        Ok(())
    }

    async fn recover(&self, run: &Run<'_>) -> Option<String> {
        let state = if self.may_resume {
            match self.resume(run).await {
                Ok(true) => "Tiller has been started again as it was".to_owned(),
                Ok(false) => "Tiller was not stopped".to_owned(),
                Err(error) => format!("Tiller is stopped, and could not be started as it was ({})", explain(&error)),
            }
        } else {
            "Tiller is left stopped if it got that far, since it would see only some of its releases".to_owned()
        };
        Some(format!("{state}, and no release is lost; {}", self.advice))
    }
}

impl TemplateChange {
    async fn scale_down(&self, cluster: &Cluster) -> Result<()> {
        self.update(cluster, |mut object| {
            let replicas = std::mem::replace(&mut object["spec"]["replicas"], json!(0));
            if replicas != 0 || annotation(&object, REPLICAS_ANNOTATION).is_empty() {
                *field_mut(&mut object, &["metadata", "annotations", REPLICAS_ANNOTATION]) =
                    json!(replicas.to_string());
            }
            Ok(object)
        })
        .await
    }

    /// A pod that is terminating can still write, so it counts as running.
    async fn is_stopped(&self, cluster: &Cluster) -> Result<bool> {
        let object = read(cluster, &self.workload).await?;
        let selector = self.workload.selector().context("the workload has no selector")?;
        let mut pods = cluster.list(kinds::POD.all_in(self.workload.namespace()).labelled(&selector)).await?;
        // Others may share the labels. A Deployment's ReplicaSets are named after it.
        pods.retain(|pod| {
            let owners = items(&pod["metadata"]["ownerReferences"]);
            owners.iter().any(|owner| text(&owner["name"]).starts_with(self.workload.name()))
        });
        Ok(object["spec"]["replicas"] == 0
            && is_observed(&object)
            && count(&object["status"]["replicas"]) == 0
            && pods.iter().all(has_ended))
    }
}
