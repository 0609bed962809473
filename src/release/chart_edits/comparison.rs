//! A rendering beside the goal, object by object.

use std::collections::{BTreeSet, HashMap, VecDeque};

use serde_json::Value;

use super::differences::{self, Difference, Step};
use super::goal::Goal;
use super::hooks::{self, Screening};
use super::live::{self, Missing};
use super::rendering::{Document, Rendering, identity, is_hook, label};
use crate::release::convert::bodies;
use crate::release::convert::destination::Destination;
use crate::release::manifest::{Edited, Manifest, kind_of};
use crate::yaml::YamlReader;

pub struct Comparison {
    pub(super) pairs: Vec<Pair>,
    /// The positions of the targets that must be rendered and are not.
    pub(super) missing: Vec<usize>,
}

pub struct Pair {
    pub template: String,
    pub rendered: Value,
    /// `None` if it must not be rendered.
    pub wanted: Option<Value>,
    /// For an object that was deleted, those from its recorded document, since a checksum may still cover it.
    pub differences: Vec<Difference>,
    /// Its position among the goal's targets. `None` for a hook, and for an object that the release does not hold.
    pub target: Option<usize>,
    pub autoscaler: Option<String>,
    /// For a hook whose object is live: the events at which Helm may still run it.
    pub sparing_events: Option<String>,
    /// Whether it is beyond Tiller's rights as it is rendered.
    pub escalates: bool,
}

impl Comparison {
    /// `destination` knows the live objects of the hooks that `screening` lets pass.
    pub fn new(rendering: &Rendering, goal: &Goal, screening: &Screening, destination: Destination<'_>) -> Self {
        let targets = match_targets(rendering, goal);
        let escalating: BTreeSet<String> =
            screening.findings.iter().map(|finding| finding.object.to_string()).collect();
        let mut pairs = Vec::new();
        for (Document { template, object }, position) in rendering.documents.iter().zip(&targets) {
            let target = position.map(|position| &goal.targets[position]);
            let (wanted, sparing_events) = match target {
                Some(target) => ((!target.is_deleted).then(|| target.object.clone()), None),
                None if is_hook(object) => wanted_hook(object, screening, destination),
                None => (None, None),
            };
            let nearest = wanted.as_ref().or(target.map(|target| &target.object));
            pairs.push(Pair {
                template: template.clone(),
                rendered: object.clone(),
                differences: nearest.map(|nearest| differences::between(object, nearest)).unwrap_or_default(),
                wanted,
                target: *position,
                autoscaler: target.and_then(|target| target.autoscaler.clone()),
                sparing_events,
                escalates: if is_hook(object) {
                    screening.has_lost(object)
                } else {
                    escalating.contains(format!("{:.300}", destination.describe(object)).as_str())
                },
            });
        }
        let matched: BTreeSet<&usize> = targets.iter().flatten().collect();
        let is_missing = |position: &usize| !matched.contains(position) && !goal.targets[*position].is_deleted;
        Self { pairs, missing: (0..goal.targets.len()).filter(is_missing).collect() }
    }

    /// The number of templates that render an object which is wanted.
    pub fn count_templates(&self) -> usize {
        let wanted = self.pairs.iter().filter(|pair| pair.wanted.is_some());
        wanted.map(|pair| &pair.template).collect::<BTreeSet<_>>().len()
    }

    /// The hooks and the new objects that Helm 3 must not get, since they or their hooks are beyond Tiller's rights.
    pub fn escalations(&self) -> impl Iterator<Item = String> {
        self.pairs.iter().filter(|pair| pair.escalates && pair.target.is_none()).map(|pair| label(&pair.rendered))
    }

    /// The hooks that a template may go on rendering.
    pub(super) fn hooks_of(&self, template: &str) -> Vec<Value> {
        let hooks = self.pairs.iter().filter(|pair| pair.template == template && pair.target.is_none());
        hooks.filter_map(|pair| pair.wanted.clone()).collect()
    }

    /// Whether anything is wrong here that was right in an earlier rendering.
    pub fn is_worse_than(&self, earlier: &Self) -> bool {
        let known = earlier.faults();
        let is_known = |(target, path): &(Option<usize>, Vec<Step>)| {
            known.iter().any(|(other, above)| other == target && path.starts_with(above))
        };
        self.count_strays() != earlier.count_strays() || !self.faults().iter().all(is_known)
    }

    /// Each field of the release's objects that is not as wanted. A checksum follows its input, and is left out.
    fn faults(&self) -> BTreeSet<(Option<usize>, Vec<Step>)> {
        let mut faults = BTreeSet::new();
        for pair in self.pairs.iter().filter(|pair| pair.target.is_some()) {
            let fields = pair.differences.iter().filter(|difference| !difference.is_of_digest());
            faults.extend(fields.map(|difference| (pair.target, difference.path.clone())));
        }
        faults
    }

    /// The number of objects that are rendered and are not the release's, and of those that are missing.
    fn count_strays(&self) -> usize {
        self.missing.len() + self.pairs.iter().filter(|pair| pair.target.is_none()).count()
    }
}

/// For each document, the position of its target. One whose name the chart makes up anew goes by its template.
fn match_targets(rendering: &Rendering, goal: &Goal) -> Vec<Option<usize>> {
    let mut free = HashMap::<_, VecDeque<usize>>::new();
    for (position, target) in goal.targets.iter().enumerate() {
        free.entry(identity(&target.object, &goal.namespace)).or_default().push_back(position);
    }
    let mut found = Vec::new();
    for Document { object, .. } in &rendering.documents {
        let positions = free.get_mut(&identity(object, &goal.namespace)).filter(|_| !is_hook(object));
        found.push(positions.and_then(VecDeque::pop_front));
    }
    let mut left: BTreeSet<usize> = free.into_values().flatten().collect();
    for (document, found) in rendering.documents.iter().zip(&mut found) {
        if found.is_none() && !is_hook(&document.object) {
            let is_alike = |position: &usize| {
                let target = &goal.targets[*position];
                kind_of(&target.object) == kind_of(&document.object)
                    && ["", &document.template].contains(&target.template.as_str())
            };
            *found = left.iter().copied().find(is_alike).inspect(|position| _ = left.remove(position));
        }
    }
    found
}

/// The hook as Helm 3 should have it, and the events that are left to it if its object must be spared.
fn wanted_hook(
    rendered: &Value,
    screening: &Screening,
    destination: Destination<'_>,
) -> (Option<Value>, Option<String>) {
    let Some(mut hook) = screening.remainder_of(rendered) else { return (None, None) };
    let alone = Manifest::read("", &mut YamlReader::default());
    if bodies::convert(&mut hook, &alone, destination, &mut Vec::new()) == Edited::Dropped {
        return (None, None);
    }
    let live = destination.live_object(&hook);
    let sparing_events = hooks::events_that_spare(&hook).filter(|_| !live.is_null() && !screening.has_lost(rendered));
    if sparing_events.is_some() && ["Secret", "ConfigMap"].contains(&kind_of(&hook)) {
        let metadata = hook["metadata"].clone();
        live::follow(&mut hook, live, Missing::Stays);
        hook["metadata"] = metadata;
    }
    (Some(hook), sparing_events)
}
