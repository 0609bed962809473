//! `login --check`. For every TLS fault Helm prints only "context deadline exceeded"; this names the cause.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use rustls::CertificateError;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::cluster::inventory::{is_serving, verifies_clients};
use crate::cluster::{Cluster, kinds, refusal_code};
use crate::finding::Command;
use crate::gate;
use crate::names::HELM_SELECTOR;
use crate::pki::{Certificate, Identity};
use crate::policy::{self, uses_our_certificates};
use crate::server::connect_tls;
use crate::steps::login::{Credentials, LoginLocation, helm, read_if_there, signer_api};
use crate::text::shell_word;
use crate::tiller::{self, GRPC_PORT};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct CheckVerdict {
    pub name: String,
    pub message: String,
}

fn cause(name: &str, message: impl Into<String>) -> anyhow::Error {
    CheckVerdict { name: name.into(), message: message.into() }.into()
}

/// The cause is named `ok` when nothing stands in the way.
pub async fn run(cluster: &Cluster, namespace: &str, home: &LoginLocation) -> Result<CheckVerdict> {
    match diagnose(cluster, namespace, home).await {
        Ok(user) => {
            Ok(CheckVerdict { name: "ok".into(), message: format!("the Tiller of {namespace} accepts you as {user}") })
        }
        Err(error) => error.downcast(),
    }
}

/// Looks for faults in the order in which Helm meets them. Returns the name by which Tiller knows the user.
async fn diagnose(cluster: &Cluster, namespace: &str, home: &LoginLocation) -> Result<String> {
    let login = format!("run {}", Command::login(namespace));
    let files = files_that_helm_reads(home).await?;
    let authorities = Certificate::all_from_pem(&files.ca).unwrap_or_default();
    let opens_in_helm = helm::finds_a_certificate(&files.certificate) && helm::finds_a_certificate(&files.ca);
    let is_whole = opens_in_helm && !authorities.is_empty() && !files.key.is_empty();
    let (Ok(certificate), true) = (files.certificate(), is_whole) else {
        return Err(cause("not-logged-in", format!("Helm's three files are missing or damaged: {login}")));
    };
    let identity = Identity::from_pem(&files.certificate, &files.key);
    let identity =
        identity.map_err(|_| cause("key-mismatch", format!("key.pem is not the key of cert.pem: {login}")))?;
    if certificate.not_after < Timestamp::now() {
        return Err(cause("expired", format!("your certificate expired at {}: {login}", certificate.not_after)));
    }

    let pod = ready_pod(cluster, namespace).await?;
    let stream = match cluster.port_forward(&pod, GRPC_PORT).await {
        Err(error) if refusal_code(&error) == Some(403) => return Err(no_right("port-forward", namespace)),
        opened => opened.context("could not open a port-forward")?,
    };
    let is_gated = policy::gate::is_in(&pod);
    if certificate.is_for_viewing() && !is_gated {
        let setup = Command::setup(namespace).words("--gate").without_identity();
        let message = format!(
            "your certificate is for looking through the gate, and this Tiller has none: ask an admin to run {setup}"
        );
        return Err(cause("no-gate", message));
    }
    let shaken = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake(stream, &authorities, &identity, is_gated)).await;
    match shaken.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok(None) => {}
        Ok(Some(refusal)) => return Err(refusal),
        Err(error) => return Err(explain(cluster, namespace, &pod, &files, &error).await),
    }

    if let Some(version) = helm::version_that_needs_flags().await {
        let file = |variable: &str, name: &str| {
            shell_word(
                &std::env::var(variable).ok().filter(|path| !path.is_empty()).unwrap_or(format!("{home}/{name}")),
            )
        };
        let message = format!(
            "your files work, but Helm {version} ignores the HELM_TLS_* variables. Use Helm 2.11 or later, or add to \
             each command: --tiller-namespace {namespace} --tls --tls-verify --tls-ca-cert {} --tls-cert {} --tls-key {}",
            file("HELM_TLS_CA_CERT", "ca.pem"),
            file("HELM_TLS_CERT", "cert.pem"),
            file("HELM_TLS_KEY", "key.pem"),
        );
        return Err(cause("helm-needs-flags", message));
    }
    let is_on =
        |name: &str| std::env::var(name).is_ok_and(|value| ["1", "t", "true"].contains(&value.to_lowercase().as_str()));
    let source = format!("run . {}", shell_word(&format!("{home}/env")));
    if !is_on("HELM_TLS_ENABLE") && !is_on("HELM_TLS_VERIFY") {
        return Err(cause(
            "tls-off-in-shell",
            format!("your files work, but TLS is not switched on in this shell: {source}"),
        ));
    }
    if std::env::var("TILLER_NAMESPACE").unwrap_or("kube-system".into()) != namespace {
        return Err(cause(
            "other-namespace-in-shell",
            format!("your files work, but TILLER_NAMESPACE sends Helm elsewhere: {source}"),
        ));
    }
    Ok(certificate.common_name().unwrap_or_default())
}

