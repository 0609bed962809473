//! `ca import`: a CA from outside, or from a backup.

mod foreign;
mod source;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;

pub use self::source::CaSource;
use self::source::CaToImport;
use super::steps::{CaSecret, MergeRecords, SaveAuthorities};
use super::stored;
use crate::cluster::{Cluster, kinds};
use crate::finding::Command;
use crate::ledger::client::Listing;
use crate::ledger::namespace::{NAMESPACE_LABEL, NamespaceId};
use crate::ledger::record::{self, Origin, Record};
use crate::names::{CLUSTER_TRUST, STORED_SELECTOR, SYSTEM_NAMESPACE};
use crate::pki::{Certificate, Clients, Lineage};
use crate::plan::{Consent, Console, Plan};
use crate::server::secret;

/// The CAs and certificate records that the cluster holds before an import.
struct StoredCas {
    namespace: NamespaceId,
    present: CaSecret,
    /// Every Secret that tillerguard keeps in its own namespace.
    ours: Vec<Secret>,
    /// The records of this namespace and of earlier ones of its name, which may hold revocations that the source lacks.
    known: Listing,
}

/// `of_server` are the CAs by which the API server is verified.
pub async fn run(
    cluster: &Cluster,
    name: &str,
    source: &CaSource,
    of_server: Vec<Certificate>,
    console: &dyn Console,
    consent: Consent,
) -> Result<()> {
    let (ledger, namespace) = stored::open(cluster, name).await?;
    let ours = cluster.list(kinds::SECRET.all_in(SYSTEM_NAMESPACE).labelled(STORED_SELECTOR)).await?;
    let ours: Vec<Secret> = serde_json::from_value(ours.into())?;
    let incoming = source.read(cluster, &namespace).await?;
    let published = cluster.get_path(&kinds::CONFIG_MAP.path("kube-system", CLUSTER_TRUST)).await?;
    let published: ConfigMap = serde_json::from_value(published)?;
    foreign::refuse_foreign_keys(&namespace, &incoming.lineage, &ours, &published, of_server)?;
    let known = ledger.listing(&format!("{NAMESPACE_LABEL}={name}")).await?;
    let present = CaSecret::of(ledger.lineage_secret(&namespace).await?);

    let subject = incoming.lineage.server_issuer().certificate.subject_text();
    let plan = StoredCas { namespace, present, ours, known }.decide(incoming, Timestamp::now());
    plan.carry_out(cluster, console, consent).await?;
    if consent.dry_run {
        let verb = if plan.question.is_some() { "ask, then put in" } else { "put in" };
        console.line(&format!("This would {verb} {subject} as the CA of {name}."));
        return Ok(());
    }
    if matches!(source, CaSource::Backup { .. }) {
        console.note(&format!(
            "A certificate issued since the backup works, but can't be revoked if its record is lost. To cut those off: {}",
            Command::ours_in(name, "ca rotate")
        ));
    }
    console.line(&format!(
        "{subject} is the CA of {name}. The signer restarts a Tiller with no gate if its certificates change."
    ));
    Ok(())
}

impl StoredCas {
    fn decide(&self, CaToImport { mut lineage, listing, served }: CaToImport, now: Timestamp) -> Plan {
        let mut plan = Plan::narrated();
        // To go back to an earlier state of the same CAs would only lose their newer keys.
        if let Some(present) = self.present.lineage().filter(|present| served.is_some() && present.continues(&lineage))
        {
            if !lineage.uses_every_key_of(present) {
                plan.warnings.push(format!("{} has newer CA keys than these, and keeps them", self.namespace.name));
            }
            let imported = std::mem::replace(&mut lineage, present.clone());
            lineage.replace(imported, &Clients::default());
        }
        plan.question = self.question(&lineage, served.as_deref());
        let unreadable = listing.unreadable.iter().chain(&self.known.unreadable);
        plan.warnings.extend(unreadable.map(|record| format!("passing over a record, since {}", record.fault)));
        plan.warnings.dedup();
        let held: Vec<Record> =
            self.known.records.iter().filter(|record| record.namespace == self.namespace).cloned().collect();
        self.inherit(&mut lineage, &record::clients(&held, now));
        let signed = |record: &Record| lineage.roles().any(|role| role.certificate.key_id() == record.issuer);

        // Records first: with the CA in place and its revocations missing, Tiller would trust too much.
        let orphans = self.known.records.iter().filter(|record| record.namespace != self.namespace && signed(record));
        let records = self.to_restore(listing.records.iter().chain(orphans), &held);
        if !records.is_empty() {
            plan.push(MergeRecords { purpose: format!("store the certificate records ({})", records.len()), records });
        }
        if self.present.lineage().is_none_or(|present| present.to_files() != lineage.to_files()) {
            plan.push(SaveAuthorities::new(&self.namespace, &lineage, &self.present));
        }
        let dropped =
            held.iter().filter(|record| record.door == Origin::Import && record.revoked.is_none() && !signed(record));
        let records: Vec<Record> = dropped.map(|record| record.clone().revoked_by("ca import")).collect();
        if !records.is_empty() {
            plan.push(MergeRecords {
                purpose: "revoke the unrecorded clients of the CA imported before".into(),
                records,
            });
        }
        plan
    }

