//! `ca rotate`: a new key for a namespace's CA.

use anyhow::Result;
use jiff::Timestamp;

use super::stored;
use crate::cluster::Cluster;
use crate::ledger::record::{self, Origin, Record};
use crate::ledger::trust;
use crate::pki::{Lineage, Profile};
use crate::plan::{Consent, Console};
use crate::server::secret;

pub struct Rotation {
    pub revoke_all: bool,
    pub profile: Profile,
}

impl Rotation {
    pub async fn run(self, cluster: &Cluster, name: &str, console: &dyn Console, consent: Consent) -> Result<()> {
        let (store, namespace) = stored::open(cluster, name).await?;
        let (profile, now) = (self.profile, Timestamp::now());
        let stored = store.lineage_secret(&namespace).await?;
        let present = stored.as_ref().and_then(|stored| Lineage::from_files(&secret::files(stored)).ok());
        let mut records = store.records(&namespace).await?;

        // With the old CA gone, no old ca.pem can verify Tiller, so its certificates are of no use.
        let cuts_all = self.revoke_all || present.is_none();
        let is_cut = |record: &Record| record.is_live(now) && (cuts_all || record.door == Origin::Import);
        let cuts_some = records.iter().any(is_cut);
        records.retain(|record| !is_cut(record));
        let effect = match (cuts_all, !cuts_some) {
            (true, _) => "Every certificate stops working, and everyone must run tillerguard login again.",
            (false, true) => "Everyone's files keep working until their certificate ends.",
            (false, false) => {
                "Recorded certificates keep working. Those that the imported CA signed before its import are cut off."
            }
        };
        let mut lineage = Lineage::generate(&namespace.name, &profile, now)?;
        if let Some(mut present) = present {
            present.rotate(&record::clients(&records, now), &profile, now)?;
            lineage = present;
        }
        trust::compute(&lineage, &records, now)?;
        if consent.dry_run {
            console.line(&format!("This would give {} a new CA key and restart Tiller. {effect}", namespace.name));
            return Ok(());
        }
        if !consent.yes {
            console.confirm(&format!("Give {} a new CA key and restart Tiller? {effect}", namespace.name))?;
        }

        // The CA first: its write fails if the signer got there before us, and then nothing has changed.
        store.save_lineage(&namespace, &lineage, stored).await?;
        // Read again, since more may have been issued while the question was open.
        let new_key = lineage.client_issuer().certificate.key_id();
        for record in
            store.records(&namespace).await?.into_iter().filter(|record| is_cut(record) && record.issuer != new_key)
        {
            store.revoke(record, "ca rotate").await?;
        }
        console.line(&format!("{} has a new CA key, {new_key}. {effect}", namespace.name));
        Ok(())
    }
}
