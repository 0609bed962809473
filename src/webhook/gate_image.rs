//! The image that the gate runs from: the one that this webhook runs from, unless another is named.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};

use crate::names::{OWN_PODS_SELECTOR, SYSTEM_NAMESPACE};
use crate::server::Mirror;

#[derive(Clone)]
pub enum GateImage {
    Named(String),
    /// When each of our pods was made, and its image. Kubernetes tells no container its own image.
    OfOwnPod(Mirror<(Timestamp, String)>),
}

impl GateImage {
    pub fn new(client: &Client, named: Option<String>) -> Self {
        named.map_or_else(|| Self::OfOwnPod(watch_own_pods(client)), Self::Named)
    }

    /// A webhook that runs in none of our pods takes the newest pod's image.
    pub async fn get(&self) -> Option<String> {
        let pods = match self {
            Self::Named(image) => return Some(image.clone()),
            Self::OfOwnPod(pods) => pods,
        };
        pods.synced().await;
        let own = (SYSTEM_NAMESPACE.to_owned(), rustix::system::uname().nodename().to_string_lossy().into_owned());
        pods.read(|all| all.get(&own).or_else(|| all.values().max()).map(|(_, image)| image.clone()))?
    }
}

fn watch_own_pods(client: &Client) -> Mirror<(Timestamp, String)> {
    let pods = Api::<Pod>::namespaced(client.clone(), SYSTEM_NAMESPACE);
    Mirror::spawn("own-pods", pods, Config::default().labels(OWN_PODS_SELECTOR), |pod| {
        let webhook = pod.spec.as_ref()?.containers.iter().find(|container| container.name == "webhook")?;
        Some((pod.creation_timestamp()?.0, webhook.image.clone()?))
    })
}
