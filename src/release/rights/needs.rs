//! From a release's claims and the live Roles and bindings to permissions.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::RBAC;
use super::claims::{Claim, Claims};
use super::permission::Permission;
use crate::json::{items, text};
use crate::release::served::ObjectAddress;

/// Of one role in a record. No real one comes near it.
const MAX_PERMISSIONS: usize = 20_000;

/// A live Role or binding, by kind, namespace and name.
pub type LiveRbac<'a> = dyn Fn(&str, &str, &str) -> Option<&'a Value> + 'a;

#[derive(Default)]
pub struct Needs {
    confirmed: Demand,
    /// What the record asks for beyond that, for each Role or binding.
    unconfirmed: Vec<(ObjectAddress, Demand)>,
}

#[derive(Default)]
struct Demand {
    permissions: BTreeSet<Permission>,
    /// Each right to `bind` a role, and that role's rules if it exists. Whoever holds those needs no such right.
    binds: BTreeMap<Permission, Option<Vec<Value>>>,
}

impl Needs {
    pub fn of(claims: &Claims, live: &LiveRbac<'_>) -> Self {
        let mut needs = Self::default();
        let look_for = |home: &String| Permission::new("get", "", "namespaces", home).named(home);
        needs.confirmed.permissions.extend(claims.homes.iter().map(look_for));
        for (address, claim) in &claims.objects {
            let stored = live(&address.kind, &address.namespace, &address.name).filter(|stored| !is_no_charts(stored));
            let mut rest = Demand::default();
            let is_confirmed = match (address.group(), address.kind.as_str()) {
                (RBAC, "Role" | "ClusterRole") => needs.add_role(address, claim, stored, &mut rest),
                (RBAC, _) => needs.add_binding(address, claim, stored, &mut rest, claims, live),
                _ => true,
            };
            if is_confirmed { &mut needs.confirmed } else { &mut rest }.permissions.extend(to_manage(address, claim));
            if claim.is_current && !(rest.permissions.is_empty() && rest.binds.is_empty()) {
                needs.unconfirmed.push((address.clone(), rest));
            }
        }
        needs
    }

    /// What to grant an account that `holds` some permissions already.
    pub fn missing(&self, holds: &dyn Fn(&Permission) -> bool) -> BTreeSet<Permission> {
        self.confirmed.missing(holds)
    }

    /// The Roles and bindings that would be refused even then.
    pub fn unconfirmed(&self, holds: &dyn Fn(&Permission) -> bool) -> Vec<&ObjectAddress> {
        let holds = |permission: &Permission| self.confirmed.permissions.contains(permission) || holds(permission);
        self.unconfirmed
            .iter()
            .filter(|(_, rest)| !rest.missing(&holds).is_empty())
            .map(|(address, _)| address)
            .collect()
    }

    /// One thing that an account which `holds` no more would be refused.
    pub fn first_refusal(&self, holds: &dyn Fn(&Permission) -> bool) -> Option<String> {
        let missing = self.missing(holds).pop_first().map(|permission| permission.to_string());
        missing.or_else(|| Some(format!("write {}", self.unconfirmed(holds).first()?)))
    }

    /// `granted` is a part of these needs. With it comes whatever it may bind.
    pub fn reach(&self, granted: &BTreeSet<Permission>) -> BTreeSet<Permission> {
        let binds =
            granted.iter().filter_map(|bind| Some((self.confirmed.binds.get(bind)?.as_ref()?, &bind.namespace)));
        let bound = binds.flat_map(|(rules, namespace)| Permission::all_in(rules, namespace).take(MAX_PERMISSIONS));
        bound.chain(granted.iter().cloned()).collect()
    }

    /// RBAC lets nobody write a role with a rule that they lack. Returns whether the live role bears the claim out.
    fn add_role(&mut self, address: &ObjectAddress, claim: &Claim, stored: Option<&Value>, rest: &mut Demand) -> bool {
        let live = stored.map(rules_to_write).unwrap_or_default();
        let all = |rules| Permission::all_in(rules, &address.namespace).take(MAX_PERMISSIONS);
        let claimed: Vec<Value> = claim.forms.iter().flat_map(rules_to_write).collect();
        // A live role with more than the record knows of is not the record's: a wide one would bear out any claim.
        let is_confirmed = stored.is_some() && all(&live).all(|permission| permission.is_in(&claimed, ""));
        if is_confirmed {
            self.confirmed.permissions.extend(all(&live));
        }
        rest.permissions.extend(all(&claimed).filter(|permission| !is_confirmed || !permission.is_in(&live, "")));
        is_confirmed
    }

