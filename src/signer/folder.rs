//! The signer's backend with no cluster: every named user is allowed, and state is a folder.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use tokio::sync::Mutex;
use walkdir::WalkDir;

use super::front_proxy::User;
use super::issue::{AccessQuery, Backend};
use crate::files::write_private;
use crate::ledger::journal::{Entry, Journal};
use crate::ledger::namespace::NamespaceId;
use crate::ledger::pending_restart::PendingRestart;
use crate::ledger::record::Record;
use crate::pki::{Lineage, Profile};

pub struct Folder {
    root: PathBuf,
    profile: Profile,
    creating: Mutex<()>,
}

impl Folder {
    pub fn new(root: PathBuf, profile: Profile) -> Self {
        Self { root, profile, creating: Mutex::default() }
    }

    /// The CA kept in `folder`, made on first need.
    pub fn open_lineage(folder: &Path, name: &str, profile: &Profile) -> Result<Lineage> {
        if let Some(lineage) = read_lineage(folder)? {
            return Ok(lineage);
        }
        let lineage = Lineage::generate(name, profile, Timestamp::now())?;
        let files = lineage.to_files();
        let files: Vec<(&str, &[u8])> = files.iter().map(|(name, bytes)| (name.as_str(), bytes.as_slice())).collect();
        // A rename makes the folder appear whole or not at all.
        let staging = folder.with_extension("new");
        write_private(&staging, &files)?;
        fs::rename(&staging, folder).with_context(|| format!("could not make {}", folder.display()))?;
        Ok(lineage)
    }

    fn authority_folder(&self, namespace: &NamespaceId) -> PathBuf {
        self.root.join(&namespace.name).join("ca")
    }
}

fn read_lineage(folder: &Path) -> Result<Option<Lineage>> {
    let read = || {
        let file =
            |entry: fs::DirEntry| Ok((entry.file_name().to_string_lossy().into_owned(), fs::read(entry.path())?));
        Lineage::from_files(&fs::read_dir(folder)?.map(|entry| file(entry?)).collect::<std::io::Result<_>>()?)
    };
    let advice = || format!("the CA in {} can't be used; restore it, or delete the folder", folder.display());
    folder.exists().then(read).transpose().with_context(advice)
}

impl Backend for Folder {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    async fn is_allowed(&self, _: &User, _: AccessQuery<'_>) -> Result<bool> {
        Ok(true)
    }

    async fn namespace(&self, name: &str) -> Result<Option<NamespaceId>> {
        Ok(Some(NamespaceId { name: name.to_owned(), uid: String::new() }))
    }

    async fn lineage(&self, namespace: &NamespaceId) -> Result<Option<Lineage>> {
        read_lineage(&self.authority_folder(namespace))
    }

    async fn lineage_or_new(&self, namespace: &NamespaceId) -> Result<Lineage> {
        let _one_at_a_time = self.creating.lock().await;
        Self::open_lineage(&self.authority_folder(namespace), &namespace.name, &self.profile)
    }

    async fn records(&self, namespace: Option<&NamespaceId>) -> Result<Vec<Record>> {
        let files = WalkDir::new(&self.root).min_depth(3).into_iter().flatten().map(walkdir::DirEntry::into_path);
        let mut records: Vec<Record> = files
            .filter(|path| {
                path.parent().is_some_and(|folder| folder.ends_with("certificates"))
                    && path.extension() == Some("json".as_ref())
            })
            .map(|path| {
                serde_json::from_slice(&fs::read(&path)?).with_context(|| format!("{} is damaged", path.display()))
            })
            .collect::<Result<_>>()?;
        records.retain(|record| namespace.is_none_or(|wanted| record.namespace == *wanted));
        records.sort_by_key(|record| record.issued);
        Ok(records)
    }

    async fn record(&self, namespace: &NamespaceId, serial: &str) -> Result<Option<Record>> {
        Ok(self.records(Some(namespace)).await?.into_iter().find(|record| record.serial == serial))
    }

    async fn add_record(&self, record: Record) -> Result<Record> {
        let folder = self.root.join(&record.namespace.name).join("certificates");
        write_private(&folder, &[(&format!("{}.json", record.serial), &serde_json::to_vec_pretty(&record)?)])?;
        Ok(record)
    }

    async fn revoke(&self, record: Record, by: &str) -> Result<Record> {
        self.add_record(record.revoked_by(by)).await
    }

    async fn log_out(&self, namespace: &NamespaceId, serial: &str, username: &str) -> Result<bool> {
        match self.record(namespace, serial).await? {
            Some(record) if record.awaits_logout_by(username)? => {
                self.add_record(record.logged_out_in_place()).await.map(|_| true)
            }
            _ => Ok(false),
        }
    }

    async fn pending_restart(&self, _: &NamespaceId) -> Option<PendingRestart> {
        None
    }

    async fn journal(&self, _: &NamespaceId) -> Result<Journal> {
        Ok(Journal::default())
    }

    async fn journal_entry(&self, _: &NamespaceId, _: &str) -> Result<Option<Entry>> {
        Ok(None)
    }

    async fn append_to_journal(&self, _: &NamespaceId, _: Entry) -> Result<()> {
        bail!("tillerguard dev keeps no journal, so it lets no change through: the gate needs a cluster")
    }
}
