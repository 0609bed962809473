//! Stopping Tiller, changing its template and starting it again. What a later run must know is kept on the workload
//! itself, in the same write as the change that it describes.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use json_patch::{Patch, PatchOperation, TestOperation};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::{Value, json};

use super::records::{Direction, Move, RUN_ANNOTATION};
use super::{Plan, Setup, TillerNamespace};
use crate::cluster::inventory::{TillerWorkload, has_ended, storage_of};
use crate::cluster::{Cluster, annotation, kinds, refusal_code, wait_for};
use crate::json::{field_mut, items, text};
use crate::policy::{self, Action, Mode};
use crate::tiller::service_account;

/// While we have Tiller stopped: its replica count before.
const REPLICAS_ANNOTATION: &str = "tillerguard.dev/stopped-replicas";
/// The JSON Patch that takes our change out of the template again.
const UNDO_ANNOTATION: &str = "tillerguard.dev/undo";
/// A new account, its token and a new mode each take a moment to reach admission.
const SETTLE: Duration = Duration::from_secs(10);

pub struct Change<'a> {
    found: &'a TillerWorkload,
    /// As it should be.
    pub template: Value,
    undo: Option<String>,
}

impl<'a> Change<'a> {
    pub fn mend(found: &'a TillerWorkload, pull_secrets: &[Value]) -> Result<Self> {
        let before = found.template();
        let mut template = before.clone();
        json_patch::patch(&mut template, &policy::account_and_storage(&before.into(), &found.tillers()))?;
        if service_account(before) == "default"
            && items(&before["spec"]["imagePullSecrets"]).is_empty()
            && !pull_secrets.is_empty()
        {
            *field_mut(&mut template, &["spec", "imagePullSecrets"]) = json!(pull_secrets);
        }
        if template != *before {
            drop_empty_lists(&mut template);
        }
        let verdict =
            policy::judge(&(&template).into(), &policy::Context::new(found.namespace(), Mode::Enforce.into()))?;
        if let Some(finding) =
            verdict.iter().flat_map(|verdict| &verdict.findings).find(|finding| finding.action == Action::Reject)
        {
            bail!(
                "{} would still be refused, so nothing was changed. {}: {}. First: {}",
                found.describe(),
                finding.rule,
                finding.message,
                finding.fix
            );
        }
        let undo = match annotation(&found.object, UNDO_ANNOTATION) {
            _ if template != *before => Some(guarded_patch(&template, before).to_string()),
            "" => None,
            earlier => Some(earlier.to_owned()),
        };
        Ok(Self { found, template, undo })
    }

    pub fn revert(found: &'a TillerWorkload) -> Result<Self> {
        let mut template = found.template().clone();
        let undo = annotation(&found.object, UNDO_ANNOTATION);
        if !undo.is_empty() {
            let patch: Result<Patch> = serde_json::from_str(undo).map_err(Into::into);
            patch.and_then(|patch| Ok(json_patch::patch(&mut template, &patch)?)).with_context(|| {
                format!(
                    "the account or command of {} was changed after setup. Remove its annotation {UNDO_ANNOTATION} to \
                     keep it as it is",
                    found.describe()
                )
            })?;
        }
        Ok(Self { found, template, undo: None })
    }

    pub fn needs_restart(&self) -> bool {
        self.template != *self.found.template() || !annotation(&self.found.object, REPLICAS_ANNOTATION).is_empty()
    }

    fn is_scalable(&self) -> bool {
        self.found.object["spec"]["replicas"].is_number()
    }

    /// Sends the changed workload and its pod through admission, storing neither.
    pub async fn try_out(&self, cluster: &Cluster) -> Result<()> {
        let mut pod = kinds::POD.object(self.found.namespace(), "", json!({"spec": self.template["spec"]}));
        pod["metadata"]["generateName"] = json!("tillerguard-trial-");
        for map in ["labels", "annotations"] {
            pod["metadata"][map] = self.template["metadata"][map].clone();
        }
        // A StatefulSet's pods get these from their controller.
        for claim in items(&self.found.object["spec"]["volumeClaimTemplates"]) {
            crate::json::list_mut(&mut pod, &["spec", "volumes"])
                .push(json!({"name": claim["metadata"]["name"], "emptyDir": {}}));
        }
        let mut last = Ok(());
        let settled = wait_for("admission", SETTLE, async || {
            let trial = async {
                cluster.try_out(self.found.kind, &self.started(self.read(cluster).await?)).await?;
                cluster.try_out(kinds::POD, &pod).await.map(drop)
            };
            last = trial.await;
            // The running pod's share of a quota is freed before the new one needs it.
            Ok(last.as_ref().err().is_none_or(|error| error.to_string().contains("exceeded quota")))
        });
        settled.await.or(last).with_context(|| format!("the new pod of {} would be refused", self.found.describe()))
    }

