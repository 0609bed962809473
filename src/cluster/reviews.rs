//! Asking the API server who may do what.

use anyhow::Result;
use serde_json::{Value, json};

use super::Cluster;
use super::kinds::{self, Kind};

impl Cluster {
    /// Whether the user may do this.
    pub async fn may(&self, verb: &str, kind: Kind, namespace: &str, name: &str) -> Result<bool> {
        let attributes = attributes(verb, kind, namespace, name);
        let review = kinds::SELF_REVIEW.object("", "", json!({"spec": {"resourceAttributes": attributes}}));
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
            json!({"user": user, "groups": groups, "resourceAttributes": attributes(verb, kind, namespace, name)});
        let review = kinds::LOCAL_REVIEW.object(namespace, "", json!({"spec": spec}));
        Ok(self.create(kinds::LOCAL_REVIEW, &review).await?["status"]["allowed"] == true)
    }
}

fn attributes(verb: &str, kind: Kind, namespace: &str, name: &str) -> Value {
    json!({"verb": verb, "group": kind.group(), "resource": kind.plural, "namespace": namespace, "name": name})
}
