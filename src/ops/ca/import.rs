//! `ca import`: a CA from outside, or from a backup.

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::backup::Backup;
use super::stored;
use crate::cluster::Cluster;
use crate::ledger::namespace::{NAMESPACE_LABEL, NamespaceId, UID_LABEL};
use crate::ledger::record::{self, Origin, Record};
use crate::ledger::store::Store;
use crate::names::CLUSTER_TRUST;
use crate::ops::access::namespaced;
use crate::pki::{Certificate, Clients, INDEX_FILE, Lineage, find_authority};
use crate::plan::{Consent, Console};
use crate::server::secret;

/// `origin` names the files that `text` came from.
pub enum Source {
    Pem {
        origin: String,
        text: String,
    },
    Backup {
        origin: String,
        text: String,
    },
    /// As `[NS/]NAME`.
    Secret(String),
}

/// `of_server` are the CAs by which the API server is verified.
pub async fn run(
    cluster: &Cluster,
    name: &str,
    source: &Source,
    of_server: Vec<Certificate>,
    console: &dyn Console,
    consent: Consent,
) -> Result<()> {
    let (store, namespace) = stored::open(cluster, name).await?;
    let ours =
        store.secrets().list(&ListParams::default().labels("app.kubernetes.io/managed-by=tillerguard")).await?.items;
    let (mut lineage, incoming) = source.read(&store, &namespace).await?;
    refuse_foreign_keys(&store, &namespace, &lineage, &ours, of_server).await?;

    // An earlier namespace of this name, before a restore, may know of revocations that the source does not.
    let known = store.records_where(&format!("{NAMESPACE_LABEL}={}", namespace.name)).await?;
    let held: Vec<Record> = known.iter().filter(|record| record.namespace == namespace).cloned().collect();
    let stored = store.lineage_secret(&namespace).await?;
    let present = stored.as_ref().and_then(|stored| Lineage::from_files(&secret::files(stored)).ok());
    let replaces = match &present {
        Some(present) => !lineage.server_authorities().contains(&&present.server_issuer().certificate),
        None => stored.is_some(),
    };
    for earlier in ours.iter().filter(|other| other.labels().get(NAMESPACE_LABEL) == Some(&namespace.name)) {
        if let Ok(earlier) = Lineage::from_files(&secret::files(earlier)) {
            let is_present = present.as_ref().is_some_and(|present| present.to_files() == earlier.to_files());
            lineage.replace(
                earlier,
                &if is_present { record::clients(&held, Timestamp::now()) } else { Clients::default() },
            );
        }
    }

    let subject = lineage.server_issuer().certificate.subject_text();
    if consent.dry_run {
        console.line(&format!(
            "This would {} {subject} as the CA of {}.",
            if replaces { "ask, then put in" } else { "put in" },
            namespace.name
        ));
        return Ok(());
    }
    if replaces && !consent.yes {
        let question = format!(
            "{} has another CA. Tiller will restart, and whoever logged in before must run tillerguard login \
                 again. Replace it?",
            namespace.name
        );
        console.confirm(&question)?;
    }
    // Records first: with the CA in place and its revocations missing, Tiller would trust too much.
    let is_own = |record: &&Record| {
        record.namespace != namespace && lineage.roles().any(|role| role.certificate.key_id() == record.issuer)
    };
    for mut record in incoming.into_iter().chain(known.iter().filter(is_own).cloned()) {
        let revoked_since =
            known.iter().filter(|other| other.serial == record.serial).find_map(|other| other.revoked.clone());
        record.revoked = record.revoked.or(revoked_since);
        record.namespace = namespace.clone();
        if store.add_record(record.clone()).await?.revoked.is_none() && record.revoked.is_some() {
            store.revoke(record, "").await?;
        }
    }
    if present.is_none_or(|present| present.to_files() != lineage.to_files()) {
        store.save_lineage(&namespace, &lineage, stored).await?;
    }
    if matches!(source, Source::Backup { .. }) {
        console.note(
            "A certificate issued since the backup works, but can't be revoked if its record is lost. tillerguard \
                 ca rotate cuts those off.",
        );
    }
    let is_gone = |record: &Record| lineage.roles().all(|role| role.certificate.key_id() != record.issuer);
    for record in held.into_iter().filter(|record| record.door == Origin::Import && is_gone(record)) {
        store.revoke(record, "ca import").await?;
    }
    console.line(&format!(
        "{subject} is the CA of {}. The signer restarts Tiller if its certificates change.",
        namespace.name
    ));
    Ok(())
}

