//! The namespaces, account, roles and bindings that a Tiller needs.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Plan, Setup, TillerNamespace};
use crate::cluster::kinds::{self, Kind};
use crate::cluster::objects::{DesiredObject, Need, binding, contains, role_and_binding, rule};
use crate::cluster::rbac::Account;
use crate::cluster::{Cluster, annotation, if_found, label, name_of, namespace_of};
use crate::json::{field_mut, items};
use crate::names::TILLER_ACCOUNT;
use crate::release::footprint::CHART_RESOURCES;
use crate::text::explain;
use crate::tiller::{STORAGE_VERBS, service_account};

/// Marks what `setup` made. Its value is the Tiller's namespace.
pub const SETUP_LABEL: &str = "tillerguard.dev/setup";
/// In the order of their removal.
pub const MADE_KINDS: [Kind; 4] =
    [kinds::CLUSTER_ROLE_BINDING, kinds::ROLE_BINDING, kinds::ROLE, kinds::SERVICE_ACCOUNT];

const CHART_VERBS: [&str; 7] = ["get", "list", "watch", "create", "update", "patch", "delete"];

pub struct Access {
    /// In the order of their making.
    pub objects: Vec<DesiredObject>,
    /// The old account's pull secrets, when the new account lacks them and is not ours to change.
    pub pull_secrets_for_pods: Vec<Value>,
}

impl Access {
    pub async fn design(
        setup: &Setup,
        site: &TillerNamespace,
        resource_namespaces: &BTreeSet<String>,
        plan: &mut Plan,
    ) -> Result<Self> {
        let TillerNamespace { cluster, namespace, .. } = site;
        let mut accounts: BTreeSet<&str> = site.tillers.iter().map(|found| service_account(found.template())).collect();
        let leaves_default = accounts.remove("default") || site.tillers.is_empty();
        accounts.insert(TILLER_ACCOUNT);
        let subject = |name: &&str| json!({"kind": "ServiceAccount", "name": name, "namespace": namespace});
        let subjects: Vec<Value> = accounts.iter().map(subject).collect();
        let name = |purpose: &str| object_name(namespace, purpose);

        let namespaces: BTreeSet<&String> = resource_namespaces.iter().chain([namespace, &site.store]).collect();
        let mut objects: Vec<(Kind, Value)> =
            namespaces.iter().map(|name| (kinds::NAMESPACE, kinds::NAMESPACE.object("", name, json!({})))).collect();
        let (pull_secrets, pull_secrets_for_pods) =
            if leaves_default { pull_secrets(site).await? } else { Default::default() };
        for account in &accounts {
            let fields = if *account == TILLER_ACCOUNT && !pull_secrets.is_empty() {
                json!({"imagePullSecrets": pull_secrets})
            } else {
                json!({})
            };
            objects.push((kinds::SERVICE_ACCOUNT, kinds::SERVICE_ACCOUNT.object(namespace, account, fields)));
        }
        let mut rules: Vec<Value> =
            CHART_RESOURCES.iter().map(|(group, resources)| rule(group, resources, &CHART_VERBS)).collect();
        // Tiller looks for the namespace before each install, and reads the logs of test pods.
        rules.push(rule("", &["namespaces", "pods/log"], &["get"]));
        for target in resource_namespaces {
            objects.extend(role_and_binding(target, &name("resources"), &rules, &subjects));
        }
        let policies = if leaves_default { pod_security_policies(site, plan).await } else { BTreeSet::new() };
        if !policies.is_empty() {
            let mut rule = rule("policy", &["podsecuritypolicies"], &["use"]);
            rule["resourceNames"] = json!(policies);
            objects.extend(role_and_binding(namespace, &name("pod-security"), &[rule], &[subject(&TILLER_ACCOUNT)]));
        }
        if setup.cluster_admin {
            objects.push(binding("", &name("cluster-admin"), kinds::CLUSTER_ROLE, "cluster-admin", &subjects));
        }
        // Last, so that its binding shows that all the others were made.
        objects.extend(role_and_binding(
            &site.store,
            &name("releases"),
            &[rule("", &["secrets"], &STORAGE_VERBS)],
            &subjects,
        ));

        let mut wanted = Vec::new();
        for (kind, mut object) in objects {
            let own = (SETUP_LABEL.to_owned(), namespace.clone());
            for (map, pairs) in [
                ("labels", setup.labels.iter().chain([&own]).collect::<Vec<_>>()),
                ("annotations", setup.annotations.iter().collect()),
            ] {
                for (key, value) in pairs {
                    *field_mut(&mut object, &["metadata", map, key]) = json!(value);
                }
            }
            wanted.push(DesiredObject::compare(cluster, kind, object, SETUP_LABEL).await?);
        }
        Ok(Self { objects: wanted, pull_secrets_for_pods })
    }

