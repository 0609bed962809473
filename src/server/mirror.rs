//! A watch that keeps in memory only what we need of each object.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;

use futures::StreamExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::METRICS;
use super::tasks::spawn_vital;
use super::watched::Watched;

/// By namespace (empty for an object with none) and name.
pub type Objects<V> = BTreeMap<(String, String), V>;

/// Selects one object by name, which RBAC can then limit with `resourceNames`.
pub fn named(name: &str) -> Config {
    Config::default().fields(&format!("metadata.name={name}"))
}

#[derive(Clone)]
pub struct Mirror<V> {
    /// The watched objects, or `None` until the first list is whole.
    state: watch::Receiver<Option<Objects<V>>>,
}

impl<V: PartialEq + Send + Sync + 'static> Mirror<V> {
    /// Watches for as long as the process lives. An object is left out if `project` gives `None` or panics, or if it
    /// can't be decoded.
    pub fn spawn<K>(
        what: &'static str,
        api: Api<K>,
        config: Config,
        project: impl Fn(&K) -> Option<V> + Send + 'static,
    ) -> Self
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let (sender, state) = watch::channel(None);
        spawn_vital(what, async move {
            let key = |object: &Watched<K>| (object.namespace().unwrap_or_default(), object.name_any());
            let project = move |object: &Watched<K>| {
                let projected = match object {
                    Watched::Whole(whole) => catch_unwind(AssertUnwindSafe(|| project(whole))).ok(),
                    Watched::Unreadable(_) => None,
                };
                projected.unwrap_or_else(|| {
                    let (namespace, name) = key(object);
                    tracing::warn!(watch = what, namespace, name, "passing over an object that can't be read");
                    None
                })
            };
            let mut listed = Objects::new();
            let synced = METRICS.watch_synced.get_or_create_owned(&[("watch", what)]);
            let errors = METRICS.watch_errors.get_or_create_owned(&[("watch", what)]);
            let mut events = pin!(watcher(Watched::api(api), config).default_backoff());
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => listed.clear(),
                    Ok(Event::InitApply(object)) => listed.extend(project(&object).map(|value| (key(&object), value))),
                    Ok(Event::InitDone) => {
                        sender.send_replace(Some(std::mem::take(&mut listed)));
                        synced.set(1);
                    }
                    Ok(Event::Apply(object)) => update(&sender, key(&object), project(&object)),
                    Ok(Event::Delete(object)) => update(&sender, key(&object), None),
                    Err(error) => {
                        errors.inc();
                        tracing::warn!(watch = what, %error, "a watch failed, and will be tried again");
                    }
                }
            }
        });
        Self { state }
    }

    /// Calls `read` with the watched objects. Returns `None` before the first sync.
    pub fn read<T>(&self, read: impl FnOnce(&Objects<V>) -> T) -> Option<T> {
        self.state.borrow().as_ref().map(read)
    }

    pub fn each(&self, mut visit: impl FnMut(&(String, String), &V)) {
        self.state.borrow().iter().flatten().for_each(|(key, value)| visit(key, value));
    }

    pub async fn wait_until(&self, condition: impl Fn(&Objects<V>) -> bool) {
        let mut state = self.state.clone();
        if state.wait_for(|objects| objects.as_ref().is_some_and(&condition)).await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    pub async fn synced(&self) {
        self.wait_until(|_| true).await;
    }

    /// Returns once something has changed since the last call.
    pub async fn changed(&mut self) {
        if self.state.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

fn update<V: PartialEq>(sender: &watch::Sender<Option<Objects<V>>>, key: (String, String), value: Option<V>) {
    sender.send_if_modified(|objects| {
        let Some(objects) = objects.as_mut().filter(|objects| objects.get(&key) != value.as_ref()) else {
            return false;
        };
        match value {
            Some(value) => objects.insert(key, value),
            None => objects.remove(&key),
        };
        true
    });
}
