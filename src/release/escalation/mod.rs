//! Keeps from Helm 3 what Tiller's account could not have done. Helm 3 acts with its user's rights, and any Helm 2
//! client can have Tiller store any manifest or hook.
//!
//! A record makes Helm 3 write in three ways: a rollback applies its manifest, an upgrade, a rollback or an uninstall
//! deletes what its manifest names, and a rollback, a test or an uninstall runs its hooks.

mod agreement;
mod chart;
mod reserved;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::{Value, json};

pub use self::agreement::is_labelled;
use super::convert::bodies;
use super::convert::destination::{Destination, LiveObjects};
use super::convert::revision::Revision;
use super::helm2::{Event, Hook, Release};
use super::manifest::{Edited, Manifest, api_version_of, kind_of};
use super::removed;
use super::rights::{TillerRights, WriteCheck};
use super::served::{ObjectAddress, Served};
use crate::finding::{Finding, Fix, Rule};
use crate::json::{items, text};
use crate::text::some_of;
use crate::yaml;

/// Takes what escalates out of the revisions of one release.
pub struct Screen {
    /// What `to_look_up` has asked for. Null is an object that the user may not read.
    pub live: LiveObjects,
    rights: Arc<TillerRights>,
    /// The documents that stay in the current revision. They take the place of an older one that escalates.
    current: HashMap<ObjectAddress, Value>,
}

/// A revision without what escalates.
pub struct Screened {
    pub revision: Revision,
    /// What the revision has lost that Helm 3 would have acted on.
    pub losses: Vec<Finding>,
    /// The other changes.
    pub notes: Vec<Finding>,
    /// The objects that its manifest no longer names, nor the current revision's.
    pub left_out: BTreeSet<ObjectAddress>,
}

/// One pass over one revision.
struct Pass<'a> {
    revision: &'a Revision,
    destination: Destination<'a>,
    check: WriteCheck<'a>,
}

impl Screen {
    pub fn new(rights: Arc<TillerRights>) -> Self {
        Self { live: LiveObjects::default(), rights, current: HashMap::new() }
    }

    pub fn passes_everything(&self) -> bool {
        self.rights.is_unlimited()
    }

    /// The objects that must be in `live` next. The roles that bindings name come first, so ask until none is left.
    pub fn to_look_up(&self, revision: &Revision, served: &Served) -> BTreeSet<ObjectAddress> {
        let pass = self.pass(revision, served);
        let is_unknown = |address: &ObjectAddress| !self.live.contains_key(address);
        let roles: BTreeSet<_> =
            pass.objects().filter_map(|object| pass.check.role_to_look_up(object)).filter(is_unknown).collect();
        if !roles.is_empty() {
            return roles;
        }
        let beyond = pass.objects().filter(|object| pass.lack(object).is_some());
        beyond.filter_map(|object| pass.place(object)).filter(is_unknown).collect()
    }

    /// Whether the revision may hold anything beyond Tiller's rights.
    pub fn concerns(&self, revision: &Revision, served: &Served) -> bool {
        let pass = self.pass(revision, served);
        !self.passes_everything()
            && (revision.manifests().any(|manifest| manifest.faults().next().is_some())
                || pass.objects().any(|object| pass.lack(object).is_some()))
    }

    /// Sets the revision that describes what is live. It has been screened, or Helm 3 wrote it.
    pub fn set_current(&mut self, revision: &Revision, served: &Served) {
        let pass = self.pass(revision, served);
        let placed = |object| Some((pass.place(object)?, pass.converted(object, &revision.manifest)));
        let current = revision.manifest.objects().filter_map(placed).collect();
        self.current = current;
    }

    /// An object beyond Tiller's rights stays only as far as the live one agrees with it.
    pub fn apply_to_current(&self, revision: &Revision, served: &Served) -> Screened {
        let (pass, mut losses, mut left_out) = (self.pass(revision, served), Vec::new(), BTreeSet::new());
        let manifest = pass.rewrite(&mut losses, |object, lack, losses| {
            let Some(doubt) = pass.doubt(object, &revision.manifest, false) else { return Edited::No };
            losses.push(pass.finding(object, "Helm 3 would write it", &lack, &doubt));
            let (address, live) = (pass.place(object), pass.live(object));
            let name = &revision.release.name;
            if is_labelled(live, name) && address.iter().all(|address| reserved::owner(address, live, name).is_none()) {
                *object = pass.converted(object, &revision.manifest);
                agreement::narrow(object, live);
                return Edited::Yes;
            }
            left_out.extend(address);
            Edited::Dropped
        });
        pass.with_hooks(manifest, losses, left_out)
    }

