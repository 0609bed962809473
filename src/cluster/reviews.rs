//! Asking the API server who may do what.

use std::fmt;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::Cluster;
use super::kinds::{self, Kind};

/// One verb on one resource. An empty namespace or name means all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Right {
    pub verb: String,
    pub group: String,
    pub resource: String,
    pub namespace: String,
    pub name: String,
}

impl Right {
    pub fn new(verb: &str, kind: Kind, namespace: &str, name: &str) -> Self {
        let [verb, group, resource, namespace, name] =
            [verb, kind.group(), kind.plural, namespace, name].map(str::to_owned);
        Self { verb, group, resource, namespace, name }
    }

    pub fn each(verbs: &[&str], kind: Kind, namespace: &str, name: &str) -> Vec<Self> {
        verbs.iter().map(|verb| Self::new(verb, kind, namespace, name)).collect()
    }
}

impl fmt::Display for Right {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { verb, resource, namespace, .. } = self;
        match namespace.as_str() {
            "" => write!(formatter, "{verb} {resource} cluster-wide"),
            _ => write!(formatter, "{verb} {resource} in {namespace}"),
        }
    }
}

impl Cluster {
    /// The user's name, which a server tells from Kubernetes 1.28.
    pub async fn username(&self) -> Option<String> {
        let review = self.create(kinds::WHO_AM_I, &kinds::WHO_AM_I.object("", "", json!({}))).await.ok()?;
        review["status"]["userInfo"]["username"].as_str().map(str::to_owned)
    }

    /// Whether the user may do this.
    pub async fn may(&self, right: &Right) -> Result<bool> {
        let review = kinds::SELF_REVIEW.object("", "", json!({"spec": {"resourceAttributes": right}}));
        Ok(self.create(kinds::SELF_REVIEW, &review).await?["status"]["allowed"] == true)
    }

    /// Whether someone else may do this in a namespace.
    pub async fn may_other(
        &self,
        user: &str,
        groups: &[String],
        verb: &str,
        kind: Kind,
        namespace: &str,
        name: &str,
    ) -> Result<bool> {
        let spec =
            json!({"user": user, "groups": groups, "resourceAttributes": Right::new(verb, kind, namespace, name)});
        let review = kinds::LOCAL_REVIEW.object(namespace, "", json!({"spec": spec}));
        Ok(self.create(kinds::LOCAL_REVIEW, &review).await?["status"]["allowed"] == true)
    }
}