    async fn stop(&self, site: &TillerNamespace) -> Result<()> {
        let (cluster, run) = (&site.cluster, &site.run);
        site.console.note(&format!("Stopping {}", self.found.describe()));
        self.update(cluster, |mut object| {
            if annotation(&object, REPLICAS_ANNOTATION).is_empty() {
                *field_mut(&mut object, &["metadata", "annotations", REPLICAS_ANNOTATION]) =
                    json!(object["spec"]["replicas"].to_string());
            }
            *field_mut(&mut object, &["metadata", "annotations", RUN_ANNOTATION]) = json!(run);
            object["spec"]["replicas"] = json!(0);
            object
        })
        .await
    }

    /// A pod that is terminating can still write, so it counts as running.
    async fn is_stopped(&self, cluster: &Cluster) -> Result<bool> {
        let object = self.read(cluster).await?;
        let selector = selector(&object).context("the workload has no selector")?;
        let mut pods = cluster.list(kinds::POD.all_in(self.found.namespace()).labelled(&selector)).await?;
        // Others may share the labels. A Deployment's ReplicaSets are named after it.
        pods.retain(|pod| {
            items(&pod["metadata"]["ownerReferences"])
                .iter()
                .any(|owner| text(&owner["name"]).starts_with(self.found.name()))
        });
        Ok(object["spec"]["replicas"] == 0
            && is_observed(&object)
            && count(&object["status"]["replicas"]) == 0
            && pods.iter().all(has_ended))
    }

    /// The workload with its new template and its old replica count.
    fn started(&self, mut object: Value) -> Value {
        if let Ok(replicas) = annotation(&object, REPLICAS_ANNOTATION).parse::<u32>() {
            object["spec"]["replicas"] = json!(replicas);
        }
        object["spec"]["template"] = self.template.clone();
        let annotations = json!({REPLICAS_ANNOTATION: null, RUN_ANNOTATION: null, UNDO_ANNOTATION: self.undo});
        json_patch::merge(&mut object, &json!({"metadata": {"annotations": annotations}}));
        object
    }

    pub async fn wait_until_ready(&self, cluster: &Cluster, timeout: Duration) -> Result<()> {
        let is_ready = async || {
            let object = self.read(cluster).await?;
            Ok(!self.is_scalable()
                || (is_observed(&object)
                    && count(&object["status"]["readyReplicas"]) >= count(&object["spec"]["replicas"])))
        };
        wait_for(&format!("{} to be ready", self.found.describe()), timeout, is_ready).await.with_context(|| {
            format!(
                "no release is lost. See why with kubectl -n {} get pods,events, then run this again",
                self.found.namespace()
            )
        })
    }

    /// Its controller writes to the workload too, so a conflict is tried again.
    async fn update(&self, cluster: &Cluster, change: impl Fn(Value) -> Value) -> Result<()> {
        wait_for("a quiet moment to change the workload", SETTLE, async || {
            let object = self.read(cluster).await?;
            ensure!(
                object["spec"]["template"] == *self.found.template(),
                "someone else has changed {}; run this again",
                self.found.describe()
            );
            match cluster.replace(self.found.kind, &change(object)).await {
                Err(error) if refusal_code(&error) == Some(409) => Ok(false),
                written => written.map(|_| true),
            }
        })
        .await
    }

    async fn read(&self, cluster: &Cluster) -> Result<Value> {
        let object = cluster.get(self.found.kind, self.found.namespace(), self.found.name()).await?;
        object.with_context(|| format!("{} has been deleted", self.found.describe()))
    }
}

