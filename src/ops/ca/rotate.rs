//! `ca rotate`: a new key for a namespace's CA.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;

use super::steps::{CaSecret, SaveAuthorities};
use super::stored;
use crate::cluster::{Cluster, Right};
use crate::finding::Command;
use crate::ledger::client::{LedgerClient, Listing};
use crate::ledger::namespace::NamespaceId;
use crate::ledger::record::{self, Origin, Record};
use crate::ledger::trust;
use crate::pki::{Certificate, Lineage, Profile};
use crate::plan::{Consent, Console, Plan, Run, Step};
use crate::steps::await_revocation::{RestartOptions, TillerBeforeRevocation};
use crate::survey::live_tiller::Ban;

pub struct Rotation {
    pub revoke_all: bool,
    pub profile: Profile,
    /// How long `revoke_all` waits for Tiller's restart, if it does.
    pub timeout: Option<Duration>,
}

struct PlannedRotation {
    plan: Plan,
    effect: String,
    new_key: String,
}

impl Rotation {
    pub async fn run(self, cluster: &Cluster, name: &str, console: &dyn Console, consent: Consent) -> Result<()> {
        let (ledger, namespace) = stored::open(cluster, name).await?;
        let present = CaSecret::of(ledger.lineage_secret(&namespace).await?);
        let listing = ledger.listing(&namespace.selector()).await?;
        let tiller = TillerBeforeRevocation::read(cluster, name).await;
        let restart = and_restart(&tiller);
        let PlannedRotation { plan, effect, new_key } =
            self.decide(&namespace, &present, listing, tiller, Timestamp::now())?;
        console.line(&if plan.carry_out(cluster, console, consent).await? {
            format!("{name} has a new CA key, {new_key}. {effect}")
        } else {
            format!("This would give {name} a new CA key{restart}. {effect}")
        });
        Ok(())
    }

    fn decide(
        &self,
        namespace: &NamespaceId,
        present: &CaSecret,
        Listing { records, unreadable }: Listing,
        tiller: TillerBeforeRevocation,
        now: Timestamp,
    ) -> Result<PlannedRotation> {
        // With the old CA gone, no old ca.pem can verify Tiller, so its certificates are of no use.
        let cuts_all = self.revoke_all || present.lineage().is_none();
        let (cut, kept): (Vec<Record>, Vec<Record>) =
            records.into_iter().partition(|record| is_cut(record, cuts_all, now));
        let effect = match (cuts_all, cut.is_empty()) {
            (true, _) => {
                let login = Command::login(&namespace.name).without_identity();
                format!("Every certificate stops working, and everyone must run {login} again.")
            }
            (false, true) => "Everyone's files keep working until their certificate ends.".into(),
            (false, false) => {
                "Recorded certificates keep working. Those that the imported CA signed before its import are cut off."
                    .into()
            }
        };
        let lineage = match present.lineage().cloned() {
            Some(mut lineage) => lineage.rotate(&record::clients(&kept, now), &self.profile, now).map(|()| lineage)?,
            None => Lineage::generate(&namespace.name, &self.profile, now)?,
        };
        trust::compute(&lineage, &kept, now)?;

        let mut plan = Plan::narrated();
        plan.question = Some(format!("Give {} a new CA key{}? {effect}", namespace.name, and_restart(&tiller)));
        plan.warnings
            .extend(unreadable.iter().map(|record| format!("its certificate is cut off, since {}", record.fault)));
        // The CA first: its write fails if the signer got there before us, and then nothing has changed.
        plan.push(SaveAuthorities::new(namespace, &lineage, present));
        let new_key = lineage.client_issuer().certificate.key_id();
        if cuts_all || !cut.is_empty() {
            plan.push(CutOff { namespace: namespace.clone(), cuts_all, new_key: new_key.clone() });
        }
        if let Some(timeout) = self.timeout.filter(|_| self.revoke_all) {
            // Tiller's own file names the keys of a CA that can't be read.
            let old = present.lineage().into_iter().flat_map(Lineage::certificates).chain(&tiller.trust);
            let names = old.map(Certificate::key_id).chain(cut.iter().map(|record| record.serial.clone())).collect();
            let ban = Ban { names, is_imported: cut.iter().any(|record| record.door == Origin::Import) };
            let restart_options = RestartOptions { timeout: Some(timeout), cuts_calls: false };
            plan.warnings.extend(tiller.notice(&ban, restart_options));
            plan.push(AwaitBan { tiller, ban, restart_options });
        }
        Ok(PlannedRotation { plan, effect, new_key })
    }
}

