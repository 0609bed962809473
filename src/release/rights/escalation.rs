//! Rights that amount to cluster-admin.

use std::collections::BTreeSet;
use std::slice;

use serde_json::Value;

use super::RBAC;
use super::permission::{Permission, rules_for};
use crate::json::{items, text};
use crate::names::SYSTEM_NAMESPACE;

const WORKLOADS: [(&str, &[&str]); 4] = [
    ("", &["pods", "pods/attach", "pods/ephemeralcontainers", "pods/exec", "replicationcontrollers"]),
    ("apps", &["daemonsets", "deployments", "replicasets", "statefulsets"]),
    ("extensions", &["daemonsets", "deployments", "replicasets"]),
    ("batch", &["cronjobs", "jobs"]),
];
const WRITE: &[&str] = &["create", "patch", "update"];

/// How these permissions together do, for the Tiller of a namespace.
pub fn escalation(permissions: &BTreeSet<Permission>, tiller: &str) -> Option<&'static str> {
    let scopes: BTreeSet<&str> = permissions.iter().map(|permission| permission.namespace.as_str()).collect();
    scopes.into_iter().find_map(|scope| {
        let rules = rules_for(permissions.iter().filter(|one| ["", scope].contains(&one.namespace.as_str())));
        let relabels = |verb: &&str| Permission::new(verb, "", "namespaces", tiller).named(tiller).is_in(&rules, scope);
        let is_unguarded = ["patch", "update"].iter().any(relabels);
        as_cluster_admin(&rules, scope, true)
            .or(is_unguarded.then_some("may switch the guard off in its own namespace"))
    })
}

/// How `rules` do, if they do, when bound in `bound_in` or with an empty one in the whole cluster.
/// With `counts_kube_system`, rights in that namespace alone count too.
pub fn as_cluster_admin(rules: &[Value], bound_in: &str, counts_kube_system: bool) -> Option<&'static str> {
    let system = if counts_kube_system { "kube-system" } else { "" };
    let each = |verbs: &[&str], group: &str, resources: &[&str], namespace: &str| -> Vec<Permission> {
        let on = |resource| verbs.iter().map(move |verb| Permission::new(verb, group, resource, namespace));
        resources.iter().copied().flat_map(on).collect()
    };
    let on_all = |verbs: &[&str], group: &str, resources: &[&str], namespace: &str| {
        each(verbs, group, resources, namespace).iter().any(|one| one.is_in(rules, bound_in))
    };
    // One object is enough where whoever may change it can make anything of it.
    let on_any = |verbs: &[&str], group: &str, resources: &[&str], namespace: &str| {
        each(verbs, group, resources, namespace).iter().any(|one| {
            rules
                .iter()
                .any(|rule| one.clone().named(text(&rule["resourceNames"][0])).is_in(slice::from_ref(rule), bound_in))
        })
    };
    let on_one = |verb: &str, group: &str, resource: &str, namespace: &str, name: &str| {
        Permission::new(verb, group, resource, namespace).named(name).is_in(rules, bound_in)
    };
    let runs_pods = |namespace: &str| {
        WORKLOADS.iter().any(|(group, resources)| on_any(WRITE, group, resources, namespace))
            || on_any(&["create"], "", &["serviceaccounts/token"], namespace)
    };
    // A Secret of the right type is filled with any account's token.
    let reads_secrets = |namespace: &str| {
        let is_key =
            |name: &&str| name.starts_with("ca.") || name.contains("-token-") || name.starts_with("tillerguard-");
        let mut keys = rules.iter().flat_map(|rule| items(&rule["resourceNames"])).map(text).filter(is_key);
        keys.any(|name| ["get", "list", "watch"].iter().any(|verb| on_one(verb, "", "secrets", namespace, name)))
            || on_all(&["get", "list", "watch"], "", &["secrets"], namespace)
            || (on_all(&["create"], "", &["secrets"], namespace) && on_any(&["get"], "", &["secrets"], namespace))
    };
    let binds_built_in = |rule: &Value| {
        let names = items(&rule["resourceNames"]).iter().map(text);
        let mut mighty =
            names.filter(|name| ["admin", "edit"].contains(name) || name.starts_with("system:controller:"));
        mighty.any(|name| on_one("bind", RBAC, "clusterroles", system, name))
    };
    let ways = [
        ("may do anything", on_all(&["*"], "*", &["*"], "")),
        (
            "may bind or widen any role",
            on_one("bind", RBAC, "clusterroles", system, "cluster-admin")
                || rules.iter().any(binds_built_in)
                || on_any(&["escalate"], RBAC, &["clusterroles"], "")
                || on_any(&["escalate"], RBAC, &["roles"], system),
        ),
        (
            "may act as anyone",
            on_any(&["impersonate"], "", &["groups", "users"], "")
                || on_any(&["impersonate"], "", &["serviceaccounts"], system)
                || ["patch", "update"].iter().any(|verb| on_one(verb, "", "configmaps", system, "aws-auth"))
                || on_any(&["update", "patch"], "certificates.k8s.io", &["certificatesigningrequests/approval"], ""),
        ),
        ("may read the Secrets of kube-system", reads_secrets(system)),
        ("may run pods as any account in kube-system", runs_pods(system)),
        ("may run commands in any pod through its node", on_any(&["get", "create"], "", &["nodes/proxy"], "")),
        (
            "may change every new pod through a webhook",
            on_any(WRITE, "admissionregistration.k8s.io", &["mutatingwebhookconfigurations"], ""),
        ),
        (
            "may see or stop every write through a webhook",
            on_any(WRITE, "admissionregistration.k8s.io", &["validatingwebhookconfigurations"], ""),
        ),
        (
            "may take an API over",
            ["v1.", "v1.tillerguard.dev"]
                .iter()
                .any(|name| on_one("patch", "apiregistration.k8s.io", "apiservices", "", name)),
        ),
        (
            "may read every namespace's CA or act as tillerguard",
            reads_secrets(SYSTEM_NAMESPACE)
                || runs_pods(SYSTEM_NAMESPACE)
                || (bound_in == SYSTEM_NAMESPACE
                    && on_any(WRITE, "", &["configmaps", "secrets", "services"], bound_in)),
        ),
    ];
    ways.into_iter().find(|(_, is_open)| *is_open).map(|(way, _)| way)
}
