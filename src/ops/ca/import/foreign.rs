//! Keys that must never become a namespace's CA.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;

use crate::ledger::namespace::{KIND_LABEL, NAMESPACE_LABEL, NamespaceId};
use crate::ops::ca::steps::REPLACED_KIND;
use crate::pki::{Certificate, Lineage};
use crate::server::secret;

/// With one of these, or a CA below it, a Helm certificate would open more than this namespace's Tiller.
pub fn refuse_foreign_keys(
    namespace: &NamespaceId,
    lineage: &Lineage,
    ours: &[Secret],
    authentication: &ConfigMap,
    of_server: Vec<Certificate>,
) -> Result<()> {
    let parse = |pem: &[u8]| Certificate::all_from_pem(pem).unwrap_or_default();
    let published = |key: &str| {
        authentication.data.as_ref().and_then(|data| data.get(key)).map(|pem| parse(pem.as_bytes())).unwrap_or_default()
    };
    let mut foreign = vec![
        ("the front-proxy CA".to_owned(), published("requestheader-client-ca-file")),
        ("the cluster CA".to_owned(), [published("client-ca-file"), of_server].concat()),
    ];
    // A CA that was replaced is no longer its namespace's, and may move to another.
    for other in ours.iter().filter(|other| other.labels().get(KIND_LABEL).is_none_or(|kind| kind != REPLACED_KIND)) {
        match (other.labels().get(NAMESPACE_LABEL), Lineage::from_files(&secret::files(other))) {
            (None, _) => foreign.push(("tillerguard's own serving CA".into(), parse(secret::file(other, "ca.crt")))),
            (Some(name), Ok(theirs)) if *name != namespace.name => {
                let is_above = |role: crate::pki::Role<'_>| {
                    theirs.certificates().any(|other| other.is_issued_by(role.certificate))
                };
                if lineage.roles().any(is_above)
                    && !lineage
                        .roles()
                        .any(|own| theirs.roles().any(|role| role.certificate.key_id() == own.certificate.key_id()))
                {
                    bail!(
                        "this CA has signed the CA of another namespace, {name}, whose clients could then open this \
                         Tiller: use a CA of its own"
                    );
                }
                foreign.push((
                    format!("the CA of another namespace, {name}"),
                    theirs.roles().map(|role| role.certificate.clone()).collect(),
                ));
            }
            _ => {}
        }
    }
    for (whose, certificates) in foreign {
        for (own, other) in lineage.certificates().flat_map(|own| certificates.iter().map(move |other| (own, other))) {
            if own.key_id() == other.key_id() || (!own.is_root() && own.is_issued_by(other)) {
                bail!(
                    "this is the key of {whose}, or of a CA below it, so a Helm certificate would open more than this \
                     Tiller: use a CA of its own"
                );
            }
        }
    }
    Ok(())
}
