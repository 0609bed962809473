//! Rendering, editing and rehearsing one chart until its upgrade changes nothing, or nothing is left to try.
//!
//! A rehearsal costs as much as several renderings, so the edits are settled with `helm template` first.

use std::collections::BTreeSet;
use std::slice::from_ref;

use anyhow::{Result, bail};
use serde_json::Value;

use super::helmfile;
use super::outcome::Outcome;
use super::report::TemplateCounts;
use super::subject::Subject;
use crate::cluster::{kinds, refusal_code};
use crate::release::chart_edits::{
    Comparison, Draft, Edits, Force, Goal, OriginalChart, Rendering, Screening, Setting, identity,
};
use crate::release::convert::destination::LiveObjects;
use crate::release::convert::selector_change::RenderFailure;
use crate::release::escalation::Screen;
use crate::steps::rehearsal::{self, Attempt, Capabilities, PrivateFolder, SecretValues};
use crate::survey::escalation::look_up;
use crate::text::some_of;

const MAX_REHEARSALS: usize = 6;
/// Helm names one failing template at a time.
const MAX_TRIALS: usize = 60;
/// When the values do harm together, this many are tried one by one. Pins stand in for the rest.
const MAX_SINGLE_SETTINGS: usize = 8;

pub struct Fitting<'a> {
    subject: &'a Subject<'a>,
    chart: &'a OriginalChart,
    capabilities: &'a Capabilities,
    folder: PrivateFolder,
    goal: Goal,
    force: Force,
    screen: Option<Screen>,
    /// The subject's, and those of the hooks that have been rendered.
    live: LiveObjects,
    /// The last draft that was rendered, and what came of it.
    rendered: Option<(Draft, Result<Rendering, String>)>,
    left_out: BTreeSet<String>,
}

pub struct Fitted {
    pub draft: Draft,
    pub templates: TemplateCounts,
    pub outcome: Outcome,
    pub notes: Vec<String>,
}

impl<'a> Fitting<'a> {
    pub async fn new(
        subject: &'a Subject<'a>,
        chart: &'a OriginalChart,
        capabilities: &'a Capabilities,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let autoscalers = autoscalers(subject, notes).await?;
        Ok(Self {
            goal: Goal::new(&subject.recorded, subject.destination(&subject.live), &autoscalers),
            folder: PrivateFolder::new()?,
            force: Force::default(),
            screen: subject.screen(),
            live: subject.live.clone(),
            rendered: None,
            left_out: BTreeSet::new(),
            subject,
            chart,
            capabilities,
        })
    }

    /// Returns the draft that came nearest.
    pub async fn run(mut self) -> Result<Fitted> {
        let mut best: Option<Fitted> = None;
        for _ in 0..MAX_REHEARSALS {
            let (edits, count) = match self.settle().await {
                Err(_) if best.is_some() => break,
                settled => settled?,
            };
            let draft = Draft::new(self.chart, &self.goal, &self.force, &edits);
            let chart = self.folder.write_chart(&draft.files)?;
            let attempt = self.subject.rehearse(&chart, &helmfile::values(&draft.values)?, &self.folder).await?;
            let outcome = Outcome::of(self.subject, &attempt, &chart, true).await?;
            let upgrade = match &attempt.log.record {
                Some(record) => Some(self.compare(&Rendering::of_record(record)).await?),
                None => None,
            };
            let escalates = upgrade.as_ref().is_some_and(|upgrade| upgrade.escalations().next().is_some());
            let is_done = !escalates && !outcome.changes_something;
            let has_more_to_try = !is_done && self.learn(&attempt, upgrade.as_ref(), &edits);
            if !escalates && best.as_ref().is_none_or(|best| is_done || outcome.is_better_than(&best.outcome)) {
                let templates =
                    TemplateCounts { count, edited: draft.edited.clone(), replaced: draft.replaced.clone() };
                best = Some(Fitted { notes: draft.notes(), draft, templates, outcome });
            }
            if !has_more_to_try {
                break;
            }
        }
        let left_out = some_of(&self.left_out);
        let Some(mut best) = best else {
            bail!("its chart renders what is beyond Tiller's rights, and no edit took that out: {left_out}")
        };
        if !left_out.is_empty() {
            best.notes.push(format!(
                "the chart no longer renders {left_out}: it, or a hook that runs with it, is beyond Tiller's rights"
            ));
        }
        Ok(best)
    }

