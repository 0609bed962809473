//! `access`: who may log in to a Tiller, through which binding, and who holds a certificate.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::Serialize;

use super::{ledger, scope};
use crate::cluster::Cluster;
use crate::cluster::rbac::{AUTHENTICATED, Account, Rbac, RbacGrant};
use crate::ledger::record::Origin;
use crate::ledger::resource::{Access, CertificateStatus, ClientCertificate, GROUP};
use crate::plan::Console;
use crate::release::rights::Scope;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    /// The namespace of the Tiller that they have access to.
    pub namespace: String,
    pub kind: SubjectKind,
    /// The name that the API server knows them by: `system:serviceaccount:NS:NAME` for an account.
    pub name: String,
    pub may_log_in: bool,
    /// What a login would give them.
    pub access: Option<Access>,
    /// Whether they may list pods and port-forward, as Helm does.
    pub may_reach_tiller: bool,
    pub through: Vec<Way>,
    /// The groups that they are known to be in.
    pub groups: Vec<String>,
    pub live_certificates: usize,
    /// Their live certificates, and the records of those that were logged out and have not ended.
    pub certificates: Vec<HeldCertificate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
pub enum SubjectKind {
    Group,
    User,
    ServiceAccount,
    /// The clients that an imported CA signed before its import.
    Unrecorded,
}

#[derive(Debug, Serialize)]
pub struct Way {
    pub binding: String,
    pub role: String,
    pub access: Access,
    /// Set when the binding names a group of theirs, and not them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HeldCertificate {
    pub serial: String,
    pub not_after: Option<jiff::Timestamp>,
    pub logged_out: bool,
    pub view_only: bool,
    /// The gate does not check its holder's right.
    pub unreviewed: bool,
}

/// With no namespace, it looks at every one with a Tiller.
pub async fn list(cluster: &Cluster, namespace: Option<&str>, console: &dyn Console) -> Result<Vec<Holder>> {
    let certificates = ledger::certificates(cluster, namespace, console).await?;
    let namespaces = match namespace {
        Some(namespace) => [namespace.into()].into(),
        None => scope::every_namespace(cluster, &certificates).await?,
    };
    let rbac = Rbac::read(cluster, namespaces.iter().map(String::as_str)).await;
    let rbac =
        rbac.context("a list without every role and binding, the cluster-wide ones too, would leave people out")?;
    Ok(namespaces.iter().flat_map(|namespace| of_namespace(&rbac, namespace, &certificates)).collect())
}

/// `certificates` are oldest first.
pub fn of_namespace(rbac: &Rbac, namespace: &str, certificates: &[ClientCertificate]) -> Vec<Holder> {
    let mut grants = rbac.all_grants();
    grants.retain(|grant| grant.scope.covers(&Scope::namespace(namespace)));
    let access_by = |grant: &RbacGrant<'_>| {
        Access::ALL.into_iter().find(|access| grant.allows("create", GROUP, access.kind().plural, namespace))
    };
    let lets_in = |grant: &&RbacGrant<'_>| access_by(grant).is_some();
    let mut subjects: BTreeMap<(SubjectKind, String), Vec<&CertificateStatus>> =
        grants.iter().filter(lets_in).map(|grant| (subject_of(grant), Vec::new())).collect();
    for ClientCertificate { status, .. } in certificates.iter().filter(|found| found.namespace() == namespace) {
        if !status.revoked {
            let kind = if status.door == Origin::Import { SubjectKind::Unrecorded } else { kind_of(&status.username) };
            subjects.entry((kind, status.username.clone())).or_default().push(status);
        }
    }
    let holder = |((kind, name), held): ((SubjectKind, String), Vec<&CertificateStatus>)| {
        let groups = groups_of(kind, &name, &held);
        let applies = |grant: &&RbacGrant<'_>| match subject_of(grant) {
            (SubjectKind::Group, group) => groups.contains(&group),
            subject => subject.0 == kind && subject.1 == name,
        };
        let own: Vec<&RbacGrant<'_>> = grants.iter().filter(applies).collect();
        let may = |verb: &str, resource: &str| own.iter().any(|grant| grant.allows(verb, "", resource, namespace));
        let way = |grant: &RbacGrant<'_>| {
            let group = Some(subject_of(grant).1).filter(|subject| *subject != name);
            Some(Way { binding: grant.binding_text(), role: grant.role_text(), access: access_by(grant)?, group })
        };
        let through: Vec<Way> = own.iter().copied().filter_map(way).collect();
        let entry = |status: &&CertificateStatus| HeldCertificate {
            serial: status.serial.clone(),
            not_after: status.not_after,
            logged_out: status.is_logged_out(),
            view_only: status.view_only,
            unreviewed: status.unreviewed,
        };
        Holder {
            namespace: namespace.to_owned(),
            may_log_in: !through.is_empty(),
            access: Access::ALL.into_iter().find(|access| through.iter().any(|way| way.access == *access)),
            may_reach_tiller: may("list", "pods")
                && (may("create", "pods/portforward") || may("create", "*/portforward")),
            through,
            live_certificates: held.iter().filter(|status| !status.is_logged_out()).count(),
            certificates: held.iter().map(entry).collect(),
            groups: groups.iter().cloned().collect(),
            kind,
            name,
        }
    };
    subjects.into_iter().map(holder).collect()
}

fn subject_of(grant: &RbacGrant<'_>) -> (SubjectKind, String) {
    match grant.username() {
        Some(username) => (kind_of(&username), username),
        None => (SubjectKind::Group, grant.subject().name.clone()),
    }
}

fn account_of(username: &str) -> Option<Account<'_>> {
    let (namespace, name) = username.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    Some(Account { namespace, name })
}

fn kind_of(username: &str) -> SubjectKind {
    account_of(username).map_or(SubjectKind::User, |_| SubjectKind::ServiceAccount)
}

/// Kubernetes keeps no list of a group's members, so a person's are those of their last request.
fn groups_of(kind: SubjectKind, name: &str, held: &[&CertificateStatus]) -> BTreeSet<String> {
    let mut groups: BTreeSet<String> = held.last().iter().flat_map(|status| status.groups.clone()).collect();
    match kind {
        SubjectKind::Group => groups.extend([name, AUTHENTICATED].map(str::to_owned)),
        SubjectKind::User => groups.extend([AUTHENTICATED.to_owned()]),
        SubjectKind::ServiceAccount => groups.extend(account_of(name).iter().flat_map(Account::groups)),
        SubjectKind::Unrecorded => {}
    }
    groups
}
