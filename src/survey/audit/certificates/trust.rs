//! Whether Secret `tillerguard-tls` says what the records do, and whether Tiller has read it.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use crate::cluster::inventory::TillerWorkload;
use crate::cluster::quota::is_full;
use crate::cluster::{Cluster, annotation, created, kinds, name_of, namespace_of};
use crate::finding::{Command, Finding, Fix, ObjectRef, Rule};
use crate::json::text;
use crate::ledger::pending_restart::{PendingRestart, RESTART_ANNOTATION};
use crate::ledger::record::Record;
use crate::ledger::resource::CertificateStatus;
use crate::ledger::trust;
use crate::names::TLS_SECRET;
use crate::pki::{Certificate, Identity, Lineage, later};
use crate::policy::{gate, reads_our_secret};
use crate::release::record::Medium;
use crate::server::secret;
use crate::survey::live_tiller::{Ban, trust_in};

/// A new Tiller gets its Secret well within this.
const FIRST_WRITE: Duration = Duration::from_secs(20);

/// What a namespace's Secret should follow from.
pub struct TrustInputs<'a> {
    pub revoked: Vec<CertificateStatus>,
    /// `None` when they can't be read.
    pub authorities: Option<(Lineage, Vec<Record>)>,
    pub tillers: Vec<&'a TillerWorkload>,
}

impl TrustInputs<'_> {
    /// Whether the CA and the records could be read, and Tiller's key and certificate are a pair from that CA.
    pub fn has_signed(&self, stored: &Value) -> bool {
        let stored: Secret = serde_json::from_value(stored.clone()).unwrap_or_default();
        let own = Identity::from_pem(secret::file(&stored, "tls.crt"), secret::file(&stored, "tls.key"));
        own.ok().zip(self.authorities.as_ref()).is_some_and(|(own, (lineage, _))| {
            lineage.server_authorities().into_iter().any(|authority| own.certificate.is_issued_by(authority))
        })
    }
}

/// The namespace whose Tiller this Secret was written for, if that is another.
pub fn copied_from(stored: &Value) -> Option<String> {
    let own = Certificate::from_pem(secret::file(&serde_json::from_value::<Secret>(stored.clone()).ok()?, "tls.crt"));
    let names = own.ok()?.dns_names();
    let homes: Vec<&str> =
        names.iter().filter_map(|name| name.strip_prefix("tiller-deploy.")?.strip_suffix(".svc")).collect();
    homes.first().filter(|_| !homes.contains(&namespace_of(stored))).map(|home| (*home).to_owned())
}

pub fn check(stored: &Value, trust_inputs: &TrustInputs<'_>, now: Timestamp) -> Option<Finding> {
    let namespace = namespace_of(stored);
    let object = ObjectRef::new("Secret", namespace, TLS_SECRET);
    let rewrite =
        Fix::noting(Command::kubectl_in(namespace, "delete secret").arg(TLS_SECRET), "the signer writes it again");
    if let Some(home) = copied_from(stored) {
        let message =
            format!("it was copied from {home}, whose clients can open this Tiller, also once they are revoked");
        return Some(Finding::error(Rule::TlsSecretCopied, object, message, rewrite));
    }
    let held = trust_in(stored);
    let let_in =
        trust_inputs.revoked.iter().find(|status| Ban::of(std::slice::from_ref(status), now).is_broken_by(&held));
    let differs = trust_inputs.authorities.as_ref().is_some_and(|(lineage, records)| {
        trust::compute(lineage, records, now).is_ok_and(|wanted| !trust::amounts_to(&held, &wanted, records, now))
    });
    let fault = let_in
        .map(|status| format!("it still lets in the revoked certificate {} of {}", status.serial, status.username))
        .or(differs.then(|| "whom it lets in differs from the records".to_owned()));
    match (fault, stored["immutable"] == true) {
        (Some(fault), true) => {
            Some(Finding::error(Rule::TrustOutOfDate, object, fault + ", since it is immutable", rewrite))
        }
        (Some(fault), false) => Some(Finding::error(Rule::TrustOutOfDate, object, fault, ask_the_signer(namespace))),
        (None, true) => {
            let message = "it is immutable, so no revocation or renewal can reach Tiller";
            Some(Finding::error(Rule::TlsSecretImmutable, object, message, rewrite))
        }
        (None, false) => not_restarted(stored, trust_inputs),
    }
}

fn not_restarted(stored: &Value, trust_inputs: &TrustInputs<'_>) -> Option<Finding> {
    let restart = PendingRestart::read(annotation(stored, RESTART_ANNOTATION));
    let restart = restart.filter(|restart| restart.changes_trust || !trust_inputs.revoked.is_empty())?;
    let is_stale =
        |pod: &&Value| reads_our_secret(pod) && !gate::is_in(pod) && restart.awaits(text(&pod["metadata"]["uid"]));
    let (found, pod) = trust_inputs.tillers.iter().find_map(|found| Some((found, found.running().find(is_stale)?)))?;
    let message = restart.blocked.clone().unwrap_or_else(|| {
        format!("pod {} has not restarted since its trust changed, so a revoked certificate may get in", name_of(pod))
    });
    Some(Finding::error(Rule::TrustOutOfDate, *found, message, found.restart()))
}

/// Reports a Tiller whose pod waits for Secret `tillerguard-tls`, in a namespace that has none.
pub async fn missing(cluster: &Cluster, found: &TillerWorkload, now: Timestamp) -> Option<Finding> {
    let namespace = found.namespace();
    let pod = found.running().find(|pod| reads_our_secret(pod))?;
    let quotas = cluster.list(kinds::RESOURCE_QUOTA.all_in(namespace)).await.unwrap_or_default();
    let message = format!("it can't start without Secret {TLS_SECRET}, which is missing");
    let (message, fix) = if let Some(quota) = quotas.iter().find(|quota| is_full(quota, Medium::Secret)) {
        let name = name_of(quota);
        (
            format!("{message}: ResourceQuota {name} allows no more Secrets"),
            Fix::from(format!(
                "delete a Secret that is not needed ({}), or have ResourceQuota {name} raised; the signer then writes it",
                Command::kubectl_in(namespace, "get secrets")
            )),
        )
    } else {
        (later(created(pod), FIRST_WRITE) < now).then(|| (message, ask_the_signer(namespace)))?
    };
    Some(Finding::error(Rule::TlsSecretMissing, found, message, fix))
}

fn ask_the_signer(namespace: &str) -> Fix {
    let events = Command::kubectl_in(namespace, "get events --field-selector reason=CertificatesUnavailable");
    Fix::noting(events, "with none, the signer is down")
}