/// The Tillers that must stop. It fails on one that we can't stop and start again with nothing lost.
pub fn plan_restarts<'a>(
    changes: &'a [Change<'a>],
    moves_records: bool,
    plan: &mut Plan,
) -> Result<Vec<&'a Change<'a>>> {
    let uses_records = |change: &Change<'_>| {
        matches!(storage_of(&change.template), Some(crate::tiller::Storage::ConfigMap | crate::tiller::Storage::Secret))
    };
    // Repair mode may have put a running pod on other storage than its template's.
    let has_drifted =
        |change: &Change<'_>| change.found.pods.iter().any(|pod| storage_of(pod) != storage_of(&change.template));
    let restarts: Vec<&Change<'_>> = changes
        .iter()
        .filter(|change| change.needs_restart() || has_drifted(change) || (moves_records && uses_records(change)))
        .collect();
    for change in &restarts {
        let TillerWorkload { kind, object, .. } = change.found;
        let tiller = change.found.describe();
        ensure!(
            change.is_scalable(),
            "{tiller} can't be scaled down, so nothing was changed. Save its manifest, delete it, run this again, and \
             create it anew"
        );
        ensure!(
            object["spec"]["paused"] != true,
            "{tiller} is paused, so nothing was changed. Run kubectl rollout resume first"
        );
        ensure!(
            storage_of(change.found.template()) != Some(crate::tiller::Storage::Memory) || change.found.pods.is_empty(),
            "{tiller} keeps its releases in memory, and a restart would lose them. If you accept that, scale it to 0 \
             first"
        );
        plan.steps.push(format!("stop {tiller}"));
        plan.need(&["get", "update"], *kind, change.found.namespace(), change.found.name());
        plan.need(&["list", "create"], kinds::POD, change.found.namespace(), "");
    }
    Ok(restarts)
}

pub fn plan_starts(restarts: &[&Change<'_>], plan: &mut Plan) {
    plan.steps.extend(restarts.iter().map(|change| {
        let (account, storage) = (
            service_account(&change.template),
            storage_of(&change.template).map_or("its own".into(), |storage| storage.to_string()),
        );
        format!(
            "start {} with account {account} and {storage} storage, and wait until it is ready",
            change.found.describe()
        )
    }));
}

/// Moves the records while no Tiller can write to them, then starts the Tillers as they should be.
pub async fn while_stopped(
    setup: &Setup,
    site: &TillerNamespace,
    restarts: &[&Change<'_>],
    direction: Direction,
) -> Result<()> {
    let cluster = &site.cluster;
    if !restarts.is_empty() {
        // An upgrade may have begun while the question was open.
        Move::read(site, direction).await?.check_pending(setup.ignore_pending).context("Tiller was not stopped")?;
    }
    let moving = async {
        for change in restarts {
            change.stop(site).await?;
        }
        for change in restarts {
            wait_for(&format!("the pods of {} to end", change.found.describe()), setup.timeout, async || {
                change.is_stopped(cluster).await
            })
            .await?;
        }
        // Tiller may have written up to its last moment.
        let records = Move::read(site, direction).await?;
        if records.has_work() {
            records.check(setup.ignore_pending).await?;
            records.carry_out(Some(site.run.as_str()).filter(|_| !restarts.is_empty())).await?;
        }
        for change in restarts {
            ensure!(
                change.is_stopped(cluster).await?,
                "something has started {} again; pause your GitOps tool or autoscaler",
                change.found.describe()
            );
        }
        Ok(())
    };
    let state = if restarts.is_empty() { "no release is lost" } else { "Tiller is stopped and no release is lost" };
    moving.await.with_context(|| format!("{state}; run this again to go on, or setup --undo to go back"))?;
    restart(site, restarts).await
}

pub async fn restart(site: &TillerNamespace, restarts: &[&Change<'_>]) -> Result<()> {
    for change in restarts {
        site.console.note(&format!("Starting {}", change.found.describe()));
        change.update(&site.cluster, |object| change.started(object)).await?;
    }
    Ok(())
}

/// A workload's pod selector, as a query.
pub fn selector(workload: &Value) -> Option<String> {
    let selector = workload["spec"]["selector"].as_object()?;
    // A ReplicationController's is a bare map of labels.
    let selector =
        if selector.values().all(Value::is_string) { json!({"matchLabels": selector}) } else { json!(selector) };
    kube::core::Selector::try_from(serde_json::from_value::<LabelSelector>(selector).ok()?)
        .ok()
        .map(|selector| selector.to_string())
}

/// A patch from one value to another that applies only while what it replaces is unchanged.
fn guarded_patch(from: &Value, to: &Value) -> Patch {
    let changes = json_patch::diff(from, to).0;
    let guards = changes.iter().filter_map(|change| {
        let value = from.pointer(change.path().as_str())?.clone();
        Some(PatchOperation::Test(TestOperation { path: change.path().to_buf(), value }))
    });
    Patch(guards.chain(changes.iter().cloned()).collect())
}

/// As the API server will, so that the undo patch fits what it stores.
fn drop_empty_lists(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.as_array().is_some_and(Vec::is_empty));
            fields.values_mut().for_each(drop_empty_lists);
        }
        Value::Array(list) => list.iter_mut().for_each(drop_empty_lists),
        _ => {}
    }
}

fn is_observed(workload: &Value) -> bool {
    count(&workload["status"]["observedGeneration"]) >= count(&workload["metadata"]["generation"])
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}