    /// The edits with which `helm template` renders the goal, and the number of templates that render an object.
    async fn settle(&mut self) -> Result<(Edits, usize)> {
        for _ in 0..MAX_TRIALS {
            let markers = Edits::with_markers(self.chart, &self.force);
            let Some(trial) = self.try_or_answer(&markers).await? else { continue };
            self.force.answer_blank_lines(self.chart, &trial);
            let settings = self.choose_settings(&markers, &trial).await?;
            let edits = markers.after(self.chart, &self.force, &trial, settings);
            let Some(comparison) = self.try_or_answer(&edits).await? else { continue };
            self.left_out.extend(comparison.escalations());
            if !self.force.answer_strays(self.chart, &mut self.goal, &comparison) {
                return Ok((edits.with_pins(&comparison, &self.force), comparison.count_templates()));
            }
        }
        bail!("Helm {} still can't render its chart after {MAX_TRIALS} changes", self.subject.rehearser.helm.version)
    }

    /// The proposed values that mend their fields and harm no other.
    async fn choose_settings(&mut self, markers: &Edits, trial: &Comparison) -> Result<Vec<Setting>> {
        let mut settings = Edits::propose(self.chart, trial);
        while !settings.is_empty() {
            let (borne_out, is_harmless) = self.try_settings(markers, trial, &settings).await?;
            match borne_out {
                Some(fewer) if fewer.len() < settings.len() => settings = fewer,
                _ if is_harmless => return Ok(settings),
                _ => break,
            }
        }
        let mut chosen = Vec::new();
        for setting in settings.iter().take(if settings.len() > 1 { MAX_SINGLE_SETTINGS } else { 0 }) {
            let more = [&chosen[..], from_ref(setting)].concat();
            if self.try_settings(markers, trial, &more).await? == (Some(more.clone()), true) {
                chosen = more;
            }
        }
        Ok(chosen)
    }

    /// Those that a rendering bears out, unless it fails, and whether it is no worse than the trial.
    async fn try_settings(
        &mut self,
        markers: &Edits,
        trial: &Comparison,
        settings: &[Setting],
    ) -> Result<(Option<Vec<Setting>>, bool)> {
        let edits = markers.after(self.chart, &self.force, trial, settings.to_vec());
        let Ok(rendering) = self.render(&edits).await? else { return Ok((None, false)) };
        let after = self.compare(&rendering).await?;
        Ok((Some(edits.settings_borne_out(&after)), !after.is_worse_than(trial)))
    }

    /// `None` if the chart fails, and more force may help.
    async fn try_or_answer(&mut self, edits: &Edits) -> Result<Option<Comparison>> {
        let error = match self.render(edits).await? {
            Ok(rendering) => return self.compare(&rendering).await.map(Some),
            Err(error) => error,
        };
        if self.force.answer_error(self.chart, edits, &error) {
            return Ok(None);
        }
        let mut secrets = SecretValues::default();
        secrets.learn_from_record(&self.subject.current);
        let values = Draft::new(self.chart, &self.goal, &self.force, edits).values;
        secrets.learn_from_arguments(&[values.to_string()], &[]);
        let error = error.split("Use --debug").next().unwrap_or_default();
        bail!("Helm {} can't render its chart: {}", self.subject.rehearser.helm.version, secrets.redact(error))
    }

