//! What the chart must render: the recorded objects, with what was changed live.

use serde_json::Value;

use super::comparison::Comparison;
use super::draft::OWN_TEMPLATE;
use super::live::{self, Missing};
use super::original::OriginalChart;
use super::rendering::{Rendering, identity, name_of};
use crate::json::text;
use crate::release::convert::destination::Destination;
use crate::release::manifest::kind_of;

pub struct Goal {
    pub(super) targets: Vec<Target>,
    pub(super) namespace: String,
}

pub struct Target {
    /// Empty while it is not known.
    pub template: String,
    pub object: Value,
    /// Whether it was deleted after Helm had made it, and so must not come back.
    pub is_deleted: bool,
    /// The name of the autoscaler that sets its replicas.
    pub autoscaler: Option<String>,
    /// How often the server has refused it.
    refusals: usize,
}

impl Goal {
    /// `destination` knows the live object of each recorded one.
    pub fn new(recorded: &Rendering, destination: Destination<'_>, autoscalers: &[Value]) -> Self {
        let mut targets = Vec::new();
        for document in &recorded.documents {
            let (mut object, live) = (document.object.clone(), destination.live_object(&document.object));
            if !live.is_null() {
                live::follow(&mut object, live, Missing::Stays);
            }
            let [kind, namespace, name] = identity(&object, destination.namespace);
            let scales_it = |autoscaler: &&Value| {
                let target = &autoscaler["spec"]["scaleTargetRef"];
                [kind_of(target), text(&autoscaler["metadata"]["namespace"]), text(&target["name"])]
                    == [kind, namespace, name]
            };
            let autoscaler = autoscalers.iter().find(scales_it).filter(|_| object["spec"].get("replicas").is_some());
            targets.push(Target {
                template: document.template.clone(),
                is_deleted: live.is_null() && destination.place(&object).is_some(),
                autoscaler: autoscaler.map(|autoscaler| name_of(autoscaler).to_owned()),
                object,
                refusals: 0,
            });
        }
        Self { targets, namespace: destination.namespace.to_owned() }
    }

    /// Notes the template that renders each object now, or gives it ours if the chart has none for it.
    pub(super) fn note_templates(&mut self, chart: &OriginalChart, comparison: &Comparison) {
        for pair in &comparison.pairs {
            if let Some(position) = pair.target {
                self.targets[position].template.clone_from(&pair.template);
            }
        }
        for position in &comparison.missing {
            let template = &mut self.targets[*position].template;
            if chart.templates.get(template).is_none_or(|known| known.is_helper() || known.is_notes()) {
                OWN_TEMPLATE.clone_into(template);
            }
        }
    }

    /// Learns from a rehearsal that turned `live` into `result`. Returns whether the goal has changed.
    pub fn avoid_change(&mut self, live: &Value, result: &Value) -> bool {
        self.change(live, |target| live::restore(&mut target.object, live, result))
    }

    /// Learns from a refusal, which does not say what the object would have become. Each asks for more of the live one.
    pub fn avoid_refusal(&mut self, live: &Value) -> bool {
        self.change(live, |target| {
            let before = target.object.clone();
            live::follow(&mut target.object, live, Missing::Goes);
            if target.refusals > 0 || target.object == before {
                target.object = live::content(live);
            }
            target.refusals += 1;
        })
    }

    /// Takes out each field that the live objects lack, since an older Helm refuses one that the server does not know.
    pub fn drop_unknown_fields(&mut self, destination: Destination<'_>) -> bool {
        let mut has_changed = false;
        for target in &mut self.targets {
            let (before, live) = (target.object.clone(), destination.live_object(&target.object));
            if !live.is_null() {
                live::follow(&mut target.object, live, Missing::Goes);
            }
            has_changed |= target.object != before;
        }
        has_changed
    }

    fn change(&mut self, live: &Value, edit: impl Fn(&mut Target)) -> bool {
        let mut has_changed = false;
        for target in self.targets.iter_mut().filter(|target| is_document_of(&target.object, live, &self.namespace)) {
            let before = target.object.clone();
            edit(target);
            has_changed |= target.object != before;
        }
        has_changed
    }
}

/// A document may name a namespace for an object that is in none.
fn is_document_of(document: &Value, live: &Value, namespace: &str) -> bool {
    let ([kind, own, name], [live_kind, theirs, live_name]) = (identity(document, namespace), identity(live, ""));
    (kind, name) == (live_kind, live_name) && ["", own].contains(&theirs)
}
