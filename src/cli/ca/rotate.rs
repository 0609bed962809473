use anyhow::Result;
use clap::Args;
use jiff::Timestamp;

use crate::cli::connection::Target;
use crate::cli::options::CertificateOptions;
use crate::cli::terminal;
use crate::ledger::record::{self, Origin, Record};
use crate::ledger::trust;
use crate::pki::Lineage;
use crate::server::secret;

/// Give a namespace a new CA key. Recorded certificates keep working until they end
#[derive(Args)]
#[command(after_help = "Example:\n  tillerguard ca rotate -n team")]
pub struct Rotate {
    /// Revoke every certificate and drop the old CA at once, as after a leak. Everyone must log in again
    #[arg(long)]
    revoke_all: bool,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    certificates: CertificateOptions,
    #[command(flatten)]
    target: Target,
}

impl Rotate {
    pub async fn run(self) -> Result<()> {
        let (store, namespace) = super::open(&self.target).await?;
        let (profile, now) = (self.certificates.profile(), Timestamp::now());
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
        if self.dry_run {
            return terminal::line(&format!(
                "This would give {} a new CA key and restart Tiller. {effect}",
                namespace.name
            ));
        }
        terminal::confirm(&format!("Give {} a new CA key and restart Tiller? {effect}", namespace.name), self.yes)?;

        // The CA first: its write fails if the signer got there before us, and then nothing has changed.
        store.save_lineage(&namespace, &lineage, stored).await?;
        // Read again, since more may have been issued while the question was open.
        let new_key = lineage.client_issuer().certificate.key_id();
        for record in
            store.records(&namespace).await?.into_iter().filter(|record| is_cut(record) && record.issuer != new_key)
        {
            store.revoke(record, "ca rotate").await?;
        }
        terminal::line(&format!("{} has a new CA key, {new_key}. {effect}", namespace.name))
    }
}
