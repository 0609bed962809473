//! What RBAC lets an account do, and through which binding. An access review would not name the binding.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use k8s_openapi::api::rbac::v1::{PolicyRule, RoleRef, Subject};
use serde_json::{Value, json};

use super::kinds::{self, Kind, Query};
use super::objects::describe;
use super::{Cluster, Namespaces, refusal_code};
use crate::concurrent;
use crate::finding::Command;
use crate::release::rights::{self, Permission, RbacIndex, RbacObject, Scope};

/// The group of everyone who has logged in to the cluster.
pub const AUTHENTICATED: &str = "system:authenticated";

/// Each namespace takes two lists, so for more than these, lists of the whole cluster are quicker.
const MAX_SCOPES_APART: usize = 20;

pub struct Rbac(RbacIndex);

/// One subject of one binding.
pub struct RbacGrant<'a> {
    pub scope: &'a Scope,
    binding_name: &'a str,
    role: &'a RoleRef,
    pub rules: &'a [PolicyRule],
    /// All of the binding's subjects, and this one's position among them.
    subjects: &'a [Subject],
    position: usize,
}

pub struct Account<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> Account<'a> {
    /// `None` for a user who is no ServiceAccount.
    pub fn of_username(username: &'a str) -> Option<Self> {
        let (namespace, name) = username.strip_prefix("system:serviceaccount:")?.split_once(':')?;
        Some(Self { namespace, name })
    }

    pub fn username(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }

    pub fn groups(&self) -> [String; 3] {
        [AUTHENTICATED.into(), "system:serviceaccounts".into(), format!("system:serviceaccounts:{}", self.namespace)]
    }

    pub fn subject(&self) -> Subject {
        Subject {
            kind: "ServiceAccount".into(),
            name: self.name.into(),
            namespace: Some(self.namespace.into()),
            api_group: None,
        }
    }
}

impl Rbac {
    /// Reads what applies to the whole cluster, and what applies in `namespaces`.
    pub async fn read(cluster: &Cluster, namespaces: impl IntoIterator<Item = &str>) -> Result<Self> {
        let scopes: BTreeSet<Scope> = namespaces.into_iter().map(Scope::namespace).chain([Scope::Cluster]).collect();
        if scopes.len() > MAX_SCOPES_APART {
            return Self::read_widely(cluster, &scopes).await;
        }
        read_scopes(cluster, &scopes).await.map(Self)
    }

    /// Reads every namespace if the user may, and else `scopes`.
    pub async fn read_widely(cluster: &Cluster, scopes: &BTreeSet<Scope>) -> Result<Self> {
        match Self::read_all_namespaces(cluster).await {
            Err(error) if refusal_code(&error) == Some(403) => read_scopes(cluster, scopes).await.map(Self),
            read => read,
        }
    }

    pub async fn read_all_namespaces(cluster: &Cluster) -> Result<Self> {
        let all = [kinds::CLUSTER_ROLE, kinds::CLUSTER_ROLE_BINDING, kinds::ROLE, kinds::ROLE_BINDING];
        read_lists(cluster, all.map(|kind| kind.all_in(Namespaces::All)).into()).await.map(Self)
    }

    pub fn grants(&self, account: &Account<'_>) -> Vec<RbacGrant<'_>> {
        let (username, groups) = (account.username(), account.groups());
        let applies = |grant: &RbacGrant<'_>| {
            grant.username().map_or_else(|| groups.contains(&grant.subject().name), |name| name == username)
        };
        self.all_grants().into_iter().filter(applies).collect()
    }

    pub fn all_grants(&self) -> Vec<RbacGrant<'_>> {
        let mut grants = Vec::new();
        for (scope, binding) in self.0.bindings() {
            let Some((role, subjects)) = binding.role_and_subjects() else { continue };
            let (binding_name, rules) =
                (binding.name(), self.0.bound_role(scope, role).map_or(&[][..], |role| role.rules()));
            grants.extend((0..subjects.len()).map(|position| RbacGrant {
                scope,
                binding_name,
                role,
                rules,
                subjects,
                position,
            }));
        }
        grants
    }
}

