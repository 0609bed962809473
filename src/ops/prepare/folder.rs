//! The folder that `prepare` fills: whose cluster it is for, and the files that cover all its releases.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest::{self, SHA256};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::helmfile;
use super::report::Prepared;
use crate::cluster::{Cluster, kinds, refusal_code};
use crate::files;
use crate::json::text;
use crate::names::is_dns_label;

pub const HELMFILE: &str = "helmfile.yaml";
/// In the folder, and in that of each release.
pub const STATE: &str = "prepared.json";
pub const FORMAT: u32 = 1;
/// A release's files are written under such a name, and then moved into place.
pub const STAGING_PREFIX: &str = ".staging-";
const GIT_IGNORE: &str = "# These files hold the releases' passwords.\n/*/*/values.yaml\n/.staging-*/\n";

pub struct Folder {
    pub path: PathBuf,
    state: FolderState,
    /// It is locked for as long as this is open.
    _lock: File,
}

#[derive(Serialize, Deserialize)]
struct FolderState {
    version: u32,
    cluster: ClusterIdentity,
    /// The digests of the helmfile as it was last written, and as it was before, in case that write was cut short.
    helmfile: Vec<String>,
    /// The namespace and the name of each saved release that was stale when it was last looked at.
    stale: BTreeSet<(String, String)>,
}

/// Git takes this, so it holds digests.
#[derive(Clone, Serialize, Deserialize)]
pub struct ClusterIdentity {
    /// For people to read.
    context: String,
    /// Of the UID of `kube-system`. `None` for a user who may not read that.
    uid: Option<String>,
    server: String,
}

impl ClusterIdentity {
    pub async fn read(cluster: &Cluster, context: &str, server: &str) -> Result<Self> {
        let namespace = match cluster.get_metadata(kinds::NAMESPACE, "", "kube-system").await {
            Err(error) if refusal_code(&error) == Some(403) => None,
            read => read.context("could not tell which cluster this is")?,
        };
        // With no context of its own, the helmfile must fail rather than act on the current one.
        let context = if context.is_empty() { "CONTEXT" } else { context };
        let uid = namespace.map(|namespace| sha256(text(&namespace["metadata"]["uid"])));
        Ok(Self { context: context.to_owned(), uid, server: sha256(server) })
    }

    fn is(&self, other: &Self) -> bool {
        match (&self.uid, &other.uid) {
            (Some(own), Some(theirs)) => own == theirs,
            _ => self.server == other.server,
        }
    }
}

impl Folder {
    /// Makes it if need be. Fails if it is another cluster's, or another run has it.
    pub fn open(path: &Path, cluster: ClusterIdentity) -> Result<Self> {
        let shown = path.display();
        let lock = fs::create_dir_all(path).and_then(|()| File::open(path));
        let lock = lock.with_context(|| format!("could not make the folder {shown}; give another --dir"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another prepare is at work in {shown}; run this again when it has ended")
            }
            // Some file systems have no locks.
            Ok(()) | Err(TryLockError::Error(_)) => {}
        }
        let known: Option<FolderState> = read_state(path)?;
        if let Some(known) = &known {
            ensure!(
                known.cluster.is(&cluster),
                "{shown} was prepared for another cluster, whose context was {}. Its charts would change this one, so \
                 give another --dir, or that --context",
                known.cluster.context
            );
        }
        let state = match known {
            Some(known) => {
                FolderState { cluster: ClusterIdentity { uid: cluster.uid.or(known.cluster.uid), ..cluster }, ..known }
            }
            None => FolderState { version: FORMAT, cluster, helmfile: Vec::new(), stale: BTreeSet::new() },
        };
        let folder = Self { path: path.to_owned(), state, _lock: lock };
        if !path.join(".gitignore").exists() {
            folder.write(".gitignore", GIT_IGNORE)?;
        }
        folder.write(STATE, &to_json(&folder.state)?)?;
        Ok(folder)
    }

