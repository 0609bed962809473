//! The four kinds of RBAC object as one type, whose scope follows from its kind.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::RBAC;
use super::permission::Permission;
use super::scope::Scope;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum RbacObject {
    Role(Role),
    ClusterRole(ClusterRole),
    RoleBinding(RoleBinding),
    ClusterRoleBinding(ClusterRoleBinding),
}

impl RbacObject {
    /// The kind is an argument because the items of a list come with none.
    pub fn parse(kind: &str, object: &Value) -> Result<Self> {
        Ok(match kind {
            "Role" => Self::Role(Role::deserialize(object)?),
            "ClusterRole" => Self::ClusterRole(ClusterRole::deserialize(object)?),
            "RoleBinding" => Self::RoleBinding(RoleBinding::deserialize(object)?),
            "ClusterRoleBinding" => Self::ClusterRoleBinding(ClusterRoleBinding::deserialize(object)?),
            _ => bail!("{kind} is neither a role nor a binding"),
        })
    }

    pub fn role(scope: &Scope, name: &str, rules: &[PolicyRule]) -> Self {
        let (metadata, rules) = (metadata(scope, name), Some(rules.to_vec()));
        match scope {
            Scope::Cluster => Self::ClusterRole(ClusterRole { metadata, rules, aggregation_rule: None }),
            Scope::Namespace(_) => Self::Role(Role { metadata, rules }),
        }
    }

    /// A RoleBinding to a Role of its namespace, or a ClusterRoleBinding to a ClusterRole.
    pub fn binding(scope: &Scope, name: &str, role: &str, subjects: &[Subject]) -> Self {
        let (metadata, subjects) = (metadata(scope, name), Some(subjects.to_vec()));
        let refer = |kind: &str| RoleRef { api_group: RBAC.into(), kind: kind.into(), name: role.into() };
        match scope {
            Scope::Cluster => {
                Self::ClusterRoleBinding(ClusterRoleBinding { metadata, role_ref: refer("ClusterRole"), subjects })
            }
            Scope::Namespace(_) => Self::RoleBinding(RoleBinding { metadata, role_ref: refer("Role"), subjects }),
        }
    }

    /// A role, and a binding of the same name that gives it to `subjects`.
    pub fn role_and_binding(scope: &Scope, name: &str, rules: &[PolicyRule], subjects: &[Subject]) -> [Self; 2] {
        [Self::role(scope, name, rules), Self::binding(scope, name, name, subjects)]
    }

    pub fn metadata(&self) -> &ObjectMeta {
        match self {
            Self::Role(Role { metadata, .. })
            | Self::ClusterRole(ClusterRole { metadata, .. })
            | Self::RoleBinding(RoleBinding { metadata, .. })
            | Self::ClusterRoleBinding(ClusterRoleBinding { metadata, .. }) => metadata,
        }
    }

    pub fn name(&self) -> &str {
        self.metadata().name.as_deref().unwrap_or_default()
    }

    /// `None` for a Role or a RoleBinding that names no namespace, which applies nowhere.
    pub fn scope(&self) -> Option<Scope> {
        match self {
            Self::ClusterRole(_) | Self::ClusterRoleBinding(_) => Some(Scope::Cluster),
            Self::Role(_) | Self::RoleBinding(_) => {
                self.metadata().namespace.as_deref().filter(|name| !name.is_empty()).map(Scope::namespace)
            }
        }
    }

    /// Empty for a binding.
    pub fn rules(&self) -> &[PolicyRule] {
        match self {
            Self::Role(Role { rules, .. }) | Self::ClusterRole(ClusterRole { rules, .. }) => {
                rules.as_deref().unwrap_or_default()
            }
            Self::RoleBinding(_) | Self::ClusterRoleBinding(_) => &[],
        }
    }

    /// The role that a binding gives, and to whom. `None` for a role.
    pub fn role_and_subjects(&self) -> Option<(&RoleRef, &[Subject])> {
        match self {
            Self::RoleBinding(RoleBinding { role_ref, subjects, .. })
            | Self::ClusterRoleBinding(ClusterRoleBinding { role_ref, subjects, .. }) => {
                Some((role_ref, subjects.as_deref().unwrap_or_default()))
            }
            Self::Role(_) | Self::ClusterRole(_) => None,
        }
    }

    /// Whether this is a role that gives the permission when it is bound in its own scope.
    pub fn gives(&self, permission: &Permission) -> bool {
        self.scope().is_some_and(|scope| permission.is_given_by(self.rules(), &scope))
    }
}

fn metadata(scope: &Scope, name: &str) -> ObjectMeta {
    let namespace = match scope {
        Scope::Cluster => None,
        Scope::Namespace(namespace) => Some(namespace.clone()),
    };
    ObjectMeta { name: Some(name.to_owned()), namespace, ..ObjectMeta::default() }
}

/// Roles and bindings, by scope and name.
#[derive(Default)]
pub struct RbacIndex {
    roles: BTreeMap<(Scope, String), Arc<RbacObject>>,
    bindings: BTreeMap<(Scope, String), Arc<RbacObject>>,
}

impl RbacIndex {
    /// An object that has no scope is left out.
    pub fn add(&mut self, object: RbacObject) {
        if let Some(scope) = object.scope() {
            let objects = if object.role_and_subjects().is_some() { &mut self.bindings } else { &mut self.roles };
            objects.insert((scope, object.name().to_owned()), Arc::new(object));
        }
    }

    pub fn bindings(&self) -> impl Iterator<Item = (&Scope, &RbacObject)> {
        self.bindings.iter().map(|((scope, _), binding)| (scope, &**binding))
    }

    /// The role that a binding in `scope` refers to.
    pub fn bound_role(&self, scope: &Scope, role: &RoleRef) -> Option<&Arc<RbacObject>> {
        match (role.kind.as_str(), scope) {
            ("ClusterRole", _) => self.role(&Scope::Cluster, &role.name),
            ("Role", Scope::Namespace(_)) => self.role(scope, &role.name),
            _ => None,
        }
    }

    pub(super) fn role(&self, scope: &Scope, name: &str) -> Option<&Arc<RbacObject>> {
        self.roles.get(&(scope.clone(), name.to_owned()))
    }

    pub(super) fn binding(&self, scope: &Scope, name: &str) -> Option<&Arc<RbacObject>> {
        self.bindings.get(&(scope.clone(), name.to_owned()))
    }
}

impl FromIterator<RbacObject> for RbacIndex {
    fn from_iter<I: IntoIterator<Item = RbacObject>>(objects: I) -> Self {
        let mut index = Self::default();
        for object in objects {
            index.add(object);
        }
        index
    }
}
