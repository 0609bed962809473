//! Rights that amount to cluster-admin. They cover the risks that Kubernetes lists in "RBAC good practices".

use std::collections::BTreeSet;
use std::slice;

use k8s_openapi::api::rbac::v1::PolicyRule;

use super::RBAC;
use super::permission::{Permission, rules_for, words};
use super::scope::Scope;
use crate::names::{PRODUCT, SYSTEM_NAMESPACE};

/// By API group, the resources through which a pod can be run or entered.
pub const WORKLOAD_KINDS: [(&str, &[&str]); 4] = [
    ("", &["pods", "pods/attach", "pods/ephemeralcontainers", "pods/exec", "replicationcontrollers"]),
    ("apps", &["daemonsets", "deployments", "replicasets", "statefulsets"]),
    ("extensions", &["daemonsets", "deployments", "replicasets"]),
    ("batch", &["cronjobs", "jobs"]),
];
const ADMISSION: &str = "admissionregistration.k8s.io";
const WEBHOOKS: [&str; 2] = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"];
const POLICIES: &[&str] = &[
    "mutatingadmissionpolicies",
    "mutatingadmissionpolicybindings",
    "validatingadmissionpolicies",
    "validatingadmissionpolicybindings",
];
const WRITE: &[&str] = &["create", "patch", "update"];

/// The way in which these permissions together make the Tiller of `tiller_namespace` a cluster-admin, if they do.
/// `with_pod_security` are the namespaces that Tiller deploys to in which a label keeps privileged pods out.
pub fn escalation(
    permissions: &BTreeSet<Permission>,
    tiller_namespace: &str,
    with_pod_security: &BTreeSet<String>,
) -> Option<&'static str> {
    let scopes: BTreeSet<&Scope> = permissions.iter().map(|permission| &permission.scope).collect();
    scopes.into_iter().find_map(|scope| {
        let rules = rules_for(permissions.iter().filter(|one| one.scope.covers(scope)));
        let relabels = |namespace: &str| {
            let permission = |verb| Permission::new(verb, "", "namespaces", &Scope::namespace(namespace));
            ["patch", "update"].into_iter().any(|verb| permission(verb).named(namespace).is_given_by(&rules, scope))
        };
        let lifts_pod_security = with_pod_security.iter().any(|namespace| relabels(namespace));
        as_cluster_admin(&rules, scope, true)
            .or(relabels(tiller_namespace).then_some("may switch the guard off in its own namespace"))
            .or(lifts_pod_security.then_some("may relabel a namespace, and then run privileged pods there"))
    })
}

