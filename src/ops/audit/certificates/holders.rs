//! Certificates that have outlived their holder's right to them.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::cluster::rbac::Rbac;
use crate::cluster::{Cluster, kinds};
use crate::ledger::resource::ClientCertificate;
use crate::ops::access::holders::{self, SubjectKind};
use crate::ops::audit::report::Risk;
use crate::text::shell_word;

/// `certificates` are those that have not ended, oldest first.
pub async fn without_right(cluster: &Cluster, certificates: &[ClientCertificate]) -> Result<Vec<Risk>> {
    let live = certificates.iter().filter(|found| !found.status.revoked);
    let namespaces: BTreeSet<&str> = live.map(ClientCertificate::namespace).collect();
    if namespaces.is_empty() {
        return Ok(Vec::new());
    }
    let rbac = Rbac::read(cluster, namespaces.iter().copied()).await?;
    let mut risks = Vec::new();
    for holder in namespaces.iter().flat_map(|namespace| holders::of_namespace(&rbac, namespace, certificates)) {
        let (namespace, name) = (&holder.namespace, &holder.name);
        let Some(end) = holder.certificates.iter().filter_map(|held| held.not_after).max() else { continue };
        if holder.may_log_in || holder.kind == SubjectKind::Unrecorded {
            continue;
        }
        // An authorizer beside RBAC, as a cloud's, may give the right. Not every auditor may ask.
        let review = cluster.may_other(name, &holder.groups, "create", kinds::CLIENT_CERTIFICATE, namespace, "").await;
        if !review.unwrap_or(false) {
            risks.push(Risk::warning(
                "certificate-without-right",
                format!("Namespace {namespace}"),
                format!("{name} has no right to log in, but has a certificate that works until {end}"),
                format!("tillerguard revoke -n {namespace} --user={}", shell_word(name)),
            ));
        }
    }
    Ok(risks)
}
