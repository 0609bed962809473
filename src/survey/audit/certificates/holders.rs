//! Certificates that have outlived their holder's right to them.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::cluster::inventory::TillerWorkload;
use crate::cluster::rbac::Rbac;
use crate::cluster::{Cluster, kinds};
use crate::finding::{Command, Finding, ObjectRef, Rule};
use crate::ledger::resource::{Access, ClientCertificate};
use crate::policy::gate;
use crate::survey::exposure::TillerExposure;
use crate::survey::holders::{self, HeldCertificate, SubjectKind};

/// `certificates` are those that have not ended, oldest first.
pub async fn without_right(
    cluster: &Cluster,
    certificates: &[ClientCertificate],
    tillers: &[TillerWorkload],
) -> Result<Vec<Finding>> {
    let live = certificates.iter().filter(|found| !found.status.revoked);
    let namespaces: BTreeSet<&str> = live.map(ClientCertificate::namespace).collect();
    if namespaces.is_empty() {
        return Ok(Vec::new());
    }
    let rbac = Rbac::read(cluster, namespaces.iter().copied()).await?;
    let mut findings = Vec::new();
    let exposures = namespaces.iter().map(|namespace| TillerExposure::of(namespace, &[], false));
    for holder in exposures.flat_map(|exposure| holders::of_namespace(&rbac, &exposure, certificates)) {
        let (namespace, name) = (&holder.namespace, &holder.name);
        let mut pods =
            tillers.iter().filter(|tiller| tiller.namespace() == namespace).flat_map(|tiller| &tiller.pods).peekable();
        let is_gated = pods.peek().is_some() && pods.all(gate::is_in);
        let works = |held: &&HeldCertificate| !held.view_only && (!is_gated || (held.unreviewed && !held.logged_out));
        let Some(end) = holder.certificates.iter().filter(works).filter_map(|held| held.not_after).max() else {
            continue;
        };
        if holder.access == Some(Access::Full) || holder.kind == SubjectKind::Unrecorded {
            continue;
        }
        // An authorizer beside RBAC, as a cloud's, may give the right. Not every auditor may ask.
        let review = cluster.may_other(name, &holder.groups, "create", kinds::CLIENT_CERTIFICATE, namespace, "").await;
        if !review.unwrap_or(false) {
            let right = if holder.may_log_in { "may only look" } else { "has no right to log in" };
            findings.push(Finding::warning(
                Rule::CertificateWithoutRight,
                ObjectRef::namespace(namespace),
                format!("{name} {right}, but has a certificate that works until {end}"),
                Command::ours_in(namespace, "revoke").pair("--user", name),
            ));
        }
    }
    Ok(findings)
}