    /// The inner error is Helm's.
    async fn render(&mut self, edits: &Edits) -> Result<Result<Rendering, String>> {
        let draft = Draft::new(self.chart, &self.goal, &self.force, edits);
        if let Some((_, result)) = self.rendered.as_ref().filter(|(last, _)| *last == draft) {
            return Ok(result.clone());
        }
        let chart = self.folder.write_chart(&draft.files_for_trial(self.subject.converter().served()))?;
        let arguments = self.subject.arguments(&chart, &helmfile::values(&draft.values)?, &self.folder)?;
        let output = self.subject.rehearser.helm.template(&arguments, self.capabilities, &self.folder).await?;
        let result = output.map(|manifest| Rendering::read(&manifest)).and_then(|rendering| {
            match rendering.unreadable.first() {
                Some(template) => Err(format!("YAML parse error on chart/{template}")),
                None => Ok(rendering),
            }
        });
        self.rendered = Some((draft, result.clone()));
        Ok(result)
    }

    async fn compare(&mut self, rendering: &Rendering) -> Result<Comparison> {
        let (subject, converter) = (self.subject, self.subject.converter());
        let mut screening = Screening::default();
        if let Some(screen) = &mut self.screen {
            let revision = Screening::revision_of(rendering, subject.name, &subject.namespace);
            if look_up(&subject.rehearser.upstream.cluster, converter.served(), screen, &revision).await? {
                screening = Screening::new(&revision, screen.apply_to_current(&revision, converter.served()));
            }
        }
        // What a live hook holds may go into the values, so only what Tiller could have read is read.
        let hooks = rendering.hooks().filter(|hook| screening.may_be_spared(hook));
        converter.fetch(converter.places(hooks, &subject.namespace), &mut self.live).await?;
        Ok(Comparison::new(rendering, &self.goal, &screening, subject.destination(&self.live)))
    }

    /// Takes in what a rehearsal has shown. Returns whether another draft would differ.
    fn learn(&mut self, attempt: &Attempt, upgrade: Option<&Comparison>, edits: &Edits) -> bool {
        let destination = self.subject.destination(&self.subject.live);
        let Some(upgrade) = upgrade else {
            let Some(RenderFailure::Error(error)) = &attempt.failure else { return false };
            return (error.contains("error validating") && self.goal.drop_unknown_fields(destination))
                || self.force.answer_error(self.chart, edits, error);
        };
        self.left_out.extend(upgrade.escalations());
        let is_misrendered = self.force.answer_upgrade(self.chart, &mut self.goal, upgrade);
        let mut is_news = is_misrendered;
        for write in &attempt.log.writes {
            match &write.outcome {
                rehearsal::Outcome::Updated { live, result } => is_news |= self.goal.avoid_change(live, result),
                rehearsal::Outcome::Refused { hook: None, .. } if !is_misrendered => {
                    let is_it = |live: &&Value| {
                        identity(live, "") == [&write.kind, &write.resource.namespace, &write.resource.name]
                    };
                    is_news |= self
                        .subject
                        .live
                        .values()
                        .flatten()
                        .find(is_it)
                        .is_some_and(|live| self.goal.avoid_refusal(live));
                }
                _ => {}
            }
        }
        is_news
    }
}

/// Those in the namespaces where the release sets replicas, whether or not they are the release's.
async fn autoscalers(subject: &Subject<'_>, notes: &mut Vec<String>) -> Result<Vec<Value>> {
    let scaled = subject.recorded.objects().filter(|object| object["spec"].get("replicas").is_some());
    let places = subject.converter().places(scaled, &subject.namespace);
    let namespaces: BTreeSet<&str> =
        places.iter().map(|place| place.namespace.as_str()).filter(|own| !own.is_empty()).collect();
    let mut found = Vec::new();
    for namespace in namespaces {
        match subject.rehearser.upstream.cluster.list(kinds::AUTOSCALER.all_in(namespace)).await {
            Err(error) if refusal_code(&error) == Some(403) => notes.push(format!(
                "you may not list the autoscalers of {namespace}, so each upgrade sets the replicas that are live now"
            )),
            listed => found.extend(listed?),
        }
    }
    Ok(found)
}
