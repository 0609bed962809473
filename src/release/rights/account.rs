//! What Tiller's account may write, by the rules that the API server would apply to it.

use std::cell::Cell;
use std::collections::HashMap;

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::{Value, json};

use super::RBAC;
use super::claims::rbac_form;
use super::needs::rules_to_write;
use super::ordinary::is_ordinary;
use super::permission::Permission;
use super::scope::Scope;
use crate::json::{items, text};
use crate::release::convert::destination::Destination;
use crate::release::manifest::{api_version_of, kind_of};
use crate::release::served::ObjectAddress;

/// How many permissions are looked at for one revision. A rule's lists multiply, and a record can hold any rule.
const MAX_CHECKS: usize = 200_000;
/// The kinds by which admission judges a pod by the rights of whoever creates it.
const POD_POLICIES: [(&str, &str); 2] =
    [("policy", "PodSecurityPolicy"), ("security.openshift.io", "SecurityContextConstraints")];

/// The rules that bindings give to one account, each with the scope of its binding.
pub type Grants = Vec<(Scope, Vec<PolicyRule>)>;

/// The rights that all the Tillers of a namespace have. With no account, they are those that `setup` would give in a
/// release's own namespace.
#[derive(Default)]
pub struct TillerRights {
    pub accounts: Vec<Grants>,
}

impl TillerRights {
    pub fn is_unlimited(&self) -> bool {
        self.holds(&Permission::new("*", "*", "*", &Scope::Cluster), "")
    }

    /// `home` is the release's namespace.
    pub fn holds(&self, permission: &Permission, home: &str) -> bool {
        if self.accounts.is_empty() {
            return permission.scope == Scope::namespace(home) && is_ordinary(permission);
        }
        self.accounts.iter().all(|grants| grants.iter().any(|(scope, rules)| permission.is_given_by(rules, scope)))
    }
}

/// Judges the objects of one revision.
pub struct WriteCheck<'a> {
    rights: &'a TillerRights,
    /// Among its live objects, null is one that could not be read.
    destination: Destination<'a>,
    own_roles: HashMap<ObjectAddress, &'a Value>,
    checks_left: Cell<usize>,
}

impl<'a> WriteCheck<'a> {
    pub fn new(
        rights: &'a TillerRights,
        destination: Destination<'a>,
        objects: impl Iterator<Item = &'a Value>,
    ) -> Self {
        let roles = objects.filter(|object| ["Role", "ClusterRole"].contains(&kind_of(object)));
        let own_roles = roles.filter_map(|role| Some((destination.place(role)?, role))).collect();
        Self { rights, destination, own_roles, checks_left: Cell::new(MAX_CHECKS) }
    }

    /// One thing that Tiller may not do, and would have to in order to create, change and delete the object.
    pub fn lack(&self, object: &Value) -> Option<String> {
        let address = self.address(object);
        let scope = Scope::of(&address);
        let permission = |verb| Permission::new(verb, address.group(), &address.plural, &scope);
        let named = |verb| permission(verb).named(&address.name);
        if let Some(lack) = self.first_lack([permission("create"), named("patch"), named("delete")]) {
            return Some(lack);
        }
        match (address.group(), address.kind.as_str()) {
            (RBAC, "Role" | "ClusterRole") => {
                self.first_lack([permission("escalate")]).and_then(|_| self.lack_of_rules(&address, object, &scope))
            }
            (RBAC, _) => self.lack_to_bind(object),
            ("", "Pod") if reaches_its_node(object) => self.lack_of_pod_policy(&scope),
            _ => None,
        }
    }

    /// The role whose live form `lack` consults for this object.
    pub fn role_to_look_up(&self, binding: &Value) -> Option<ObjectAddress> {
        let (role, bind) = self.bound_role(binding)?;
        self.first_lack([bind]).map(|_| role)
    }

    /// RBAC lets nobody bind a role with a rule that they lack, or one that does not exist.
    fn lack_to_bind(&self, binding: &Value) -> Option<String> {
        let Some((address, bind)) = self.bound_role(binding) else { return Some("bind an unknown role".into()) };
        let lack = self.first_lack([bind.clone()])?;
        let role = match self.destination.live.get(&address) {
            Some(None) => self.own_roles.get(&address).copied().filter(|own| self.lack(own).is_none()),
            live => live.and_then(Option::as_ref).filter(|live| !live.is_null()),
        };
        role.is_none_or(|role| self.lack_of_rules(&address, role, &bind.scope).is_some()).then_some(lack)
    }

    fn bound_role(&self, binding: &Value) -> Option<(ObjectAddress, Permission)> {
        let (address, role) = (self.address(binding), &binding["roleRef"]);
        if address.group() != RBAC || !["Role", "ClusterRole"].contains(&kind_of(role)) {
            return None;
        }
        let metadata = json!({"name": role["name"], "namespace": address.namespace});
        let role = json!({"apiVersion": format!("{RBAC}/v1"), "kind": role["kind"], "metadata": metadata});
        let role = self.destination.place(&role)?;
        let bind = Permission::new("bind", RBAC, &role.plural, &Scope::of(&address)).named(&role.name);
        Some((role, bind))
    }

    fn lack_of_rules(&self, address: &ObjectAddress, role: &Value, scope: &Scope) -> Option<String> {
        let Ok(role) = rbac_form(address, role) else { return Some("write a malformed role".into()) };
        self.first_lack(Permission::all_in(&rules_to_write(&role), scope))
    }

    fn lack_of_pod_policy(&self, scope: &Scope) -> Option<String> {
        self.first_lack(POD_POLICIES.iter().filter_map(|(group, kind)| {
            Some(Permission::new("use", group, &self.destination.served.resource_in_group(group, kind)?.plural, scope))
        }))
    }

    fn first_lack(&self, permissions: impl IntoIterator<Item = Permission>) -> Option<String> {
        for permission in permissions {
            let Some(left) = self.checks_left.get().checked_sub(1) else {
                return Some(format!("be shown to hold more than {MAX_CHECKS} rights"));
            };
            self.checks_left.set(left);
            if !self.rights.holds(&permission, self.destination.namespace) {
                return Some(format!("{:.200}", permission.to_string()));
            }
        }
        None
    }

    /// Helm also creates an object that has only a `generateName`, and one whose kind is served by the time it runs.
    fn address(&self, object: &Value) -> ObjectAddress {
        let (api_version, kind) = (api_version_of(object), kind_of(object));
        let metadata = json!({"name": "any", "namespace": object["metadata"]["namespace"]});
        let nameless =
            || self.destination.place(&json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}));
        let nameless = || nameless().map(|address| ObjectAddress { name: String::new(), ..address });
        self.destination.place(object).or_else(nameless).unwrap_or_else(|| {
            let [api_version, kind, plural, namespace, name] = [api_version, kind, "*", "", ""].map(str::to_owned);
            ObjectAddress { api_version, kind, plural, namespace, name }
        })
    }
}

fn reaches_its_node(pod: &Value) -> bool {
    let spec = &pod["spec"];
    let is_privileged = |container: &Value| {
        let context = &container["securityContext"];
        context["privileged"] == true
            || items(&context["capabilities"]["add"]).iter().any(|added| text(added) != "NET_BIND_SERVICE")
    };
    ["hostIPC", "hostNetwork", "hostPID"].iter().any(|field| spec[field] == true)
        || items(&spec["volumes"]).iter().any(|volume| !volume["hostPath"].is_null())
        || ["containers", "initContainers"].iter().flat_map(|list| items(&spec[list])).any(is_privileged)
}
