//! Making the objects that are missing, and bringing our own up to date.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::kinds::{self, Kind};
use super::{Cluster, label, name_of, namespace_of};
use crate::json::items;

pub struct DesiredObject {
    pub kind: Kind,
    pub object: Value,
    pub need: Need,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Create,
    Update,
    Nothing,
    /// It is someone else's, and will do as it is.
    Leave,
}

impl DesiredObject {
    /// Only an object that carries the same `owner_label` as ours is ever changed.
    pub async fn compare(cluster: &Cluster, kind: Kind, object: Value, owner_label: &str) -> Result<Self> {
        let mut content = object.clone();
        content["metadata"] = json!({});
        let need = match cluster.get(kind, namespace_of(&object), name_of(&object)).await? {
            None => Need::Create,
            Some(stored) if contains(&stored, &object) => Need::Nothing,
            Some(stored) if label(&stored, owner_label) == label(&object, owner_label) => Need::Update,
            Some(stored) if contains(&stored, &content) || kind == kinds::SERVICE_ACCOUNT => Need::Leave,
            Some(_) => bail!(
                "{} exists with other content, and tillerguard did not make it: rename or delete it",
                describe(kind, &object)
            ),
        };
        Ok(Self { kind, object, need })
    }

    /// `None` when there is nothing to do.
    pub fn step(&self) -> Option<String> {
        let verb = match self.need {
            Need::Create => "create",
            Need::Update => "update",
            Need::Nothing | Need::Leave => return None,
        };
        Some(format!("{verb} {}", describe(self.kind, &self.object)))
    }

    pub async fn make(&self, cluster: &Cluster) -> Result<()> {
        let made = match self.need {
            Need::Create => cluster.create(self.kind, &self.object).await.map(drop),
            Need::Update => {
                cluster.merge(self.kind, namespace_of(&self.object), name_of(&self.object), &self.object).await
            }
            Need::Nothing | Need::Leave => Ok(()),
        };
        made.with_context(|| format!("could not make {}", describe(self.kind, &self.object)))
    }
}

/// Whether `stored` has all that `wanted` has. It may have more.
pub fn contains(stored: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(key, field)| contains(&stored[key], field)),
        Value::Array(list) => list.iter().all(|item| items(stored).iter().any(|held| contains(held, item))),
        _ => stored == wanted,
    }
}

pub fn describe(kind: Kind, object: &Value) -> String {
    let slash = if namespace_of(object).is_empty() { "" } else { "/" };
    format!("{} {}{slash}{}", kind.name, namespace_of(object), name_of(object))
}

pub fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

/// A Role and the RoleBinding of the same name, or with no namespace their cluster-wide forms.
pub fn role_and_binding(namespace: &str, name: &str, rules: &[Value], subjects: &[Value]) -> [(Kind, Value); 2] {
    let role = if namespace.is_empty() { kinds::CLUSTER_ROLE } else { kinds::ROLE };
    [(role, role.object(namespace, name, json!({"rules": rules}))), binding(namespace, name, role, name, subjects)]
}

pub fn binding(namespace: &str, name: &str, role_kind: Kind, role: &str, subjects: &[Value]) -> (Kind, Value) {
    let kind = if namespace.is_empty() { kinds::CLUSTER_ROLE_BINDING } else { kinds::ROLE_BINDING };
    let role = json!({"apiGroup": role_kind.group(), "kind": role_kind.name, "name": role});
    (kind, kind.object(namespace, name, json!({"roleRef": role, "subjects": subjects})))
}