    /// Returns whether the live binding gives the same role to the same subjects.
    fn add_binding(
        &mut self,
        address: &ObjectAddress,
        claim: &Claim,
        stored: Option<&Value>,
        rest: &mut Demand,
        claims: &Claims,
        live: &LiveRbac<'_>,
    ) -> bool {
        let mut is_confirmed = false;
        for form in &claim.forms {
            let (kind, name) = role_of(form);
            let (resource, home) =
                if kind == "Role" { ("roles", address.namespace.as_str()) } else { ("clusterroles", "") };
            // Tiller writes a release's roles before its bindings.
            let own = || {
                let is_it = |role: &ObjectAddress| role.kind == kind && role.namespace == home && role.name == name;
                claims.objects.iter().find(|(role, _)| is_it(role))?.1.forms.last()
            };
            let is_live = stored.is_some_and(|stored| {
                role_of(stored) == (kind, name) && subjects(form, address) == subjects(stored, address)
            });
            let role = live(kind, home, name).or_else(|| if is_live { None } else { own() });
            let bind = Permission::new("bind", RBAC, resource, &address.namespace).named(name);
            let demand = if is_live { &mut self.confirmed } else { &mut *rest };
            demand.binds.insert(bind, role.map(|role| items(&role["rules"]).to_vec()));
            is_confirmed |= is_live;
        }
        is_confirmed
    }
}

impl Demand {
    fn missing(&self, holds: &dyn Fn(&Permission) -> bool) -> BTreeSet<Permission> {
        let will_hold = |permission: Permission| self.permissions.contains(&permission) || holds(&permission);
        let holds_all = |rules: &[Value], namespace: &str| {
            Permission::all_in(rules, namespace).enumerate().all(|(count, permission)| {
                let everywhere = Permission { namespace: String::new(), ..permission.clone() };
                count < MAX_PERMISSIONS && (will_hold(permission) || will_hold(everywhere))
            })
        };
        let binds = self.binds.iter();
        let binds =
            binds.filter(|(bind, rules)| !rules.as_ref().is_some_and(|rules| holds_all(rules, &bind.namespace)));
        self.permissions.iter().chain(binds.map(|(bind, _)| bind)).filter(|one| !holds(one)).cloned().collect()
    }
}

/// RBAC can't limit `create` to a name. Tiller watches a hook until it is ready.
fn to_manage(address: &ObjectAddress, claim: &Claim) -> impl Iterator<Item = Permission> {
    let permission = |verb: &str| Permission::new(verb, address.group(), &address.plural, &address.namespace);
    let watching = ["list", "watch"].into_iter().filter(|_| claim.is_hook);
    let by_name = ["get", "patch", "delete"].into_iter().chain(watching);
    by_name.map(move |verb| permission(verb).named(&address.name)).chain([permission("create")])
}

/// What its writer must hold. An aggregated role could gather any rule, so that takes every right.
fn rules_to_write(role: &Value) -> Vec<Value> {
    if items(&role["aggregationRule"]["clusterRoleSelectors"]).is_empty() {
        return items(&role["rules"]).to_vec();
    }
    vec![
        json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}),
        json!({"nonResourceURLs": ["*"], "verbs": ["*"]}),
    ]
}

/// Kubernetes' own, or one that `setup` made.
fn is_no_charts(stored: &Value) -> bool {
    ["kubernetes.io/bootstrapping", "tillerguard.dev/setup"]
        .iter()
        .any(|key| !stored["metadata"]["labels"][key].is_null())
}

fn role_of(binding: &Value) -> (&str, &str) {
    (text(&binding["roleRef"]["kind"]), text(&binding["roleRef"]["name"]))
}

fn subjects<'a>(binding: &'a Value, address: &'a ObjectAddress) -> BTreeSet<[&'a str; 3]> {
    let identity = |subject: &'a Value| {
        let [kind, name, namespace] = ["kind", "name", "namespace"].map(|field| text(&subject[field]));
        [kind, name, if namespace.is_empty() { &address.namespace } else { namespace }]
    };
    items(&binding["subjects"]).iter().map(identity).collect()
}
