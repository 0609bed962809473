//! A pod that carries the `hardened` label and bears it out.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use crate::cluster::inventory::{has_ended, storage_of};
use crate::names::{TLS_SECRET, is_dns_label, unmoved_releases_selector};
use crate::policy;
use crate::server::within_timeout;
use crate::signer::events::{self, Notice};
use crate::tiller::{self, Address, ReleaseNamespace, Storage, Tiller};

#[derive(Clone, PartialEq)]
pub struct HardenedPod {
    name: String,
    uid: Option<String>,
    pub created: Timestamp,
    pub uses_our_certificates: bool,
    is_on_loopback: bool,
    is_gated: bool,
    /// The namespace of its releases, if it does not read ConfigMaps.
    ignores_config_maps_in: Option<String>,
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
            ignores_config_maps_in: match &tillers[0].releases_in {
                _ if storage_of(&json).is_none_or(|storage| storage == Storage::ConfigMap) => None,
                ReleaseNamespace::Named(name) => Some(name.clone()).filter(|name| is_dns_label(name)),
                ReleaseNamespace::Own | ReleaseNamespace::Unknown => pod.namespace(),
            },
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
        let about = || events::reference("Pod", namespace, &self.name, self.uid.clone());
        if !facts.is_empty() {
            events::publish(client, Notice::normal(about(), "Hardened", &facts.join(". "))).await;
        }
        if let Some(store) = &self.ignores_config_maps_in
            && has_unmoved_releases(client, store).await
        {
            let message = format!(
                "This Tiller can't see the releases in the ConfigMaps of {store}. Install nothing, and run: tillerguard \
                 setup -n {namespace}"
            );
            events::publish(client, Notice::warning(about(), "ReleasesStranded", &message)).await;
        }
    }
}

/// A failure counts as none, since `audit` and the webhook tell of them too.
async fn has_unmoved_releases(client: &Client, namespace: &str) -> bool {
    let first = ListParams::default().labels(&unmoved_releases_selector()).limit(1);
    let config_maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let listed = within_timeout(async { Ok(config_maps.list_metadata(&first).await?) }).await;
    listed.is_ok_and(|listed| !listed.items.is_empty())
}