    /// The namespace and the name of each release that is saved here.
    pub fn releases(&self) -> Result<Vec<(String, String)>> {
        let mut found = Vec::new();
        let is_named =
            |entry: &walkdir::DirEntry| entry.depth() == 0 || entry.file_name().to_str().is_some_and(is_name);
        for entry in
            walkdir::WalkDir::new(&self.path).max_depth(2).sort_by_file_name().into_iter().filter_entry(is_named)
        {
            let entry = entry.with_context(|| format!("could not read {}", self.path.display()))?;
            if entry.depth() == 2 && entry.path().join(STATE).is_file() {
                let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
                found.push((entry.path().parent().map(name).unwrap_or_default(), name(entry.path())));
            }
        }
        Ok(found)
    }

    /// Lists every saved release that is not stale. If the user has edited the helmfile, it returns those that it lacks.
    pub fn write_helmfile(&mut self, looked_at: &[Prepared]) -> Result<Vec<String>> {
        for release in looked_at {
            let key = (release.namespace.clone(), release.name.clone());
            if release.is_stale {
                self.state.stale.insert(key);
            } else if release.error.is_none() {
                self.state.stale.remove(&key);
            }
        }
        let mut releases = self.releases()?;
        self.state.stale.retain(|release| releases.contains(release));
        releases.retain(|release| !self.state.stale.contains(release));
        let present = read_if_there(&self.path.join(HELMFILE))?;
        if let Some(own) = present.as_ref().filter(|present| !self.state.helmfile.contains(&sha256_of_text(present))) {
            let folders = releases.iter().map(|(namespace, name)| format!("{namespace}/{name}"));
            let own = String::from_utf8_lossy(own);
            return Ok(folders.filter(|folder| !own.contains(&format!("{folder}/chart"))).collect());
        }
        let content = helmfile::helmfile(&self.state.cluster.context, &releases)?;
        let digest = sha256_of_text(content.as_bytes());
        self.state.helmfile.push(digest.clone());
        self.write(STATE, &to_json(&self.state)?)?;
        self.write(HELMFILE, &content)?;
        self.state.helmfile = vec![digest];
        self.write(STATE, &to_json(&self.state)?).map(|()| Vec::new())
    }

    fn write(&self, name: &str, content: &str) -> Result<()> {
        let write = || -> Result<()> {
            let mut builder = tempfile::Builder::new();
            let mut file = builder.permissions(fs::Permissions::from_mode(0o666)).tempfile_in(&self.path)?;
            file.write_all(content.as_bytes())?;
            Ok(file.persist(self.path.join(name)).map(drop)?)
        };
        write().with_context(|| format!("could not write {}", self.path.join(name).display()))
    }
}

/// Whether a release or a namespace can have this name, which then leads to no other folder.
pub fn is_name(name: &str) -> bool {
    name.split('.').all(is_dns_label)
}

/// `None` if the folder has none.
pub fn read_state<T: DeserializeOwned>(folder: &Path) -> Result<Option<T>> {
    let path = folder.join(STATE);
    let Some(content) = read_if_there(&path)? else { return Ok(None) };
    let damaged = || format!("{} is damaged; restore it from git, or give a new --dir", path.display());
    let state: serde_json::Value =
        serde_json::from_str(&files::decode(&content).with_context(damaged)?).with_context(damaged)?;
    ensure!(
        state["version"].as_u64().is_none_or(|version| version <= FORMAT.into()),
        "{} was written by a later tillerguard; upgrade this one",
        path.display()
    );
    serde_json::from_value(state).with_context(damaged)
}

pub fn read_if_there(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("could not read {}", path.display())),
    }
}

pub fn to_json(state: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(state)? + "\n")
}

/// Git may change the line ends at a checkout, which is no edit.
pub fn sha256_of_text(content: &[u8]) -> String {
    match files::decode(content) {
        Ok(text) => sha256(text.replace("\r\n", "\n")),
        Err(_) => sha256(content),
    }
}

fn sha256(content: impl AsRef<[u8]>) -> String {
    hex::encode(digest::digest(&SHA256, content.as_ref()))
}