fn and_restart(tiller: &TillerBeforeRevocation) -> &'static str {
    if tiller.is_gated { "" } else { " and restart Tiller" }
}

fn is_cut(record: &Record, cuts_all: bool, now: Timestamp) -> bool {
    record.is_live(now) && (cuts_all || record.door == Origin::Import)
}

/// Revokes what the old keys signed, or only an imported CA's unrecorded clients.
struct CutOff {
    namespace: NamespaceId,
    cuts_all: bool,
    new_key: String,
}

#[async_trait(?Send)]
impl Step for CutOff {
    fn describe(&self) -> Vec<String> {
        let whom = if self.cuts_all { "every certificate" } else { "the clients signed before the import" };
        vec![format!("revoke {whom} in {}", self.namespace.name)]
    }

    fn report(&self) -> Vec<String> {
        Vec::new()
    }

    fn rights(&self) -> Vec<Right> {
        LedgerClient::rights_to_merge()
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let ledger = LedgerClient::new(&run.cluster);
        // Read again, since more may have been issued while the question was open.
        let mut records = ledger.records(&self.namespace).await?;
        records.retain(|record| is_cut(record, self.cuts_all, Timestamp::now()) && record.issuer != self.new_key);
        run.each("Revoking", records, async |record| ledger.revoke(record, "ca rotate").await).await.map(drop)
    }

    async fn recover(&self, _: &Run<'_>) -> Option<String> {
        Some("the CA has its new key, but some old certificates may still work: run this again".into())
    }
}

struct AwaitBan {
    tiller: TillerBeforeRevocation,
    ban: Ban,
    restart_options: RestartOptions,
}

#[async_trait(?Send)]
impl Step for AwaitBan {
    fn describe(&self) -> Vec<String> {
        vec![format!("wait until the old CA no longer opens the Tiller of {}", self.tiller.namespace)]
    }

    fn report(&self) -> Vec<String> {
        Vec::new()
    }

    fn rights(&self) -> Vec<Right> {
        self.tiller.rights(self.restart_options)
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        self.tiller.await_ban(run, &self.ban, self.restart_options, "The old CA opens it until then").await?;
        self.tiller.await_return(&run.cluster, run.console, self.restart_options).await
    }

    async fn recover(&self, _: &Run<'_>) -> Option<String> {
        Some("the new CA is recorded, but until Tiller has restarted the old one still opens it".into())
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;
    use serde_json::json;

    use super::*;
    use crate::ledger::client::lineage_to_secret;

    fn namespace() -> NamespaceId {
        NamespaceId { name: "team".into(), uid: "1".into() }
    }

    fn plan(revoke_all: bool, stored: Secret) -> Plan {
        let rotation = Rotation { revoke_all, profile: Profile::default(), timeout: Some(Duration::from_secs(1)) };
        let (present, tiller) = (CaSecret::of(Some(stored)), TillerBeforeRevocation::default());
        rotation.decide(&namespace(), &present, Listing::default(), tiller, Timestamp::now()).unwrap().plan
    }

    fn sound() -> (Lineage, Secret) {
        let lineage = Lineage::generate("team", &Profile::default(), Timestamp::now()).unwrap();
        let stored = lineage_to_secret(&namespace(), &lineage, None);
        (lineage, stored)
    }

    #[test]
    fn only_revoke_all_cuts_everyone_off_and_waits_for_the_old_key_to_go() {
        let (lineage, stored) = sound();
        assert_eq!(plan(false, stored.clone()).steps.len(), 1);
        let plan = plan(true, stored);
        assert!(plan.steps_of::<CutOff>()[0].cuts_all && plan.steps_of::<SaveAuthorities>()[0].copy.is_some());
        assert_eq!(plan.steps_of::<AwaitBan>()[0].ban.names, [lineage.client_issuer().certificate.key_id()].into());
    }

    #[test]
    fn a_ca_that_is_damaged_or_in_a_newer_format_is_kept_whole() {
        for (index, cause) in [("{", "damaged"), (r#"{"format": 2}"#, "newer tillerguard")] {
            let mut stored = sound().1;
            stored.data.as_mut().unwrap().get_mut("generations.json").unwrap().0 = index.into();
            let plan = plan(false, stored.clone());
            let (copy, why) = plan.steps_of::<SaveAuthorities>()[0].copy.clone().unwrap();
            assert!(why.contains(cause) && copy["data"] == json!(stored.data), "{why}");
        }
    }
}