    pub fn plan(&self, plan: &mut Plan) {
        for wanted in &self.objects {
            let Some(step) = wanted.step() else { continue };
            plan.steps.push(step);
            let verb = if wanted.need == Need::Create { "create" } else { "patch" };
            plan.need(&[verb], wanted.kind, namespace_of(&wanted.object), "");
        }
    }

    pub async fn make(&self, cluster: &Cluster) -> Result<()> {
        for wanted in &self.objects {
            wanted.make(cluster).await?;
        }
        Ok(())
    }
}

pub fn object_name(tiller_namespace: &str, purpose: &str) -> String {
    format!("tiller-{tiller_namespace}-{purpose}")
}

/// The `default` account's pull secrets: those for the new account, and those for the pod template instead.
async fn pull_secrets(site: &TillerNamespace) -> Result<(Vec<Value>, Vec<Value>)> {
    let get = async |name: &str| site.cluster.get(kinds::SERVICE_ACCOUNT, &site.namespace, name).await;
    let secrets = get("default").await?.unwrap_or_default()["imagePullSecrets"].take();
    Ok(match get(TILLER_ACCOUNT).await? {
        Some(account) if label(&account, SETUP_LABEL) == site.namespace => {
            let held = items(&account["imagePullSecrets"]);
            (
                held.iter().chain(items(&secrets).iter().filter(|secret| !held.contains(secret))).cloned().collect(),
                Vec::new(),
            )
        }
        Some(account) if contains(&account["imagePullSecrets"], &secrets) || secrets.is_null() => Default::default(),
        Some(_) => (Vec::new(), items(&secrets).to_vec()),
        None => (items(&secrets).to_vec(), Vec::new()),
    })
}

/// The policy that admitted Tiller's pod or, with no such pod, those that `default` may use by name.
///
/// An account that may use every policy passes on only the one in use: the rest would let Tiller run privileged pods.
async fn pod_security_policies(site: &TillerNamespace, plan: &mut Plan) -> BTreeSet<String> {
    let pods = site.tillers.iter().flat_map(|found| &found.pods);
    let in_use: BTreeSet<String> =
        pods.map(|pod| annotation(pod, "kubernetes.io/psp").to_owned()).filter(|name| !name.is_empty()).collect();
    if !in_use.is_empty() {
        return in_use;
    }
    let account = Account { namespace: &site.namespace, name: "default" };
    let (user, groups) = (account.username(), account.groups());
    let may_use = async |name: &str| {
        site.cluster.may_other(&user, &groups, "use", kinds::POD_SECURITY_POLICY, &site.namespace, name).await
    };
    let usable = async {
        let mut usable = BTreeSet::new();
        if site.object.is_none() || site.cluster.minor_version().await? >= 25 {
            return Ok(usable);
        }
        let policies =
            if_found(site.cluster.list(kinds::POD_SECURITY_POLICY.all_in("").metadata()).await)?.unwrap_or_default();
        if may_use("").await? {
            let has_pods = site.tillers.iter().any(|found| !found.pods.is_empty());
            anyhow::ensure!(
                has_pods || policies.is_empty(),
                "default may use all of them and no pod shows which; bind one to tiller yourself"
            );
            return Ok(usable);
        }
        for policy in policies {
            if may_use(name_of(&policy)).await? {
                usable.insert(name_of(&policy).to_owned());
            }
        }
        anyhow::Ok(usable)
    };
    usable.await.unwrap_or_else(|error| {
        plan.warnings.push(format!("could not tell which PodSecurityPolicies Tiller needs: {}", explain(&error)));
        BTreeSet::new()
    })
}
