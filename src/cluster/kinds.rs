//! The kinds that the commands read and write, and their paths.

use anyhow::{Result, bail};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::release::record::Medium;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

impl Kind {
    pub fn group(self) -> &'static str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn path(self, namespace: &str, name: &str) -> String {
        api_path(self.api_version, self.plural, namespace, name)
    }

    pub fn all_in<'a>(self, namespaces: impl Into<Namespaces<'a>>) -> Query<'a> {
        Query {
            kind: self,
            namespaces: namespaces.into(),
            labels: "",
            fields: "",
            is_metadata_only: false,
            page_size: 200,
            not_older_than: "",
        }
    }

    /// An object of this kind, with `fields` beside its metadata.
    pub fn object(self, namespace: &str, name: &str, fields: Value) -> Value {
        let names = [("name", name), ("namespace", namespace)].into_iter().filter(|(_, value)| !value.is_empty());
        let mut object =
            json!({"apiVersion": self.api_version, "kind": self.name, "metadata": names.collect::<Value>()});
        if let (Value::Object(object), Value::Object(fields)) = (&mut object, fields) {
            object.extend(fields);
        }
        object
    }
}

/// Where to list. Only `All` looks beyond one namespace: a name that is empty because a field was missing never does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Namespaces<'a> {
    /// A cluster-scoped kind is listed with this too.
    All,
    One(&'a str),
}

impl<'a, S: AsRef<str> + ?Sized> From<&'a S> for Namespaces<'a> {
    fn from(name: &'a S) -> Self {
        Self::One(name.as_ref())
    }
}

impl<'a> Namespaces<'a> {
    pub fn one_or_all(name: Option<&'a str>) -> Self {
        name.map_or(Self::All, Self::One)
    }

    pub fn include(self, namespace: &str) -> bool {
        self == Self::All || self == Namespaces::One(namespace)
    }
}

/// Which objects to list.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub kind: Kind,
    pub namespaces: Namespaces<'a>,
    pub labels: &'a str,
    pub fields: &'a str,
    pub is_metadata_only: bool,
    pub page_size: usize,
    /// A resource version, or empty. With one, the server may answer from its cache, in one page that holds that
    /// version's write. Otherwise it may have to read every object from etcd to apply a selector.
    pub not_older_than: &'a str,
}

impl<'a> Query<'a> {
    pub fn path(self) -> Result<String> {
        match self.namespaces {
            Namespaces::One("") => bail!("can't list the {} of a namespace that has no name", self.kind.plural),
            Namespaces::One(namespace) => Ok(self.kind.path(namespace, "")),
            Namespaces::All => Ok(self.kind.path("", "")),
        }
    }

    pub fn labelled(self, labels: &'a str) -> Self {
        Self { labels, ..self }
    }

    pub fn metadata(self) -> Self {
        Self { is_metadata_only: true, ..self }
    }
}

pub fn kind_of(medium: Medium) -> Kind {
    match medium {
        Medium::ConfigMap => CONFIG_MAP,
        Medium::Secret => SECRET,
    }
}

pub fn cron_job(minor_version: u32) -> Kind {
    if minor_version < 21 { CRON_JOB_BEFORE_1_21 } else { CRON_JOB }
}

/// An empty namespace or name is left out.
pub fn api_path(api_version: &str, plural: &str, namespace: &str, name: &str) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{}", escape(namespace)) };
    let object = if name.is_empty() { String::new() } else { format!("/{}", escape(name)) };
    format!("/{root}/{api_version}{scope}/{plural}{object}")
}

/// Escapes text so that it stays one part of a URL.
pub fn escape(text: &str) -> String {
    const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(text, ESCAPED).to_string()
}

const fn kind(api_version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { api_version, name, plural }
}

