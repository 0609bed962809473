//! What the failures so far have called for. Each answer goes one step further than the last, so they come to an end.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::comparison::{Comparison, Pair};
use super::differences::Difference;
use super::draft::OWN_TEMPLATE;
use super::edits::Edits;
use super::goal::Goal;
use super::original::OriginalChart;
use super::pins::Unsteady;
use super::rendering::in_chart;
use super::template::Template;

const FAILS: &str = "Helm 3 can't render this template, so what Tiller rendered comes from the values file.";
const DIFFERS: &str = "No edit made this template render its live objects, so they come from the values file.";
const ESCALATES: &str =
    "This template held something beyond the rights of Tiller. The rest comes from the values file.";

#[derive(Default)]
pub struct Force {
    pub(super) replaced: BTreeMap<String, Replacement>,
    /// The templates whose `toYaml` must end in a line break.
    pub(super) old_to_yaml: BTreeSet<String>,
    /// By template, the keys of the pods' annotations that it renders otherwise each time.
    pub(super) stamped: BTreeMap<String, BTreeSet<String>>,
    pub(super) unsteady: Unsteady,
    pub(super) drops_kube_version: bool,
    pub(super) drops_schemas: bool,
    /// The templates in which an edit that reads the values file has failed.
    unedited: BTreeSet<String>,
}

pub struct Replacement {
    pub reason: &'static str,
    /// The release's other objects come from the goal.
    pub hooks: Vec<Value>,
    /// Whether the template can't even be parsed.
    pub drops_definitions: bool,
}

impl Force {
    /// Reads why Helm could not render the chart with these edits. Returns whether there is anything left to try.
    pub fn answer_error(&mut self, chart: &OriginalChart, edits: &Edits, error: &str) -> bool {
        if error.contains("requires kubeVersion") {
            return !std::mem::replace(&mut self.drops_kube_version, true);
        }
        if error.contains("the specifications of the schema") {
            return !std::mem::replace(&mut self.drops_schemas, true);
        }
        let named = named_in(error, chart);
        // An error in a definition or in a checksum names the cause last.
        if let Some(edited) = named.iter().rfind(|template| edits.touch(&template.path)) {
            return self.unedited.insert(edited.path.clone());
        }
        let Some(template) =
            named.iter().rfind(|template| !template.is_helper() && !self.is_replaced(template)).or(named.first())
        else {
            return false;
        };
        if error.contains("YAML parse error") && self.restore_to_yaml(chart, &template.path) {
            return true;
        }
        if let Some(replacement) = self.replaced.get_mut(&template.path) {
            return !std::mem::replace(&mut replacement.drops_definitions, true);
        }
        let hooks = chart.hooks.iter().filter(|hook| hook.template == template.path);
        self.replace(&template.path, FAILS, hooks.map(|hook| hook.object.clone()).collect())
    }

    /// Gives `toYaml` its line break where a text lacks one. Returns whether that is news.
    pub fn answer_blank_lines(&mut self, chart: &OriginalChart, comparison: &Comparison) -> bool {
        let mut is_news = false;
        for pair in comparison.pairs.iter().filter(|pair| pair.differences.iter().any(Difference::is_of_blank_lines)) {
            is_news |= self.restore_to_yaml(chart, &pair.template);
        }
        is_news
    }

    /// Replaces each template that lacks an object, or renders one that Helm 3 must never get. Returns whether any was.
    pub fn answer_strays(&mut self, chart: &OriginalChart, goal: &mut Goal, comparison: &Comparison) -> bool {
        goal.note_templates(chart, comparison);
        let mut is_news = false;
        for pair in comparison.pairs.iter().filter(|pair| pair.escalates && pair.target.is_none()) {
            is_news |= self.replace_rendered(chart, &pair.template, ESCALATES, comparison);
        }
        for position in &comparison.missing {
            is_news |= self.replace_rendered(chart, &goal.targets[*position].template, DIFFERS, comparison);
        }
        is_news
    }

    /// Reads what a real upgrade has rendered, pins and all. Returns whether there is anything left to try.
    pub fn answer_upgrade(&mut self, chart: &OriginalChart, goal: &mut Goal, upgrade: &Comparison) -> bool {
        let mut is_news = self.answer_strays(chart, goal, upgrade);
        for pair in &upgrade.pairs {
            // A hook's fields reach no live object, unless it runs.
            let is_wrong = pair.sparing_events.is_some() || (pair.target.is_some() && !pair.differences.is_empty());
            if pair.wanted.is_none() || (is_wrong && !self.steady(pair)) {
                is_news |= self.replace_rendered(chart, &pair.template, DIFFERS, upgrade);
            } else {
                is_news |= is_wrong;
            }
        }
        is_news
    }

    pub(super) fn allows_edits(&self, path: &str) -> bool {
        !self.unedited.contains(path) && !self.replaced.contains_key(path)
    }

    /// Answers the fields that their pins have missed. A pod's annotation that is pinned for good would restart no pod any
    /// more, so it first gets a stamp. Returns whether any of that is news.
    fn steady(&mut self, pair: &Pair) -> bool {
        let (mut is_news, mut paths) = (false, Vec::new());
        for difference in &pair.differences {
            let is_annotation = matches!(difference.keys()[..], [.., "template", "metadata", "annotations", _]);
            if is_annotation && self.stamped.entry(pair.template.clone()).or_default().insert(difference.key().into()) {
                is_news = true;
            } else {
                paths.push(difference.path.clone());
            }
        }
        self.unsteady.learn(pair, paths) || is_news
    }

    fn is_replaced(&self, template: &Template) -> bool {
        self.replaced.contains_key(&template.path)
    }

    /// A subchart in an archive has no file to replace.
    fn replace_rendered(
        &mut self,
        chart: &OriginalChart,
        path: &str,
        reason: &'static str,
        comparison: &Comparison,
    ) -> bool {
        (path == OWN_TEMPLATE || chart.templates.contains_key(path))
            && self.replace(path, reason, comparison.hooks_of(path))
    }

    fn replace(&mut self, path: &str, reason: &'static str, hooks: Vec<Value>) -> bool {
        let known = self.replaced.get(path);
        let is_news = known.is_none_or(|known| known.hooks != hooks);
        if is_news {
            let drops_definitions = known.is_some_and(|known| known.drops_definitions);
            self.replaced.insert(path.to_owned(), Replacement { reason, hooks, drops_definitions });
        }
        is_news
    }

    /// In the template if it has a `toYaml`, and else in the definitions that it may use.
    fn restore_to_yaml(&mut self, chart: &OriginalChart, path: &str) -> bool {
        let has_it = |template: &&Template| template.text.contains("toYaml");
        let own = chart.templates.get(path).filter(has_it).filter(|own| !self.old_to_yaml.contains(&own.path));
        let count = self.old_to_yaml.len();
        match own {
            Some(own) => self.old_to_yaml.extend([own.path.clone()]),
            None => self.old_to_yaml.extend(chart.helpers_of(path).filter(has_it).map(|helper| helper.path.clone())),
        }
        self.old_to_yaml.len() > count
    }
}

/// The templates that an error names, in its order.
fn named_in<'a>(error: &str, chart: &'a OriginalChart) -> Vec<&'a Template> {
    let words = error.split(|character: char| character.is_whitespace() || ":()\"".contains(character));
    words.filter_map(|word| chart.templates.get(in_chart(word))).collect()
}
