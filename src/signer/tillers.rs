//! The loop that looks after each namespace with a hardened Tiller.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::PartialObjectMeta;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};

use super::cluster::Cluster;
use super::events::{self, Notice};
use super::issue::Backend;
use super::tiller_secret;
use crate::names::{HARDENED_LABEL, TLS_SECRET};
use crate::policy;
use crate::server::{Mirror, named, within_timeout};
use crate::tiller::{self, Address};

const TICK: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);
/// Nothing tells us when a CA is deleted or damaged, so each is read again this often.
const RECHECK: Duration = Duration::from_mins(10);
/// Events live for an hour. A pod older than this got its Event before we last restarted.
const NEW_POD_AGE: Duration = Duration::from_mins(30);
const AT_ONCE: usize = 8;

/// What the watches show of one namespace. It is visited again when this changes.
#[derive(Clone, Default, PartialEq)]
struct Observed {
    pods: Vec<HardenedPod>,
    secret_version: Option<String>,
}

#[derive(Clone, PartialEq)]
struct HardenedPod {
    name: String,
    uid: Option<String>,
    created: Timestamp,
    uses_our_certificates: bool,
    is_on_loopback: bool,
}

struct Visit {
    observed: Observed,
    next: Timestamp,
}

/// Never returns.
pub async fn maintain(cluster: Arc<Cluster>) {
    let client = &cluster.client;
    let hardened = Config::default().labels(&format!("{HARDENED_LABEL}=true"));
    let mut pods = Mirror::spawn("pods", Api::<Pod>::all(client.clone()), hardened, HardenedPod::confirm);
    let secrets = Api::<PartialObjectMeta<Secret>>::all(client.clone());
    let mut secrets = Mirror::spawn("tiller-secrets", secrets, named(TLS_SECRET), ResourceExt::resource_version);
    let mut visits: BTreeMap<String, Visit> = BTreeMap::new();
    loop {
        let mut namespaces: BTreeMap<String, Observed> = BTreeMap::new();
        pods.read(|all| {
            for ((namespace, _), pod) in all {
                namespaces.entry(namespace.clone()).or_default().pods.push(pod.clone());
            }
        });
        secrets.read(|all| {
            for ((namespace, _), version) in all {
                namespaces.entry(namespace.clone()).or_default().secret_version = Some(version.clone());
            }
        });
        visits.retain(|namespace, _| namespaces.contains_key(namespace));

        let now = Timestamp::now();
        let mut work = Vec::new();
        for (namespace, observed) in namespaces {
            let last = visits.get(&namespace);
            if last.is_none_or(|last| last.observed != observed || last.next <= now) {
                work.push(visit(
                    &cluster,
                    namespace,
                    observed,
                    last.map(|last| last.observed.clone()).unwrap_or_default(),
                ));
            }
        }
        visits.extend(futures::stream::iter(work).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await);
        tokio::select! { () = pods.changed() => {}, () = secrets.changed() => {}, () = tokio::time::sleep(TICK) => {} }
    }
}

async fn visit(cluster: &Cluster, namespace: String, observed: Observed, before: Observed) -> (String, Visit) {
    let outcome = within_timeout(reconcile(cluster, &namespace, &observed)).await;
    let now = Timestamp::now();
    let report = async {
        for pod in observed.pods.iter().filter(|pod| !before.pods.contains(pod) && now < pod.created + NEW_POD_AGE) {
            pod.announce(cluster, &namespace).await;
        }
        if let Err(error) = &outcome {
            report_failure(cluster, &namespace, error).await;
        }
        Ok(())
    };
    let _ = within_timeout(report).await;
    let next = outcome.map_or(now + RETRY, |due| due.min(now + RECHECK));
    (namespace, Visit { observed, next })
}

/// Returns when to look again.
async fn reconcile(cluster: &Cluster, name: &str, observed: &Observed) -> Result<Timestamp> {
    if observed.secret_version.is_none() && !observed.pods.iter().any(|pod| pod.uses_our_certificates) {
        return Ok(Timestamp::MAX);
    }
    let Some(namespace) = cluster.namespace(name).await? else { return Ok(Timestamp::MAX) };
    let lineage = cluster.lineage_or_new(&namespace).await?;
    tiller_secret::reconcile(cluster, name, &lineage).await
}

async fn report_failure(cluster: &Cluster, namespace: &str, error: &anyhow::Error) {
    // A conflict means that the other replica has done the work.
    if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409) {
        return;
    }
    let message = format!("{error:#}");
    tracing::error!(namespace, error = message, "could not look after a Tiller; trying again");
    let about = events::reference("Secret", namespace, TLS_SECRET, None);
    let notice =
        Notice { about, is_warning: true, reason: "CertificatesUnavailable", message: &message, occurrence: "" };
    events::publish(&cluster.client, notice).await;
}

impl HardenedPod {
    /// Anyone can set the label, so the pod itself must bear it out.
    fn confirm(pod: &Pod) -> Option<Self> {
        let json = serde_json::to_value(pod).ok()?;
        let tillers = tiller::find(&json).ok().filter(|tillers| !tillers.is_empty())?;
        let on_loopback = |tiller: &tiller::Tiller<'_>| {
            let address = tiller.settings().and_then(|settings| Address::parse(&settings.listen));
            address.is_some_and(|address| address.is_loopback)
        };
        Some(Self {
            name: pod.name_any(),
            uid: pod.uid(),
            created: pod.creation_timestamp()?.0,
            uses_our_certificates: policy::uses_our_certificates(&json, &tillers),
            is_on_loopback: tillers.iter().all(on_loopback),
        })
    }

    async fn announce(&self, cluster: &Cluster, namespace: &str) {
        let mut facts = Vec::new();
        if self.is_on_loopback {
            facts.push("Tiller listens on loopback only".to_owned());
        }
        if self.uses_our_certificates {
            facts.push(format!("Tiller requires mutual TLS, with the certificates in Secret {TLS_SECRET}"));
            facts.extend(policy::login_notice(namespace));
        }
        if !facts.is_empty() {
            let about = events::reference("Pod", namespace, &self.name, self.uid.clone());
            let occurrence = self.uid.as_deref().unwrap_or_default();
            let notice =
                Notice { about, is_warning: false, reason: "Hardened", message: &facts.join(". "), occurrence };
            events::publish(&cluster.client, notice).await;
        }
    }
}
