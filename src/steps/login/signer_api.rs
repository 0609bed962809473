//! Calls to the signer's ClientCertificate API.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::cluster::{Cluster, refusal_code};
use crate::finding::Command;
use crate::ledger::resource::{Access, CertificateStatus, ClientCertificate, Spec};
use crate::ledger::route::LedgerRoute;
use crate::names::SYSTEM_NAMESPACE;
use crate::pki::{Certificate, KeyAlgorithm, new_request};

const GIVE_BACK_TIMEOUT: Duration = Duration::from_secs(30);

/// Who we are to the signer, which CA serves, and how `held` stands if it is ours. Nothing is issued.
pub async fn preview(cluster: &Cluster, namespace: &str, held: Option<&Certificate>) -> Result<CertificateStatus> {
    let mut object = ClientCertificate::new(namespace, Spec::for_request(&new_request(KeyAlgorithm::P256)?.1, None));
    object.metadata.name = held.map(Certificate::serial).filter(|serial| serial.len() == 32);
    read_reply(cluster, namespace, create(&cluster.dry(), &object).await).await
}

pub fn authorities(preview: &CertificateStatus) -> Vec<u8> {
    preview.ca.clone().unwrap_or_default().0
}

/// Returns the certificate and what verifies Tiller, in PEM.
pub async fn obtain(
    cluster: &Cluster,
    namespace: &str,
    request: &str,
    lifetime: Option<Duration>,
) -> Result<(Vec<u8>, Vec<u8>)> {
    let object = ClientCertificate::new(
        namespace,
        Spec::for_request(request, lifetime.map(|lifetime| lifetime.as_secs().cast_signed())),
    );
    let status = read_reply(cluster, namespace, create(cluster, &object).await).await?;
    status
        .certificate
        .zip(status.ca)
        .map(|(certificate, ca)| (certificate.0, ca.0))
        .context("the signer's reply holds no certificate")
}

/// Frees a certificate's place. Returns why it keeps it, if asking again would not help.
pub async fn give_back(cluster: &Cluster, namespace: &str, certificate: &Certificate) -> Result<Option<String>> {
    let object = ClientCertificate::new(namespace, Spec::for_logout(certificate.serial()));
    let reply = tokio::time::timeout(GIVE_BACK_TIMEOUT, create(cluster, &object)).await;
    let Err(error) = reply.context("the signer did not answer")? else { return Ok(None) };
    let cause = match refusal_code(&error) {
        Some(400 | 403 | 404) => match LedgerRoute::open(cluster).await? {
            LedgerRoute::Signer => error.to_string(),
            LedgerRoute::Direct => "this cluster has no APIService for tillerguard".to_owned(),
        },
        _ => return Err(error),
    };
    Ok(Some(format!("the certificate keeps its place until {}, because {cause}", certificate.not_after)))
}

/// Someone whom RBAC refuses is asked for again as a viewer. If that is refused too, the first refusal counts.
async fn create(cluster: &Cluster, object: &ClientCertificate) -> Result<Value> {
    let create = async |access: Access| {
        let mut object = json!(object);
        object["kind"] = json!(access.kind().name);
        cluster.create(access.kind(), &object).await
    };
    let is_forbidden =
        |error: &anyhow::Error| refusal_code(error) == Some(403) && error.to_string().contains("forbidden");
    match create(Access::Full).await {
        Err(first) if is_forbidden(&first) => match create(Access::View).await {
            Err(second) if is_forbidden(&second) => Err(first),
            reply => reply,
        },
        reply => reply,
    }
}

async fn read_reply(cluster: &Cluster, namespace: &str, reply: Result<Value>) -> Result<CertificateStatus> {
    let error = match reply {
        Ok(reply) => return Ok(serde_json::from_value(reply["status"].clone())?),
        Err(error) => error,
    };
    let Some(code) = refusal_code(&error) else { return Err(error) };
    let advice = match (code, error.to_string()) {
        (403, message) if message.contains("forbidden") => {
            format!("Ask an admin of {namespace} to run: {}", Command::grant_to_you(namespace))
        }
        (404, _) if LedgerRoute::open(cluster).await? == LedgerRoute::Direct => {
            "Is tillerguard installed? If it has no APIService, add --via csr".into()
        }
        (503, _) => format!("The signer is not available. See: {}", Command::show_pods(SYSTEM_NAMESPACE)),
        _ => return Err(error.context(format!("no certificate for {namespace} ({code})"))),
    };
    Err(error.context(format!("no certificate for {namespace} ({code}). {advice}")))
}
