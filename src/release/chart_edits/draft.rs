//! A chart and its values, with a set of edits made.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::{Value, json};
use similar::TextDiff;

use super::edits::Edits;
use super::force::{Force, Replacement};
use super::goal::Goal;
use super::original::{OriginalChart, own_values, scope_of};
use super::syntax::{enclose, quoted};
use super::template::Template;
use super::{additions, apis, builtins, draws, pins};
use crate::json::field_mut;
use crate::release::served::Served;
use crate::text::some_of;

/// The key in the values under which the edits find what they need.
pub const OWN_KEY: &str = "tillerguard";
pub const OWN_HELPERS: &str = "templates/_tillerguard.tpl";
pub const OWN_TEMPLATE: &str = "templates/tillerguard.yaml";
/// Of what stands under `OWN_KEY`. The chart carries the definitions that read it.
const FORMAT: u32 = 1;

const HELPERS: &str = "The definitions that the edits use.";
const GUARD: &str = "Without its values file the chart must not render, or an upgrade would lose passwords.";
const DEFINITION: &str = "This was a crd-install hook. Helm 3 installs it from here, and never upgrades or deletes it.";
const LINE_BREAKS: &str = "Helm 4 keeps blank lines at the end of a document, which Tiller and Helm 3 take off.";
const KUBE_VERSION: &str = "Its kubeVersion rules out the cluster that the release runs in.";
const SCHEMA: &str = "Tiller never checked the values against this schema, and they do not fit it.";

#[derive(Clone, PartialEq)]
pub struct Draft {
    pub files: BTreeMap<String, Vec<u8>>,
    pub values: Value,
    pub edited: Vec<String>,
    pub replaced: Vec<String>,
    /// Why each file is not as it was stored.
    reasons: BTreeMap<String, Vec<&'static str>>,
    /// The names of the chart's own values that were set.
    settings: Vec<String>,
}

impl Draft {
    pub fn new(chart: &OriginalChart, goal: &Goal, force: &Force, edits: &Edits) -> Self {
        let mut draft = Self {
            files: chart.files.clone(),
            values: chart.given.clone(),
            edited: Vec::new(),
            replaced: Vec::new(),
            reasons: BTreeMap::new(),
            settings: edits.settings.iter().map(|setting| setting.public_name.clone()).collect(),
        };
        for setting in &edits.settings {
            *field_mut(&mut draft.values, &setting.path.iter().map(String::as_str).collect::<Vec<_>>()) =
                setting.value.clone();
        }
        own_values(&mut draft.values, OWN_TEMPLATE)["version"] = FORMAT.into();
        for mut template in chart.templates.values().cloned().chain([Template::new(OWN_TEMPLATE, b"")]) {
            let is_replaced = if let Some(replacement) = force.replaced.get(&template.path) {
                draft.replace(&mut template, replacement, goal)
            } else {
                draft.edit(&mut template, chart, force, edits);
                false
            };
            draft.pin(&mut template, edits);
            if template.path == OWN_TEMPLATE {
                template.rewrite(guard(chart) + &template.text, GUARD);
            }
            if is_replaced {
                draft.replaced.push(template.path.clone());
            } else if !template.reasons.is_empty() && template.path != OWN_TEMPLATE {
                draft.edited.push(template.path.clone());
            }
            draft.put(&template.path, template.text, template.reasons);
        }
        draft.put(OWN_HELPERS, include_str!("helpers.tpl").into(), vec![HELPERS]);
        for (path, content) in &chart.definitions {
            draft.put(path, content.clone(), vec![DEFINITION]);
        }
        draft.drop_constraints(force);
        draft
    }

    /// The files as `helm template` must get them, to render what an upgrade on this server would.
    pub fn files_for_trial(&self, served: &Served) -> BTreeMap<String, Vec<u8>> {
        let mut files = self.files.clone();
        for (_, content) in files.iter_mut().filter(|(path, _)| scope_of(path).1.starts_with("templates/")) {
            if let Some(source) = str::from_utf8(content).ok().filter(|source| source.contains(".APIVersions.Has")) {
                *content = apis::hide_unserved(source, served).into();
            }
        }
        files
    }

    /// What the user should know of the chart, beyond its diff.
    pub fn notes(&self) -> Vec<String> {
        let fixed: Vec<_> =
            self.reasons.iter().filter(|(_, reasons)| reasons.contains(&pins::FIXED)).map(|(path, _)| path).collect();
        let notes = [
            (
                "no value changes the objects of these templates, which now stand in the values file",
                some_of(&self.replaced),
            ),
            (
                "no value changes the fields of these templates that the values file keeps with no `from`",
                some_of(fixed),
            ),
        ];
        notes.iter().filter(|(_, paths)| !paths.is_empty()).map(|(note, paths)| format!("{note}: {paths}")).collect()
    }