/// The way in which `rules`, bound in `bound_in`, amount to cluster-admin, if they do.
/// With `counts_kube_system`, rights in that namespace alone count too.
pub fn as_cluster_admin(rules: &[PolicyRule], bound_in: &Scope, counts_kube_system: bool) -> Option<&'static str> {
    let (cluster, tillerguard) = (&Scope::Cluster, &Scope::namespace(SYSTEM_NAMESPACE));
    let system = if counts_kube_system { &Scope::namespace("kube-system") } else { cluster };
    let each = |verbs: &[&str], group: &str, resources: &[&str], scope: &Scope| -> Vec<Permission> {
        let on = |resource| verbs.iter().map(move |verb| Permission::new(verb, group, resource, scope));
        resources.iter().copied().flat_map(on).collect()
    };
    let on_all = |verbs: &[&str], group: &str, resources: &[&str], scope: &Scope| {
        each(verbs, group, resources, scope).iter().any(|one| one.is_given_by(rules, bound_in))
    };
    // One object is enough where whoever may change it can make anything of it.
    let on_any = |verbs: &[&str], group: &str, resources: &[&str], scope: &Scope| {
        each(verbs, group, resources, scope).iter().any(|one| {
            rules.iter().any(|rule| {
                let name = words(&rule.resource_names).first().map_or("", String::as_str);
                one.clone().named(name).is_given_by(slice::from_ref(rule), bound_in)
            })
        })
    };
    let on_one = |verb: &str, group: &str, resource: &str, scope: &Scope, name: &str| {
        Permission::new(verb, group, resource, scope).named(name).is_given_by(rules, bound_in)
    };
    let runs_pods = |scope: &Scope| {
        WORKLOAD_KINDS.iter().any(|(group, resources)| on_any(WRITE, group, resources, scope))
            || on_any(&["create"], "", &["serviceaccounts/token"], scope)
    };
    // A Secret of the right type is filled with any account's token.
    let reads_secrets = |scope: &Scope| {
        let is_key =
            |name: &&str| name.starts_with("ca.") || name.contains("-token-") || name.starts_with("tillerguard-");
        let mut keys = rules.iter().flat_map(|rule| words(&rule.resource_names)).map(String::as_str).filter(is_key);
        keys.any(|name| ["get", "list", "watch"].iter().any(|verb| on_one(verb, "", "secrets", scope, name)))
            || on_all(&["get", "list", "watch"], "", &["secrets"], scope)
            || (on_all(&["create"], "", &["secrets"], scope) && on_any(&["get"], "", &["secrets"], scope))
    };
    let binds_built_in = |rule: &PolicyRule| {
        let names = words(&rule.resource_names).iter().map(String::as_str);
        let mut mighty =
            names.filter(|name| ["admin", "edit"].contains(name) || name.starts_with("system:controller:"));
        mighty.any(|name| on_one("bind", RBAC, "clusterroles", system, name))
    };
    let ways = [
        ("may do anything", on_all(&["*"], "*", &["*"], cluster)),
        (
            "may bind or widen any role",
            on_one("bind", RBAC, "clusterroles", system, "cluster-admin")
                || rules.iter().any(binds_built_in)
                || on_any(&["escalate"], RBAC, &["clusterroles"], cluster)
                || on_any(&["escalate"], RBAC, &["roles"], system),
        ),
        (
            "may act as anyone",
            on_any(&["impersonate"], "", &["groups", "users"], cluster)
                || on_any(&["impersonate"], "", &["serviceaccounts"], system)
                || ["patch", "update"].iter().any(|verb| on_one(verb, "", "configmaps", system, "aws-auth"))
                || on_any(
                    &["update", "patch"],
                    "certificates.k8s.io",
                    &["certificatesigningrequests/approval"],
                    cluster,
                ),
        ),
        ("may read the Secrets of kube-system", reads_secrets(system)),
        ("may run pods as any account in kube-system", runs_pods(system)),
        ("may run commands in any pod through its node", on_any(&["get", "create"], "", &["nodes/proxy"], cluster)),
        (
            "may change every new pod through a webhook",
            on_any(WRITE, ADMISSION, &["mutatingwebhookconfigurations"], cluster),
        ),
        (
            "may see or stop every write through a webhook",
            on_any(WRITE, ADMISSION, &["validatingwebhookconfigurations"], cluster),
        ),
        ("may change or stop every write through an admission policy", on_any(WRITE, ADMISSION, POLICIES, cluster)),
        (
            "may delete tillerguard's webhooks",
            WEBHOOKS.iter().any(|resource| on_one("delete", ADMISSION, resource, cluster, PRODUCT)),
        ),
        ("may mount a node's files through a volume", on_all(&["create"], "", &["persistentvolumes"], cluster)),
        (
            "may relabel any namespace, and so lift its pod security",
            on_all(&["patch", "update"], "", &["namespaces"], cluster),
        ),
        (
            "may take an API over",
            ["v1.", "v1.tillerguard.dev"]
                .iter()
                .any(|name| on_one("patch", "apiregistration.k8s.io", "apiservices", cluster, name)),
        ),
        (
            "may read every namespace's CA or act as tillerguard",
            reads_secrets(tillerguard)
                || runs_pods(tillerguard)
                || (bound_in == tillerguard && on_any(WRITE, "", &["configmaps", "secrets", "services"], bound_in)),
        ),
    ];
    ways.into_iter().find(|(_, is_open)| *is_open).map(|(way, _)| way)
}