pub const CONFIG_MAP: Kind = kind("v1", "ConfigMap", "configmaps");
pub const NAMESPACE: Kind = kind("v1", "Namespace", "namespaces");
pub const POD: Kind = kind("v1", "Pod", "pods");
pub const RESOURCE_QUOTA: Kind = kind("v1", "ResourceQuota", "resourcequotas");
pub const SECRET: Kind = kind("v1", "Secret", "secrets");
pub const SERVICE: Kind = kind("v1", "Service", "services");
pub const SERVICE_ACCOUNT: Kind = kind("v1", "ServiceAccount", "serviceaccounts");

pub const REPLICATION_CONTROLLER: Kind = kind("v1", "ReplicationController", "replicationcontrollers");
pub const DEPLOYMENT: Kind = kind("apps/v1", "Deployment", "deployments");
pub const REPLICA_SET: Kind = kind("apps/v1", "ReplicaSet", "replicasets");
pub const STATEFUL_SET: Kind = kind("apps/v1", "StatefulSet", "statefulsets");
pub const DAEMON_SET: Kind = kind("apps/v1", "DaemonSet", "daemonsets");
pub const JOB: Kind = kind("batch/v1", "Job", "jobs");
pub const CRON_JOB: Kind = kind("batch/v1", "CronJob", "cronjobs");
pub const CRON_JOB_BEFORE_1_21: Kind = kind("batch/v1beta1", "CronJob", "cronjobs");
pub const DEPLOYMENT_CONFIG: Kind = kind("apps.openshift.io/v1", "DeploymentConfig", "deploymentconfigs");

pub const NETWORK_POLICY: Kind = kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies");
pub const POD_DISRUPTION_BUDGET: Kind = kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
pub const POD_DISRUPTION_BUDGET_BEFORE_1_21: Kind = Kind { api_version: "policy/v1beta1", ..POD_DISRUPTION_BUDGET };
pub const POD_MONITOR: Kind = kind("monitoring.coreos.com/v1", "PodMonitor", "podmonitors");
pub const SERVICE_MONITOR: Kind = kind("monitoring.coreos.com/v1", "ServiceMonitor", "servicemonitors");
pub const PROMETHEUS: Kind = kind("monitoring.coreos.com/v1", "Prometheus", "prometheuses");

pub const ROLE: Kind = kind("rbac.authorization.k8s.io/v1", "Role", "roles");
pub const ROLE_BINDING: Kind = kind("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings");
pub const CLUSTER_ROLE: Kind = kind("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles");
pub const CLUSTER_ROLE_BINDING: Kind =
    kind("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings");
pub const WHO_AM_I: Kind = kind("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews");
pub const SELF_REVIEW: Kind = kind("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews");
pub const LOCAL_REVIEW: Kind = kind("authorization.k8s.io/v1", "LocalSubjectAccessReview", "localsubjectaccessreviews");
pub const AUTOSCALER: Kind = kind("autoscaling/v1", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
pub const POD_SECURITY_POLICY: Kind = kind("policy/v1beta1", "PodSecurityPolicy", "podsecuritypolicies");
pub const VALIDATING_WEBHOOKS: Kind =
    kind("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations");
pub const MUTATING_WEBHOOKS: Kind =
    kind("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");
pub const API_SERVICE: Kind = kind("apiregistration.k8s.io/v1", "APIService", "apiservices");
pub const CSR: Kind = kind("certificates.k8s.io/v1", "CertificateSigningRequest", "certificatesigningrequests");
pub const CLIENT_CERTIFICATE: Kind = kind("tillerguard.dev/v1", "ClientCertificate", "clientcertificates");
pub const VIEWER_CERTIFICATE: Kind = kind("tillerguard.dev/v1", "ViewerCertificate", "viewercertificates");
pub const GATE_REVIEW: Kind = kind("tillerguard.dev/v1", "GateReview", "gatereviews");

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::namespace_of;

    #[test]
    fn a_missing_namespace_lists_nothing() {
        assert_eq!(SECRET.all_in(Namespaces::All).path().unwrap(), "/api/v1/secrets");
        assert_eq!(SECRET.all_in("team").path().unwrap(), "/api/v1/namespaces/team/secrets");
        assert!(SECRET.all_in(namespace_of(&json!({}))).path().is_err());
    }
}
