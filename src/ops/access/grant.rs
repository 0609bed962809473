//! `grant`: the Role and the bindings that let someone log in and reach Tiller.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::login::Via;
use crate::cluster::Cluster;
use crate::cluster::kinds::{self, Kind};
use crate::cluster::objects::{DesiredObject, binding, rule};
use crate::cluster::rbac::Account;
use crate::json::field_mut;
use crate::ledger::resource::{GROUP, PLURAL};
use crate::pki::fingerprint;
use crate::plan::{Consent, Console};

/// Marks what `grant` made.
const GRANT_LABEL: &str = "tillerguard.dev/grant";
const ROLE: &str = "tillerguard-access";
const CSR_ROLE: &str = "tillerguard-csr-requester";

pub struct Grantees {
    pub users: Vec<String>,
    pub groups: Vec<String>,
    /// As `[NS/]NAME`.
    pub service_accounts: Vec<String>,
    pub via: Via,
}

impl Grantees {
    pub async fn grant(
        &self,
        cluster: &Cluster,
        namespace: &str,
        console: &dyn Console,
        consent: Consent,
    ) -> Result<()> {
        if self.via == Via::Csr {
            ensure!(cluster.minor_version().await? >= 19, "the CSR door needs Kubernetes 1.19: leave --via out");
        }
        let mut wanted = Vec::new();
        for (kind, mut object) in self.objects(namespace) {
            *field_mut(&mut object, &["metadata", "labels", GRANT_LABEL]) = json!("true");
            wanted.push(DesiredObject::compare(cluster, kind, object, GRANT_LABEL).await?);
        }
        let in_system =
            "In kube-system the right to port-forward reaches every pod there, and amounts to cluster-admin.";
        if namespace == "kube-system" && wanted.iter().any(|wanted| wanted.step().is_some()) {
            console.note(in_system);
            if !consent.yes && !consent.dry_run {
                console.confirm("Grant it all the same?")?;
            }
        }
        for wanted in &wanted {
            let Some(step) = wanted.step() else { continue };
            if !consent.dry_run {
                wanted.make(cluster).await?;
            }
            console.line(&format!("{}{step}", if consent.dry_run { "would " } else { "" }));
        }
        if !consent.dry_run {
            let via = if self.via == Via::Csr { " --via csr" } else { "" };
            console.line(&format!("They can now run: tillerguard login -n {namespace}{via}"));
        }
        Ok(())
    }

    /// One binding for each subject, so that `revoke` can take one away with no edit.
    fn objects(&self, namespace: &str) -> Vec<(Kind, Value)> {
        let rules = [
            rule(GROUP, &[PLURAL], &["create"]),
            rule("", &["pods"], &["get", "list"]),
            // WebSocket clients open a port-forward with GET.
            rule("", &["pods/portforward"], &["create", "get"]),
        ];
        let mut objects = vec![(kinds::ROLE, kinds::ROLE.object(namespace, ROLE, json!({"rules": rules})))];
        if self.via == Via::Csr {
            let rules = [rule(kinds::CSR.group(), &[kinds::CSR.plural], &["create", "get"])];
            objects.push((kinds::CLUSTER_ROLE, kinds::CLUSTER_ROLE.object("", CSR_ROLE, json!({"rules": rules}))));
        }
        let named = |kind: &str, name: &String| json!({"apiGroup": kinds::ROLE.group(), "kind": kind, "name": name});
        let users = self.users.iter().map(|name| (binding_name(namespace, "user", name), named("User", name)));
        let groups = self.groups.iter().map(|name| (binding_name(namespace, "group", name), named("Group", name)));
        let accounts = self.service_accounts.iter().map(|reference| {
            let account = account(reference, namespace);
            let subject = json!({"kind": "ServiceAccount", "namespace": account.namespace, "name": account.name});
            (binding_name(namespace, "account", &account.username()), subject)
        });
        for (name, subject) in users.chain(groups).chain(accounts) {
            let subjects = [subject];
            objects.push(binding(namespace, &name, kinds::ROLE, ROLE, &subjects));
            objects
                .extend((self.via == Via::Csr).then(|| binding("", &name, kinds::CLUSTER_ROLE, CSR_ROLE, &subjects)));
        }
        objects
    }
}

/// kubectl writes an account as `NS:NAME`, so that is taken too.
pub fn account<'a>(reference: &'a str, default_namespace: &'a str) -> Account<'a> {
    let (namespace, name) = reference.split_once(['/', ':']).unwrap_or((default_namespace, reference));
    Account { namespace, name }
}

/// Readable where the name allows, and unique through its hash. `sort` is `user`, `group` or `account`.
pub fn binding_name(namespace: &str, sort: &str, name: &str) -> String {
    let readable: String =
        name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' }).take(40).collect();
    let hash = hex::encode(&fingerprint(format!("{namespace} {sort} {name}").as_bytes())[..8]);
    format!("{ROLE}-{readable}-{hash}")
}
