//! From a release's claims and the live Roles and bindings to permissions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::rbac::v1::{ClusterRole, PolicyRule, Subject};

use super::RBAC;
use super::claims::{Claim, Claims};
use super::object::{RbacIndex, RbacObject};
use super::permission::{Permission, rule};
use super::scope::Scope;
use crate::release::served::ObjectAddress;

/// The most permissions that are read of one role. No real role comes near it.
pub(super) const MAX_PERMISSIONS: usize = 20_000;

#[derive(Default)]
pub struct Needs {
    confirmed: Demand,
    /// What the record asks for and the cluster does not confirm, for each Role or binding.
    unconfirmed: Vec<(ObjectAddress, Demand)>,
    /// The part of `confirmed` that rests on a hook alone, for each object outside the release's namespace.
    outside_hooks: Vec<(ObjectAddress, Demand)>,
}

#[derive(Clone, Default)]
struct Demand {
    permissions: BTreeSet<Permission>,
    /// Each right to `bind` a role, and that role if it exists. Whoever holds its rules needs no such right.
    binds: BTreeMap<Permission, Option<Arc<RbacObject>>>,
}

impl Needs {
    pub fn of(claims: &Claims, live: &RbacIndex) -> Self {
        let mut needs = Self::default();
        let look_for = |home: &String| Permission::new("get", "", "namespaces", &Scope::namespace(home)).named(home);
        needs.confirmed.permissions.extend(claims.homes.iter().map(look_for));
        let own: RbacIndex = claims.objects.values().filter_map(|claim| claim.forms.last().cloned()).collect();
        for (address, claim) in &claims.objects {
            let (mut confirmed, mut rest) = (Demand::default(), Demand::default());
            let is_confirmed = match (address.group(), address.kind.as_str()) {
                (RBAC, "Role" | "ClusterRole") => confirmed.add_role(address, claim, live, &mut rest),
                (RBAC, _) => confirmed.add_binding(address, claim, live, &own, &mut rest),
                _ => true,
            };
            if is_confirmed { &mut confirmed } else { &mut rest }.permissions.extend(to_manage(address, claim));
            if !claim.is_in_manifest && !claims.homes.contains(&address.namespace) {
                needs.outside_hooks.push((address.clone(), confirmed.clone()));
            }
            needs.confirmed.permissions.extend(confirmed.permissions);
            needs.confirmed.binds.extend(confirmed.binds);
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

    /// The Roles and bindings that would be refused even with all that is `missing`.
    pub fn unconfirmed(&self, holds: &dyn Fn(&Permission) -> bool) -> Vec<&ObjectAddress> {
        let holds = |permission: &Permission| self.confirmed.permissions.contains(permission) || holds(permission);
        self.unconfirmed
            .iter()
            .filter(|(_, rest)| !rest.missing(&holds).is_empty())
            .map(|(address, _)| address)
            .collect()
    }

    /// The hooks outside the release's namespace that need more than an account `holds`. Tiller stores a hook that it
    /// never runs, so it need have had no right to one.
    pub fn outside_hooks(&self, holds: &dyn Fn(&Permission) -> bool) -> Vec<&ObjectAddress> {
        let beyond = self.outside_hooks.iter().filter(|(_, demand)| !demand.missing(holds).is_empty());
        beyond.map(|(address, _)| address).collect()
    }

    /// One thing that an account which `holds` no more would be refused.
    pub fn first_refusal(&self, holds: &dyn Fn(&Permission) -> bool) -> Option<String> {
        let missing = self.missing(holds).pop_first().map(|permission| permission.to_string());
        missing.or_else(|| Some(format!("write {}", self.unconfirmed(holds).first()?)))
    }

    /// The `granted` permissions, and those of each role that they allow Tiller to bind.
    pub fn with_bindable(&self, granted: &BTreeSet<Permission>) -> BTreeSet<Permission> {
        let binds = granted.iter().filter_map(|bind| Some((self.confirmed.binds.get(bind)?.as_ref()?, &bind.scope)));
        let bound = binds.flat_map(|(role, scope)| Permission::all_in(role.rules(), scope).take(MAX_PERMISSIONS));
        bound.chain(granted.iter().cloned()).collect()
    }
}

impl Demand {
    /// RBAC lets nobody write a role with a rule that they lack. Returns whether the live role confirms the claim.
    fn add_role(&mut self, address: &ObjectAddress, claim: &Claim, live: &RbacIndex, rest: &mut Demand) -> bool {
        let scope = Scope::of(address);
        let stored = live.role(&scope, &address.name).filter(|stored| could_be_a_charts(stored));
        let live = stored.map(|stored| rules_to_write(stored)).unwrap_or_default();
        let all = |rules| Permission::all_in(rules, &scope).take(MAX_PERMISSIONS);
        let claimed: Vec<PolicyRule> = claim.forms.iter().flat_map(rules_to_write).collect();
        // A live role with more than the record knows of is not the record's: a wide one would confirm any claim.
        let is_confirmed = stored.is_some() && all(&live).all(|permission| permission.matches(&claimed));
        if is_confirmed {
            self.permissions.extend(all(&live));
        }
        rest.permissions.extend(all(&claimed).filter(|permission| !is_confirmed || !permission.matches(&live)));
        is_confirmed
    }

    /// Returns whether the live binding gives the same role to the same subjects. `own` holds the release's roles.
    fn add_binding(
        &mut self,
        address: &ObjectAddress,
        claim: &Claim,
        live: &RbacIndex,
        own: &RbacIndex,
        rest: &mut Demand,
    ) -> bool {
        let scope = Scope::of(address);
        let stored = live.binding(&scope, &address.name).filter(|stored| could_be_a_charts(stored));
        let mut is_confirmed = false;
        for (role, subjects) in claim.forms.iter().filter_map(RbacObject::role_and_subjects) {
            let is_live =
                stored.and_then(|stored| stored.role_and_subjects()).is_some_and(|(live_role, live_subjects)| {
                    (&live_role.kind, &live_role.name) == (&role.kind, &role.name)
                        && identities(subjects, address) == identities(live_subjects, address)
                });
            // Tiller writes a release's roles before its bindings.
            let bound = live.bound_role(&scope, role).or_else(|| own.bound_role(&scope, role).filter(|_| !is_live));
            let resource = if role.kind == "Role" { "roles" } else { "clusterroles" };
            let demand = if is_live { &mut *self } else { &mut *rest };
            demand.binds.insert(Permission::new("bind", RBAC, resource, &scope).named(&role.name), bound.cloned());
            is_confirmed |= is_live;
        }
        is_confirmed
    }

    fn missing(&self, holds: &dyn Fn(&Permission) -> bool) -> BTreeSet<Permission> {
        let will_hold = |permission: Permission| self.permissions.contains(&permission) || holds(&permission);
        let holds_all = |role: &RbacObject, scope: &Scope| {
            Permission::all_in(role.rules(), scope).enumerate().all(|(count, permission)| {
                let everywhere = Permission { scope: Scope::Cluster, ..permission.clone() };
                count < MAX_PERMISSIONS && (will_hold(permission) || will_hold(everywhere))
            })
        };
        let binds = self.binds.iter();
        let binds = binds.filter(|(bind, role)| !role.as_ref().is_some_and(|role| holds_all(role, &bind.scope)));
        self.permissions.iter().chain(binds.map(|(bind, _)| bind)).filter(|one| !holds(one)).cloned().collect()
    }
}

/// RBAC can't limit `create` to a name. Tiller watches a hook until it is ready.
fn to_manage(address: &ObjectAddress, claim: &Claim) -> impl Iterator<Item = Permission> {
    let permission = |verb: &str| Permission::new(verb, address.group(), &address.plural, &Scope::of(address));
    let watching = ["list", "watch"].into_iter().filter(|_| claim.is_hook);
    let by_name = ["get", "patch", "delete"].into_iter().chain(watching);
    by_name.map(move |verb| permission(verb).named(&address.name)).chain([permission("create")])
}

/// The rules that the writer of a role must hold. An aggregated role could gather any rule, so it takes every right.
pub(super) fn rules_to_write(role: &RbacObject) -> Vec<PolicyRule> {
    match role {
        RbacObject::ClusterRole(ClusterRole { aggregation_rule: Some(aggregation), .. })
            if aggregation.cluster_role_selectors.as_ref().is_some_and(|selectors| !selectors.is_empty()) =>
        {
            let any = || vec!["*".to_owned()];
            vec![
                rule("*", &["*"], &["*"]),
                PolicyRule { non_resource_urls: Some(any()), verbs: any(), ..PolicyRule::default() },
            ]
        }
        _ => role.rules().to_vec(),
    }
}

/// False for the roles and bindings that Kubernetes or `setup` made.
fn could_be_a_charts(stored: &RbacObject) -> bool {
    let mut labels = stored.metadata().labels.iter().flatten();
    !labels.any(|(key, _)| ["kubernetes.io/bootstrapping", "tillerguard.dev/setup"].contains(&key.as_str()))
}

/// The kind, name and namespace of each subject. One that names no namespace has its binding's.
fn identities<'a>(subjects: &'a [Subject], binding: &'a ObjectAddress) -> BTreeSet<[&'a str; 3]> {
    let identity = |Subject { kind, name, namespace, .. }: &'a Subject| {
        let namespace = namespace.as_ref().filter(|own| !own.is_empty()).unwrap_or(&binding.namespace);
        [kind, name, namespace].map(String::as_str)
    };
    subjects.iter().map(identity).collect()
}
