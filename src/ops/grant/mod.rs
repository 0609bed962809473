//! `grant`: the Role and the bindings that let someone log in and reach Tiller.

mod viewers;

use anyhow::{Result, ensure};
use k8s_openapi::api::rbac::v1::Subject;
use serde_json::{Value, json};

use crate::cluster::kinds::{self, Kind};
use crate::cluster::rbac;
use crate::cluster::{Cluster, label, name_of, namespace_of};
use crate::finding::Command;
use crate::json::field_mut;
use crate::ledger::resource::{Access, GROUP};
use crate::names::GRANT_LABEL;
use crate::plan::objects::{Delete, Make};
use crate::plan::{Consent, Console, Plan};
use crate::release::rights::{RbacObject, Scope, rule};
use crate::steps::login::Via;
use crate::survey::grants::{account, binding_name, bindings, role_name};

const CSR_ROLE: &str = "tillerguard-csr-requester";

pub struct Grantees {
    pub users: Vec<String>,
    pub groups: Vec<String>,
    /// Each account as `[NS/]NAME`.
    pub service_accounts: Vec<String>,
    pub via: Via,
    pub access: Access,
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
            ensure!(self.access == Access::Full, "--via csr gives only full access: leave --via or --view out");
            ensure!(cluster.minor_version().await? >= 19, "--via csr needs Kubernetes 1.19: leave --via out");
        }
        let mut stored = Vec::new();
        for (kind, object) in self.objects(namespace) {
            stored.extend(cluster.get(kind, namespace_of(&object), name_of(&object)).await?.map(|found| (kind, found)));
        }
        let mut plan = self.decide(namespace, &stored)?;
        // After the new grant, so that nobody is shut out in between.
        for (sort, name, _) in self.subjects(namespace) {
            let other = Access::ALL.into_iter().filter(|other| *other != self.access);
            let replaced = bindings(cluster, namespace, sort, &name, other).await?;
            let replaced = replaced.into_iter().filter(|(_, binding)| !label(binding, GRANT_LABEL).is_empty());
            plan.extend(replaced.map(|(kind, object)| Delete { kind, object }));
        }
        if self.access == Access::View {
            let users = self.subjects(namespace).into_iter().filter(|(sort, ..)| *sort != "group");
            plan.warnings.extend(viewers::warnings(cluster, namespace, users.map(|(_, name, _)| name).collect()).await);
        }
        plan.carry_out(cluster, console, consent).await?;
        if !consent.dry_run {
            let login = Command::login(namespace).words(if self.via == Via::Csr { "--via csr" } else { "" });
            console.line(&format!("They can now run: {}", login.without_identity()));
        }
        Ok(())
    }

    fn decide(&self, namespace: &str, stored: &[(Kind, Value)]) -> Result<Plan> {
        let (mut plan, mut seen) = (Plan::narrated(), Vec::new());
        for (kind, mut object) in self.objects(namespace) {
            let identity = (kind, name_of(&object).to_owned());
            if seen.contains(&identity) {
                continue;
            }
            let held = stored.iter().find(|(other, held)| *other == kind && name_of(held) == identity.1);
            *field_mut(&mut object, &["metadata", "labels", GRANT_LABEL]) = json!("true");
            plan.extend(Make::decide(kind, object, held.map(|(_, held)| held), GRANT_LABEL)?);
            seen.push(identity);
        }
        if namespace == "kube-system" && !plan.steps.is_empty() {
            let risk = "in kube-system the right to port-forward reaches every pod there, and amounts to cluster-admin";
            plan.warnings.push(risk.into());
            plan.question = Some("Grant it all the same?".into());
        }
        Ok(plan)
    }

    /// One binding for each subject, so that `revoke` can take one away with no edit.
    fn objects(&self, namespace: &str) -> Vec<(Kind, Value)> {
        let rules = [
            rule(GROUP, &[self.access.kind().plural], &["create"]),
            rule("", &["pods"], &["get", "list"]),
            // WebSocket clients open a port-forward with GET.
            rule("", &["pods/portforward"], &["create", "get"]),
        ];
        let (scope, role) = (Scope::namespace(namespace), role_name(self.access));
        let mut objects = vec![RbacObject::role(&scope, role, &rules)];
        if self.via == Via::Csr {
            let rules = [rule(kinds::CSR.group(), &[kinds::CSR.plural], &["create", "get"])];
            objects.push(RbacObject::role(&Scope::Cluster, CSR_ROLE, &rules));
        }
        for (sort, name, subject) in self.subjects(namespace) {
            let (name, subjects) = (binding_name(namespace, sort, &name, self.access), [subject]);
            objects.push(RbacObject::binding(&scope, &name, role, &subjects));
            if self.via == Via::Csr {
                objects.push(RbacObject::binding(&Scope::Cluster, &name, CSR_ROLE, &subjects));
            }
        }
        objects.iter().map(rbac::to_json).collect()
    }

    /// Returns each subject's sort, the name that the API server knows it by, and the subject itself.
    fn subjects(&self, namespace: &str) -> Vec<(&'static str, String, Subject)> {
        let named = |kind: &str, name: &String| Subject {
            api_group: Some(kinds::ROLE.group().into()),
            kind: kind.into(),
            name: name.clone(),
            namespace: None,
        };
        let users = self.users.iter().map(|name| ("user", name.clone(), named("User", name)));
        let groups = self.groups.iter().map(|name| ("group", name.clone(), named("Group", name)));
        let accounts = self.service_accounts.iter().map(|reference| account(reference, namespace));
        users.chain(groups).chain(accounts.map(|account| ("account", account.username(), account.subject()))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn users(names: &[&str]) -> Grantees {
        let users = names.iter().map(|name| (*name).to_owned()).collect();
        Grantees { users, groups: Vec::new(), service_accounts: Vec::new(), via: Via::Api, access: Access::Full }
    }

    fn made(plan: &Plan) -> Vec<(Kind, Value)> {
        plan.steps_of::<Make>().iter().map(|step| (step.kind, step.object.clone())).collect()
    }

    #[test]
    fn makes_only_what_is_missing_and_each_thing_once() {
        let first = made(&users(&["a", "a"]).decide("team", &[]).unwrap());
        assert_eq!(first.iter().map(|(kind, _)| kind.name).collect::<Vec<_>>(), ["Role", "RoleBinding"]);
        let second = made(&users(&["a", "b"]).decide("team", &first).unwrap());
        assert_eq!(second.iter().map(|(_, object)| &object["subjects"][0]["name"]).collect::<Vec<_>>(), ["b"]);
    }

    #[test]
    fn asks_in_kube_system_only_when_it_would_change_something() {
        let plan = users(&["a"]).decide("kube-system", &[]).unwrap();
        assert!(plan.question.is_some());
        assert!(users(&["a"]).decide("kube-system", &made(&plan)).unwrap().question.is_none());
        assert!(users(&["a"]).decide("team", &[]).unwrap().question.is_none());
    }

    #[test]
    fn leaves_someone_elses_role_of_the_same_name_alone() {
        let foreign = (kinds::ROLE, kinds::ROLE.object("team", role_name(Access::Full), json!({"rules": []})));
        let refusal = users(&["a"]).decide("team", &[foreign]).err().unwrap();
        assert!(refusal.to_string().contains("tillerguard did not make it"));
    }
}