impl Source {
    async fn read(&self, store: &Store, namespace: &NamespaceId) -> Result<(Lineage, Vec<Record>)> {
        let (origin, text) = match self {
            Self::Backup { origin, text } => return Backup::read(text).context(origin.clone()),
            Self::Pem { origin, text } => (origin.clone(), text.clone()),
            Self::Secret(reference) => {
                let (home, name) = namespaced(reference, &namespace.name);
                let origin = format!("Secret {home}/{name}");
                let stored =
                    Api::<Secret>::namespaced(store.0.clone(), home).get(name).await.context(origin.clone())?;
                let files = secret::files(&stored);
                if let (true, Some(uid)) = (files.contains_key(INDEX_FILE), stored.labels().get(UID_LABEL)) {
                    let lineage = Lineage::from_files(&files).context(origin)?;
                    return Ok((lineage, store.records_where(&format!("{UID_LABEL}={uid}")).await?));
                }
                let texts: Vec<_> = files.values().filter_map(|bytes| crate::text::decode(bytes)).collect();
                (origin, texts.join("\n"))
            }
        };
        let now = Timestamp::now();
        let authority = find_authority(&text, now).with_context(|| format!("{origin}: nothing was imported"))?;
        let earlier_clients = Record::for_earlier_clients(namespace, &authority.certificate, now);
        Ok((Lineage::of(authority), vec![earlier_clients]))
    }
}

/// With one of these, or a CA below it, a Helm certificate would open more than this namespace's Tiller.
async fn refuse_foreign_keys(
    store: &Store,
    namespace: &NamespaceId,
    lineage: &Lineage,
    ours: &[Secret],
    of_server: Vec<Certificate>,
) -> Result<()> {
    let parse = |pem: &[u8]| Certificate::all_from_pem(pem).unwrap_or_default();
    let authentication = Api::<ConfigMap>::namespaced(store.0.clone(), "kube-system").get(CLUSTER_TRUST).await?;
    let published = |key: &str| {
        authentication.data.as_ref().and_then(|data| data.get(key)).map(|pem| parse(pem.as_bytes())).unwrap_or_default()
    };
    let mut foreign = vec![
        ("the front-proxy CA".to_owned(), published("requestheader-client-ca-file")),
        ("the cluster CA".to_owned(), [published("client-ca-file"), of_server].concat()),
    ];
    for other in ours {
        match (other.labels().get(NAMESPACE_LABEL), Lineage::from_files(&secret::files(other))) {
            (None, _) => foreign.push(("tillerguard's own serving CA".into(), parse(secret::file(other, "ca.crt")))),
            (Some(name), Ok(theirs)) if *name != namespace.name => {
                let is_above = |role: crate::pki::Role<'_>| {
                    theirs.certificates().any(|other| other.is_issued_by(role.certificate))
                };
                if lineage.roles().any(is_above)
                    && !lineage
                        .roles()
                        .any(|own| theirs.roles().any(|role| role.certificate.key_id() == own.certificate.key_id()))
                {
                    bail!(
                        "this CA has signed the CA of another namespace, {name}, whose clients could then open this \
                         Tiller: use a CA of its own"
                    );
                }
                foreign.push((
                    format!("the CA of another namespace, {name}"),
                    theirs.roles().map(|role| role.certificate.clone()).collect(),
                ));
            }
            _ => {}
        }
    }
    for (whose, certificates) in foreign {
        for (own, other) in lineage.certificates().flat_map(|own| certificates.iter().map(move |other| (own, other))) {
            if own.key_id() == other.key_id() || (!own.is_root() && own.is_issued_by(other)) {
                bail!(
                    "this is the key of {whose}, or of a CA below it, so a Helm certificate would open more than this \
                     Tiller: use a CA of its own"
                );
            }
        }
    }
    Ok(())
}
