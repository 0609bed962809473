//! Tiller's one restart. The namespace's labels change just before it, so that the webhook patches the new pod.

use std::cell::Cell;

use anyhow::Result;
use async_trait::async_trait;
use serde_json::Value;

use super::GateSwitch;
use super::gate::TryGate;
use crate::cluster::inventory::TillerWorkload;
use crate::finding::Command;
use crate::names::GATE_LABEL;
use crate::plan::objects::LabelNamespace;
use crate::plan::{Run, Step};
use crate::policy::{self, NamespaceSettings, Stage, gate};
use crate::steps::workload::{Start, Stop, await_gateless_pod, await_next_pod};
use crate::text::explain;

/// What the webhook is to do with Tiller's pods from now on.
#[derive(Default)]
pub struct Admission {
    pub labels: Vec<LabelNamespace>,
    /// `None` leaves the gate as it is.
    pub gate: Option<GateSwitch>,
    /// The settings by which it hardens them, the gate aside. `None` where it will not.
    pub hardens: Option<NamespaceSettings>,
}

impl Admission {
    /// Whether one of its pods started under other labels.
    pub fn needs_new_pod(&self, tiller: &TillerWorkload) -> bool {
        let differs = |pod: &Value| {
            self.gate.is_some_and(|switch| gate::is_in(pod) != (switch == GateSwitch::On))
                || (!self.is_hardened(tiller, pod) && tiller.ensure_restartable().is_ok())
        };
        tiller.running().any(differs)
    }

    pub fn is_hardened(&self, tiller: &TillerWorkload, pod: &Value) -> bool {
        self.hardens.is_none_or(|settings| {
            let context = policy::Context { stage: Stage::Final, ..policy::Context::new(tiller.namespace(), settings) };
            policy::judge(&pod.into(), &context).ok().flatten().is_none_or(|verdict| verdict.is_allowed())
        })
    }

    /// The steps that come before and after the move of the records.
    pub fn around(self, stop: Stop) -> (RelabelAndStop, StartOrDropGate) {
        let (tillers, timeout) = (stop.tillers.clone(), stop.timeout);
        let gated = tillers.iter().filter(|_| self.gate == Some(GateSwitch::On));
        let trials = gated.map(|tiller| TryGate { tiller: tiller.changed(), timeout }).collect();
        let new_gate = self.labels.iter().find(|label| label.key == GATE_LABEL && label.value == "true").cloned();
        let start = StartOrDropGate {
            start: Start { tillers, timeout },
            stop: stop.clone(),
            new_gate,
            is_ready: Cell::new(false),
        };
        (RelabelAndStop { admission: self, trials, stop, has_stopped: Cell::new(false) }, start)
    }
}

/// It is one step, because a Tiller that is started again as it was may get no pod until the labels are as they were.
pub struct RelabelAndStop {
    admission: Admission,
    trials: Vec<TryGate>,
    stop: Stop,
    has_stopped: Cell<bool>,
}

#[async_trait(?Send)]
impl Step for RelabelAndStop {
    fn describe(&self) -> Vec<String> {
        self.parts().into_iter().flat_map(Step::describe).collect()
    }

    fn parts(&self) -> Vec<&dyn Step> {
        let labels = self.admission.labels.iter().map(|label| label as &dyn Step);
        labels.chain(self.trials.iter().map(|trial| trial as &dyn Step)).chain([&self.stop as &dyn Step]).collect()
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        for label in &self.admission.labels {
            label.apply(run).await?;
        }
        for trial in &self.trials {
            trial.apply(run).await?;
        }
        for tiller in self.stop.tillers.iter().filter(|_| self.trials.is_empty()) {
            let next = tiller.changed();
            if self.admission.gate == Some(GateSwitch::Off) {
                await_gateless_pod(&run.cluster, &next).await?;
            }
            if self.admission.hardens.is_some() {
                let is_hardened = |pod: &Value| self.admission.is_hardened(&next, pod);
                // `Stop` reports a refusal, and the last lines report a pod that the webhook has passed over.
                let _ = await_next_pod(&run.cluster, &next, is_hardened).await;
            }
        }
        self.has_stopped.set(true);
        self.stop.apply(run).await
    }

    async fn recover(&self, run: &Run<'_>) -> Option<String> {
        for trial in &self.trials {
            trial.recover(run).await;
        }
        for label in self.admission.labels.iter().rev().filter(|_| self.stop.may_resume || !self.has_stopped.get()) {
            if let Err(error) = label.take_back(&run.cluster).await {
                let cause = explain(&error);
                return Some(format!("Tiller may be stopped ({cause}), and no release is lost; run this again"));
            }
        }
        self.stop.recover(run).await
    }
}

/// A gate that is new and does not get ready must not leave Tiller down.
pub struct StartOrDropGate {
    start: Start,
    stop: Stop,
    new_gate: Option<LabelNamespace>,
    is_ready: Cell<bool>,
}

impl StartOrDropGate {
    async fn restart_without(&self, label: &LabelNamespace, run: &Run<'_>) -> Result<()> {
        label.take_back(&run.cluster).await?;
        for tiller in &self.stop.tillers {
            await_gateless_pod(&run.cluster, &tiller.changed()).await?;
        }
        self.stop.apply(run).await?;
        self.start.apply(run).await
    }
}

#[async_trait(?Send)]
impl Step for StartOrDropGate {
    fn describe(&self) -> Vec<String> {
        self.start.describe()
    }

    fn parts(&self) -> Vec<&dyn Step> {
        vec![&self.start]
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        self.start.apply(run).await.map(|()| self.is_ready.set(true))
    }

    async fn recover(&self, run: &Run<'_>) -> Option<String> {
        let label = self.new_gate.as_ref().filter(|_| !self.is_ready.get())?;
        let without = Command::setup(&label.namespace).words("--no-gate");
        Some(match self.restart_without(label, run).await {
            Ok(()) => format!("Tiller runs with no gate, and no release is lost; run this again, or else {without}"),
            Err(error) => {
                let state = self.start.recover(run).await.unwrap_or_default();
                format!("Tiller did not start without the gate either ({}). {state}", explain(&error))
            }
        })
    }
}
