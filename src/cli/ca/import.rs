use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::backup::Backup;
use crate::cli::connection::Target;
use crate::cli::documents::read_text;
use crate::cli::options::namespaced;
use crate::cli::terminal;
use crate::ledger::namespace::{NAMESPACE_LABEL, NamespaceId, UID_LABEL};
use crate::ledger::record::{self, Origin, Record};
use crate::ledger::store::Store;
use crate::names::CLUSTER_TRUST;
use crate::pki::{Certificate, Clients, INDEX_FILE, Lineage, find_authority};
use crate::server::secret;

/// Make your own CA a namespace's CA, or restore a backup
#[derive(Args)]
#[command(after_help = "Examples:\n  tillerguard ca import -n team --cert ca.crt --key ca.key\n  \
                        tillerguard ca import -n team --secret kube-system/team-namespace-tiller-ca-certs")]
#[command(group(ArgGroup::new("source").required(true)))]
pub struct Import {
    /// The CA's certificate in PEM, with the chain above it if it is an intermediate
    #[arg(long, value_name = "FILE", group = "source")]
    cert: Option<PathBuf>,
    /// Its private key in PEM, or - for standard input [default: the one in --cert]
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// A Secret that holds both, under any key names
    #[arg(long, value_name = "[NS/]NAME", group = "source")]
    secret: Option<String>,
    /// A file from ca export, or - for standard input
    #[arg(long, value_name = "FILE", group = "source")]
    backup: Option<PathBuf>,
    /// Check the CA, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before replacing the namespace's present CA
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    target: Target,
}

impl Import {
    pub async fn run(self) -> Result<()> {
        let (store, namespace) = super::open(&self.target).await?;
        let ours = store
            .secrets()
            .list(&ListParams::default().labels("app.kubernetes.io/managed-by=tillerguard"))
            .await?
            .items;
        let (mut lineage, incoming) = self.read_source(&store, &namespace).await?;
        refuse_foreign_keys(&store, &namespace, &lineage, &ours, self.target.server_authorities().await?).await?;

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
        if self.dry_run {
            return terminal::line(&format!(
                "This would {} {subject} as the CA of {}.",
                if replaces { "ask, then put in" } else { "put in" },
                namespace.name
            ));
        }
        if replaces {
            let question = format!(
                "{} has another CA. Tiller will restart, and whoever logged in before must run tillerguard login \
                 again. Replace it?",
                namespace.name
            );
            terminal::confirm(&question, self.yes)?;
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
        if self.backup.is_some() {
            terminal::note(
                "A certificate issued since the backup works, but can't be revoked if its record is lost. tillerguard \
                 ca rotate cuts those off.",
            );
        }
        let is_gone = |record: &Record| lineage.roles().all(|role| role.certificate.key_id() != record.issuer);
        for record in held.into_iter().filter(|record| record.door == Origin::Import && is_gone(record)) {
            store.revoke(record, "ca import").await?;
        }
        terminal::line(&format!(
            "{subject} is the CA of {}. The signer restarts Tiller if its certificates change.",
            namespace.name
        ))
    }

    async fn read_source(&self, store: &Store, namespace: &NamespaceId) -> Result<(Lineage, Vec<Record>)> {
        let read = |path: &Path| read_text(path).with_context(|| path.display().to_string());
        if let Some(path) = &self.backup {
            return Backup::read(&read(path)?).with_context(|| path.display().to_string());
        }
        let mut texts = self.cert.iter().chain(&self.key).map(|path| read(path)).collect::<Result<Vec<_>>>()?;
        let mut source =
            self.cert.iter().chain(&self.key).map(|path| path.display().to_string()).collect::<Vec<_>>().join(" and ");
        if let Some((home, name)) = self.secret.as_ref().map(|secret| namespaced(secret, &namespace.name)) {
            source = format!("Secret {home}/{name}");
            let stored =
                Api::<Secret>::namespaced(store.0.clone(), home).get(name).await.with_context(|| source.clone())?;
            let files = secret::files(&stored);
            if let (true, Some(uid)) = (files.contains_key(INDEX_FILE), stored.labels().get(UID_LABEL)) {
                return Ok((
                    Lineage::from_files(&files).context(source)?,
                    store.records_where(&format!("{UID_LABEL}={uid}")).await?,
                ));
            }
            texts.extend(files.values().filter_map(|bytes| Some(crate::text::decode(bytes)?.into_owned())));
        }
        let now = Timestamp::now();
        let authority =
            find_authority(&texts.join("\n"), now).with_context(|| format!("{source}: nothing was imported"))?;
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
