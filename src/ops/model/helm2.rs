//! Helm 2's calls, carried out as Tiller does: it finds records by their labels, and writes them by the name `NAME.vN`.

use serde_json::json;

use super::world::{APPS, World};
use crate::cluster::kinds::kind_of;
use crate::release::helm2::{Release, Status, Timestamp};
use crate::release::record::{Medium, ReleaseRecord};
use crate::testing::{record, release};

/// A Tiller in the cluster, or one that a pipeline runs as a local process.
#[derive(Clone, Copy, Debug)]
pub struct Tiller {
    pub namespace: &'static str,
    pub medium: Medium,
}

impl Tiller {
    /// `helm upgrade --install --atomic`, or without `--atomic` an upgrade that fails.
    pub fn upgrade_or_install(self, world: &mut World, name: &str, fails: bool) {
        let history = self.history(world, name);
        let Some(newest) = history.last() else { return self.install(world, name) };
        let Some(deployed) = history.iter().rfind(|old| old.status() == Status::Deployed) else { return };
        let next = revision(world, name, newest.version + 1, if fails { Status::Failed } else { Status::Deployed });
        if self.find(world, &next).is_some() {
            return;
        }
        self.store(world, &next);
        if !fails {
            touch_service(world, name);
            self.update(world, deployed.clone(), Status::Superseded);
        }
    }

    /// `helm delete --purge`. It stops at the first record that it does not find under its name.
    pub fn purge(self, world: &mut World, name: &str) {
        let history = self.history(world, name);
        let Some(newest) = history.last() else { return };
        self.update(world, newest.clone(), Status::Deleting);
        if !newest.manifest.is_empty() {
            world.api.lock().unwrap().remove("services", APPS, name);
        }
        for old in &history {
            let Some(stored) = self.find(world, old) else { return };
            world.forget(&stored);
            world.api.lock().unwrap().remove(kind_of(self.medium).plural, self.namespace, &stored.header.name);
        }
    }

    /// It runs the chart's hooks before anything can stop it, and over live objects it then fails and purges.
    fn install(self, world: &mut World, name: &str) {
        let exists = world.service(name).is_some();
        touch_service(world, name);
        let first = revision(world, name, 1, if exists { Status::Failed } else { Status::Deployed });
        if self.find(world, &first).is_none() {
            self.store(world, &first);
        }
        if exists {
            self.purge(world, name);
        }
    }

    fn history(self, world: &World, name: &str) -> Vec<Release> {
        let found = world.objects(self.namespace, self.medium).into_iter();
        let found = found.filter(|record| record.header.is_tillers() && record.header.release() == name);
        let mut history: Vec<Release> = found.map(|record| record.release().unwrap()).collect();
        history.sort_by_key(|release| release.version);
        history
    }

    fn find(self, world: &World, release: &Release) -> Option<ReleaseRecord> {
        let name = format!("{}.v{}", release.name, release.version);
        world.objects(self.namespace, self.medium).into_iter().find(|record| record.header.name == name)
    }

    fn update(self, world: &mut World, mut release: Release, status: Status) {
        if let Some(stored) = self.find(world, &release).filter(|stored| !stored.is_immutable) {
            world.forget(&stored);
            release.info.state.set_code(status);
            self.store(world, &release);
        }
    }

    fn store(self, world: &mut World, release: &Release) {
        let record = record(self.medium, release).placed_in(self.medium, self.namespace);
        world.api.lock().unwrap().put(kind_of(self.medium).plural, record.to_object());
        world.remember(&record);
    }
}

fn revision(world: &World, name: &str, version: i32, status: Status) -> Release {
    let manifest = format!("{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}}}");
    let mut release = Release { namespace: APPS.into(), ..release(name, version, status, &manifest) };
    release.info.last_deployed = Some(Timestamp { seconds: world.time(), nanos: 0 });
    release
}

fn touch_service(world: &World, name: &str) {
    let mut service = world.service(name).unwrap_or(json!({"metadata": {"name": name, "namespace": APPS}}));
    service["spec"] = json!({"written": world.time()});
    world.api.lock().unwrap().put("services", service);
}
