//! What `setup` does about the gate.

mod choice;
mod trial;

use std::collections::BTreeSet;

use anyhow::Result;

use self::choice::choose;
pub use self::choice::{Record, is_all_that_is_asked, on_record};
pub use self::trial::TryGate;
use super::snapshot::SetupSnapshot;
use super::{GateSwitch, Options};
use crate::cluster::rbac::{self, Account};
use crate::cluster::{Cluster, kinds, name_of};
use crate::ledger::resource::GROUP;
use crate::names::{GATE_LABEL, GATE_ROLE, TILLER_ACCOUNT};
use crate::plan::Plan;
use crate::plan::objects::{Delete, LabelNamespace, Make};
use crate::policy::gate;
use crate::release::rights::{RbacObject, Scope, rule};
use crate::steps::without_gate::{AwaitTrust, CertificatesWithoutRight, gate_objects};
use crate::survey::made::SETUP_LABEL;
use crate::tiller::service_account;

/// The gate's part of a plan, apart from Tiller's restart.
#[derive(Default)]
pub struct GateChange {
    /// `None` leaves the gate as it is.
    pub switch: Option<GateSwitch>,
    pub label: Option<LabelNamespace>,
    pub warnings: Vec<String>,
    /// The steps that give the gate its right to ask the signer.
    rights: Vec<Make>,
    obsolete: Vec<Delete>,
    /// Tiller will go by `ca.crt` again, so whoever only the gate kept out is revoked first.
    to_revoke: Option<CertificatesWithoutRight>,
    await_trust: Option<AwaitTrust>,
}

impl GateChange {
    pub async fn read(
        cluster: &Cluster,
        options: &Options,
        snapshot: &SetupSnapshot,
        recorded: Record,
    ) -> Result<Self> {
        let (namespace, mut change) = (&snapshot.namespace, Self::default());
        change.switch = choose(cluster, options, snapshot, recorded, &mut change.warnings).await?;
        let pods = || snapshot.tillers.iter().flat_map(|tiller| &tiller.pods);
        match change.switch {
            None => {}
            Some(GateSwitch::On) => {
                change.label = snapshot.set_label(GATE_LABEL, "true");
                for Make { kind, object, .. } in rights(options, snapshot) {
                    let stored = cluster.get(kind, namespace, name_of(&object)).await?;
                    change.rights.extend(Make::decide(kind, object, stored.as_ref(), SETUP_LABEL)?);
                }
                if snapshot.object.is_some() && !(snapshot.is_gated() && pods().all(gate::is_in)) {
                    change.warnings.extend(CertificatesWithoutRight::read(cluster, namespace).await?.warnings());
                }
            }
            Some(GateSwitch::Off) => {
                change.label = snapshot.set_label(GATE_LABEL, "false");
                change.obsolete = gate_objects(cluster, namespace).await?;
                if snapshot.is_gated() || pods().any(gate::is_in) {
                    change.to_revoke = Some(CertificatesWithoutRight::read(cluster, namespace).await?);
                    change.await_trust = (!snapshot.tillers.is_empty())
                        .then(|| AwaitTrust { namespace: namespace.clone(), timeout: options.timeout });
                }
            }
        }
        Ok(change)
    }

    pub fn takes_the_gate_away(&self) -> bool {
        self.to_revoke.is_some()
    }

    /// Adds its own steps before and after those of `restart`, which gets the namespace's new label.
    pub fn add_around(
        self,
        plan: &mut Plan,
        restart: impl FnOnce(&mut Plan, Option<LabelNamespace>) -> Result<()>,
    ) -> Result<()> {
        plan.warnings.extend(self.warnings);
        plan.extend(self.rights);
        if let Some(certificates) = self.to_revoke {
            certificates.revoke_in(plan);
        }
        plan.extend(self.await_trust);
        restart(plan, self.label)?;
        plan.extend(self.obsolete);
        Ok(())
    }
}

/// The Role and the RoleBinding, for the accounts that the Tillers will have.
pub fn rights(options: &Options, snapshot: &SetupSnapshot) -> Vec<Make> {
    let namespace = &snapshot.namespace;
    let in_use = snapshot.tillers.iter().map(|tiller| service_account(tiller.template()));
    let mut accounts: BTreeSet<&str> = in_use.collect();
    if accounts.remove("default") || accounts.is_empty() {
        accounts.insert(TILLER_ACCOUNT);
    }
    let subjects: Vec<_> = accounts.into_iter().map(|name| Account { namespace, name }.subject()).collect();
    let rules = [rule(GROUP, &[kinds::GATE_REVIEW.plural], &["create"])];
    let make = |object: &RbacObject| {
        let (kind, mut object) = rbac::to_json(object);
        options.mark(&mut object);
        Make::new(kind, object, None)
    };
    RbacObject::role_and_binding(&Scope::namespace(namespace), GATE_ROLE, &rules, &subjects).iter().map(make).collect()
}
