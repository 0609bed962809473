//! Asking for a certificate with a CertificateSigningRequest.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::cluster::{Cluster, kinds, name_of, wait_for};
use crate::finding::Command;
use crate::json::{items, text};
use crate::ledger::resource::{NO_BACKUP_LABEL, SIGNER_PREFIX};
use crate::pki::{Certificate, bundle};
use crate::plan::Console;

/// The least that the API server lets a CertificateSigningRequest ask for.
const SHORTEST_LIFETIME: Duration = Duration::from_mins(10);

/// Whether a CertificateSigningRequest can be made here, and whether it can ask for a lifetime.
pub async fn takes_a_lifetime(cluster: &Cluster, lifetime: Option<Duration>) -> Result<bool> {
    ensure!(
        lifetime.is_none_or(|lifetime| lifetime >= SHORTEST_LIFETIME),
        "a CertificateSigningRequest can't ask for less than 600 s: give --lifetime 10m or more, or leave --via out"
    );
    let version = cluster.minor_version().await?;
    ensure!(version >= 19, "--via csr needs Kubernetes 1.19, and this is 1.{version}. Leave --via out");
    ensure!(
        lifetime.is_none() || version >= 22,
        "a CSR can ask for a lifetime only from Kubernetes 1.22: leave --lifetime out"
    );
    Ok(version >= 22)
}

/// Returns the certificate and what verifies Tiller, in PEM.
pub async fn obtain(
    cluster: &Cluster,
    console: &dyn Console,
    namespace: &str,
    request: &str,
    lifetime: Option<Duration>,
    timeout: Duration,
) -> Result<(Vec<u8>, Vec<u8>)> {
    let spec = json!({
        "signerName": format!("{SIGNER_PREFIX}{namespace}"), "request": BASE64_STANDARD.encode(request),
        "usages": ["client auth", "digital signature"],
        "expirationSeconds": lifetime.map(|lifetime| lifetime.as_secs().min(1 << 30)),
    });
    let mut csr = kinds::CSR.object("", "", json!({"spec": spec}));
    csr["metadata"]["generateName"] = json!(format!("tillerguard-{namespace}-"));
    csr["metadata"]["labels"] = json!({NO_BACKUP_LABEL: "true"});
    let grant = Command::grant_to_you(namespace).words("--via csr");
    let advice = || format!("could not make the request; a cluster administrator can allow it with: {grant}");
    let created = cluster.create(kinds::CSR, &csr).await.with_context(advice)?;
    let name = name_of(&created);
    console.note(&format!(
        "Waiting for request {name}. If it is not approved at once, an approver must run: {}",
        Command::kubectl("certificate approve").arg(name).without_identity()
    ));

    let mut issued = Vec::new();
    wait_for(&format!("request {name} to be approved and signed"), timeout, async || {
        let csr = cluster.get(kinds::CSR, "", name).await?.with_context(|| format!("request {name} was deleted"))?;
        if let Some(end) =
            items(&csr["status"]["conditions"]).iter().find(|held| held["type"] == "Denied" || held["type"] == "Failed")
        {
            bail!("request {name}: {}: {}", text(&end["type"]), text(&end["message"]));
        }
        issued = Certificate::all_from_pem(BASE64_STANDARD.decode(text(&csr["status"]["certificate"]))?)?;
        Ok(!issued.is_empty())
    })
    .await?;
    Ok((bundle(&issued[..1]).into(), bundle(&issued[1..]).into()))
}
