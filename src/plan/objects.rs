//! The steps that several commands share: making, labelling and deleting one object.

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use serde_json::{Value, json};

use super::{Run, Stale, Step};
use crate::cluster::kinds::{self, Kind};
use crate::cluster::objects::{contains, describe};
use crate::cluster::{Cluster, Right, label, name_of, namespace_of, refusal_code, unless_untestable};

/// Creates an object, or brings one of ours up to date.
pub struct Make {
    pub kind: Kind,
    pub object: Value,
    pub over: Option<Value>,
    /// Lines that the plan shows below the object's name.
    pub details: Vec<String>,
    /// What to tell a user whose dry run the API server answers with 403.
    pub advice_if_forbidden: Option<&'static str>,
}

impl Make {
    pub fn new(kind: Kind, object: Value, over: Option<Value>) -> Self {
        Self { kind, object, over, details: Vec::new(), advice_if_forbidden: None }
    }

    /// `None` when what is stored will do. Only an object with the same `owner_label` as ours is ever changed.
    pub fn decide(kind: Kind, object: Value, stored: Option<&Value>, owner_label: &str) -> Result<Option<Self>> {
        let mut content = object.clone();
        content["metadata"] = json!({});
        match stored {
            Some(stored) if contains(stored, &object) => Ok(None),
            Some(stored) if label(stored, owner_label) != label(&object, owner_label) => {
                if contains(stored, &content) || kind == kinds::SERVICE_ACCOUNT {
                    return Ok(None);
                }
                bail!(
                    "{} exists with other content, and tillerguard did not make it: rename or delete it",
                    describe(kind, &object)
                )
            }
            over => Ok(Some(Self::new(kind, object, over.cloned()))),
        }
    }

    fn failure(&self) -> String {
        format!("could not make {}", describe(self.kind, &self.object))
    }
}

#[async_trait(?Send)]
impl Step for Make {
    fn describe(&self) -> Vec<String> {
        let verb = if self.over.is_some() { "update" } else { "create" };
        [format!("{verb} {}", describe(self.kind, &self.object))].into_iter().chain(self.details.clone()).collect()
    }

    fn rights(&self) -> Vec<Right> {
        Right::each(&[if self.over.is_some() { "patch" } else { "create" }], self.kind, namespace_of(&self.object), "")
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        let tried = match &self.over {
            Some(stored) => cluster.dry().change(self.kind, stored, self.object.clone()).await,
            None => cluster.try_out(self.kind, &self.object).await,
        };
        let Err(error) = unless_untestable(tried) else { return Ok(()) };
        match (refusal_code(&error), self.advice_if_forbidden) {
            // 404: its namespace or its Role comes from an earlier step. 409: `apply` looks at what has changed.
            (Some(404 | 409), _) => Ok(()),
            (Some(403), Some(advice)) => Err(error.context(self.failure()).context(advice)),
            _ => Err(error.context(self.failure())),
        }
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let cluster = &run.cluster;
        let made = match &self.over {
            Some(stored) => cluster.change(self.kind, stored, self.object.clone()).await,
            None => cluster.create(self.kind, &self.object).await,
        };
        match made {
            Err(error) if refusal_code(&error) == Some(409) => {
                // Two runs that want the same object need not fail each other.
                match cluster.get(self.kind, namespace_of(&self.object), name_of(&self.object)).await? {
                    Some(stored) if contains(&stored, &self.object) => Ok(()),
                    _ => bail!(Stale(describe(self.kind, &self.object))),
                }
            }
            made => made.map(drop).with_context(|| self.failure()),
        }
    }
}

/// Deletes an object, if it is still as it was read.
pub struct Delete {
    pub kind: Kind,
    pub object: Value,
}

#[async_trait(?Send)]
impl Step for Delete {
    fn describe(&self) -> Vec<String> {
        vec![format!("delete {}", describe(self.kind, &self.object))]
    }

    fn report(&self) -> Vec<String> {
        vec![format!("deleted {}", describe(self.kind, &self.object))]
    }