    fn question(&self, lineage: &Lineage, served: Option<&str>) -> Option<String> {
        let name = &self.namespace.name;
        let replaces = match &self.present {
            CaSecret::Absent => false,
            CaSecret::Usable(_, present) => {
                !lineage.server_authorities().contains(&&present.server_issuer().certificate)
            }
            CaSecret::Unusable(..) => true,
        };
        let stranger = served.filter(|served| served != name).map(|served| {
            format!(
                "This is the CA of another namespace, {served}, whose certificates would open the Tiller of {name}. "
            )
        });
        match (replaces, stranger) {
            (true, stranger) => Some(format!(
                "{}{name} has another CA. Tiller will restart unless it has the gate, and whoever logged in before must log in \
                 again. Replace it?",
                stranger.unwrap_or_default()
            )),
            (false, stranger) => stranger.map(|stranger| stranger + "Import it all the same?"),
        }
    }

    /// Takes over the retired keys of every CA that a namespace of this name has had, and the present one's clients.
    fn inherit(&self, lineage: &mut Lineage, clients: &Clients) {
        let own = self.ours.iter().filter(|other| other.labels().get(NAMESPACE_LABEL) == Some(&self.namespace.name));
        let others = own.filter(|other| other.name_any() != self.namespace.secret_name());
        for earlier in others.filter_map(|other| Lineage::from_files(&secret::files(other)).ok()) {
            lineage.replace(earlier, &Clients::default());
        }
        if let Some(present) = self.present.lineage() {
            lineage.replace(present.clone(), clients);
        }
    }

    /// Those of `offered` that add to what is `held`, each with any revocation that the cluster knows of.
    fn to_restore<'a>(&self, offered: impl Iterator<Item = &'a Record>, held: &[Record]) -> Vec<Record> {
        let mut restored: BTreeMap<String, Record> = BTreeMap::new();
        for record in offered {
            let record = Record { namespace: self.namespace.clone(), ..record.clone() };
            restored.entry(record.serial.clone()).and_modify(|first| first.absorb(&record)).or_insert(record);
        }
        let known = &self.known.records;
        for record in restored.values_mut() {
            let twins: Vec<&Record> = known.iter().filter(|other| other.serial == record.serial).collect();
            for twin in &twins {
                record.absorb(twin);
            }
            // A certificate that was logged out may have no record of its own, and was revoked with its user's others.
            let logouts: Vec<&Record> =
                known.iter().filter(|other| twins.is_empty() && other.stands_for(record)).collect();
            record.revoked = record.revoked.take().or_else(|| logouts.iter().find_map(|other| other.revoked.clone()));
            if !record.is_logged_out() && twins.iter().chain(&logouts).any(|other| other.is_logged_out()) {
                *record = record.clone().logged_out_in_place();
            }
        }
        let is_news = |record: &Record| {
            let name = self.namespace.record_name(&record.serial);
            self.known.unreadable.iter().all(|other| other.name != name)
                && held.iter().find(|own| own.serial == record.serial).is_none_or(|own| own.lacks_news_of(record))
        };
        restored.into_values().filter(is_news).collect()
    }
}