/// The roles and bindings of these scopes, and every ClusterRole, which a binding in any scope may name.
pub async fn read_scopes(cluster: &Cluster, scopes: &BTreeSet<Scope>) -> Result<RbacIndex> {
    let mut lists = Vec::from_iter((!scopes.is_empty()).then(|| kinds::CLUSTER_ROLE.all_in(Namespaces::All)));
    for scope in scopes {
        match scope {
            Scope::Cluster => lists.push(kinds::CLUSTER_ROLE_BINDING.all_in(Namespaces::All)),
            // To a query, an empty name would mean all namespaces.
            Scope::Namespace(name) if name.is_empty() => {}
            Scope::Namespace(name) => lists.extend([kinds::ROLE.all_in(name), kinds::ROLE_BINDING.all_in(name)]),
        }
    }
    read_lists(cluster, lists).await
}

async fn read_lists(cluster: &Cluster, lists: Vec<Query<'_>>) -> Result<RbacIndex> {
    let mut index = RbacIndex::default();
    let read = async |query: Query<'_>| {
        let mut objects = Vec::new();
        cluster.for_each(query, |json| parse(query.kind, &super::parse(json)?).map(|one| objects.push(one))).await?;
        Ok(objects)
    };
    for object in concurrent::all(lists, read).await?.into_iter().flatten() {
        index.add(object);
    }
    Ok(index)
}

/// A role or a binding as the API server gave it.
pub fn parse(kind: Kind, object: &Value) -> Result<RbacObject> {
    RbacObject::parse(kind.name, object).with_context(|| format!("{} can't be read", describe(kind, object)))
}

/// A role or a binding in the form in which a step writes it.
pub fn to_json(object: &RbacObject) -> (Kind, Value) {
    let kind = match object {
        RbacObject::Role(_) => kinds::ROLE,
        RbacObject::ClusterRole(_) => kinds::CLUSTER_ROLE,
        RbacObject::RoleBinding(_) => kinds::ROLE_BINDING,
        RbacObject::ClusterRoleBinding(_) => kinds::CLUSTER_ROLE_BINDING,
    };
    let mut json = json!(object);
    // People read these in `setup -o yaml`, where the names are clearer after their resources.
    let rules = json.get_mut("rules").and_then(Value::as_array_mut).into_iter().flatten();
    for rule in rules.filter_map(Value::as_object_mut) {
        for field in ["resourceNames", "verbs"] {
            if let Some(list) = rule.shift_remove(field) {
                rule.insert(field.into(), list);
            }
        }
    }
    (kind, json)
}