async fn files_that_helm_reads(home: &LoginLocation) -> Result<Credentials> {
    let mut files = home.read().await?;
    for (variable, file) in [
        ("HELM_TLS_KEY", &mut files.key),
        ("HELM_TLS_CERT", &mut files.certificate),
        ("HELM_TLS_CA_CERT", &mut files.ca),
    ] {
        if let Some(path) = std::env::var_os(variable).filter(|path| !path.is_empty()) {
            *file = read_if_there(&PathBuf::from(path))?;
        }
    }
    Ok(files)
}

async fn ready_pod(cluster: &Cluster, namespace: &str) -> Result<Value> {
    let pods = match cluster.list(kinds::POD.all_in(namespace).labelled(HELM_SELECTOR)).await {
        Err(error) if refusal_code(&error) == Some(403) => return Err(no_right("list pods", namespace)),
        pods => pods?,
    };
    let message =
        format!("{namespace} has no ready pod labelled {HELM_SELECTOR}: see {}", Command::show_pods(namespace));
    pods.into_iter().find(is_serving).ok_or_else(|| cause("no-ready-pod", message))
}

/// With TLS 1.3 a server's refusal arrives only at the first read, so this waits for gRPC's first byte. The gate
/// finishes every handshake, so there it makes a call, and returns the gate's refusal if there is one.
async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    authorities: &[Certificate],
    identity: &Identity,
    is_gated: bool,
) -> io::Result<Option<anyhow::Error>> {
    let mut stream = connect_tls(stream, authorities, Some(identity)).await?;
    if is_gated {
        let status = gate::try_call(stream).await.map_err(io::Error::other)?;
        return Ok(status.cause.map(|name| cause(&name, status.message)));
    }
    // If the server has hung up already, the read tells why.
    let _ = stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await;
    stream.read_u8().await.map(|_| None)
}

async fn explain(
    cluster: &Cluster,
    namespace: &str,
    pod: &Value,
    files: &Credentials,
    error: &io::Error,
) -> anyhow::Error {
    let tillers = tiller::find(&pod.into()).unwrap_or_default();
    if !uses_our_certificates(pod, &tillers) {
        if tillers.iter().any(verifies_clients) {
            return cause(
                "own-certificates",
                "this Tiller has certificates of its own, not tillerguard's: ask its owner for one",
            );
        }
        return cause(
            "not-hardened",
            format!(
                "this Tiller does not use tillerguard's certificates: see {}",
                Command::ours_in(namespace, "audit")
            ),
        );
    }
    let login = format!("run {}", Command::login(namespace));
    let preview = signer_api::preview(cluster, namespace, files.certificate().ok().as_ref()).await.ok();
    let knows_the_ca =
        preview.as_ref().is_some_and(|preview| files.shares_a_ca_with(&signer_api::authorities(preview)));
    let is_live = preview.as_ref().is_some_and(|preview| !preview.serial.is_empty() && !preview.revoked);
    let not_restarted = || {
        let state = if policy::gate::is_in(pod) {
            "the kubelet has not yet handed the gate its new certificate, which takes up to two minutes"
        } else {
            "Tiller has not restarted since its certificates changed"
        };
        cause("restart-pending", format!("{state}: see {}", Command::kubectl_in(namespace, "get events")))
    };
    let is_foreign = || {
        files.certificate().is_ok_and(|own| {
            !Certificate::all_from_pem(&files.ca).unwrap_or_default().iter().any(|ca| own.names_as_issuer(ca))
        })
    };
    match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::ExpiredContext { .. })) => not_restarted(),
        Some(rustls::Error::InvalidCertificate(_)) if knows_the_ca => not_restarted(),
        Some(rustls::Error::InvalidCertificate(_)) => {
            cause("other-ca", format!("ca.pem is another namespace's CA, or one that was replaced: {login}"))
        }
        Some(rustls::Error::AlertReceived(_)) if is_live => not_restarted(),
        Some(rustls::Error::AlertReceived(_)) if is_foreign() => {
            cause("other-ca", format!("cert.pem is from another namespace's CA: {login}"))
        }
        Some(rustls::Error::AlertReceived(_)) => {
            cause("revoked", format!("your certificate has been revoked. If you still have the right, {login}"))
        }
        _ => {
            cause("no-answer", format!("Tiller did not finish a handshake on port {GRPC_PORT} ({error}): see its log"))
        }
    }
}

fn no_right(verb: &str, namespace: &str) -> anyhow::Error {
    cause(
        "no-right",
        format!("you may not {verb} in {namespace}: ask its admin to run {}", Command::grant_to_you(namespace)),
    )
}
