//! The namespaces, account, roles and bindings that a Tiller needs.

mod existing;
mod fit;
mod old_account;

use std::collections::BTreeSet;

use k8s_openapi::api::rbac::v1::Subject;
use serde_json::{Value, json};

pub use self::existing::ExistingAccess;
pub use self::fit::{FitPlan, FittedRbac};
use super::Options;
use super::snapshot::SetupSnapshot;
use crate::cluster::kinds::{self, Kind};
use crate::cluster::label;
use crate::cluster::objects::contains;
use crate::cluster::rbac::{self, Account};
use crate::finding::Command;
use crate::json::items;
use crate::names::{FORMAT_ANNOTATION, SYSTEM_NAMESPACE, TILLER_ACCOUNT};
use crate::release::rights::{Permission, RbacObject, Scope, ordinary_rules, rule};
use crate::survey::made::{SETUP_LABEL, object_name};
use crate::text::some_of;
use crate::tiller::{STORAGE_VERBS, service_account};

/// Format 2 of `setup`'s marks differs from the first only by this value, on the binding to the release Secrets. It says
/// that the gate was the default when the namespace was set up.
const FORMAT: &str = "2";

pub struct AccessDesign {
    /// Every object to make, in the order of their making.
    pub objects: Vec<(Kind, Value)>,
    /// The roles and bindings among `objects`, and the ordinary Roles that Tiller keeps from earlier runs.
    rbac: Vec<RbacObject>,
    /// Tiller's accounts.
    subjects: Vec<Subject>,
    /// The old account's pull secrets, when the new account lacks them and is not ours to change.
    pub pull_secrets_for_pods: Vec<Value>,
    pub warnings: Vec<String>,
}

impl AccessDesign {
    pub fn design(options: &Options, snapshot: &SetupSnapshot, existing: &ExistingAccess) -> Self {
        let SetupSnapshot { namespace, store, .. } = snapshot;
        let resource_namespaces = resource_namespaces(options, snapshot, existing);
        let mut warnings = Vec::new();
        let accounts = accounts(snapshot);
        let subject = |name: &&str| Account { namespace, name }.subject();
        let subjects: Vec<Subject> = accounts.iter().map(subject).collect();
        let name = |purpose: &str| object_name(namespace, purpose);

        let namespaces: BTreeSet<&String> = resource_namespaces.iter().chain([namespace, store]).collect();
        let mut objects: Vec<(Kind, Value)> =
            namespaces.iter().map(|name| (kinds::NAMESPACE, kinds::NAMESPACE.object("", name, json!({})))).collect();
        let (pull_secrets, pull_secrets_for_pods) =
            if leaves_default(snapshot) { pull_secrets(namespace, existing) } else { Default::default() };
        for account in &accounts {
            let fields = if *account == TILLER_ACCOUNT && !pull_secrets.is_empty() {
                json!({"imagePullSecrets": pull_secrets})
            } else {
                json!({})
            };
            objects.push((kinds::SERVICE_ACCOUNT, kinds::SERVICE_ACCOUNT.object(namespace, account, fields)));
        }
        let role_and_binding = |namespace: &str, purpose: &str, rules: &[_], subjects: &[_]| {
            RbacObject::role_and_binding(&Scope::namespace(namespace), &name(purpose), rules, subjects)
        };
        let mut rbac = Vec::new();
        for target in &resource_namespaces {
            rbac.extend(role_and_binding(target, "resources", &ordinary_rules(), &subjects));
        }
        match &existing.policies {
            Ok(policies) if policies.is_empty() => {}
            Ok(policies) => {
                let mut rule = rule("policy", &["podsecuritypolicies"], &["use"]);
                rule.resource_names = Some(policies.iter().cloned().collect());
                rbac.extend(role_and_binding(namespace, "pod-security", &[rule], &[subject(&TILLER_ACCOUNT)]));
            }
            Err(cause) => warnings.push(format!("could not tell which PodSecurityPolicies Tiller needs: {cause}")),
        }
        if options.cluster_admin {
            rbac.push(RbacObject::binding(&Scope::Cluster, &name("cluster-admin"), "cluster-admin", &subjects));
        }
        // Last, so that its binding shows that all the others were made.
        rbac.extend(role_and_binding(store, "releases", &[rule("", &["secrets"], &STORAGE_VERBS)], &subjects));

        objects.extend(rbac.iter().map(rbac::to_json));
        for (_, object) in &mut objects {
            options.mark(object);
        }
        let is_older = snapshot.storage_binding.is_some() && snapshot.has_older_setup();
        if let Some((_, binding)) = objects.last_mut().filter(|_| !is_older) {
            binding["metadata"]["annotations"][FORMAT_ANNOTATION] = json!(FORMAT);
        }
        let kept = |target: &String| kept_role(existing, target, &name("resources"), &subjects);
        let kept: Vec<RbacObject> = snapshot.release_needs.namespaces.keys().filter_map(kept).collect();
        rbac.extend(kept);
        let mut access = Self { objects, rbac, subjects, pull_secrets_for_pods, warnings };
        access.warnings.extend(access.shortfalls(options, snapshot));
        access
    }

