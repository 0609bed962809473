//! The steps of a move that concern the two workloads and their namespaces.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use serde_json::{Value, json};

use super::shape::ARRIVING_ANNOTATION;
use crate::cluster::inventory::TillerWorkload;
use crate::cluster::{Cluster, Right, annotation, kinds, label, refusal_code, unless_untestable, wait_for};
use crate::ops::setup::snapshot::Snapshot;
use crate::ops::workload::{SETTLE, Start, Stop, TemplateChange, await_admission, is_yet_to_change};
use crate::plan::objects::stale_on_conflict;
use crate::plan::{Run, Stale, Step};

pub const UNDER_WAY: &str = "no Tiller runs, since it would see only some of its releases, and none is lost; run this \
                             again to go on, or setup --undo to go back";

/// Makes the new workload with no replica, and sends its pod through admission, while the old Tiller still runs.
pub struct Arrive {
    pub tiller: TillerWorkload,
    /// By an earlier run.
    pub is_made: bool,
}

impl Arrive {
    async fn admission(&self, cluster: &Cluster) -> Result<()> {
        let (tiller, template) = (&self.tiller, self.tiller.template());
        let mut pod = kinds::POD.object(tiller.namespace(), "tillerguard-trial", json!({"spec": template["spec"]}));
        for map in ["labels", "annotations"] {
            pod["metadata"][map] = template["metadata"][map].clone();
        }
        unless_untestable(cluster.try_out(kinds::POD, &pod).await)?;
        if self.is_made { Ok(()) } else { unless_untestable(cluster.try_out(tiller.kind, &tiller.object).await) }
    }

    fn refused(&self) -> String {
        format!("{} or its pod would be refused", self.tiller.describe())
    }
}

#[async_trait(?Send)]
impl Step for Arrive {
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

/// Deletes the old workload, which an earlier step has stopped.
pub struct Depart(pub TillerWorkload);

#[async_trait(?Send)]
impl Step for Depart {
    fn describe(&self) -> Vec<String> {
        vec![format!("delete {}", self.0.describe())]
    }

    fn rights(&self) -> Vec<Right> {
        Right::each(&["delete"], self.0.kind, self.0.namespace(), self.0.name())
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let cluster = &run.cluster;
        write_when_quiet(cluster, &self.0, async |object| {
            Stop::confirm_stopped(&[TemplateChange::none(&self.0)], cluster).await?;
            cluster.delete(self.0.kind, &object).await
        })
        .await
    }

    async fn recover(&self, run: &Run<'_>) -> Option<String> {
        let found = run.cluster.get(self.0.kind, self.0.namespace(), self.0.name()).await;
        (!matches!(found, Ok(Some(_)))).then(|| UNDER_WAY.into())
    }
}

/// Gives the new workload its replicas.
pub struct Launch {
    pub tiller: TillerWorkload,
    pub timeout: Duration,
}

impl Launch {
    fn start(&self, object: Value) -> Start {
        let workload = TillerWorkload { object, ..self.tiller.clone() };
        Start { tillers: vec![TemplateChange::none(&workload)], timeout: self.timeout }
    }
}

#[async_trait(?Send)]
impl Step for Launch {
    fn describe(&self) -> Vec<String> {
        self.start(self.tiller.object.clone()).describe()
    }

    fn rights(&self) -> Vec<Right> {
        self.start(self.tiller.object.clone()).rights()
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let (cluster, tiller) = (&run.cluster, &self.tiller);
        let replicas: u32 = annotation(&tiller.object, ARRIVING_ANNOTATION).parse().unwrap_or(1);
        let started = write_when_quiet(cluster, tiller, async |mut object| {
            object["spec"]["replicas"] = json!(replicas);
            super::shape::annotate(&mut object, ARRIVING_ANNOTATION, None);
            cluster.replace(tiller.kind, &object).await
        });
        self.start(started.await?).apply(run).await
    }

    async fn recover(&self, _: &Run<'_>) -> Option<String> {
        Some(format!("every record is in {}, and none is lost; run this again to finish", self.tiller.namespace()))
    }
}

/// Its controller writes its status all the time, so a conflict is tried again on the same object.
async fn write_when_quiet<T>(
    cluster: &Cluster,
    tiller: &TillerWorkload,
    write: impl AsyncFn(Value) -> Result<T>,
) -> Result<T> {
    let mut written = None;
    wait_for("a quiet moment to change the workload", SETTLE, async || {
        let uid = &tiller.object["metadata"]["uid"];
        let found = cluster.get(tiller.kind, tiller.namespace(), tiller.name()).await?;
        // It has no UID if this plan made it.
        let Some(object) = found.filter(|object| uid.is_null() || object["metadata"]["uid"] == *uid) else {
            bail!(Stale(tiller.describe()))
        };
        match write(object).await {
            Err(error) if refusal_code(&error) == Some(409) => {}
            outcome => written = Some(outcome?),
        }
        Ok(written.is_some())
    })
    .await?;
    written.context("nothing was written")
}

/// Takes one label off a Namespace.
pub struct Unlabel {
    namespace: String,
    key: &'static str,
    value: String,
}

impl Unlabel {
    pub fn decide(snapshot: &Snapshot, key: &'static str) -> Option<Self> {
        let value = Some(label(snapshot.object.as_ref()?, key)).filter(|value| !value.is_empty())?;
        Some(Self { namespace: snapshot.namespace.clone(), key, value: value.to_owned() })
    }
}

#[async_trait(?Send)]
impl Step for Unlabel {
    fn describe(&self) -> Vec<String> {
        vec![format!("take the label {} off namespace {}", self.key, self.namespace)]
    }

    fn rights(&self) -> Vec<Right> {
        Right::each(&["patch"], kinds::NAMESPACE, &self.namespace, &self.namespace)
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let current = run.cluster.get(kinds::NAMESPACE, "", &self.namespace).await?;
        let current = current.filter(|now| ["", &self.value].contains(&label(now, self.key)));
        let current = current.ok_or_else(|| Stale(format!("Namespace {}", self.namespace)))?;
        let change = json!({"metadata": {"labels": {self.key: null}}});
        stale_on_conflict(run.cluster.change(kinds::NAMESPACE, &current, change).await, kinds::NAMESPACE, &current)
            .map(drop)
    }
}