impl RbacGrant<'_> {
    pub fn subject(&self) -> &Subject {
        &self.subjects[self.position]
    }

    /// The name by which the API server knows the subject. `None` for a group.
    pub fn username(&self) -> Option<String> {
        let account = self.account().map(|(namespace, name)| Account { namespace, name }.username());
        account.or_else(|| (self.subject().kind == "User").then(|| self.subject().name.clone()))
    }

    /// The namespace and name of the subject, if it is a ServiceAccount.
    pub fn account(&self) -> Option<(&str, &str)> {
        let Subject { kind, name, namespace, .. } = self.subject();
        match (kind.as_str(), namespace.as_deref().unwrap_or_default(), self.scope) {
            ("Group", ..) => None,
            ("User", ..) => Account::of_username(name).map(|account| (account.namespace, account.name)),
            (_, "", Scope::Namespace(bindings)) => Some((bindings, name)),
            (_, own, _) => Some((own, name)),
        }
    }

    /// Whether it is one of those by which Kubernetes' own controllers work.
    pub fn is_control_planes(&self) -> bool {
        let is_controller = self.account().is_some_and(|(namespace, _)| namespace == "kube-system");
        self.binding_name.starts_with("system:") && (is_controller || self.subject().name.starts_with("system:kube-"))
    }

    pub fn binding_text(&self) -> String {
        match self.scope {
            Scope::Cluster => format!("ClusterRoleBinding {}", self.binding_name),
            Scope::Namespace(namespace) => format!("RoleBinding {namespace}/{}", self.binding_name),
        }
    }

    pub fn role_text(&self) -> String {
        format!("{} {}", self.role.kind, self.role.name)
    }

    /// Whether this grant allows the verb on every object of the resource in one namespace.
    pub fn allows(&self, verb: &str, group: &str, resource: &str, namespace: &str) -> bool {
        self.gives(&Permission::new(verb, group, resource, &Scope::namespace(namespace)))
    }

    pub fn gives(&self, permission: &Permission) -> bool {
        permission.is_given_by(self.rules, self.scope)
    }

    /// How this grant amounts to cluster-admin, if it does. With `in_system`, rights in kube-system alone count too.
    pub fn as_cluster_admin(&self, in_system: bool) -> Option<&'static str> {
        rights::as_cluster_admin(self.rules, self.scope, in_system)
    }

    /// Whether both grants come from one subject of one binding.
    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self.subject(), other.subject())
    }

    pub fn describe(&self) -> String {
        let Subject { kind, name, .. } = self.subject();
        format!("{} gives {} to {kind} {name}", self.binding_text(), self.role_text())
    }

    /// The command that takes this subject out, and leaves the binding's others in.
    pub fn unbind_command(&self) -> Command {
        let on_binding = |command: Command| match self.scope {
            Scope::Cluster => command.words("clusterrolebinding").operand(self.binding_name),
            Scope::Namespace(namespace) => {
                command.words("-n").arg(namespace).words("rolebinding").operand(self.binding_name)
            }
        };
        if self.subjects.len() == 1 {
            return on_binding(Command::kubectl("delete"));
        }
        let path = format!("/subjects/{}", self.position);
        // With `kind` first, as kubectl shows a subject.
        let mut subject = serde_json::Map::from_iter([("kind".to_owned(), Value::Null)]);
        subject.extend(json!(self.subject()).as_object().cloned().unwrap_or_default());
        let patch = json!([{"op": "test", "path": path, "value": subject}, {"op": "remove", "path": path}]);
        on_binding(Command::kubectl("patch --type=json -p").arg(patch))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rbac(objects: &[(Kind, Value)]) -> Rbac {
        Rbac(objects.iter().map(|(kind, object)| parse(*kind, object).unwrap()).collect())
    }

    fn way(rule: &Value, binding_namespace: &str, subject: &Value) -> Option<&'static str> {
        let role = json!({"metadata": {"name": "role"}, "rules": [rule]});
        let binding = json!({
            "metadata": {"namespace": binding_namespace},
            "roleRef": {"kind": "ClusterRole", "name": "role"}, "subjects": [subject],
        });
        let kind = if binding_namespace.is_empty() { kinds::CLUSTER_ROLE_BINDING } else { kinds::ROLE_BINDING };
        let rbac = rbac(&[(kinds::CLUSTER_ROLE, role), (kind, binding)]);
        rbac.grants(&Account { namespace: "team", name: "tiller" })
            .iter()
            .find_map(|grant| grant.as_cluster_admin(true))
    }

    #[test]
    fn finds_the_account_under_each_of_its_names_and_no_other() {
        let everything = json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]});
        for (subject, is_ours) in [
            (json!({"kind": "ServiceAccount", "namespace": "team", "name": "tiller"}), true),
            (json!({"kind": "User", "name": "system:serviceaccount:team:tiller"}), true),
            (json!({"kind": "Group", "name": "system:serviceaccounts:team"}), true),
            (json!({"kind": "Group", "name": "system:authenticated"}), true),
            (json!({"kind": "ServiceAccount", "namespace": "other", "name": "tiller"}), false),
            (json!({"kind": "User", "name": "tiller"}), false),
            (json!({"kind": "Group", "name": "system:serviceaccounts:other"}), false),
        ] {
            assert_eq!(way(&everything, "", &subject).is_some(), is_ours, "{subject}");
        }
    }

    #[test]
    fn a_missing_namespace_makes_neither_a_role_nor_a_binding_cluster_wide() {
        for (role_kind, binding_kind, refers_to, is_given) in [
            (kinds::CLUSTER_ROLE, kinds::CLUSTER_ROLE_BINDING, "ClusterRole", true),
            (kinds::CLUSTER_ROLE, kinds::ROLE_BINDING, "ClusterRole", false),
            (kinds::CLUSTER_ROLE, kinds::CLUSTER_ROLE_BINDING, "Role", false),
            (kinds::ROLE, kinds::CLUSTER_ROLE_BINDING, "ClusterRole", false),
            (kinds::ROLE, kinds::ROLE_BINDING, "Role", false),
        ] {
            let role = json!({"metadata": {"name": "role"}, "rules": [rights::rule("*", &["*"], &["*"])]});
            let binding = json!({"roleRef": {"kind": refers_to, "name": "role"}, "subjects": [{"kind": "User"}]});
            let rbac = rbac(&[(role_kind, role), (binding_kind, binding)]);
            let allows = rbac.all_grants().iter().any(|grant| grant.allows("get", "", "pods", "team"));
            assert_eq!(allows, is_given, "{} to {refers_to}, beside a {}", binding_kind.name, role_kind.name);
        }
    }

    /// A second run compares rules and subjects with the stored ones, so a field more or less would be a change.
    #[test]
    fn writes_no_field_but_those_that_are_set() {
        let scope = Scope::namespace("team");
        let rules = rights::rules_for([&Permission::new("get", "", "pods", &scope).named("a")]);
        let subjects = [Account { namespace: "team", name: "tiller" }.subject()];
        let head = |kind| {
            format!(
                r#"{{"apiVersion":"rbac.authorization.k8s.io/v1","kind":"{kind}","metadata":{{"name":"r","namespace":"team"}},"#
            )
        };
        assert_eq!(
            RbacObject::role_and_binding(&scope, "r", &rules, &subjects).map(|object| to_json(&object).1.to_string()),
            [
                head("Role")
                    + r#""rules":[{"apiGroups":[""],"resources":["pods"],"resourceNames":["a"],"verbs":["get"]}]}"#,
                head("RoleBinding")
                    + r#""roleRef":{"apiGroup":"rbac.authorization.k8s.io","kind":"Role","name":"r"},"#
                    + r#""subjects":[{"kind":"ServiceAccount","name":"tiller","namespace":"team"}]}"#,
            ]
        );
    }

    #[test]
    fn knows_cluster_admins_equals() {
        let subject = json!({"kind": "ServiceAccount", "namespace": "team", "name": "tiller"});
        for (verb, group, resource, names, namespace, is_equal) in [
            ("*", "*", "*", json!([]), "team", false),
            ("list", "", "secrets", json!([]), "kube-system", true),
            ("get", "", "secrets", json!(["one"]), "", false),
            ("create", "apps", "deployments", json!([]), "", true),
            ("bind", "rbac.authorization.k8s.io", "clusterroles", json!(["cluster-admin"]), "", true),
            ("bind", "rbac.authorization.k8s.io", "clusterroles", json!(["view"]), "", false),
            ("impersonate", "", "groups", json!([]), "", true),
            ("list", "", "configmaps", json!([]), "", false),
            // Among them is aws-auth, which on EKS says who is an administrator.
            ("*", "", "configmaps", json!([]), "", true),
        ] {
            let rule = json!({"verbs": [verb], "apiGroups": [group], "resources": [resource], "resourceNames": names});
            assert_eq!(way(&rule, namespace, &subject).is_some(), is_equal, "{rule} in {namespace:?}");
        }
    }
}