    /// Whether one of the designed Roles gives the permission.
    fn gives(&self, permission: &Permission) -> bool {
        self.rbac.iter().any(|role| role.gives(permission))
    }

    /// Warnings of what these rights leave out.
    fn shortfalls(&self, options: &Options, snapshot: &SetupSnapshot) -> Vec<String> {
        let SetupSnapshot { release_needs, namespace: tiller, .. } = snapshot;
        let unknown = release_needs.unreadable.values();
        let mut warnings: Vec<String> =
            unknown.map(|fault| format!("the rights that this release needs are unknown: {fault}")).collect();
        if tiller == "kube-system" {
            warnings.push(format!(
                "in kube-system, rights on Secrets and port-forwarding amount to cluster-admin. We recommend a \
                 namespace of Tiller's own: {}",
                Command::setup("tiller").words("--from kube-system")
            ));
        }
        if options.cluster_admin {
            return warnings;
        }
        for (namespace, releases) in &release_needs.namespaces {
            let deploys_there = self.gives(&Permission::new("create", "", "pods", &Scope::namespace(namespace)));
            if !deploys_there && !release_needs.with_objects.contains(namespace) {
                warnings.push(format!(
                    "setup gives no rights in {namespace}, since no release there is deployed ({}). If Tiller should deploy \
                     there, add --resource-namespace {namespace}",
                    some_of(releases)
                ));
            }
        }
        warnings
    }
}

/// The stored Role of this name, if its binding gives it to all of `subjects`.
fn kept_role(existing: &ExistingAccess, namespace: &str, name: &str, subjects: &[Subject]) -> Option<RbacObject> {
    let binding = existing.get(kinds::ROLE_BINDING, namespace, name)?;
    let is_bound = contains(binding, &json!({"roleRef": {"kind": "Role", "name": name}, "subjects": subjects}));
    rbac::parse(kinds::ROLE, existing.get(kinds::ROLE, namespace, name).filter(|_| is_bound)?).ok()
}

/// The accounts that get rights: the one that `setup` makes, and any but `default` that a Tiller runs as.
fn accounts(snapshot: &SetupSnapshot) -> BTreeSet<&str> {
    let in_use = snapshot.tillers.iter().map(|tiller| service_account(tiller.template()));
    in_use.filter(|account| *account != "default").chain([TILLER_ACCOUNT]).collect()
}

fn leaves_default(snapshot: &SetupSnapshot) -> bool {
    snapshot.tillers.is_empty() || snapshot.tillers.iter().any(|tiller| service_account(tiller.template()) == "default")
}

/// The namespaces of `--resource-namespace`, or else those that the releases were installed to.
fn candidate_namespaces(options: &Options, snapshot: &SetupSnapshot) -> BTreeSet<String> {
    if !options.resource_namespaces.is_empty() || options.cluster_admin {
        return options.resource_namespaces.iter().cloned().collect();
    }
    let deployed_to = &snapshot.release_needs.deployed_to;
    let implied = deployed_to.iter().chain(deployed_to.is_empty().then_some(&snapshot.namespace));
    // Rights in these two amount to cluster-admin, which is given only when asked for.
    implied.filter(|name| !["kube-system", SYSTEM_NAMESPACE].contains(&name.as_str())).cloned().collect()
}

/// Where Tiller may deploy afterwards.
fn resource_namespaces(options: &Options, snapshot: &SetupSnapshot, existing: &ExistingAccess) -> BTreeSet<String> {
    let has_binding = |namespace: &str, purpose: &str| {
        existing.get(kinds::ROLE_BINDING, namespace, &object_name(&snapshot.namespace, purpose)).is_some()
    };
    // A later run, such as one to prune, must not add the namespaces that the first left out on purpose.
    let is_first_run = !has_binding(&snapshot.store, "releases");
    let mut chosen = candidate_namespaces(options, snapshot);
    chosen.retain(|name| {
        let exists = *name == snapshot.namespace || existing.get(kinds::NAMESPACE, "", name).is_some();
        !options.resource_namespaces.is_empty() || (exists && (is_first_run || has_binding(name, "resources")))
    });
    chosen
}

/// The `default` account's pull secrets: those for the new account, and those for the pod template instead.
fn pull_secrets(namespace: &str, existing: &ExistingAccess) -> (Vec<Value>, Vec<Value>) {
    let account = |name: &str| existing.get(kinds::SERVICE_ACCOUNT, namespace, name);
    let secrets = account("default").map_or(&Value::Null, |account| &account["imagePullSecrets"]);
    match account(TILLER_ACCOUNT) {
        Some(account) if label(account, SETUP_LABEL) == namespace => {
            let held = items(&account["imagePullSecrets"]);
            (
                held.iter().chain(items(secrets).iter().filter(|secret| !held.contains(secret))).cloned().collect(),
                Vec::new(),
            )
        }
        Some(account) if secrets.is_null() || contains(&account["imagePullSecrets"], secrets) => Default::default(),
        Some(_) => (Vec::new(), items(secrets).to_vec()),
        None => (items(secrets).to_vec(), Vec::new()),
    }
}
