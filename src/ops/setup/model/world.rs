//! Tiller, the person who runs the cluster, and the account of what Tiller has written and not purged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::cluster::inventory::storage_of;
use crate::cluster::kinds::kind_of;
use crate::names::MOVED_LABEL;
use crate::release::helm2::Status;
use crate::release::record::{Medium, ORIGINAL_ANNOTATION, ReleaseRecord};
use crate::testing::{Api, TEAM, record, release, tiller_deployment};

pub struct World {
    pub api: Arc<Mutex<Api>>,
    /// The name and bytes of each record that Tiller wrote, and has neither rewritten nor purged.
    written: BTreeSet<(String, String)>,
    /// The bytes of each moved record whose copy was deleted by mistake. `setup` may set these aside, and no more.
    last_copies: BTreeMap<(Medium, String), String>,
    /// Each release, with a storage that has held it since it was last purged or deleted by hand.
    homes: BTreeSet<(String, Medium)>,
    history: Vec<String>,
}

fn entry(record: &ReleaseRecord) -> (String, String) {
    (record.header.name.clone(), record.digest())
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut api = Api::default();
        api.put("namespaces", json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": TEAM}}));
        api.put("deployments", tiller_deployment());
        let (api, history) = (Arc::new(Mutex::new(api)), vec![format!("seed {seed}")]);
        Self { api, written: BTreeSet::new(), last_copies: BTreeMap::new(), homes: BTreeSet::new(), history }
    }

    pub fn tiller_upgrades(&mut self, name: &str) {
        let Some(medium) = self.running_on() else { return };
        self.log(format!("Tiller upgrades {name} in {medium}s"));
        let seen = self.revisions(medium, name);
        if self.has_tombstone(medium, name) && seen.iter().all(|old| old.header.status() != Status::Deployed) {
            return self.log("  it has no deployed releases".into());
        }
        let unique = format!("# {}", self.history.len());
        for old in seen.iter().filter(|old| old.header.status() == Status::Deployed) {
            let mut superseded = old.release().unwrap();
            superseded.info.state.set_code(Status::Superseded);
            superseded.info.description = unique.clone().into();
            self.written.remove(&entry(old));
            self.write(&record(medium, &superseded));
        }
        let next = seen.iter().map(|old| old.header.revision()).max().unwrap_or_default() + 1;
        self.write(&record(medium, &release(name, next.cast_signed(), Status::Deployed, &unique)));
    }

    pub fn tiller_purges(&mut self, name: &str) {
        let Some(medium) = self.running_on() else { return };
        self.log(format!("Tiller purges {name} from {medium}s"));
        if self.has_tombstone(medium, name) {
            return self.log("  it stops at the tombstone, which it can't delete".into());
        }
        for record in self.revisions(medium, name) {
            // A run that was killed may have left a copy that its original knows nothing of. Purging that purges nothing.
            let original = self.find(medium.other(), &record.header.name);
            let is_half_made = original.is_some_and(|original| {
                let is_handed_over =
                    original.header.is_moved() || original.header.annotation(ORIGINAL_ANNOTATION) == record.header.uid;
                !is_handed_over && original.digest() == record.digest()
            });
            if !is_half_made {
                self.written.remove(&entry(&record));
            }
            self.delete(&record);
        }
    }

    /// To `setup`, this looks just like a purge.
    pub fn someone_deletes_copies(&mut self, name: &str) {
        let Some(medium) = self.running_on() else { return };
        for copy in self.revisions(medium, name).into_iter().filter(|copy| !copy.header.is_moved()) {
            let original = self.find(medium.other(), &copy.header.name);
            if original.is_some_and(|original| original.header.is_moved() && entry(&original) == entry(&copy)) {
                self.log(format!("someone deletes {}", copy.header));
                self.written.remove(&entry(&copy));
                self.delete(&copy);
                self.last_copies.insert((medium.other(), copy.header.name.clone()), copy.digest());
            }
        }
    }

    pub fn rollout_undo(&mut self) {
        self.log("rollout undo".into());
        self.api.lock().unwrap().rollout_undo();
        // It may take our note of the replica count away, and whoever rolls Tiller back wants it to run.
        self.scale_up();
        // This may show Tiller again what it purged from the other storage, which is not setup's doing.
        let medium = Self::medium(&self.deployment()["spec"]["template"]);
        for record in self.records(medium).iter().filter(|record| !record.header.is_moved()) {
            if self.find(medium.other(), &record.header.name).is_none() {
                self.written.insert(entry(record));
            }
        }
    }

    /// As a GitOps tool would.
    pub fn scale_up(&mut self) {
        self.log("scale to 1".into());
        let mut deployment = self.deployment();
        deployment["spec"]["replicas"] = json!(1);
        self.api.lock().unwrap().put("deployments", deployment);
    }

    /// Does what a refusal asks of someone who knows what Tiller did.
    pub fn follow_advice(&mut self, message: &str) {
        self.log(format!("  {message}"));
        let is_named = |record: &ReleaseRecord| {
            message.split([' ', ',', ';']).any(|word| word.trim_end_matches('.') == record.header.name)
        };
        for mut record in
            Medium::BOTH.into_iter().flat_map(|medium| self.records(medium)).filter(is_named).collect::<Vec<_>>()
        {
            let is_wanted = self.written.contains(&entry(&record));
            let twin = self.find(record.header.medium.other(), &record.header.name);
            if message.contains("conflict: ") {
                // Where Tiller wrote both, one has to go.
                if twin.is_some_and(|twin| !is_wanted || self.written.contains(&entry(&twin))) {
                    self.written.remove(&entry(&record));
                    self.delete(&record);
                }
            } else if message.contains("To keep them: ") && is_wanted {
                record.header.labels.remove(MOVED_LABEL);
                record.header.annotations.remove(ORIGINAL_ANNOTATION);
                self.write(&record);
            } else if message.contains("if they were purged: ") {
                self.delete(&record);
            }
        }
    }

    pub fn assert_nothing_is_lost(&self) {
        let stored = Medium::BOTH.into_iter().flat_map(|medium| self.records(medium));
        let stored: BTreeSet<_> = stored.map(|record| entry(&record)).collect();
        if let Some((name, _)) = self.written.difference(&stored).next() {
            self.fail(&format!("{name} is lost or changed"));
        }
        let anywhere = Medium::BOTH.into_iter().flat_map(|medium| self.objects(medium));
        let anywhere: BTreeSet<_> = anywhere.map(|object| object.digest()).collect();
        if let Some(((_, name), _)) = self.last_copies.iter().find(|(_, digest)| !anywhere.contains(*digest)) {
            self.fail(&format!("the last copy of {name} is lost"));
        }
    }

    pub fn assert_no_emptied_storage_is_open(&mut self) {
        for medium in Medium::BOTH {
            self.homes.extend(self.records(medium).iter().map(|record| (record.header.release().to_owned(), medium)));
        }
        // One that is installed later under the name of a release that is gone has had no storage before.
        let records = Medium::BOTH.map(|medium| self.records(medium)).concat();
        let is_live =
            |name: &str| records.iter().any(|record| record.header.release() == name && !record.header.is_moved());
        self.homes.retain(|(name, _)| is_live(name));
        for (name, medium) in &self.homes {
            if self.revisions(*medium, name).is_empty() && !self.has_tombstone(*medium, name) {
                self.fail(&format!("a Tiller on {medium}s would install over {name}"));
            }
        }
    }

    pub fn assert_tiller_sees_exactly_its_revisions(&self) {
        if self.running_on() != Some(Medium::Secret) {
            self.fail("Tiller does not run on Secrets");
        }
        if let Some(tombstone) = self.objects(Medium::Secret).iter().find(|object| object.header.is_tombstone()) {
            self.fail(&format!("{} is in Tiller's way", tombstone.header));
        }
        for record in self.records(Medium::Secret) {
            let name = record.header.release();
            if self.revisions(Medium::ConfigMap, name).is_empty() && !self.has_tombstone(Medium::ConfigMap, name) {
                self.fail(&format!("a Tiller on ConfigMaps would install over {name}"));
            }
        }
        let seen: BTreeSet<_> = self.records(Medium::Secret).iter().map(entry).collect();
        if let Some(odd) = seen.symmetric_difference(&self.written).next() {
            self.fail(&format!("{} is {}", odd.0, if seen.contains(odd) { "back" } else { "hidden" }));
        }
    }

    pub fn log(&mut self, event: String) {
        self.history.push(event);
    }

    pub fn fail(&self, fault: &str) {
        panic!("{fault} after:\n{}", self.history.join("\n"));
    }

    fn running_on(&self) -> Option<Medium> {
        self.api.lock().unwrap().all("pods").first().map(Self::medium)
    }

    fn medium(pod: &Value) -> Medium {
        storage_of(pod).and_then(Medium::of).unwrap()
    }

    fn deployment(&self) -> Value {
        self.api.lock().unwrap().all("deployments").remove(0)
    }

    fn objects(&self, medium: Medium) -> Vec<ReleaseRecord> {
        let objects = self.api.lock().unwrap().all(kind_of(medium).plural);
        objects.iter().map(|object| ReleaseRecord::of(medium, object).unwrap()).collect()
    }

    fn records(&self, medium: Medium) -> Vec<ReleaseRecord> {
        self.objects(medium)
            .into_iter()
            .filter(|record| record.header.is_tillers() && record.header.revision() > 0)
            .collect()
    }

    fn has_tombstone(&self, medium: Medium, release: &str) -> bool {
        self.objects(medium).iter().any(|object| object.is_tombstone() && object.header.release() == release)
    }

    fn revisions(&self, medium: Medium, release: &str) -> Vec<ReleaseRecord> {
        self.records(medium).into_iter().filter(|record| record.header.release() == release).collect()
    }

    fn find(&self, medium: Medium, name: &str) -> Option<ReleaseRecord> {
        self.records(medium).into_iter().find(|record| record.header.name == name)
    }

    fn write(&mut self, record: &ReleaseRecord) {
        self.written.insert(entry(record));
        self.last_copies.remove(&(record.header.medium, record.header.name.clone()));
        self.api.lock().unwrap().put(kind_of(record.header.medium).plural, record.to_object());
    }

    fn delete(&mut self, record: &ReleaseRecord) {
        self.homes.retain(|(name, _)| name != record.header.release());
        self.last_copies.remove(&(record.header.medium, record.header.name.clone()));
        self.api.lock().unwrap().remove(kind_of(record.header.medium).plural, TEAM, &record.header.name);
    }
}
