//! A pod that carries the `hardened` label and bears it out.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{Client, ResourceExt};

use crate::cluster::inventory::has_ended;
use crate::names::TLS_SECRET;
use crate::policy;
use crate::signer::events::{self, Notice};
use crate::tiller::{self, Address, Tiller};

#[derive(Clone, PartialEq)]
pub struct HardenedPod {
    name: String,
    uid: Option<String>,
    pub created: Timestamp,
    pub uses_our_certificates: bool,
    is_on_loopback: bool,
    is_gated: bool,
}

impl HardenedPod {
    /// Anyone can set the label, so the pod itself must show that it is a Tiller.
    pub fn confirm(pod: &Pod) -> Option<Self> {
        // One that has ended needs no Secret, and must not bring back the one that `retire` has just removed.
        let json = serde_json::to_value(pod).ok().filter(|json| !has_ended(json))?;
        let tillers = tiller::find(&(&json).into()).ok().filter(|tillers| !tillers.is_empty())?;
        let gate = policy::gate::address(&json, &tillers);
        let on_loopback = |tiller: &Tiller| {
            let listen = gate.or(tiller.settings().map(|settings| settings.listen.as_str()));
            listen.and_then(Address::parse).is_some_and(|address| address.is_loopback)
        };
        Some(Self {
            name: pod.name_any(),
            uid: pod.uid(),
            created: pod.creation_timestamp()?.0,
            uses_our_certificates: policy::uses_our_certificates(&json, &tillers),
            is_on_loopback: tillers.iter().all(on_loopback),
            is_gated: gate.is_some(),
        })
    }

    pub async fn announce(&self, client: &Client, namespace: &str) {
        let mut facts = Vec::new();
        if self.is_on_loopback {
            facts.push("Tiller listens on loopback only".to_owned());
        }
        if self.uses_our_certificates {
            facts.push(format!("Tiller requires mutual TLS, with the certificates in Secret {TLS_SECRET}"));
            facts.extend(self.is_gated.then(|| "The gate checks each call, and records each change".to_owned()));
            facts.extend(policy::login_notice(namespace, self.is_gated));
        }
        if !facts.is_empty() {
            let about = events::reference("Pod", namespace, &self.name, self.uid.clone());
            events::publish(client, Notice::normal(about, "Hardened", &facts.join(". "))).await;
        }
    }
}
