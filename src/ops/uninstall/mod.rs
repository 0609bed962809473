//! `uninstall`: taking tillerguard out of a cluster, and leaving each Tiller as safe as it can be alone.

mod cas;
mod removal;
mod tillers;
mod trust;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use self::cas::{DestroyCas, SaveCas};
use self::removal::Installed;
use self::tillers::TillerNamespace;
use crate::cluster::Cluster;
use crate::finding::{Command, Fix};
use crate::names::{GRANT_LABEL, SYSTEM_NAMESPACE, TLS_SECRET};
use crate::plan::{Consent, Console, Plan};
use crate::survey::made::SETUP_LABEL;

pub struct Uninstall {
    /// The folder for a copy of each CA and history.
    pub backup: Option<PathBuf>,
    pub destroys_cas: bool,
    pub timeout: Duration,
}

impl Uninstall {
    pub async fn run(&self, cluster: &Cluster, console: &dyn Console, consent: Consent) -> Result<()> {
        let Installed { webhooks, rest, has_namespace } = Installed::read(cluster).await?;
        let namespaces = TillerNamespace::read_all(cluster).await?;
        let mut plan = Plan::listed(SYSTEM_NAMESPACE);
        // While it works, the webhook keeps shut the Tillers whose turn has not come. Once down, it only blocks their pods.
        let (first, last) = if tillers::webhook_is_down(cluster, &namespaces).await {
            (webhooks, Vec::new())
        } else {
            (Vec::new(), webhooks)
        };
        plan.extend(first);
        for namespace in namespaces {
            namespace.add_to(&mut plan, self.timeout);
        }
        plan.extend(last.into_iter().chain(rest));

        let folder = self.backup.clone().filter(|_| has_namespace);
        if let Some(folder) = folder.clone() {
            plan.push(SaveCas { folder, timeout: self.timeout });
            if self.destroys_cas {
                plan.extend(cas::notes_of_destruction(cluster).await?);
                plan.push(DestroyCas { timeout: self.timeout });
            }
        }
        if !plan.carry_out(cluster, console, consent).await? {
            return Ok(());
        }
        console.line("tillerguard is uninstalled. These stay:");
        let mut staying: Vec<Fix> = Vec::new();
        if has_namespace && !self.destroys_cas {
            let destroy = Command::ours("uninstall --destroy-cas --backup-dir FOLDER");
            let lead =
                format!("namespace {SYSTEM_NAMESPACE}, with each CA and history, for a later install. To end it");
            staying.push(Fix::after(lead, destroy));
        }
        staying.extend(
            folder.map(|folder| format!("{}, with the keys of each CA: keep it secret", folder.display()).into()),
        );
        staying.extend(
            [
                format!("each Secret {TLS_SECRET}, which its Tiller needs"),
                format!(
                    "the accounts and roles with the label {SETUP_LABEL} or {GRANT_LABEL}, for Tiller and its users"
                ),
                "the labels tillerguard.dev/ on your namespaces, which setup --undo and a later install go by".into(),
                "the tombstones, which keep a forgotten Helm 2 from installing over a release that has left it".into(),
            ]
            .map(Fix::from),
        );
        console.steps(staying);
        plan.repeat_warnings(console);
        Ok(())
    }
}
