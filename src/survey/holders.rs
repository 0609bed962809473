//! Who can command a Tiller, through which binding, and who holds a certificate.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::Serialize;

use super::exposure::TillerExposure;
use super::stored_logins;
use crate::cluster::Cluster;
use crate::cluster::rbac::{AUTHENTICATED, Account, Rbac, RbacGrant};
use crate::ledger::record::Origin;
use crate::ledger::resource::{Access, CertificateStatus, ClientCertificate, GROUP};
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
    /// Whether they may port-forward to a pod of Tiller's.
    pub may_reach_tiller: bool,
    pub through: Vec<AccessBinding>,
    /// The ways by which they have Tiller's rights, or its releases, with no certificate.
    pub without_login: Vec<Bypass>,
    /// The groups that they are known to be in.
    pub groups: Vec<String>,
    pub live_certificates: usize,
    /// Their live certificates, and the records of those that were logged out and have not ended.
    pub certificates: Vec<HeldCertificate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
pub enum SubjectKind {
    /// Every pod that can dial a Tiller which asks for no certificate.
    Anyone,
    Group,
    User,
    ServiceAccount,
    /// The clients that an imported CA signed before its import.
    Unrecorded,
}

#[derive(Debug, Serialize)]
pub struct AccessBinding {
    pub binding: String,
    pub role: String,
    pub access: Access,
    /// Set when the binding names a group of theirs, and not them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Bypass {
    pub how: &'static str,
    /// `None` where it takes no right.
    pub binding: Option<String>,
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
    /// The Secret that `login --secret` wrote it to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

pub async fn of_tillers(
    cluster: &Cluster,
    exposures: &[TillerExposure],
    certificates: &[ClientCertificate],
) -> Result<Vec<Holder>> {
    let namespaces: BTreeSet<&str> = exposures.iter().map(|exposure| exposure.namespace.as_str()).collect();
    let rbac = Rbac::read(cluster, namespaces.iter().copied()).await;
    let rbac =
        rbac.context("a list without every role and binding, the cluster-wide ones too, would leave people out")?;
    let mut holders: Vec<Holder> =
        exposures.iter().flat_map(|exposure| of_namespace(&rbac, exposure, certificates)).collect();
    let logins = stored_logins::find(cluster, &namespaces).await;
    for held in holders.iter_mut().flat_map(|holder| &mut holder.certificates) {
        held.secret = logins.iter().find(|login| login.serial == held.serial).map(|login| login.secret.clone());
    }
    Ok(holders)
}

/// `certificates` are oldest first.
pub fn of_namespace(rbac: &Rbac, exposure: &TillerExposure, certificates: &[ClientCertificate]) -> Vec<Holder> {
    let namespace = exposure.namespace.as_str();
    let mut grants = rbac.all_grants();
    grants.retain(|grant| grant.scope.covers(&Scope::namespace(namespace)));
    let access_by = |grant: &RbacGrant<'_>| {
        Access::ALL.into_iter().find(|access| grant.allows("create", GROUP, access.kind().plural, namespace))
    };
    let lets_in = |grant: &&RbacGrant<'_>| access_by(grant).is_some() || exposure.bypass(grant).is_some();
    let mut subjects: BTreeMap<(SubjectKind, String), Vec<&CertificateStatus>> =
        grants.iter().filter(lets_in).map(|grant| (subject_of(grant), Vec::new())).collect();
    subjects.extend(exposure.is_open_to_any_pod.then(|| ((SubjectKind::Anyone, "any pod".to_owned()), Vec::new())));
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
        let bypass =
            |grant: &&RbacGrant<'_>| Some(Bypass { how: exposure.bypass(grant)?, binding: Some(grant.binding_text()) });
        let dials = (kind == SubjectKind::Anyone).then_some(Bypass { how: "may dial Tiller", binding: None });
        let way = |grant: &RbacGrant<'_>| {
            let group = Some(subject_of(grant).1).filter(|subject| *subject != name);
            Some(AccessBinding {
                binding: grant.binding_text(),
                role: grant.role_text(),
                access: access_by(grant)?,
                group,
            })
        };
        let through: Vec<AccessBinding> = own.iter().copied().filter_map(way).collect();
        let entry = |status: &&CertificateStatus| HeldCertificate {
            serial: status.serial.clone(),
            not_after: status.not_after,
            logged_out: status.is_logged_out(),
            view_only: status.view_only,
            unreviewed: status.unreviewed,
            secret: None,
        };
        Holder {
            namespace: namespace.to_owned(),
            may_log_in: !through.is_empty(),
            access: Access::ALL.into_iter().find(|access| through.iter().any(|way| way.access == *access)),
            may_reach_tiller: dials.is_some() || own.iter().any(|grant| exposure.is_reached_by(grant)),
            through,
            without_login: dials.into_iter().chain(own.iter().filter_map(bypass)).collect(),
            live_certificates: held.iter().filter(|status| !status.is_logged_out()).count(),
            certificates: held.iter().map(entry).collect(),
            groups: groups.iter().cloned().collect(),
            kind,
            name,
        }
    };
    subjects.into_iter().map(holder).collect()
}

