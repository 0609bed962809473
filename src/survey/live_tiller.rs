//! Whether a namespace's Tillers still let in what has been shut out, and why.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use crate::cluster::inventory::{Inventory, TillerWorkload, is_leaving, is_serving, verifies_clients};
use crate::cluster::{Cluster, annotation, kinds, name_of};
use crate::finding::Command;
use crate::json::text;
use crate::ledger::pending_restart::{PendingRestart, RESTART_ANNOTATION, pods_with_our_secret};
use crate::ledger::record::Origin;
use crate::ledger::resource::CertificateStatus;
use crate::names::TLS_SECRET;
use crate::pki::Certificate;
use crate::policy::{gate, uses_our_certificates};
use crate::server::secret;

/// What must be gone from Tiller's `ca.crt`.
#[derive(Default)]
pub struct Ban {
    /// The ids of keys, and the serials of certificates.
    pub names: BTreeSet<String>,
    /// Whether it covers an imported CA, which a Tiller with certificates of its own may trust too.
    pub is_imported: bool,
}

impl Ban {
    pub fn of(certificates: &[CertificateStatus], now: Timestamp) -> Self {
        let unended = certificates.iter().filter(|status| status.not_after > Some(now));
        Self {
            names: unended.flat_map(|status| [status.issuer.clone(), status.serial.clone()]).collect(),
            is_imported: certificates.iter().any(|status| status.door == Origin::Import),
        }
    }

    pub fn is_broken_by(&self, trust: &[Certificate]) -> bool {
        trust.iter().any(|held| self.names.contains(&held.key_id()) || self.names.contains(&held.serial()))
    }
}

/// Tiller's TLS Secret and pods, as they are now.
#[derive(Default)]
pub struct LiveTiller {
    pub namespace: String,
    pub secret: Option<Value>,
    /// The pods that mount the Secret `tillerguard-tls`, and read it only when they start.
    pub pods: Vec<Value>,
    /// Every Tiller's pod, whatever it mounts.
    pub tillers: Vec<TillerWorkload>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The signer has yet to write the Secret.
    Unwritten,
    /// The names of the pods that still run with the old trust.
    Stale(String),
    /// Waiting will not help.
    Blocked(String),
}

impl LiveTiller {
    pub async fn read(cluster: &Cluster, namespace: &str) -> Result<Self> {
        Ok(Self {
            namespace: namespace.to_owned(),
            // Before the pods, so that a pod which is not on the Secret's list of stale ones has read this version.
            secret: cluster.get(kinds::SECRET, namespace, TLS_SECRET).await?,
            pods: pods_with_our_secret(cluster, namespace).await?,
            tillers: Inventory::of_kinds(cluster, namespace.into(), &[kinds::POD]).await.tillers,
        })
    }

    pub fn trust(&self) -> Vec<Certificate> {
        self.secret.as_ref().map(trust_in).unwrap_or_default()
    }

    pub fn pending_restart(&self) -> Option<PendingRestart> {
        PendingRestart::read(annotation(self.secret.as_ref()?, RESTART_ANNOTATION))
    }

    pub fn is_gated(&self) -> bool {
        !self.tillers.is_empty() && self.tillers.iter().all(|found| gate::is_in(&found.object))
    }

    pub fn has_ready_pod(&self) -> bool {
        self.pods.iter().any(is_serving)
    }

    pub fn obstacle(&self, ban: &Ban) -> Option<Obstacle> {
        if let Some(reason) = self.unmanaged(ban) {
            return Some(Obstacle::Blocked(reason));
        }
        let Some(secret) = &self.secret else { return (!self.pods.is_empty()).then_some(Obstacle::Unwritten) };
        let trust = self.trust();
        if trust.is_empty() || ban.is_broken_by(&trust) {
            return Some(if secret["immutable"] == true {
                Obstacle::Blocked(format!(
                    "Secret {}/{TLS_SECRET} is immutable. Delete it, and the signer writes it again: {}",
                    self.namespace,
                    Command::kubectl_in(&self.namespace, "delete secret").arg(TLS_SECRET)
                ))
            } else {
                Obstacle::Unwritten
            });
        }
        let restart = self.pending_restart()?;
        let stale = self.pods.iter().filter(|pod| restart.awaits(text(&pod["metadata"]["uid"])));
        let stale: Vec<&str> = stale.map(name_of).collect();
        (!stale.is_empty()).then(|| restart.blocked.map_or(Obstacle::Stale(stale.join(", ")), Obstacle::Blocked))
    }

    /// A Tiller that does not read our Secret, and that a revoked client could open all the same.
    pub fn unmanaged(&self, ban: &Ban) -> Option<String> {
        self.tillers.iter().filter(|found| !is_leaving(&found.object)).find_map(|found| {
            let (name, tillers) = (found.name(), found.tillers());
            let verifies = tillers.iter().all(verifies_clients);
            if !verifies {
                return Some(format!(
                    "pod {name} obeys any client: see {}",
                    Command::ours_in(&self.namespace, "audit")
                ));
            }
            (ban.is_imported && !uses_our_certificates(found.template(), &tillers)).then(|| {
                format!(
                    "pod {name} has certificates of its own: remove its TLS settings, so that tillerguard's take over"
                )
            })
        })
    }
}

/// The certificates in the `ca.crt` of Tiller's Secret.
pub fn trust_in(stored: &Value) -> Vec<Certificate> {
    let stored: Secret = serde_json::from_value(stored.clone()).unwrap_or_default();
    Certificate::all_from_pem(secret::file(&stored, "ca.crt")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde_json::json;

    use super::*;
    use crate::pki::{Authority, Profile};

    #[test]
    fn a_ban_is_in_force_once_the_secret_lacks_the_key_and_the_stale_pods_are_gone() {
        let [old, new] =
            ["old", "new"].map(|name| Authority::generate(name, &Profile::default(), Timestamp::now()).unwrap());
        let ban = Ban { names: [old.certificate.key_id()].into(), is_imported: false };
        let obstacle = |trusted: &Authority, stale: Value, blocked: Value, immutable: bool| {
            let time = Timestamp::UNIX_EPOCH;
            let restart = json!({"since": time, "deadline": time, "pods": stale, "blocked": blocked});
            let secret = json!({
                "metadata": {"annotations": {RESTART_ANNOTATION: restart.to_string()}}, "immutable": immutable,
                "data": {"ca.crt": BASE64_STANDARD.encode(trusted.certificate.pem())},
            });
            let pods = vec![json!({"metadata": {"name": "tiller", "uid": "1"}})];
            LiveTiller { secret: Some(secret), pods, ..LiveTiller::default() }.obstacle(&ban)
        };
        let stale = Some(Obstacle::Stale("tiller".into()));
        assert_eq!(obstacle(&old, json!([]), Value::Null, false), Some(Obstacle::Unwritten));
        assert!(
            matches!(obstacle(&old, json!([]), Value::Null, true), Some(Obstacle::Blocked(why)) if why.contains("immutable"))
        );
        assert_eq!(obstacle(&new, Value::Null, Value::Null, false), stale);
        assert_eq!(obstacle(&new, json!(["1"]), Value::Null, false), stale);
        assert_eq!(obstacle(&new, json!(["1"]), json!("budget"), false), Some(Obstacle::Blocked("budget".into())));
        assert_eq!(obstacle(&new, json!(["0"]), json!("budget"), false), None);
    }
}
