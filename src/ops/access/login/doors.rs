//! Asking for a certificate, through either door. Both return it and what verifies Tiller, in PEM.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::cluster::{Cluster, kinds, name_of, refusal_code, wait_for};
use crate::json::{items, text};
use crate::ledger::resource::{CertificateStatus, ClientCertificate, NO_BACKUP_LABEL, SIGNER_PREFIX, Spec};
use crate::pki::{Certificate, KeyAlgorithm, bundle, new_request};
use crate::plan::Console;

/// The least that the API server lets a CertificateSigningRequest ask for.
const SHORTEST_BY_CSR: Duration = Duration::from_mins(10);
const GIVE_BACK_TIMEOUT: Duration = Duration::from_secs(30);

/// Who we are to the signer, which CA serves, and how `held` stands if it is ours. Nothing is issued.
pub async fn preview(cluster: &Cluster, namespace: &str, held: Option<&Certificate>) -> Result<CertificateStatus> {
    let mut object = ClientCertificate::new(namespace, Spec::for_request(&new_request(KeyAlgorithm::P256)?.1, None));
    object.metadata.name = held.map(Certificate::serial).filter(|serial| serial.len() == 32);
    read_reply(namespace, cluster.try_out(kinds::CLIENT_CERTIFICATE, &json!(object)).await)
}

pub fn authorities(preview: &CertificateStatus) -> Vec<u8> {
    preview.ca.clone().unwrap_or_default().0
}

pub async fn through_api(
    cluster: &Cluster,
    namespace: &str,
    request: &str,
    lifetime: Option<Duration>,
) -> Result<(Vec<u8>, Vec<u8>)> {
    let object = ClientCertificate::new(
        namespace,
        Spec::for_request(request, lifetime.map(|lifetime| lifetime.as_secs().cast_signed())),
    );
    let status = read_reply(namespace, cluster.create(kinds::CLIENT_CERTIFICATE, &json!(object)).await)?;
    status
        .certificate
        .zip(status.ca)
        .map(|(certificate, ca)| (certificate.0, ca.0))
        .context("the signer's reply holds no certificate")
}

/// Frees a certificate's place. Returns why it keeps it, if asking again would not help.
pub async fn give_back(cluster: &Cluster, namespace: &str, certificate: &Certificate) -> Result<Option<String>> {
    let object = json!(ClientCertificate::new(namespace, Spec::for_logout(certificate.serial())));
    let reply = tokio::time::timeout(GIVE_BACK_TIMEOUT, cluster.create(kinds::CLIENT_CERTIFICATE, &object)).await;
    let Err(error) = reply.context("the signer did not answer")? else { return Ok(None) };
    let cause = match refusal_code(&error) {
        Some(400) if error.to_string().contains("unknown field") => "this signer is from before logout".to_owned(),
        Some(400 | 403) => error.to_string(),
        Some(404) if error.to_string().contains("namespace") => error.to_string(),
        Some(404) => "this cluster has no APIService for tillerguard".to_owned(),
        _ => return Err(error),
    };
    Ok(Some(format!("the certificate keeps its place until {}, because {cause}", certificate.not_after)))
}

/// Whether a CertificateSigningRequest can be made here, and whether it can ask for a lifetime.
pub async fn csr_takes_a_lifetime(cluster: &Cluster, lifetime: Option<Duration>) -> Result<bool> {
    ensure!(
        lifetime.is_none_or(|lifetime| lifetime >= SHORTEST_BY_CSR),
        "a CertificateSigningRequest can't ask for less than 600 s: give --lifetime 10m or more, or leave --via out"
    );
    let version = cluster.minor_version().await?;
    ensure!(version >= 19, "the CSR door is off: it needs Kubernetes 1.19, and this is 1.{version}. Leave --via out");
    ensure!(
        lifetime.is_none() || version >= 22,
        "a CSR can ask for a lifetime only from Kubernetes 1.22: leave --lifetime out"
    );
    Ok(version >= 22)
}

fn read_reply(namespace: &str, reply: Result<serde_json::Value>) -> Result<CertificateStatus> {
    let error = match reply {
        Ok(reply) => return Ok(serde_json::from_value(reply["status"].clone())?),
        Err(error) => error,
    };
    let Some(code) = refusal_code(&error) else { return Err(error) };
    let advice = match (code, error.to_string()) {
        (403, message) if message.contains("forbidden") => {
            format!("Ask an admin of {namespace} to run: tillerguard grant -n {namespace} --user YOUR_NAME")
        }
        (404, message) if !message.contains("namespace") => {
            "Is tillerguard installed? If it has no APIService, add --via csr".into()
        }
        (503, _) => "The signer is not available. See: kubectl -n tillerguard-system get pods".into(),
        _ => return Err(error.context(format!("no certificate for {namespace} ({code})"))),
    };
    Err(error.context(format!("no certificate for {namespace} ({code}). {advice}")))
}

pub async fn through_csr(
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
    let advice = || {
        format!(
            "could not make the request; a cluster administrator can allow it with: tillerguard grant -n {namespace} \
             --via csr"
        )
    };
    let created = cluster.create(kinds::CSR, &csr).await.with_context(advice)?;
    let name = name_of(&created);
    console.note(&format!(
        "Waiting for request {name}. If it is not approved at once, an approver must run: kubectl certificate approve \
         {name}"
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
