//! Bindings of an account that no Tiller runs as any more.

use std::collections::BTreeMap;

use super::report::{AuditReport, Check, ONCE_UNUSED};
use super::snapshot::AuditSnapshot;
use crate::cluster::rbac::{Rbac, RbacGrant};
use crate::cluster::{kinds, label, refusal_code};
use crate::finding::{Finding, Fix, ObjectRef, Rule};
use crate::names::{RETIRED_LABEL, is_dns_label};
use crate::policy::Mode;
use crate::release::rights::Scope;
use crate::survey::former_accounts;
use crate::tiller::service_account;

pub async fn check(snapshot: &AuditSnapshot, report: &mut AuditReport) {
    if !snapshot.has_every_tiller {
        return;
    }
    let left = left_namespaces(snapshot).await;
    let rbac = if left.is_empty() {
        Rbac::read(&snapshot.cluster, []).await
    } else {
        let scopes = left.keys().map(|name| Scope::namespace(name)).chain([Scope::Cluster]).collect();
        Rbac::read_widely(&snapshot.cluster, &scopes).await
    };
    // Where nothing shows that there ever was a Tiller, an auditor needs no right to RBAC.
    if left.is_empty() && rbac.as_ref().is_err_and(|error| refusal_code(error) == Some(403)) {
        return;
    }
    let Some(rbac) = report.known("what former accounts may do", rbac) else { return };
    let mut grants: Vec<RbacGrant<'_>> =
        left.iter().flat_map(|(namespace, noted)| former_accounts::grants(&rbac, namespace, noted)).collect();
    let is_deserted = |grant: &RbacGrant<'_>| {
        grant.account().is_some_and(|(namespace, name)| {
            // In repair mode the account is there for the next `helm init`.
            let is_awaited = snapshot.namespace(namespace).is_some_and(|found| found.settings.mode == Mode::Repair);
            snapshot.scope().include(namespace)
                && !left.contains_key(namespace)
                && !is_awaited
                && former_accounts::is_named_for_tiller(name)
        }) && grant.as_cluster_admin(true).is_some()
    };
    grants.extend(rbac.all_grants().into_iter().filter(is_deserted));
    let findings: Vec<Finding> = grants.iter().filter_map(|grant| finding(snapshot, grant)).collect();
    for namespace in left.keys() {
        report.record(Check::NoBindingIsLeft, namespace, findings.iter().all(|one| one.object.namespace != *namespace));
    }
    report.findings.extend(findings);
}

/// The retired namespaces, each with the account that is noted on it. An audit of one namespace also covers the one that
/// its Tiller came from.
async fn left_namespaces(snapshot: &AuditSnapshot) -> BTreeMap<String, String> {
    let mut left = BTreeMap::new();
    for (name, namespace) in snapshot.namespaces.iter().flatten() {
        if namespace.settings.is_retired {
            left.insert(name.clone(), namespace.former_account.clone());
        }
        let origin = &namespace.moved_from;
        if is_dns_label(origin)
            && !snapshot.scope().include(origin)
            && let Ok(Some(object)) = snapshot.cluster.get(kinds::NAMESPACE, "", origin).await
            && label(&object, RETIRED_LABEL) == "true"
        {
            left.insert(origin.clone(), former_accounts::noted(&object).to_owned());
        }
    }
    left
}

/// `None` while a Tiller has the account, since that Tiller's findings cover it.
fn finding(snapshot: &AuditSnapshot, grant: &RbacGrant<'_>) -> Option<Finding> {
    let (namespace, name) = grant.account()?;
    let tillers = snapshot.tillers.iter().filter(|found| found.namespace() == namespace);
    if tillers.flat_map(|found| found.pods.iter().chain([found.template()])).any(|pod| service_account(pod) == name) {
        return None;
    }
    let object = ObjectRef::new("ServiceAccount", namespace, name);
    let fix = Fix::after(ONCE_UNUSED, grant.unbind_command());
    let message = |rights: &str| format!("no Tiller runs as it, but any pod that does {rights}: {}", grant.describe());
    Some(match grant.as_cluster_admin(true) {
        Some(way) => Finding::error(Rule::LeftoverBinding, object, message(way), fix),
        None => Finding::warning(Rule::LeftoverBinding, object, message("has Tiller's rights"), fix),
    })
}