    /// An object beyond Tiller's rights becomes what it is now, so that a rollback neither deletes nor widens it.
    pub fn apply_to_other(&self, revision: &Revision, served: &Served) -> Screened {
        let (pass, mut losses, mut left_out) = (self.pass(revision, served), Vec::new(), BTreeSet::new());
        let manifest = pass.rewrite(&mut losses, |object, lack, losses| {
            let (address, live) = (pass.place(object), pass.live(object));
            let current = address.as_ref().and_then(|address| self.current.get(address));
            // One that the user may not read may well be there.
            let is_absent = address.as_ref().is_none_or(|address| !matches!(self.live.get(address), Some(Some(_))));
            let Some(mut now) = current.filter(|_| !is_absent).cloned() else {
                let why = if is_absent { "it is not live" } else { "the current revision does not hold it" };
                losses.push(pass.finding(
                    object,
                    "a rollback would write it",
                    &lack,
                    &format!("{why}, so it is left out"),
                ));
                left_out.extend(address.filter(|_| current.is_none()));
                return Edited::Dropped;
            };
            if pass.doubt(object, &revision.manifest, false).is_some() {
                losses.push(pass.finding(object, "a rollback would change it", &lack, "it is written as it is now"));
            }
            if !live.is_null() {
                agreement::copy_rbac(&mut now, live);
            }
            if now == *object {
                return Edited::No;
            }
            *object = now;
            Edited::Yes
        });
        pass.with_hooks(manifest, losses, left_out)
    }

    /// What the stored chart may render under Helm 3 alone, as far as its text shows.
    pub fn chart_findings(&self, revision: &Revision, served: &Served) -> Vec<Finding> {
        if self.passes_everything() {
            return Vec::new();
        }
        chart::findings(&revision.release.chart, &self.rights, revision.destination(served, &self.live))
    }

    fn pass<'a>(&'a self, revision: &'a Revision, served: &'a Served) -> Pass<'a> {
        let destination = revision.destination(served, &self.live);
        let objects = revision.manifests().flat_map(Manifest::objects);
        Pass { revision, destination, check: WriteCheck::new(&self.rights, destination, objects) }
    }
}

