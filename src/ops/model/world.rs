//! The cluster of the model, the account of what Tiller has written, and the rules that hold after every event.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::command::Command;
use super::helm2::Tiller;
use crate::cluster::inventory::storage_of;
use crate::cluster::kinds::kind_of;
use crate::cluster::{label, name_of, namespace_of};
use crate::release::record::tombstone::{Departure, Tombstone};
use crate::release::record::{Header, Medium, ReleaseRecord};
use crate::steps::backup::BackupFile;
use crate::store::{ReleaseState, StoreSnapshot, placeholder};
use crate::testing::{Api, TEAM, tiller_deployment};

pub const NEW: &str = "new";
pub const NAMESPACES: [&str; 2] = [TEAM, NEW];
/// The namespace of the releases' objects.
pub const APPS: &str = "apps";
pub const RELEASES: [&str; 3] = ["shop", "blog", "wiki"];

pub struct World {
    pub api: Arc<Mutex<Api>>,
    /// Each with the namespace that it is of. A run that was stopped may not have written its file.
    pub backups: Vec<(&'static str, PathBuf)>,
    folder: tempfile::TempDir,
    /// By release and revision, the digest of what Tiller wrote and has neither rewritten nor purged.
    written: BTreeMap<(String, u32), String>,
    /// Each release, with a namespace that it has been live in since it was last purged.
    homes: BTreeSet<(String, &'static str)>,
    /// The same for each storage, with the moved copies counted.
    storages: BTreeSet<(String, &'static str, Medium)>,
    /// The releases that an import has given records. Their objects and their later revisions may be gone.
    imported: BTreeSet<String>,
    events: Vec<String>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut api = Api::default();
        for name in [TEAM, NEW, APPS] {
            api.put("namespaces", json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        }
        api.put("deployments", tiller_deployment());
        let (backups, written, homes, storages, imported) = <_>::default();
        let (api, folder) = (Arc::new(Mutex::new(api)), tempfile::tempdir().unwrap());
        Self { api, backups, folder, written, homes, storages, imported, events: vec![format!("seed {seed}")] }
    }

    pub fn client_upgrades(&mut self, name: &str, fails: bool) {
        let Some(tiller) = self.running() else { return };
        self.log(format!("{tiller:?} upgrades {name}{}", if fails { " and fails" } else { "" }));
        tiller.upgrade_or_install(self, name, fails);
    }

    pub fn client_purges(&mut self, name: &str) {
        let Some(tiller) = self.running().filter(|tiller| self.is_live(tiller.namespace, name)) else { return };
        self.log(format!("{tiller:?} purges {name}"));
        tiller.purge(self, name);
        if !self.is_live(tiller.namespace, name) {
            self.forget_homes(name);
            self.written.retain(|(release, _), _| release != name);
        }
    }

    /// Returns whether it had any, and the last backup holds them.
    pub fn someone_deletes_records(&mut self, namespace: &str, name: &str) -> bool {
        let is_left_alone = |medium| {
            self.objects(namespace, medium)
                .iter()
                .all(|record| record.header.release() != name || record.header.is_tillers())
        };
        if !self.is_live(namespace, name) || !Medium::BOTH.into_iter().all(is_left_alone) {
            return false;
        }
        self.log(format!("someone deletes the records of {name}"));
        for header in self.live(namespace).into_iter().filter(|header| header.release() == name) {
            self.api.lock().unwrap().remove(kind_of(header.medium).plural, namespace, &header.name);
        }
        self.forget_homes(name);
        self.imported.insert(name.to_owned());
        true
    }

    fn forget_homes(&mut self, name: &str) {
        self.homes.retain(|(release, _)| release != name);
        self.storages.retain(|(release, ..)| release != name);
    }

    /// Does what the refusal of an import that can't be finished advises.
    pub fn give_up_import(&mut self, refusal: &str) {
        let Some((_, advice)) = refusal.split_once("To keep the release as it is now: kubectl -n ") else { return };
        let [namespace, "delete", kind, name] = advice.split(' ').collect::<Vec<_>>()[..] else { panic!("{advice}") };
        self.api.lock().unwrap().remove(&format!("{kind}s"), namespace, name);
    }

    /// The revisions that an import's namespace holds of each release, in Tiller's sight or not.
    pub fn imported_records(&self, command: &Command) -> BTreeSet<(String, u32)> {
        let Command::Import { backup, .. } = command else { return BTreeSet::new() };
        let objects = Medium::BOTH.into_iter().flat_map(|medium| self.objects(self.backups[*backup].0, medium));
        let revisions = objects.map(|record| (record.header.release().to_owned(), record.header.revision()));
        revisions.filter(|(_, revision)| *revision > 0).collect()
    }

    pub fn assert_import_is_whole_or_marked(&self, command: &Command, before: &BTreeSet<(String, u32)>) {
        let Command::Import { backup, .. } = command else { return };
        let ((namespace, path), now) = (&self.backups[*backup], self.imported_records(command));
        let mut records = StoreSnapshot::empty(namespace);
        for record in Medium::BOTH.into_iter().flat_map(|medium| self.objects(namespace, medium)) {
            records.add(record.header);
        }
        for (name, _) in now.difference(before) {
            let saved = BackupFile::open(path).unwrap().entries.into_iter().map(|(_, entry)| entry.header);
            let is_whole = saved
                .filter(|header| header.release() == name)
                .all(|header| now.contains(&(name.clone(), header.revision())));
            if !is_whole && records.history(name).unwrap().state() != ReleaseState::Importing {
                self.fail(&format!("only a part of {name} is restored, and nothing says so"));
            }
        }
    }

    /// After a move or a retirement that has finished, for the releases whose objects live on.
    pub fn assert_placeholders_stand(&self, command: &Command) {
        let namespace = match command {
            Command::Move => TEAM,
            Command::Retire { namespace, .. } => namespace,
            _ => return,
        };
        for medium in Medium::BOTH {
            let objects = self.objects(namespace, medium);
            for Tombstone { release, departure, .. } in
                objects.iter().filter_map(|record| Tombstone::of(&record.header))
            {
                let has_one = objects.iter().any(|record| record.header.name == placeholder::name(&release));
                if !has_one && ![Departure::Deleted, Departure::Pruned].contains(&departure) {
                    self.fail(&format!("{release} has no placeholder in the {medium}s of {namespace}"));
                }
            }
        }
    }

    pub fn note_end_of(&mut self, command: &Command) {
        for namespace in NAMESPACES {
            for record in
                Medium::BOTH.into_iter().flat_map(|medium| self.objects(namespace, medium)).collect::<Vec<_>>()
            {
                let (header, name) = (&record.header, record.header.release());
                if is_revision_of(header, name) && self.is_live(namespace, name) {
                    self.storages.insert((name.to_owned(), namespace, header.medium));
                }
            }
            for header in self.live(namespace) {
                let is_new_here = self.homes.insert((header.release().to_owned(), namespace));
                let is_unknown = !self.written.contains_key(&(header.release().to_owned(), header.revision()));
                let is_partial =
                    self.live_revisions(namespace, header.release()) != self.written_revisions(header.release());
                if matches!(command, Command::Import { .. }) && (is_new_here || is_unknown || is_partial) {
                    self.imported.insert(header.release().to_owned());
                }
            }
        }
    }

    pub fn check(&mut self) {
        self.assert_nothing_is_lost();
        for name in RELEASES {
            self.assert_helm_3_has_it_whole_and_alone(name);
        }
        self.assert_helm_2_changes_nothing_that_has_left();
    }

    fn assert_nothing_is_lost(&self) {
        let stored =
            NAMESPACES.into_iter().flat_map(|namespace| Medium::BOTH.map(|medium| self.objects(namespace, medium)));
        let mut digests: BTreeSet<String> = stored.flatten().map(|record| record.digest()).collect();
        if self.written.values().all(|digest| digests.contains(digest)) {
            return;
        }
        for file in self.backups.iter().filter_map(|(_, path)| BackupFile::open(path).ok()) {
            digests.extend(file.entries.into_iter().map(|(_, entry)| entry.digest));
        }
        if let Some(((name, revision), _)) = self.written.iter().find(|(_, digest)| !digests.contains(*digest)) {
            self.fail(&format!("{name}.v{revision} is lost"));
        }
    }

    fn assert_helm_3_has_it_whole_and_alone(&self, name: &str) {
        let secrets = self.api.lock().unwrap().all("secrets");
        let own = secrets.iter().filter(|secret| label(secret, "owner") == "helm" && label(secret, "name") == name);
        let own: BTreeMap<u32, &str> =
            own.map(|secret| (label(secret, "version").parse().unwrap(), label(secret, "status"))).collect();
        let Some(status) = own.values().last().filter(|status| **status != "pending-install") else { return };
        if NAMESPACES.into_iter().any(|namespace| self.is_live(namespace, name)) {
            self.fail(&format!("{name} is live in both Helms"));
        }
        if self.imported.contains(name) {
            return;
        }
        if !own.keys().copied().eq(self.written_revisions(name)) {
            self.fail(&format!(
                "Helm 3 has revisions {own:?} of {name}, and Tiller wrote {:?}",
                self.written_revisions(name)
            ));
        }
        if *status != "uninstalling" && self.service(name).is_none() {
            self.fail(&format!("Helm 3 lists {name}, which has no objects"));
        }
    }

    /// A forgotten pipeline runs wherever a release once was and no longer is: on either storage of a namespace that it
    /// has left, and on a storage that it has left for the other.
    fn assert_helm_2_changes_nothing_that_has_left(&mut self) {
        for (name, namespace) in self.homes.clone() {
            let has_record =
                |medium| self.objects(namespace, medium).iter().any(|record| is_revision_of(&record.header, &name));
            let has_left = |medium: &Medium| {
                !has_record(*medium)
                    && (!has_record(medium.other())
                        || (self.is_live(namespace, &name)
                            && self.storages.contains(&(name.clone(), namespace, *medium))))
            };
            for medium in Medium::BOTH.into_iter().filter(has_left).collect::<Vec<_>>() {
                let tiller = Tiller { namespace, medium };
                let before = self.service(&name);
                tiller.upgrade_or_install(self, &name, false);
                tiller.purge(self, &name);
                if self.service(&name) != before {
                    self.fail(&format!("{tiller:?} has changed the objects of {name}, which had left it"));
                }
            }
        }
    }

    pub fn tombstone_beside_records(&self) -> Option<Header> {
        let objects =
            NAMESPACES.into_iter().flat_map(|namespace| Medium::BOTH.map(|medium| self.objects(namespace, medium)));
        let mut headers = objects.flatten().map(|record| record.header);
        headers.find(|tombstone| {
            let mut live =
                self.live(&tombstone.namespace).into_iter().filter(|header| header.release() == tombstone.release());
            tombstone.is_tombstone()
                && live.any(|header| !tombstone.is_pruned_tombstone() || header.medium == tombstone.medium)
        })
    }

    pub fn remember(&mut self, record: &ReleaseRecord) {
        let Header { namespace, .. } = &record.header;
        let (name, namespace) =
            (record.header.release().to_owned(), NAMESPACES.into_iter().find(|own| own == namespace).unwrap());
        self.written.insert((name.clone(), record.header.revision()), record.digest());
        self.storages.insert((name.clone(), namespace, record.header.medium));
        self.homes.insert((name, namespace));
    }

    pub fn forget(&mut self, record: &ReleaseRecord) {
        self.written.remove(&(record.header.release().to_owned(), record.header.revision()));
    }

    pub fn new_backup(&mut self, namespace: &'static str) -> PathBuf {
        let path = self.folder.path().join(self.backups.len().to_string());
        self.backups.push((namespace, path.clone()));
        path
    }

    /// The namespace that the Tiller is in, or was last moved to.
    pub fn home(&self) -> &'static str {
        let namespaces = self.api.lock().unwrap().all("namespaces");
        if namespaces.iter().any(|object| !label(object, crate::names::MOVED_FROM_LABEL).is_empty()) {
            NEW
        } else {
            TEAM
        }
    }

    pub fn is_live(&self, namespace: &str, name: &str) -> bool {
        !self.live_revisions(namespace, name).is_empty()
    }

    pub fn objects(&self, namespace: &str, medium: Medium) -> Vec<ReleaseRecord> {
        let objects = self.api.lock().unwrap().all(kind_of(medium).plural);
        let own = objects.iter().filter(|object| namespace_of(object) == namespace);
        own.map(|object| ReleaseRecord::of(medium, object).unwrap()).collect()
    }

    pub fn service(&self, name: &str) -> Option<Value> {
        self.api.lock().unwrap().all("services").into_iter().find(|service| name_of(service) == name)
    }

    /// A second that no earlier event had.
    pub fn time(&self) -> i64 {
        self.events.len().try_into().unwrap()
    }

    pub fn log(&mut self, event: String) {
        self.events.push(event);
    }

    pub fn fail(&self, fault: &str) {
        panic!("{fault} after:\n{}", self.events.join("\n"));
    }

    fn running(&self) -> Option<Tiller> {
        let pod = self.api.lock().unwrap().all("pods").pop()?;
        let namespace = NAMESPACES.into_iter().find(|name| *name == namespace_of(&pod))?;
        Some(Tiller { namespace, medium: storage_of(&pod).and_then(Medium::of)? })
    }

    fn live(&self, namespace: &str) -> Vec<Header> {
        let headers =
            Medium::BOTH.into_iter().flat_map(|medium| self.objects(namespace, medium)).map(|record| record.header);
        headers.filter(|header| is_revision_of(header, header.release()) && !header.is_moved()).collect()
    }

    fn live_revisions(&self, namespace: &str, name: &str) -> BTreeSet<u32> {
        self.live(namespace).iter().filter(|header| header.release() == name).map(Header::revision).collect()
    }

    fn written_revisions(&self, name: &str) -> BTreeSet<u32> {
        self.written.keys().filter(|(release, _)| release == name).map(|(_, revision)| *revision).collect()
    }
}

fn is_revision_of(header: &Header, release: &str) -> bool {
    header.is_tillers() && header.release() == release && header.revision() > 0
}