impl Holder {
    /// The most that they can do.
    pub fn access_text(&self) -> String {
        match self.access {
            Some(Access::Full) => Access::Full.to_string(),
            _ if !self.without_login.is_empty() => "without login".into(),
            access => access.map_or("none".into(), |access| access.to_string()),
        }
    }

    pub fn certificates_text(&self) -> String {
        let logged_out =
            self.certificates.iter().filter(|held| held.logged_out).filter_map(|held| held.not_after).max();
        let secrets =
            self.certificates.iter().filter_map(|held| Some(format!("one in Secret {}", held.secret.as_ref()?)));
        let logged_out = logged_out.map(|end| format!("and logged out until {end}"));
        [self.live_certificates.to_string()].into_iter().chain(secrets).chain(logged_out).collect::<Vec<_>>().join(", ")
    }

    /// The bindings that let them log in, and unless those give them everything, those that let them go without.
    pub fn ways_text(&self) -> String {
        let logins = self.through.iter().map(|AccessBinding { binding, group, .. }| match group {
            Some(group) => format!("{binding} (as {group})"),
            None => binding.clone(),
        });
        let others = self.without_login.iter().filter(|_| self.access != Some(Access::Full));
        let others = others.map(|Bypass { how, binding }| match binding {
            Some(binding) => format!("{binding} ({how})"),
            None => format!("the network ({how})"),
        });
        logins.chain(others).reduce(|all, way| format!("{all}, {way}")).unwrap_or("nothing".into())
    }
}

fn subject_of(grant: &RbacGrant<'_>) -> (SubjectKind, String) {
    match grant.username() {
        Some(username) => (kind_of(&username), username),
        None => (SubjectKind::Group, grant.subject().name.clone()),
    }
}

fn kind_of(username: &str) -> SubjectKind {
    Account::of_username(username).map_or(SubjectKind::User, |_| SubjectKind::ServiceAccount)
}

/// Kubernetes keeps no list of a group's members, so a person's are those of their last request.
fn groups_of(kind: SubjectKind, name: &str, held: &[&CertificateStatus]) -> BTreeSet<String> {
    let mut groups: BTreeSet<String> = held.last().iter().flat_map(|status| status.groups.clone()).collect();
    match kind {
        SubjectKind::Group => groups.extend([name, AUTHENTICATED].map(str::to_owned)),
        SubjectKind::User => groups.extend([AUTHENTICATED.to_owned()]),
        SubjectKind::ServiceAccount => groups.extend(Account::of_username(name).iter().flat_map(Account::groups)),
        SubjectKind::Anyone | SubjectKind::Unrecorded => {}
    }
    groups
}
