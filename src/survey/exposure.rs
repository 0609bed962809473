//! The ways to a namespace's Tillers that need no certificate.

use serde::Serialize;
use serde_json::Value;

use crate::cluster::inventory::{TillerWorkload, verifies_clients};
use crate::cluster::rbac::RbacGrant;
use crate::cluster::{kinds, name_of};
use crate::names::{PRODUCT, SYSTEM_NAMESPACE};
use crate::policy::{gate, uses_our_certificates};
use crate::release::rights::{Permission, Scope, WORKLOAD_KINDS};
use crate::tiller::{self, Address, Tiller, service_account};

/// What the Tillers of one namespace ask of a client.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TillerExposure {
    pub namespace: String,
    /// Whether a Tiller obeys a client that has no certificate.
    pub is_open: bool,
    /// Whether such a Tiller listens beyond its own pod.
    pub is_open_to_any_pod: bool,
    /// Whether a Tiller trusts certificates of which we have no record.
    pub has_own_certificates: bool,
    /// How many pods run. `None` when there is no Tiller.
    pub pods: Option<usize>,
    /// The names that its pods have, or will have.
    #[serde(skip)]
    pod_names: Vec<String>,
    #[serde(skip)]
    accounts: Vec<String>,
}

impl TillerExposure {
    /// `is_guarded` tells whether the webhook will harden a Tiller that has no pod now.
    pub fn of(namespace: &str, tillers: &[TillerWorkload], is_guarded: bool) -> Self {
        let mut exposure = Self { namespace: namespace.to_owned(), ..Self::default() };
        for workload in tillers.iter().filter(|workload| workload.namespace() == namespace) {
            let running: Vec<&Value> = workload.running().collect();
            *exposure.pods.get_or_insert(0) += running.len();
            exposure.pod_names.extend(running.iter().map(|pod| name_of(pod).to_owned()));
            exposure.pod_names.extend((workload.kind == kinds::STATEFUL_SET).then(|| format!("{}-0", workload.name())));
            let next = running.is_empty().then(|| workload.template());
            for pod in running.iter().copied().chain(next) {
                exposure.add(pod, next.is_some() && is_guarded);
            }
        }
        exposure
    }

    fn add(&mut self, pod: &Value, will_be_hardened: bool) {
        self.accounts.push(service_account(pod).to_owned());
        let tillers = tiller::find(&pod.into()).unwrap_or_default();
        let is_on_loopback = |tiller: &Tiller| {
            tiller.settings().and_then(|settings| Address::parse(&settings.listen)).is_some_and(|at| at.is_loopback)
        };
        for tiller in tillers.iter().filter(|_| !gate::is_in(pod)) {
            if verifies_clients(tiller) {
                self.has_own_certificates |= !uses_our_certificates(pod, &tillers);
            } else if !will_be_hardened {
                self.is_open = true;
                self.is_open_to_any_pod |= !is_on_loopback(tiller);
            }
        }
    }

    /// Whether the grant allows a port-forward to one of the pods.
    pub fn is_reached_by(&self, grant: &RbacGrant<'_>) -> bool {
        self.on_a_pod(grant, &STREAM_VERBS, "pods/portforward")
    }

    /// How the grant gives Tiller's rights with no certificate, if it does.
    pub fn bypass(&self, grant: &RbacGrant<'_>) -> Option<&'static str> {
        let is_tillers = |(namespace, name): (&str, &str)| {
            namespace == self.namespace && name != "default" && self.accounts.iter().any(|own| own == name)
        };
        if self.pods.is_none() || grant.is_control_planes() || grant.account().is_some_and(is_tillers) {
            return None;
        }
        let permission =
            |verb: &str, group: &str, resource: &str| Permission::new(verb, group, resource, &self.scope());
        let on_its_account = |verb: &str, resource: &str| {
            self.accounts.iter().any(|name| grant.gives(&permission(verb, "", resource).named(name)))
        };
        let writes = |(group, resources): &(&str, &[&str])| {
            let kinds = resources.iter().filter(|resource| !resource.contains('/'));
            kinds
                .flat_map(|kind| ["create", "patch", "update"].map(|verb| permission(verb, group, kind)))
                .any(|one| grant.gives(&one))
        };
        if grant.account() == Some((SYSTEM_NAMESPACE, PRODUCT)) {
            grant.allows("create", "", "secrets", &self.namespace).then_some("issues the certificates")
        } else if self.on_a_pod(grant, &STREAM_VERBS, "pods/exec")
            || self.on_a_pod(grant, &["patch", "update"], "pods/ephemeralcontainers")
        {
            Some("may exec into Tiller")
        } else if WORKLOAD_KINDS.iter().any(writes) {
            Some("may run a pod as Tiller's account")
        } else if on_its_account("create", "serviceaccounts/token") || on_its_account("impersonate", "serviceaccounts")
        {
            Some("may act as Tiller's account")
        } else if self.is_open && self.is_reached_by(grant) {
            Some("may port-forward to a Tiller that asks for no certificate")
        } else if ["get", "list", "watch"].iter().any(|verb| grant.gives(&permission(verb, "", "secrets"))) {
            Some("may read the Secrets beside Tiller")
        } else {
            (*grant.scope == Scope::Cluster).then(|| grant.as_cluster_admin(false)).flatten()
        }
    }

    fn on_a_pod(&self, grant: &RbacGrant<'_>, verbs: &[&str], resource: &str) -> bool {
        verbs.iter().map(|verb| Permission::new(verb, "", resource, &self.scope())).any(|on_all| {
            grant.gives(&on_all) || self.pod_names.iter().any(|name| grant.gives(&on_all.clone().named(name)))
        })
    }

    fn scope(&self) -> Scope {
        Scope::namespace(&self.namespace)
    }

    /// What a list of people leaves out.
    pub fn remarks(&self) -> Vec<String> {
        let namespace = &self.namespace;
        let remarks = [
            (self.pods.is_none(), format!("{namespace} has no Tiller now.")),
            (self.pods == Some(0), format!("The Tiller of {namespace} has no pod now. The list holds once it has.")),
            (self.is_open, format!("The Tiller of {namespace} is not hardened, and asks for no certificate.")),
            (
                self.has_own_certificates,
                format!("The Tiller of {namespace} has certificates of its own, whose holders are not listed."),
            ),
        ];
        remarks.into_iter().filter_map(|(holds, remark)| holds.then_some(remark)).collect()
    }
}

/// A `WebSocket` is opened with GET, which RBAC takes for `get`.
const STREAM_VERBS: [&str; 2] = ["create", "get"];
