//! The edits that follow from a trial rendering.

use std::collections::{BTreeMap, BTreeSet};

use super::additions::{self, Addition};
use super::comparison::Comparison;
use super::differences::Difference;
use super::draws::{self, Draw, Site};
use super::force::Force;
use super::original::OriginalChart;
use super::pins::{self, Pins};
use super::settings::{self, Setting};

#[derive(Clone, Default)]
pub struct Edits {
    pub(super) settings: Vec<Setting>,
    pub(super) draws: BTreeMap<Site, Draw>,
    pub(super) additions: BTreeMap<String, Vec<Addition>>,
    /// The templates that render no object.
    pub(super) idle: BTreeSet<String>,
    pub(super) pins: BTreeMap<String, Pins>,
}

impl Edits {
    /// For a trial: a marker in the place of each draw.
    pub fn with_markers(chart: &OriginalChart, force: &Force) -> Self {
        Self { draws: draws::markers(chart, |path| force.allows_edits(path)), ..Self::default() }
    }

    /// The values that may mend what differs in a trial.
    pub fn propose(chart: &OriginalChart, trial: &Comparison) -> Vec<Setting> {
        settings::propose(chart, trial)
    }

    /// These settings, and edits for the fields that they leave. `self` has the trial's markers.
    pub fn after(&self, chart: &OriginalChart, force: &Force, trial: &Comparison, settings: Vec<Setting>) -> Self {
        let is_open = |pair: usize, difference: &Difference| {
            let mut mended = settings.iter().flat_map(|setting| &setting.mends);
            !mended.any(|(target, path)| *target == trial.pairs[pair].target && *path == difference.path)
        };
        let mut additions = additions::find(chart, trial, is_open);
        additions.retain(|path, _| force.allows_edits(path));
        let is_idle =
            |path: &&String| force.allows_edits(path) && trial.pairs.iter().all(|pair| pair.template != **path);
        Self {
            draws: draws::recover(chart, &self.draws, trial, is_open),
            idle: chart.templates.keys().filter(is_idle).cloned().collect(),
            additions,
            settings,
            pins: BTreeMap::new(),
        }
    }

    /// Those of its settings that a rendering with them bears out.
    pub fn settings_borne_out(&self, after: &Comparison) -> Vec<Setting> {
        self.settings.iter().filter(|setting| setting.is_borne_out(after)).cloned().collect()
    }

    /// With a pin for each field that differs in a rendering with these edits.
    pub fn with_pins(self, comparison: &Comparison, force: &Force) -> Self {
        Self { pins: pins::of(comparison, &force.unsteady), ..self }
    }

    /// Whether a mistake of ours could be why this template fails.
    pub(super) fn touch(&self, path: &str) -> bool {
        self.draws.keys().any(|(own, _)| own == path) || self.additions.contains_key(path) || self.idle.contains(path)
    }
}
