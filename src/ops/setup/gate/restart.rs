//! Changing the namespace's label and restarting Tiller under it, and going back if its new pod does not come up.

use std::cell::Cell;

use anyhow::Result;
use async_trait::async_trait;

use super::GateSwitch;
use super::trial::{TryGate, next_pod};
use crate::finding::Command;
use crate::names::GATE_LABEL;
use crate::ops::setup::Options;
use crate::ops::setup::snapshot::SetupSnapshot;
use crate::plan::objects::LabelNamespace;
use crate::plan::{Run, Step};
use crate::steps::workload::{Start, Stop, TemplateChange};
use crate::text::explain;

pub struct RelabelAndRestart {
    namespace: String,
    switch: GateSwitch,
    label: Option<LabelNamespace>,
    trials: Vec<TryGate>,
    restart: Option<(Stop, Start)>,
    has_stopped: Cell<bool>,
}

impl RelabelAndRestart {
    /// `None` when there is nothing to do.
    pub fn decide(
        options: &Options,
        snapshot: &SetupSnapshot,
        tillers: Vec<TemplateChange>,
        switch: GateSwitch,
    ) -> Option<Self> {
        let (timeout, is_on) = (options.timeout, switch == GateSwitch::On);
        let label = snapshot.set_label(GATE_LABEL, if is_on { "true" } else { "" });
        let trial = |tiller: &TemplateChange| TryGate { tiller: tiller.workload.clone(), timeout };
        let trials = tillers.iter().filter(|_| is_on).map(trial).collect();
        let stop = Stop {
            tillers: tillers.clone(),
            store: snapshot.store.clone(),
            timeout,
            tries_new_pods: true,
            may_resume: true,
            advice: "run this again",
        };
        let restart = (!tillers.is_empty()).then_some((stop, Start { tillers, timeout }));
        let (namespace, has_stopped) = (snapshot.namespace.clone(), Cell::new(false));
        (label.is_some() || restart.is_some()).then_some(Self {
            namespace,
            switch,
            label,
            trials,
            restart,
            has_stopped,
        })
    }

    async fn restart(&self, run: &Run<'_>, switch: GateSwitch) -> Result<()> {
        let Some((stop, start)) = &self.restart else { return Ok(()) };
        // For the gate's arrival, the trial has done this.
        for tiller in stop.tillers.iter().filter(|_| switch == GateSwitch::Off) {
            next_pod(&run.cluster, &tiller.workload, switch).await?;
        }
        self.has_stopped.set(true);
        stop.apply(run).await?;
        start.apply(run).await
    }

    async fn go_back(&self, run: &Run<'_>, label: &LabelNamespace) -> Result<()> {
        label.take_back(&run.cluster).await?;
        if self.has_stopped.get() { self.restart(run, GateSwitch::Off).await } else { Ok(()) }
    }
}

#[async_trait(?Send)]
impl Step for RelabelAndRestart {
    fn describe(&self) -> Vec<String> {
        self.parts().into_iter().flat_map(Step::describe).collect()
    }

    fn parts(&self) -> Vec<&dyn Step> {
        let label = self.label.iter().map(|label| label as &dyn Step);
        let trials = self.trials.iter().map(|trial| trial as &dyn Step);
        label.chain(trials).chain(self.restart.iter().flat_map(|(stop, start)| [stop as &dyn Step, start])).collect()
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        if let Some(label) = &self.label {
            label.apply(run).await?;
        }
        for trial in &self.trials {
            trial.apply(run).await?;
        }
        self.restart(run, self.switch).await
    }

    async fn recover(&self, run: &Run<'_>) -> Option<String> {
        for trial in &self.trials {
            trial.recover(run).await;
        }
        let (is_on, has_stopped) = (self.switch == GateSwitch::On, self.has_stopped.get());
        let way_back = Command::setup(&self.namespace).words("--no-gate");
        // Once Tiller has stopped for the gate's departure, the way out is forward.
        if let Some(label) = self.label.as_ref().filter(|_| is_on || !has_stopped) {
            return Some(match self.go_back(run, label).await {
                Ok(()) => "Tiller runs as it did, and the label is as it was; mend that, and run this again".into(),
                Err(error) => {
                    format!("going back has failed too ({}). No release is lost; run {way_back}", explain(&error))
                }
            });
        }
        let state = match self.restart.as_ref().filter(|_| has_stopped) {
            Some((_, start)) => start.recover(run).await?,
            None => "Tiller was not stopped; mend that, and run this again".into(),
        };
        Some(if is_on { format!("{state}, or go back with {way_back}") } else { state })
    }
}