impl Pass<'_> {
    fn objects(&self) -> impl Iterator<Item = &Value> {
        self.revision.manifests().flat_map(Manifest::objects)
    }

    /// A custom resource is the same object in a version that is no longer served.
    fn place(&self, object: &Value) -> Option<ObjectAddress> {
        let group = |api_version: &str| api_version.split_once('/').map(|(group, _)| group.to_owned());
        self.destination.place(object).or_else(|| {
            let mut versions = self.destination.served.versions_of(kind_of(object));
            let served = versions.find(|version| group(version) == group(api_version_of(object)))?;
            self.destination
                .place(&json!({"apiVersion": served, "kind": object["kind"], "metadata": object["metadata"]}))
        })
    }

    /// Null if it does not exist, or could not be read.
    fn live(&self, object: &Value) -> &Value {
        self.place(object).and_then(|place| self.destination.live.get(&place)?.as_ref()).unwrap_or(&Value::Null)
    }

    /// The conversion drops a kind that Kubernetes has removed.
    fn lack(&self, object: &Value) -> Option<String> {
        let is_extinct = removed::is_extinct(api_version_of(object), kind_of(object), self.destination.served);
        if is_extinct { None } else { self.check.lack(object) }
    }

    /// The manifest after `edit` has seen each object that is beyond Tiller's rights, with the right that it lacks.
    fn rewrite(
        &self,
        losses: &mut Vec<Finding>,
        mut edit: impl FnMut(&mut Value, String, &mut Vec<Finding>) -> Edited,
    ) -> String {
        let manifest = &self.revision.manifest;
        let unreadable = unreadable(manifest, "its manifest");
        let mut edit = |object: &mut Value| self.lack(object).map_or(Edited::No, |lack| edit(object, lack, losses));
        let Some(unreadable) = unreadable else { return manifest.rewrite(|_| true, edit) };
        let kept = manifest.objects().cloned().filter_map(|mut object| {
            (edit(&mut object) != Edited::Dropped).then(|| format!("---\n{}", yaml::write(&object)))
        });
        let kept = kept.collect();
        losses.push(unreadable);
        kept
    }

    /// All of an event's hooks stay or none does, or a Job would hang without its role.
    fn with_hooks(&self, manifest: String, mut losses: Vec<Finding>, left_out: BTreeSet<ObjectAddress>) -> Screened {
        let (mut lost_events, mut notes) = (BTreeSet::new(), Vec::new());
        for (hook, manifest) in self.revision.hooks() {
            let events = || hook.events().filter(|event| is_known_to_helm3(*event));
            let action = format!("Helm 3 would run it as a {} hook", some_of(events().map(<&str>::from)));
            let beyond = manifest.objects().filter_map(|object| {
                Some(self.finding(object, &action, &self.lack(object)?, &self.doubt(object, manifest, true)?))
            });
            let found: Vec<_> = beyond.chain(unreadable(manifest, &format!("hook {:.100}", hook.name))).collect();
            if !found.is_empty() && events().next().is_some() {
                lost_events.extend(events().map(i32::from));
                // A release that has been migrated is never installed.
                let is_past = events().all(|event| matches!(event, Event::PreInstall | Event::PostInstall));
                if is_past { &mut notes } else { &mut losses }.extend(found);
            }
        }
        if !lost_events.is_empty() {
            let events = lost_events.iter().filter_map(|event| Event::try_from(*event).ok()).map(<&str>::from);
            let message = "all of them are left out, since one is beyond Tiller's rights";
            notes.push(Finding::warning(
                Rule::Escalates,
                format!("the {} hooks", some_of(events)),
                message,
                Fix::default(),
            ));
        }
        let mut release = Release { manifest, ..self.revision.release.clone() };
        release.hooks.retain_mut(|Hook { events, .. }| {
            let had_events = !events.is_empty();
            events.retain(|event| !lost_events.contains(event));
            !had_events || !events.is_empty()
        });
        Screened { revision: Revision::read(release), losses, notes, left_out }
    }

    /// Why the live object does not confirm the document. `None` if it does.
    fn doubt(&self, object: &Value, manifest: &Manifest, is_hook: bool) -> Option<String> {
        let (address, name) = (self.place(object), &self.revision.release.name);
        let live = address.as_ref().and_then(|address| self.destination.live.get(address)?.as_ref());
        let Some((address, live)) = address.zip(live) else { return Some("it is not live".into()) };
        if live.is_null() {
            return Some("you may not read the live one".into());
        }
        if let Some(owner) = reserved::owner(&address, live, name) {
            return Some(format!("it is {owner}"));
        }
        let fields = agreement::differences(&self.converted(object, manifest), live, name, is_hook);
        (!fields.is_empty()).then(|| format!("the live one differs in {:.200}", some_of(fields)))
    }

    fn converted(&self, object: &Value, manifest: &Manifest) -> Value {
        let mut converted = object.clone();
        bodies::convert(&mut converted, manifest, self.destination, &mut Vec::new());
        converted
    }

    fn finding(&self, object: &Value, action: &str, lack: &str, doubt: &str) -> Finding {
        let message = format!("{action}{:.400}, but Tiller may not {lack}, and {doubt}", purpose(object));
        Finding::warning(
            Rule::Escalates,
            format!("{:.300}", self.destination.describe(object)),
            message,
            Fix::default(),
        )
    }
}

fn is_known_to_helm3(event: Event) -> bool {
    !matches!(event, Event::Unknown | Event::TestFailure | Event::CrdInstall)
}

/// Helm may find an object in a document that we can't read.
fn unreadable(manifest: &Manifest, what: &str) -> Option<Finding> {
    let fault = manifest.faults().next()?;
    Some(Finding::warning(
        Rule::Escalates,
        what.to_owned(),
        format!("what can't be read can't be held to Tiller's rights: {fault}"),
        Fix::default(),
    ))
}

/// What a binding, a role or a pod would do, for the person who decides whether it is honest.
fn purpose(object: &Value) -> String {
    let named = |thing: &Value| format!("{} {}", kind_of(thing), text(&thing["name"]));
    let words = |list: &Value| some_of(items(list).iter().map(text));
    let pod =
        [&object["spec"]["template"]["spec"], &object["spec"]].into_iter().find(|pod| pod["containers"].is_array());
    if object["roleRef"].is_object() {
        format!(", to give {} to {}", named(&object["roleRef"]), some_of(items(&object["subjects"]).iter().map(named)))
    } else if kind_of(object).ends_with("Role") && !items(&object["rules"]).is_empty() {
        let rules = items(&object["rules"]).iter().map(|rule| {
            format!("{} on {}{}", words(&rule["verbs"]), words(&rule["resources"]), words(&rule["nonResourceURLs"]))
        });
        format!(", to allow {}", rules.collect::<Vec<_>>().join("; "))
    } else if let Some(pod) = pod {
        let images = some_of(items(&pod["containers"]).iter().map(|container| text(&container["image"])));
        format!(", to run {images} as account {}", pod["serviceAccountName"].as_str().unwrap_or("default"))
    } else {
        String::new()
    }
}
