//! Hooks: which of them Helm 3 may run, and which it must not run again.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::outline::documents;
use super::rendering::{Document, HOOK, Rendering, in_chart, is_hook, name_of};
use super::template::Template;
use crate::finding::Finding;
use crate::json::{field_mut, text};
use crate::names::is_dns_label;
use crate::release::convert::bodies;
use crate::release::convert::destination::{Destination, LiveObjects};
use crate::release::convert::revision::Revision;
use crate::release::escalation::Screened;
use crate::release::helm2::given_values::GivenSearch;
use crate::release::helm2::{Event, Hook, Release};
use crate::release::manifest::{Edited, Manifest, kind_of};
use crate::release::removed::CRD;
use crate::yaml::{self, YamlReader};

const MOVED: &str = "Helm 3 runs no crd-install hook, and installs what is in crds/ instead.";
const REPEATED_EVENTS: [&str; 4] = ["pre-upgrade", "post-upgrade", "pre-rollback", "post-rollback"];
/// What these hold is lost when they are made anew, whatever the chart says.
const IRREPLACEABLE: [&str; 4] = ["PersistentVolumeClaim", "PersistentVolume", "Namespace", CRD];

/// What of a rendering is beyond Tiller's rights.
#[derive(Default)]
pub struct Screening {
    pub findings: Vec<Finding>,
    /// The events none of whose hooks may run.
    lost_events: BTreeSet<String>,
}

impl Screening {
    /// A rendering as a revision that a `Screen` can read.
    pub fn revision_of(rendering: &Rendering, name: &str, namespace: &str) -> Revision {
        let mut release = Release { name: name.into(), namespace: namespace.into(), ..Release::default() };
        for Document { object, .. } in &rendering.documents {
            if is_hook(object) {
                let events = events_of(object).map(|event| event.parse().unwrap_or(Event::Unknown).into()).collect();
                release.hooks.push(Hook { manifest: yaml::write(object), events, ..Hook::default() });
            } else {
                release.manifest.extend(["---\n", &yaml::write(object)]);
            }
        }
        Revision::read(release)
    }

    pub fn new(whole: &Revision, screened: Screened) -> Self {
        let events = |revision: &Revision| -> BTreeSet<String> {
            revision.release.hooks.iter().flat_map(Hook::events).map(|event| <&str>::from(event).to_owned()).collect()
        };
        let lost_events = &events(whole) - &events(&screened.revision);
        Self { findings: screened.losses.into_iter().chain(screened.notes).collect(), lost_events }
    }

    /// Whether Helm 3 may run the hook, and would then delete its object if that is live.
    pub fn may_be_spared(&self, hook: &Value) -> bool {
        !self.has_lost(hook) && events_that_spare(hook).is_some()
    }

    pub(super) fn has_lost(&self, hook: &Value) -> bool {
        events_of(hook).any(|event| self.lost_events.contains(&event))
    }

    /// The hook without its lost events. `None` if it has no other.
    pub(super) fn remainder_of(&self, hook: &Value) -> Option<Value> {
        let events: Vec<String> = events_of(hook).filter(|event| !self.lost_events.contains(event)).collect();
        let mut hook = hook.clone();
        if self.has_lost(&hook) {
            *field_mut(&mut hook, &["metadata", "annotations", HOOK]) = events.join(",").into();
        }
        (!events.is_empty()).then_some(hook)
    }
}

/// The events that are left to a hook whose object is live, if Helm 3 would delete that and make it anew.
pub fn events_that_spare(hook: &Value) -> Option<String> {
    let is_meant_to_repeat = ["Job", "Pod"].contains(&kind_of(hook))
        && text(&hook["metadata"]["annotations"]["helm.sh/hook-delete-policy"]).contains("before-hook-creation");
    let (repeated, others): (Vec<_>, Vec<_>) =
        events_of(hook).partition(|event| REPEATED_EVENTS.contains(&event.as_str()));
    let others = if others.is_empty() { "pre-install".to_owned() } else { others.join(",") };
    (!repeated.is_empty() && !is_meant_to_repeat).then_some(others)
}

pub fn is_irreplaceable(hook: &Value) -> bool {
    IRREPLACEABLE.contains(&kind_of(hook))
}

/// The hooks that Tiller rendered, for a template that Helm 3 can't render.
pub fn recorded(release: &Release) -> Vec<Document> {
    let mut documents = Vec::new();
    for hook in release
        .hooks
        .iter()
        .filter(|hook| hook.events().all(|event| ![Event::CrdInstall, Event::TestFailure].contains(&event)))
    {
        let objects = Rendering::read(&hook.manifest).documents.into_iter().map(|document| document.object);
        documents
            .extend(objects.filter(is_hook).map(|object| Document { template: in_chart(&hook.path).into(), object }));
    }
    documents
}

/// Returns a file of `crds/` for each `crd-install` hook that is live, and empties the templates that hold no more.
pub fn move_definitions(
    release: &Release,
    templates: &mut BTreeMap<String, Template>,
    given: &GivenSearch,
    destination: Destination<'_>,
) -> BTreeMap<String, String> {
    let (mut files, mut moved) = (BTreeMap::new(), BTreeMap::<&str, usize>::new());
    for hook in release.hooks.iter().filter(|hook| hook.events().any(|event| event == Event::CrdInstall)) {
        let manifest = Manifest::read(&hook.manifest, &mut YamlReader::default());
        let is_live = |object: &&Value| kind_of(object) == CRD && !destination.live_object(object).is_null();
        for definition in manifest.objects().filter(is_live) {
            let (name, mut definition) = (name_of(definition), definition.clone());
            // Git takes this file, so nothing in it comes from the live object, the release's labels or its values.
            definition["metadata"] = serde_json::json!({"name": name});
            let unknown = Destination { live: &LiveObjects::default(), ..destination };
            let is_kept = bodies::convert(&mut definition, &manifest, unknown, &mut Vec::new()) != Edited::Dropped;
            let content = yaml::write(&definition);
            if is_kept
                && name.split('.').all(is_dns_label)
                && !given.is_in_text(&content)
                && !content.contains("caBundle")
            {
                files.insert(format!("crds/{name:.240}.yaml"), content);
                *moved.entry(in_chart(&hook.path)).or_default() += 1;
            }
        }
    }
    for (path, count) in moved {
        let Some(template) = templates.get_mut(path) else { continue };
        let sources = documents(&template.text);
        if sources.len() == count
            && sources.iter().all(|source| template.text[source.span.clone()].contains("crd-install"))
        {
            template.empty(MOVED);
        }
    }
    files
}

/// As Helm 3 names them.
fn events_of(hook: &Value) -> impl Iterator<Item = String> {
    let events = text(&hook["metadata"]["annotations"][HOOK]).split(',');
    events.map(|event| event.trim().to_lowercase().replace("test-success", "test"))
}