    fn rights(&self) -> Vec<Right> {
        Right::each(&["delete"], self.kind, namespace_of(&self.object), name_of(&self.object))
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        stale_on_conflict(
            unless_untestable(cluster.dry().delete(self.kind, &self.object).await),
            self.kind,
            &self.object,
        )
    }

    async fn confirm_basis(&self, cluster: &Cluster) -> Result<()> {
        self.check(cluster).await
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        stale_on_conflict(run.cluster.delete(self.kind, &self.object).await, self.kind, &self.object)
    }
}

/// Sets one label of a Namespace or takes it off, unless someone else has changed that label.
#[derive(Clone)]
pub struct LabelNamespace {
    pub namespace: String,
    pub key: &'static str,
    /// Empty to take the label off.
    pub value: String,
    /// The Namespace as it was read. `None` when an earlier step makes it.
    pub seen: Option<Value>,
}

impl LabelNamespace {
    /// `None` when the label is so already.
    pub fn decide(namespace: &str, seen: Option<&Value>, key: &'static str, value: &str) -> Option<Self> {
        let step = || Self { namespace: namespace.to_owned(), key, value: value.to_owned(), seen: seen.cloned() };
        (seen.map_or("", |seen| label(seen, key)) != value).then(step)
    }

    /// Puts back what was there before.
    pub async fn take_back(&self, cluster: &Cluster) -> Result<()> {
        let earlier = self.seen.as_ref().map(|seen| &seen["metadata"]["labels"][self.key]);
        let change = json!({"metadata": {"labels": {self.key: earlier}}});
        cluster.change(kinds::NAMESPACE, &self.current(cluster).await?, change).await.map(drop)
    }

    async fn write(&self, cluster: &Cluster) -> Result<()> {
        let current = self.current(cluster).await?;
        let change = json!({"metadata": {"labels": {self.key: Some(&self.value).filter(|value| !value.is_empty())}}});
        stale_on_conflict(cluster.change(kinds::NAMESPACE, &current, change).await, kinds::NAMESPACE, &current)
            .map(drop)
    }

    async fn current(&self, cluster: &Cluster) -> Result<Value> {
        let is_as_seen = |now: &Value| {
            self.seen.as_ref().is_none_or(|seen| {
                seen["metadata"]["uid"] == now["metadata"]["uid"]
                    && [label(seen, self.key), &self.value].contains(&label(now, self.key))
            })
        };
        let current = cluster.get(kinds::NAMESPACE, "", &self.namespace).await?.filter(is_as_seen);
        Ok(current.ok_or_else(|| Stale(format!("Namespace {}", self.namespace)))?)
    }
}

#[async_trait(?Send)]
impl Step for LabelNamespace {
    fn describe(&self) -> Vec<String> {
        let Self { namespace, key, value, .. } = self;
        vec![match value.as_str() {
            "" => format!("take the label {key} off namespace {namespace}"),
            _ => format!("label namespace {namespace} {key}={value}"),
        }]
    }

    fn rights(&self) -> Vec<Right> {
        // The API server authorizes a call on a Namespace as if it were inside that namespace.
        Right::each(&["patch"], kinds::NAMESPACE, &self.namespace, &self.namespace)
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        if self.seen.is_some() { unless_untestable(self.write(&cluster.dry()).await) } else { Ok(()) }
    }

    async fn confirm_basis(&self, cluster: &Cluster) -> Result<()> {
        if self.seen.is_some() { self.current(cluster).await.map(drop) } else { Ok(()) }
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        self.write(&run.cluster).await
    }
}

/// The outcome of a conditional write to `object`, with its failure in a user's words.
pub fn stale_on_conflict<T>(written: Result<T>, kind: Kind, object: &Value) -> Result<T> {
    written.map_err(|error| match refusal_code(&error) {
        Some(409) => Stale(describe(kind, object)).into(),
        _ => error.context(format!("could not change {}", describe(kind, object))),
    })
}