    /// A unified diff from the stored chart, with the reasons above each file. It holds no value of the release.
    pub fn changes(&self, chart: &OriginalChart) -> String {
        let mut output = String::from("# What differs from the chart that Tiller stored, and why.\n");
        if chart.has_blanked_values {
            output +=
                "# The chart's defaults held values of the release. Those are blank now, and are not shown here.\n";
        }
        for name in self.settings.iter().collect::<std::collections::BTreeSet<_>>() {
            let _ = writeln!(output, "# The values file sets {name}, so that the chart renders what is live.");
        }
        let mut paths: Vec<&String> = self.reasons.keys().collect();
        paths.sort_by_key(|path| !chart.files.contains_key(*path));
        for path in paths {
            let _ = writeln!(output, "\n# {path}");
            for reason in &self.reasons[path] {
                let _ = writeln!(output, "#   {reason}");
            }
            let side = |files: &BTreeMap<String, Vec<u8>>, prefix: &str| match files.get(path) {
                Some(content) => (String::from_utf8_lossy(content).into_owned(), format!("{prefix}/{path}")),
                None => (String::new(), "/dev/null".to_owned()),
            };
            let ((old, old_name), (new, new_name)) = (side(&chart.files, "a"), side(&self.files, "b"));
            if !chart.private_files.contains(path) {
                let _ =
                    write!(output, "{}", TextDiff::from_lines(&old, &new).unified_diff().header(&old_name, &new_name));
            }
        }
        output
    }

    fn edit(&mut self, template: &mut Template, chart: &OriginalChart, force: &Force, edits: &Edits) {
        let path = template.path.clone();
        draws::replace(template, &edits.draws, |name, value| self.store(&path, name, value));
        if let Some(additions) = edits.additions.get(&path) {
            additions::make(chart, template, additions, |name, value| self.store(&path, name, value));
        }
        if edits.idle.contains(&path) && template.reasons.contains(&apis::REMOVED_API) {
            apis::copy_selectors(template);
        }
        if let Some(keys) = force.stamped.get(&path) {
            draws::stamp(template, keys);
        }
        if force.old_to_yaml.contains(&path) {
            builtins::restore_to_yaml(template);
        }
    }

    /// Returns whether the template has any object left.
    fn replace(&mut self, template: &mut Template, replacement: &Replacement, goal: &Goal) -> bool {
        if replacement.drops_definitions {
            template.text.clear();
        }
        template.empty(replacement.reason);
        let targets = goal.targets.iter().filter(|target| target.template == template.path && !target.is_deleted);
        let objects: Vec<Value> = targets.map(|target| &target.object).chain(&replacement.hooks).cloned().collect();
        if objects.is_empty() {
            return false;
        }
        *field_mut(own_values(&mut self.values, &template.path), &["objects", &template.path]) = objects.into();
        let _ =
            writeln!(template.text, r#"{{{{ include "tillerguard.objects" (list . {}) }}}}"#, quoted(&template.path));
        true
    }

    fn pin(&mut self, template: &mut Template, edits: &Edits) {
        let mut pins = edits.pins.get(&template.path).cloned().unwrap_or_default();
        if template.text.contains(": |+") && !template.is_helper() && !template.is_notes() {
            pins.reasons.insert(LINE_BREAKS);
        }
        if pins.reasons.is_empty() {
            return;
        }
        *field_mut(own_values(&mut self.values, &template.path), &["kept", &template.path]) = json!(pins.entries);
        let definition = format!("define {}", quoted(&format!("tillerguard/{}", template.path)));
        template.text = enclose(&template.text, &definition);
        let _ = writeln!(template.text, r#"{{{{ include "tillerguard.keep" (list . {}) -}}}}"#, quoted(&template.path));
        template.explain(pins.reasons.iter().copied());
    }

    /// Keeps a value under a free name like this one, and returns the expression that gives it.
    fn store(&mut self, path: &str, name: &str, value: Value) -> String {
        let stored = field_mut(own_values(&mut self.values, path), &["values"]);
        let numbered = (2..=usize::MAX).map(|number| format!("{name}-{number}"));
        let name =
            [name.to_owned()].into_iter().chain(numbered).find(|name| stored[name].is_null()).unwrap_or_default();
        *field_mut(stored, &[&name]) = value;
        format!(r#"include "tillerguard.value" (list $ {})"#, quoted(&name))
    }

    fn put(&mut self, path: &str, content: String, reasons: Vec<&'static str>) {
        if !reasons.is_empty() {
            self.files.insert(path.to_owned(), content.into());
            self.reasons.insert(path.to_owned(), reasons);
        }
    }

    fn drop_constraints(&mut self, force: &Force) {
        if force.drops_kube_version {
            let metadata =
                String::from_utf8_lossy(self.files.get("Chart.yaml").map_or(&[], Vec::as_slice)).into_owned();
            let kept = metadata.split_inclusive('\n').filter(|line| !line.starts_with("kubeVersion:"));
            self.put("Chart.yaml", kept.collect(), vec![KUBE_VERSION]);
        }
        let is_dropped = |path: &&String| force.drops_schemas && scope_of(path).1 == "values.schema.json";
        for path in self.files.keys().filter(is_dropped).cloned().collect::<Vec<_>>() {
            self.files.remove(&path);
            self.reasons.insert(path, vec![SCHEMA]);
        }
    }
}

/// What stops a clone from rendering without the files that git leaves out.
fn guard(chart: &OriginalChart) -> String {
    let mut text = String::from("{{- include \"tillerguard.check\" . }}\n");
    for path in chart.needed_private_files() {
        let (scope, name) = scope_of(path);
        let root =
            scope.iter().fold("$".to_owned(), |parent, name| format!("(index {parent}.Subcharts {})", quoted(name)));
        let message =
            quoted(&format!("the chart lacks {path}, which git leaves out since it holds a value of the release"));
        let _ = writeln!(
            text,
            "{{{{- if not ({root}.Files.Get {}) }}}}{{{{ fail {message} }}}}{{{{ end }}}}",
            quoted(name)
        );
    }
    text
}
