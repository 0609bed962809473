//! The second door: CertificateSigningRequests with `signerName: tillerguard.dev/NS`.

mod queue;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest as Csr, CertificateSigningRequestCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use tokio::time::Instant;

use self::queue::{OpenRequest, Queue, RECHECK_GAP};
use super::front_proxy::User;
use super::in_cluster::InCluster;
use super::issue::{AccessQuery, Backend, Order, existing_namespace, issue, refuse_restored};
use crate::cluster::{Cluster, kinds, refusal_code};
use crate::ledger::record::Origin;
use crate::ledger::resource::{Access, SIGNER_PREFIX};
use crate::names::is_dns_label;
use crate::pki::{Serial, VerifiedRequest};
use crate::server::Refusal;
use crate::server::{Mirror, within_timeout};
use crate::text::explain;

const AT_ONCE: usize = 8;

/// Approves and signs our CSRs for ever. Returns only on a server that is too old to have them.
pub async fn maintain(signer: Arc<InCluster>) {
    let cluster = Cluster::new(signer.client.clone());
    loop {
        match within_timeout(cluster.minor_version()).await {
            // On 1.17 there are no signer names, and the cluster CA would sign whatever we approved.
            Ok(..19) => return tracing::info!("CertificateSigningRequests are not signed: that needs Kubernetes 1.19"),
            Ok(_) => break,
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
    let api = Api::<Csr>::all(signer.client.clone());
    let mut open = Mirror::spawn("csrs", api.clone(), Config::default(), |csr| {
        let (version, requester) = (csr.resource_version()?, csr.spec.username.clone().unwrap_or_default());
        is_open(csr).then_some(OpenRequest { version, requester })
    });
    let mut queue = Queue::default();
    loop {
        let due = open.read(|all| queue.take_due(all, Instant::now())).unwrap_or_default();
        if due.is_empty() {
            tokio::select! { () = open.changed() => {}, () = tokio::time::sleep(RECHECK_GAP) => {} }
        }
        let (signer, api) = (&signer, &api);
        let work = futures::stream::iter(due).for_each_concurrent(AT_ONCE, |name| async move {
            match within_timeout(handle(signer, api, &name)).await {
                // A conflict means that the other replica has done the work.
                Err(error) if refusal_code(&error) != Some(409) => {
                    tracing::warn!(csr = name, error = explain(&error), "could not handle a request; trying again")
                }
                _ => {}
            }
        });
        work.await;
    }
}

/// Whether a CSR names our signer, and is neither denied, failed nor signed.
fn is_open(csr: &Csr) -> bool {
    csr.spec.signer_name.starts_with(SIGNER_PREFIX)
        && !has(csr, "Denied")
        && !has(csr, "Failed")
        && csr.status.as_ref().is_none_or(|status| status.certificate.is_none())
}

fn has(csr: &Csr, condition: &str) -> bool {
    csr.status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten())
        .any(|held| held.type_ == condition && held.status == "True")
}

async fn handle(signer: &InCluster, api: &Api<Csr>, name: &str) -> Result<()> {
    let Some(mut csr) = api.get_opt(name).await?.filter(is_open) else { return Ok(()) };
    match sign(signer, &mut csr).await {
        Ok(None) => return Ok(()),
        Ok(Some(pem)) => csr.status.get_or_insert_default().certificate = Some(ByteString(pem.into())),
        Err(error) => {
            let refusal: Refusal = error.downcast()?;
            tracing::warn!(csr = name, user = csr.spec.username, reason = refusal.message, "refused a request");
            refusal.count(Origin::Csr.into());
            add_condition(&mut csr, "Failed", refusal.reason(), &refusal.message);
        }
    }
    save(signer, &csr, "status").await.map(drop)
}

/// The certificate, followed by what verifies Tiller. `None` while the request waits for approval.
async fn sign(signer: &InCluster, csr: &mut Csr) -> Result<Option<String>> {
    refuse_restored(&csr.metadata)?;
    let spec = csr.spec.clone();
    let namespace = spec.signer_name.strip_prefix(SIGNER_PREFIX).filter(|name| is_dns_label(name));
    let namespace =
        namespace.ok_or_else(|| Refusal::bad_request(format!("signerName must be {SIGNER_PREFIX}NAMESPACE")))?;
    let request =
        VerifiedRequest::from_pem(&spec.request.0).map_err(|error| Refusal::bad_request(error.to_string()))?;
    let is_for_a_client =
        |usage: &&String| ["client auth", "digital signature", "key encipherment"].contains(&usage.as_str());
    if let Some(usage) = spec.usages.iter().flatten().find(|usage| !is_for_a_client(usage)) {
        return Err(Refusal::bad_request(format!("usage {usage:?} is not given: ask for client auth")).into());
    }
    let name = spec.username.filter(|name| !name.is_empty() && name != "system:anonymous");
    let name = name.ok_or_else(|| Refusal::bad_request("an anonymous request gets no certificate"))?;
    let user =
        User { name, uid: spec.uid, groups: spec.groups.unwrap_or_default(), extra: spec.extra.unwrap_or_default() };
    let namespace = existing_namespace(signer, namespace).await?;

    if !has(csr, "Approved") {
        if !signer.is_allowed(&user, AccessQuery::to_log_in(Access::Full, &namespace.name)).await? {
            return Ok(None);
        }
        let mut approved = csr.clone();
        add_condition(
            &mut approved,
            "Approved",
            "HasTheRight",
            "The requester may create clientcertificates in this namespace",
        );
        *csr = save(signer, &approved, "approval").await?;
    }
    let order = Order {
        namespace: &namespace,
        user: &user,
        request: &request,
        lifetime: spec.expiration_seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs().into())),
        // Both replicas arrive at the same serial, so only one of their certificates is recorded and returned.
        serial: Serial::derived_from(&csr.uid().context("the request has no UID")?),
        name: None,
        door: Origin::Csr,
        access: Access::Full,
    };
    let issued = issue(signer, &order).await?;
    Ok(Some(issued.record.certificate + &issued.authorities))
}

fn add_condition(csr: &mut Csr, type_: &str, reason: &str, message: &str) {
    csr.status.get_or_insert_default().conditions.get_or_insert_default().push(CertificateSigningRequestCondition {
        type_: type_.into(),
        status: "True".into(),
        reason: Some(reason.into()),
        message: Some(message.into()),
        // The cluster's clean-up of old requests goes by this.
        last_update_time: Some(Time(Timestamp::now())),
        last_transition_time: None,
    });
}

async fn save(signer: &InCluster, csr: &Csr, subresource: &str) -> Result<Csr> {
    let path = format!("{}/{subresource}", kinds::CSR.path("", &csr.name_any()));
    let saved =
        Cluster::new(signer.client.clone()).call(axum::http::Method::PUT, &path, &serde_json::to_value(csr)?).await?;
    Ok(serde_json::from_value(saved)?)
}
