//! What RBAC lets an account do, and through which binding. An access review would not name the binding.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::objects::describe;
use super::{Cluster, kinds, name_of, namespace_of};
use crate::json::{items, text};
use crate::release::rights::{self, Permission};
use crate::text::shell_word;

/// The group of everyone who has logged in to the cluster.
pub const AUTHENTICATED: &str = "system:authenticated";

pub struct Rbac {
    /// By namespace (empty for a ClusterRole) and name.
    rules: HashMap<(String, String), Value>,
    bindings: Vec<Value>,
}

/// One subject of one binding.
pub struct RbacGrant<'a> {
    binding: &'a Value,
    subject: usize,
    rules: &'a [Value],
}

pub struct Account<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
}

impl Account<'_> {
    pub fn username(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }

    pub fn groups(&self) -> [String; 3] {
        [AUTHENTICATED.into(), "system:serviceaccounts".into(), format!("system:serviceaccounts:{}", self.namespace)]
    }

    fn is(&self, subject: &Value, binding_namespace: &str) -> bool {
        let name = text(&subject["name"]);
        match text(&subject["kind"]) {
            "User" => name == self.username(),
            "Group" => self.groups().iter().any(|group| group == name),
            _ => {
                let namespace =
                    subject["namespace"].as_str().filter(|own| !own.is_empty()).unwrap_or(binding_namespace);
                name == self.name && namespace == self.namespace
            }
        }
    }
}

impl Rbac {
    /// Reads what applies to the whole cluster, and what applies in `namespaces`.
    pub async fn read(cluster: &Cluster, namespaces: impl IntoIterator<Item = &str>) -> Result<Self> {
        let mut roles = cluster.list(kinds::CLUSTER_ROLE.all_in("")).await?;
        let mut bindings = cluster.list(kinds::CLUSTER_ROLE_BINDING.all_in("")).await?;
        for namespace in namespaces {
            roles.extend(cluster.list(kinds::ROLE.all_in(namespace)).await?);
            bindings.extend(cluster.list(kinds::ROLE_BINDING.all_in(namespace)).await?);
        }
        Ok(Self::new(roles, bindings))
    }

    fn new(roles: Vec<Value>, bindings: Vec<Value>) -> Self {
        let entry =
            |mut role: Value| ((namespace_of(&role).to_owned(), name_of(&role).to_owned()), role["rules"].take());
        Self { rules: roles.into_iter().map(entry).collect(), bindings }
    }

    pub fn grants(&self, account: &Account<'_>) -> Vec<RbacGrant<'_>> {
        self.all_grants().filter(|grant| account.is(grant.subject(), grant.namespace())).collect()
    }

    pub fn all_grants(&self) -> impl Iterator<Item = RbacGrant<'_>> {
        self.bindings.iter().flat_map(|binding| {
            let role = &binding["roleRef"];
            let namespace = if role["kind"] == "Role" { namespace_of(binding) } else { "" };
            let rules = self.rules.get(&(namespace.to_owned(), text(&role["name"]).to_owned())).map_or(&[][..], items);
            (0..items(&binding["subjects"]).len()).map(move |subject| RbacGrant { binding, subject, rules })
        })
    }
}

impl RbacGrant<'_> {
    pub fn subject(&self) -> &Value {
        &self.binding["subjects"][self.subject]
    }

    /// Empty for a ClusterRoleBinding.
    pub fn namespace(&self) -> &str {
        namespace_of(self.binding)
    }

    pub fn binding_text(&self) -> String {
        let kind = if self.namespace().is_empty() { kinds::CLUSTER_ROLE_BINDING } else { kinds::ROLE_BINDING };
        describe(kind, self.binding)
    }

    pub fn role_text(&self) -> String {
        format!("{} {}", text(&self.binding["roleRef"]["kind"]), text(&self.binding["roleRef"]["name"]))
    }

    /// On every object of the resource. An empty namespace asks for the whole cluster.
    pub fn allows(&self, verb: &str, group: &str, resource: &str, namespace: &str) -> bool {
        self.gives(&Permission::new(verb, group, resource, namespace))
    }

    pub fn gives(&self, permission: &Permission) -> bool {
        permission.is_in(self.rules, namespace_of(self.binding))
    }

    /// How this grant amounts to cluster-admin, if it does. With `in_system`, rights in kube-system alone count too.
    pub fn as_cluster_admin(&self, in_system: bool) -> Option<&'static str> {
        rights::as_cluster_admin(self.rules, namespace_of(self.binding), in_system)
    }

    /// Whether both come from one subject of one binding.
    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self.binding, other.binding) && self.subject == other.subject
    }

    pub fn describe(&self) -> String {
        let [kind, name] = ["kind", "name"].map(|field| text(&self.subject()[field]));
        format!("{} gives {} to {kind} {name}", self.binding_text(), self.role_text())
    }

    /// The command that takes this subject out, and leaves the binding's others in.
    pub fn unbind_command(&self) -> String {
        let scope = match namespace_of(self.binding) {
            "" => "clusterrolebinding".to_owned(),
            namespace => format!("-n {} rolebinding", shell_word(namespace)),
        };
        // RBAC names may be nearly any text, so one that starts with a dash must not become a flag.
        let name = shell_word(name_of(self.binding));
        let name = if name_of(self.binding).starts_with('-') { format!("-- {name}") } else { name };
        let subjects = items(&self.binding["subjects"]);
        if subjects.len() == 1 {
            return format!("kubectl delete {scope} {name}");
        }
        let path = format!("/subjects/{}", self.subject);
        let patch =
            json!([{"op": "test", "path": path, "value": subjects[self.subject]}, {"op": "remove", "path": path}]);
        format!("kubectl patch --type=json -p {} {scope} {name}", shell_word(&patch.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn way(rule: &Value, binding_namespace: &str, subject: &Value) -> Option<&'static str> {
        let role = json!({"metadata": {"name": "role"}, "rules": [rule]});
        let binding =
            json!({"metadata": {"namespace": binding_namespace}, "roleRef": {"name": "role"}, "subjects": [subject]});
        let rbac = Rbac::new(vec![role], vec![binding]);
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
